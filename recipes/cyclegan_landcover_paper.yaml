# Land-cover transfer at full size (Abady et al. 2022, sections 3.3 and 4.2).
# From the paper: six residual blocks, a seven-layer discriminator, batch normalization, 512 x 512 x 4 inputs.
# From Zhu et al. 2017: widths, loss weights, learning rate and image pool. train.steps is satzoo's choice.
# Data: `satzoo data fetch landcover`.
# Cost: requires a GPU. Scores: none, because it has not been trained to completion.
model:
  type: cyclegan
  architecture: reference
  width: 64
  residual_blocks: 6
  discriminator_filters: [64, 128, 256, 512, 512, 512] # The output layer is the seventh.
  adversarial_weight: 1
  cycle_weight: 10
  identity_weight: 5
  structure_weight: 0
  texture_weight: 0
  jitter: 0
  pool_side: 512
  learning_rate: 2e-4
  averaging: 0

data:
  source: landcover
  domains: [vegetation, barren]
  bands: [red, green, blue, nir]
  crop: 512

train:
  steps: 200000
  batch_size: 1
  validations: 50
  checkpoint_seconds: 300
