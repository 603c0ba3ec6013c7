# The Image GPT of Abady et al. 2022, sections 3.4 and 4.3.
# From the paper: 8 layers, 2 heads, 16 dimensions, a color palette, the RGB bands of SEN12MS.
# The other values are satzoo's choice. Scores: none, because it has not been trained to completion.
# Data: SEN12MS, extracted to datasets/sen12ms or passed with --data.
model:
  type: igpt
  layers: 8
  heads: 2
  width: 16
  expansion: 4
  palette_of: colours
  palette_size: 512
  context: 32

data:
  source: sen12ms
  bands: [red, green, blue]
  crop: 64
  flips: all

train:
  steps: 200000
  batch_size: 8
  validations: 50
