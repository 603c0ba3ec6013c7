# The world dataset of Abady et al. (2022), section 3.5. Build it with `satzoo data fetch world`.
# From the paper: the year, cloud cover limit, bands, tile size, and 285,768 tiles divided equally among the seasons.
# satzoo's choices: the catalog, processing level, regions, splits, and calendar quarters as seasons.
description: Sentinel-2 L2A colour tiles of six continents in 2018
terms: Contains modified Copernicus Sentinel data 2018

catalogue:
  url: https://planetarycomputer.microsoft.com/api/stac/v1
  collection: sentinel-2-l2a
  token_url: https://planetarycomputer.microsoft.com/api/sas/v1/token/sentinel-2-l2a

bands: [red, green, blue]
size: 512
max_cloud: 2
count: 71442

domains:
  jan_mar: {dates: [2018-01-01, 2018-03-31]}
  apr_jun: {dates: [2018-04-01, 2018-06-30]}
  jul_sep: {dates: [2018-07-01, 2018-09-30]}
  oct_dec: {dates: [2018-10-01, 2018-12-31]}

areas: # west, south, east, north
  iberia: [-7.0, 38.0, -2.0, 42.0]
  central_europe: [9.0, 48.0, 15.0, 52.0]
  ukraine: [29.0, 47.5, 35.0, 51.0]
  anatolia: [31.0, 37.5, 36.0, 40.5]
  atlas: [-7.0, 30.0, -3.0, 34.0]
  nile: [29.5, 27.0, 32.5, 31.0]
  sahel: [5.0, 11.0, 9.0, 15.0]
  east_africa: [34.0, -4.0, 38.0, 0.0]
  highveld: [25.0, -29.0, 29.0, -25.0]
  arabia: [44.0, 23.0, 48.0, 27.0]
  kazakh_steppe: [68.0, 49.0, 74.0, 53.0]
  ganges: [77.0, 25.0, 81.0, 29.0]
  north_china: [113.0, 35.0, 117.0, 40.0]
  indochina: [100.0, 14.0, 104.0, 18.0]
  california: [-121.5, 36.0, -117.5, 39.5]
  corn_belt: [-93.0, 39.0, -88.0, 43.0]
  prairies: [-114.0, 50.0, -108.0, 54.0]
  central_mexico: [-103.0, 19.0, -99.0, 23.0]
  mato_grosso: [-57.0, -14.0, -53.0, -10.0]
  andes: [-70.0, -20.0, -66.0, -16.0]
  pampas: [-63.0, -36.0, -58.5, -32.0]
  new_south_wales: [146.0, -36.0, 150.0, -32.0]
  western_australia: [116.0, -33.0, 120.0, -29.0]
  northern_territory: [131.0, -18.0, 135.0, -14.0]
