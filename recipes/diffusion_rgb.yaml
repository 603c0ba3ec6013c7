# A diffusion inpainter for 8-bit orthophotos and drone mosaics, for `splice` and for `remove --model`.
# Data: not included. Pass `--data DIR` for a directory of varied images.
# Cost: needs a GPU.
extends: diffusion_rgbn

data:
  source: sierra
  bands: [red, green, blue]
  crop: 128
