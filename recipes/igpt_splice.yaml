# Splicing with an Image GPT sized for a CPU (Abady et al. 2022, section 4.3).
# Data: by default the Virginia sample, one scene of farmland, not SEN12MS. Pass `--data DIR` for any
#   directory of scenes. For RGB only, add `--set "data.bands=[red, green, blue]"`.
# Cost: a few minutes on 2 cores. Scores: docs/scores.md.
model:
  type: igpt

data:
  source: virginia
  crop: 56 # The 16 px block to predict, and its neighborhood.
  flips: all

train:
  steps: 2000
  batch_size: 8
