"""Loss functions. Each returns a float32 scalar."""
