# Season transfer at full size on the Alps dataset (Abady et al. 2022, sections 3.1 and 4.1).
# The networks and hyperparameters are those of Isola et al. 2017. train.steps is satzoo's choice.
# Data: `satzoo data fetch alps`.
# Cost: requires a GPU. Scores: none, because it has not been trained to completion.
model:
  type: pix2pix
  architecture: reference
  width: 64
  levels: 8
  discriminator_filters: [64, 128, 256, 512]
  l1_weight: 100
  texture_weight: 0
  learning_rate: 2e-4
  averaging: 0

data:
  source: alps
  domains: [summer, winter]
  direction: summer_to_winter # or winter_to_summer
  bands: [red, green, blue, nir]
  crop: 512

train:
  steps: 200000
  batch_size: 1
  validations: 50
  checkpoint_seconds: 300
