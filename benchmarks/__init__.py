"""satzoo beside its baselines. `python -m benchmarks --help` says how to run it."""
