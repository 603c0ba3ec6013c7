# A diffusion inpainter for Sentinel-2: red, green, blue and near infrared, 16 bits, 10 m.
# Data: not included. Pass `--data DIR` for a directory of varied scenes.
# Cost: needs a GPU.
extends: diffusion_splice

model:
  width: 32
  levels: 5

data:
  bands: [red, green, blue, nir]
  crop: 96

train:
  steps: 40000
  batch_size: 32
  checkpoint_seconds: 60
