# Splicing by flow matching, at a size that demonstrates the workflow on a CPU.
# Data: by default the Virginia sample, one scene of farmland. Pass `--data DIR` for any directory of scenes.
# Cost: a few minutes on 2 cores. A useful model needs diffusion_rgb or diffusion_rgbn.
model:
  type: diffusion
  width: 16
  levels: 4

data:
  source: virginia
  crop: 64
  flips: all

train:
  steps: 2000
  batch_size: 8
