# The supervised forgery localizer for Sentinel-2: red, green, blue and near infrared, 16 bits, 10 m.
# Data: satzoo forge forge_sentinel2 datasets/forged_sentinel2 --data SCENES
# Cost, scores, and the bundled model's second training stage: docs/detection-scores.md.
model:
  type: localiser
  context: full
  verdict_weight: 0.1
  broad_weight: 3 # A whole-image translation gives weak evidence at every pixel.
  learning_rate: 0.006
  metres: [8, 12.5]

data:
  source: datasets/forged_sentinel2
  bands: [red, green, blue, nir]
  crop: 104 # Large enough for an edit and its neighborhood.
  flips: both # No rotations: the sensor is anisotropic, whereas generators tend to be isotropic.
  self_made: 0.25
  handled: 0.25

train:
  steps: 24000
  batch_size: 8
  validations: 4

limits:
  - A score is no proof. Diffusion fakes, manual retouching and attackers who adapt to it were never tested.
  - It misses some small splices and small winter-to-summer transfers, half of all pastes, most copy-move, and small edits in a large scene.
  - JPEG, blur or shrinking after an edit can hide it.
  - Its map marks some featureless sand, ice and hazy forest, and can mark all of a composite of many dates.
  - It covers Sentinel-2 at 10 m only, and does not recognize other sensors of that pixel size.
