"""NumPy metrics and baselines. Nothing here reads files or runs a model."""
