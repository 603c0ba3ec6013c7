"""Construction of a forged dataset: configuration, source scenes, sample specs, forgery methods and masks."""
