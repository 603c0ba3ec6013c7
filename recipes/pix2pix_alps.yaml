# Season transfer with a pix2pix sized for a CPU (Abady et al. 2022, section 4.1).
# Data: by default the Carpathian sample, one square kilometer of forest, not the Alps. It demonstrates the
#   workflow, and is too small for a general model. Pass `--data DIR` for a directory with summer/ and
#   winter/, or `--data alps` after `satzoo data fetch alps`.
# Cost: under two minutes on 2 cores. Scores: docs/scores.md.
model:
  type: pix2pix
  # For a summer and a winter target. Under a low sun most snow is shaded, so the median darkens all snow.
  quantile: [0.5, 0.6]

data:
  source: carpathians
  domains: [summer, winter]
  direction: summer_to_winter # or winter_to_summer
  crop: 40

train:
  steps: 1500
  batch_size: 8
