# The first stage of the bundled `detector_rgb`, for 8-bit orthophotos, basemaps, drone mosaics and true color.
# Data: satzoo forge forge_photos datasets/forged_photos --data PHOTOS
# Cost and scores: docs/detection-scores.md.
model:
  type: photo_localiser
  broad_weight: 2 # A wholly generated picture has weak evidence everywhere.
  metres: [0.02, 40]

data:
  source: datasets/forged_photos
  bands: [red, green, blue]
  crop: 112
  flips: all
  augmentation: photo
  pristine: 0.35
  self_made: 0.4
  handled: 0.55

train:
  steps: 14000
  batch_size: 12
  validations: 4
  checkpoint_seconds: 60

limits:
  - A score is no proof. Attackers who adapt to the detector were never tested.
  - It was trained on one diffusion autoencoder and on small random decoders, and misses most images of other generators.
  - False alarms cluster in sources whose processing is unlike that of the training data.
  - Compression and shrinking after an edit weaken the evidence, often below the threshold.
  - It misses most regions that are cloned within one picture.
