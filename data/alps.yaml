# The Alps dataset of Abady et al. (2022), section 3.1. Build it with `satzoo data fetch alps`.
# From the paper: the months, cloud cover limit, bands, tile size and tile count.
# satzoo's choices: the catalog, processing level, bounding boxes and splits.
description: Sentinel-2 L2A pairs of the Alps in June and December 2019
terms: Contains modified Copernicus Sentinel data 2019

catalogue:
  url: https://planetarycomputer.microsoft.com/api/stac/v1
  collection: sentinel-2-l2a
  token_url: https://planetarycomputer.microsoft.com/api/sas/v1/token/sentinel-2-l2a

bands: [red, green, blue, nir]
size: 512
max_cloud: 9
paired: true
count: 3936

domains:
  summer: {dates: [2019-06-01, 2019-06-30]}
  winter: {dates: [2019-12-01, 2019-12-31]}

areas: # west, south, east, north
  western_alps: [5.8, 43.9, 7.7, 46.4]
  central_alps: [7.7, 45.8, 11.0, 47.5]
  eastern_alps: [11.0, 46.0, 15.8, 47.9]
