# Object removal with a pix2pixHD sized for a CPU (Mansourifar and Simske 2023). `satzoo remove` trains it on
#   the image to edit. `satzoo train` exports a reusable model for `satzoo remove --model`.
# Data: by default the Sierra sample, one small aerial image, not iSAID. Pass `--data DIR` for other images.
# Cost: under a minute on 2 cores. Scores: docs/removal.md.
model:
  type: pix2pixhd
  features: canny

data:
  source: sierra
  crop: 48

train:
  steps: 1000
  batch_size: 4
