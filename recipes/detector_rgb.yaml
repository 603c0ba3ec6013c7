# A localizer for object removals in one collection of 8-bit aerial images. The bundled `detector_rgb` is from detector_photos.
# Data: satzoo forge forge_removal_mixed datasets/forged_removal --data IMAGES
# Cost: half an hour on one core.
model:
  type: localiser
  context: wide
  metres: [0.08, 3] # Those of NWPU VHR-10, whose files state none, and rescaled.

data:
  source: datasets/forged_removal
  bands: [red, green, blue]
  crop: 96
  flips: all
  self_made: 0.15
  handled: 0.45

train:
  steps: 13000
  batch_size: 8
  validations: 4

limits:
  - A score is no proof. Diffusion fakes, manual retouching and attackers who adapt to it were never tested.
  - It was trained on one removal model and one collection of JPEG images. Other cameras can be flagged when pristine.
  - Saving a forgery as JPEG or shrinking it weakens the evidence, often below the threshold.
