# A one-class detector for the imagery of detector_rgbn. It trains on the dataset's pristine images only.
# Scores: docs/detection-scores.md.
extends: detector_rgbn

model:
  type: one_class
  learning_rate: 0.01

data:
  crop: 88

train:
  steps: 400

limits:
  - A score is no proof. It flags regions that differ from its training imagery, whether forged or only unusual.
  - It misses forgeries that take on the texture of their surroundings, such as splices and pastes.
