description: the Virginia sample (26 square kilometres of farmland from one Sentinel-2 L1C scene)
terms: CC0. Contains modified Copernicus Sentinel data
