# Object removal with pix2pix instead of pix2pixHD, as in the comparison of Mansourifar and Simske (2023).
# Data, cost and scores: see pix2pixhd_removal.
extends: pix2pixhd_removal

model:
  type: pix2pix
  architecture: compact
  levels: 3
  l1_weight: 100
  texture_weight: 0
  learning_rate: 0.003
