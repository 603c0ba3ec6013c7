# The bundled `vit`.
# Data: not included; see docs/zoo.md. Pass `--data DIR`.
# Cost: 13 minutes on one core. Scores: docs/scores.md.
extends: vit_splice

train:
  steps: 7000

limits:
  - It continues no roads, streets or field borders, so a large fill in a town or in farmland can be seen.
  - It covers Sentinel-2 at 10 m only.
