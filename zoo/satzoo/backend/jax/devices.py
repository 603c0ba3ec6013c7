"""Capabilities of the devices that JAX trains on."""

import jax

MIN_BFLOAT16_COMPUTE_CAPABILITY = 8


def trains_on_cpu() -> bool:
    """Return whether JAX has no accelerator."""
    return jax.default_backend() == "cpu"


def supports_bfloat16() -> bool:
    """Return whether bfloat16 is native: on a TPU, or on a GPU with compute capability 8.0 or higher."""
    if jax.default_backend() != "gpu":
        return jax.default_backend() == "tpu"
    # CUDA devices report a version such as "9.0". Those of other vendors report a name.
    major_versions = [str(device.compute_capability).partition(".")[0] for device in jax.local_devices()]
    return all(major.isdigit() and int(major) >= MIN_BFLOAT16_COMPUTE_CAPABILITY for major in major_versions)
