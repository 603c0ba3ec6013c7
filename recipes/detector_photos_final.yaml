# The last training stage of the bundled `detector_rgb`, with more pristine crops.
# Data: that of detector_photos.
# Cost and scores: docs/detection-scores.md.
extends: detector_photos

model:
  learning_rate: 0.002

data:
  pristine: 0.4

train:
  start_from: detector_rgb # Or exported/detector_photos.
  steps: 16000
  seed: 2
  validations: 0
