# The last training stage of the bundled `detector_rgbn`, with more reprojected and compressed crops.
# Data: satzoo forge forge_sentinel2 datasets/forged_sentinel2 --data SCENES
# Cost, scores and the earlier stages: docs/detection-scores.md.
extends: detector_rgbn

model:
  verdict_weight: 0.3
  broad_weight: 4
  learning_rate: 0.002
  precision: mixed_bfloat16

data:
  handled: 0.4
  pristine: 0.35

train:
  start_from: detector_rgbn # The bundled weights started from an earlier run of this recipe.
  steps: 2000
  seed: 2
  validations: 0
  batch_size: 16
