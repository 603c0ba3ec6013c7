# A localizer of twice the width of detector_rgbn, which refines that model's map around candidate regions.
# Data and scores: docs/detection-scores.md. Provenance of the bundled weights: docs/zoo.md.
extends: detector_rgbn

model:
  filters: 32
  width: 16
  verdict_weight: 0.01 # The image score comes from detector_rgbn.
  learning_rate: 0.003

data:
  source: datasets/forged_outlines
  pristine: 0.1 # Most candidate regions contain a forgery.
  self_made: 0.02
  handled: 0.04

train:
  steps: 17000
  batch_size: 16
  start_from: detector_rgbn # Its weights are widened to the new channel counts.

limits:
  - It only refines the candidate regions of detector_rgbn. Used alone, it has many false positives and a weak image score.
  - Its map is no proof. Diffusion fakes, manual retouching and attackers who adapt to it were never tested.
  - It covers Sentinel-2 at 10 m only, and does not recognize other sensors of that pixel size.
