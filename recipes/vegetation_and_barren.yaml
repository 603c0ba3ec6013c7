# The first training stage of the bundled `vegetation_to_barren` and `barren_to_vegetation`.
# Data: not included; see docs/zoo.md. Pass `--data DIR`, with l1c/ and l2a/ in both vegetation/ and barren/.
# Cost: about 25 minutes on one core. Scores: docs/scores.md.
model:
  type: cyclegan
  architecture: residual
  width: 32
  residual_blocks: 2
  discriminator_filters: [32, 64, 96, 96]
  adversarial_weight: 1
  cycle_weight: 0.6
  identity_weight: 0
  structure_weight: 0
  texture_weight: 0
  jitter: 0
  learning_rate: 0.002
  averaging: 0.997

data:
  source: datasets/landcover
  domains: [vegetation, barren]
  groups: [l1c, l2a]
  crop: 72
  flips: all
  validation_share: 0

train:
  steps: 7000
  batch_size: 4

limits:
  - It changes color and texture. Field boundaries, roads and towns stay visible, and it adds no dunes or fields.
  - Bright sand can be taken for hazy L1C imagery, and snow is not recognized.
