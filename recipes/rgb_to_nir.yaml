# Predicts near infrared from red, green and blue, with a pix2pix sized for a CPU.
# Data: by default the Virginia sample, one scene of farmland, which is too small for a general model.
#   `--data DIR` takes trainA/ (RGB) and trainB/ (near infrared), or scenes that have all four bands.
# Cost: under 3 minutes on one core. Scores: docs/custom.md.
model:
  type: pix2pix
  # The input determines the detail, so the pixel error matters more than the texture or the discriminator.
  l1_weight: 1000
  texture_weight: 0
  discriminator_filters: [8, 8]

data:
  source: virginia
  domains: [rgb, nir]
  bands: [red, green, blue]
  target_bands: [nir]
  crop: 24 # Many small crops put more scenes into each batch.
  flips: all

train:
  steps: 3000
  batch_size: 24

limits:
  - Visible light does not determine near infrared. The output is an estimate, which can confuse dark surfaces such as water, shadow and forest.
