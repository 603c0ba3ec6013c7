# The bundled `remover`, with which `satzoo remove --model remover` edits 8-bit RGB images without training.
# Data: not included; see docs/zoo.md. Pass `--data DIR`.
# Cost: 2 minutes on 2 cores. Scores: docs/zoo.md.
extends: pix2pixhd_removal

data:
  bands: [red, green, blue]
  validation_share: 0

train:
  steps: 2500

limits:
  - It covers 8-bit RGB aerial photographs. For other imagery, let `satzoo remove` train on the image.
  - The background is copied from nearby, so an object between trees or curbs may be replaced by more of those.
