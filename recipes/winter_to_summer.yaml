# The bundled `winter_to_summer`.
# Data: as for summer_to_winter, but with mostly green summer scenes, and without clouds, which resemble snow.
# Cost: about 8 minutes on one core. Scores: docs/scores.md.
extends: summer_to_winter

model:
  l1_weight: 14 # With less, the shadows of a low sun become patches of tint.

data:
  direction: winter_to_summer
  unpaired: 0.4

train:
  steps: 5500

limits:
  - Snow hides what lies under it, so lakes, fields and tundra get confused, and clouds are taken for snow.
  - The shadows of a low sun can stay as patches of tint.
