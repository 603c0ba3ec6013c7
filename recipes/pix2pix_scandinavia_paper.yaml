# Season transfer at full size on the Scandinavian dataset (Abady et al. 2022, sections 3.2 and 4.1).
# Data: `satzoo data fetch scandinavia`.
# Cost: requires a GPU. Scores: none, because it has not been trained to completion.
extends: pix2pix_alps_paper

data:
  source: scandinavia
