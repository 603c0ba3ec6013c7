"""The environment variables of a subprocess that runs on the JAX backend."""

JAX_ENVIRONMENT = {
    "KERAS_BACKEND": "jax",
    "JAX_PLATFORMS": "cpu",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",  # Compiling takes far longer than running a few steps.
}
