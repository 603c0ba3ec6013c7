description: the Carpathian sample (one square kilometre of Romanian forest in Sentinel-2 L2A, not the Alps)
terms: Contains modified Copernicus Sentinel data 2019, 2020
