# The Scandinavian dataset of Abady et al. (2022), section 3.2. Build it with `satzoo data fetch scandinavia`.
# From the paper: the months, bands, tile size, tile count and 0% cloud cover.
# satzoo's choices: the catalog, processing level, bounding boxes, splits, and max_cloud=0.5, which rounds to 0%.
description: Sentinel-2 L2A pairs of Scandinavia in June and February 2020
terms: Contains modified Copernicus Sentinel data 2020

catalogue:
  url: https://planetarycomputer.microsoft.com/api/stac/v1
  collection: sentinel-2-l2a
  token_url: https://planetarycomputer.microsoft.com/api/sas/v1/token/sentinel-2-l2a

bands: [red, green, blue, nir]
size: 512
max_cloud: 0.5
paired: true
count: 9000

domains:
  summer: {dates: [2020-06-01, 2020-06-30]}
  winter: {dates: [2020-02-01, 2020-02-29]}

areas: # west, south, east, north
  southern_norway: [6.5, 59.5, 12.0, 63.3]
  central_sweden: [12.0, 60.0, 17.2, 64.5]
  northern_sweden: [14.5, 64.5, 21.0, 68.3]
  lapland: [21.0, 65.9, 29.0, 69.8]
