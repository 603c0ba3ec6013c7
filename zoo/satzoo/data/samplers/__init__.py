"""NumPy crop samplers. Each crop is a pure function of the random generator that is passed in."""
