# Object removal with the full pix2pixHD (Wang et al. 2018) on 256 px tiles and binary Canny edges, as in
#   Mansourifar and Simske 2023. It has 183M parameters and no VGG19 loss. The paper gives no step count, so
#   train.steps is satzoo's choice.
# Data: the image passed to `satzoo remove --recipe pix2pixhd_removal_paper --fill erase --whole`.
# Cost: requires a GPU. Scores: none, because it has not been trained to completion.
extends: pix2pixhd_removal

model:
  features: plain_canny
  architecture: reference
  width: 32
  levels: 4
  global_blocks: 9
  local_blocks: 3
  discriminator_filters: [64, 128, 256, 512]
  l1_weight: 0
  learning_rate: 0.0002
  averaging: 0

data:
  crop: 256
  validation_share: 0

train:
  steps: 8000
  batch_size: 1
