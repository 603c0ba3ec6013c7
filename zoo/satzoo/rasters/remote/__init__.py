"""Reading scenes from `https://` and `s3://` URLs with range requests."""
