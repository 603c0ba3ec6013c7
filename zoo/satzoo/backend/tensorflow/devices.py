"""Capabilities of the devices that TensorFlow trains on."""

from functools import cache

import tensorflow as tf

from satzoo.utils.cpu import has_bfloat16

MIN_BFLOAT16_COMPUTE_CAPABILITY = (8, 0)


@cache
def trains_on_cpu() -> bool:
    """Return whether TensorFlow has no GPU."""
    return not tf.config.list_physical_devices("GPU")


@cache
def supports_bfloat16() -> bool:
    """Return whether bfloat16 is native. Without oneDNN a CPU emulates it, far slower than float32."""
    if gpus := tf.config.list_physical_devices("GPU"):
        return all(
            details.get("compute_capability", (0, 0)) >= MIN_BFLOAT16_COMPUTE_CAPABILITY
            for details in map(tf.config.experimental.get_device_details, gpus)
        )
    return has_bfloat16() and is_onednn_enabled()


def is_onednn_enabled() -> bool:
    """Return whether TensorFlow uses oneDNN kernels. TensorFlow has no public API for this."""
    from tensorflow.python.util._pywrap_util_port import IsMklEnabled

    return IsMklEnabled()
