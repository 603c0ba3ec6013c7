# The land-cover dataset of Abady et al. (2022), section 3.3. Build it with `satzoo data fetch landcover`.
# From the paper: the five countries for vegetation, barren land in South and Central America, the dates for
#   vegetation, the bands, tile size, tile count, 0% cloud cover, and an LDA filter with a minimum fraction of 60%.
# satzoo's choices: the catalog, processing level, bounding boxes, barren regions and their dates, splits,
#   SCL as the filter's training labels, and max_cloud=0.5, which rounds to 0%.
description: Sentinel-2 L2A tiles of vegetation and of barren land, June to December 2019
terms: Contains modified Copernicus Sentinel data 2019

catalogue:
  url: https://planetarycomputer.microsoft.com/api/stac/v1
  collection: sentinel-2-l2a
  token_url: https://planetarycomputer.microsoft.com/api/sas/v1/token/sentinel-2-l2a

bands: [red, green, blue, nir]
size: 512
max_cloud: 0.5
count: 10000
land_cover: {min_share: 0.6}

domains:
  vegetation:
    dates: [2019-06-01, 2019-12-31]
    areas: # west, south, east, north
      congo: [15.0, -3.0, 25.0, 3.0]
      el_salvador: [-90.1, 13.2, -87.7, 14.4]
      montenegro: [18.4, 41.9, 20.4, 43.5]
      gabon: [9.5, -3.5, 14.4, 2.2]
      guyana: [-60.5, 1.5, -57.2, 8.0]
  barren:
    dates: [2019-06-01, 2019-12-31]
    areas:
      atacama: [-70.4, -27.0, -68.0, -19.0]
      altiplano: [-68.0, -26.0, -66.0, -21.0]
      peruvian_coast: [-75.8, -16.0, -74.0, -14.0]
      patagonia: [-70.5, -48.0, -67.5, -43.0]
      sonora: [-114.8, 31.0, -112.5, 32.2]
      chihuahua: [-106.0, 26.0, -102.5, 29.0]
