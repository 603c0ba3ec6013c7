# The bundled `summer_to_winter`.
# Data: not included; see docs/zoo.md. Pass `--data DIR`, with l1c/ and l2a/ in both summer/ and winter/.
#   Every file is sampled equally often, so cut large scenes into tiles.
# Cost: about 10 minutes on one core. Scores: docs/scores.md.
model:
  type: pix2pix
  architecture: residual
  width: 32
  levels: 3
  discriminator_filters: [32, 64, 64]
  l1_weight: 6
  texture_weight: 0
  structure_weight: 0.7 # Without it, the unpaired rows lose their field boundaries.
  jitter: 0.03
  learning_rate: 0.002
  averaging: 0.997

data:
  source: datasets/seasons
  domains: [summer, winter]
  direction: summer_to_winter
  groups: [l1c, l2a]
  unpaired: 0.5
  crop: 64
  validation_share: 0

train:
  steps: 6500
  batch_size: 8

limits:
  - It generates a plausible winter, not that of a date. It adds snow to deserts too, and freezes some lakes.
  - L1C farmland and towns have little contrast, and dense L1C forest gets the blue of taiga under a low sun.
