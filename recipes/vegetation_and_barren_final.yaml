# The second and last training stage of the bundled `vegetation_to_barren` and `barren_to_vegetation`.
# Data: that of vegetation_and_barren, without the vegetation tiles that are partly bare.
# Cost: about 12 minutes on one core. Scores: docs/scores.md.
extends: vegetation_and_barren

model:
  cycle_weight: 0.3

train:
  start_from: vegetation_to_barren # The bundled weights started from the export of vegetation_and_barren.
  steps: 4000
  seed: 1
