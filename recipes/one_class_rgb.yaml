# A one-class detector for the imagery of detector_rgb. It trains on the dataset's pristine images only.
# Scores: docs/detection-scores.md.
extends: detector_rgb

model:
  type: one_class

train:
  steps: 400

limits:
  - A score is no proof. It flags regions that differ from its training imagery, whether forged or only unusual.
  - It is no better than chance on object removal, which takes on the texture of its surroundings.
