"""Remote scenes: STAC API searches, and range reads of cloud-optimized GeoTIFFs (COGs)."""
