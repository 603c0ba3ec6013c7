# The bundled `igpt`.
# Data: not included; see docs/zoo.md. Pass `--data DIR`.
# Cost: 16 minutes on one core. Scores: docs/scores.md.
extends: igpt_splice

train:
  steps: 8000

limits:
  - It continues no roads, streets or field borders, so a large fill in a town or in farmland can be seen.
  - It covers Sentinel-2 at 10 m only.
