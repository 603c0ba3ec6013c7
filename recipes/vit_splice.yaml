# Splicing with a vision transformer sized for a CPU (Abady et al. 2022, section 4.4).
# Data: by default the Virginia sample, one scene of farmland, not SEN12MS. Pass `--data DIR` for any
#   directory of scenes. For RGB only, add `--set "data.bands=[red, green, blue]"`.
# Cost: a few minutes on 2 cores. Scores: docs/scores.md.
model:
  type: vit

data:
  source: virginia
  crop: 64
  flips: all

train:
  steps: 2000
  batch_size: 4
