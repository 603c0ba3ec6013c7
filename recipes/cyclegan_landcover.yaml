# Land-cover transfer with a CycleGAN sized for a CPU (Abady et al. 2022, section 4.2).
# Data: by default the Virginia sample, forest and bare fields from one scene, not the paper's dataset.
#   Pass `--data DIR` for a directory with vegetation/ and barren/, or `--data landcover` after
#   `satzoo data fetch landcover`.
# Cost: a few minutes on 2 cores. Scores: docs/scores.md.
model:
  type: cyclegan

data:
  source: virginia_cover
  domains: [vegetation, barren]
  crop: 40
  flips: all

train:
  steps: 1500
  batch_size: 4
