# The ten-layer CNN of Mansourifar and Simske (2023), with Adam at 0.001. The layers are satzoo's choice.
# This run is short. The paper's 100 epochs on forge_removal equal data.crop=256 and train.steps=5350.
# Data: satzoo forge forge_removal_mixed datasets/forged_removal --data IMAGES
# Scores: docs/detection-scores.md.
model:
  type: classifier
  network: cnn
  learning_rate: 1e-3

data:
  source: datasets/forged_removal
  crop: 128
  flips: all

train:
  steps: 1500
  batch_size: 8
  validations: 1
