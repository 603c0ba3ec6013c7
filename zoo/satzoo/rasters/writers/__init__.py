"""Writers of lossless rasters, which are published atomically and carry their provenance."""
