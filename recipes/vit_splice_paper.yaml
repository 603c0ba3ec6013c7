# The vision transformer of Abady et al. 2022, sections 3.4 and 4.4.
# From the paper: 128 px inputs, 64 px patches, the RGB bands of SEN12MS.
# The other values are satzoo's choice. Scores: none, because it has not been trained to completion.
# Data: SEN12MS, extracted to datasets/sen12ms or passed with --data.
model:
  type: vit
  window: 128
  patch: 64
  layers: 6
  heads: 8
  width: 256
  learning_rate: 2e-4

data:
  source: sen12ms
  bands: [red, green, blue]
  crop: 128
  flips: all

train:
  steps: 200000
  batch_size: 8
  validations: 50
