description: the Virginia land-cover sample (80 tiles of woods and of bare fields from one Sentinel-2 L1C scene)
terms: CC0. Contains modified Copernicus Sentinel data
