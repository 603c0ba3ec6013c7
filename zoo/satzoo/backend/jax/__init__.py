"""The JAX backend. XLA fuses and partitions the step, so it needs no custom kernels or collectives."""
