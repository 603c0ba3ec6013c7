# An ImageNet MobileNetV2, fine-tuned with RMSprop as in Mansourifar and Simske (2023). The learning rate and
# the number of frozen blocks are satzoo's choice. Requires `pip install 'satzoo[imagenet]'`.
# Scores: docs/detection-scores.md.
extends: baseline_cnn

model:
  network: mobilenetv2
  frozen: 14
  learning_rate: 1e-4
