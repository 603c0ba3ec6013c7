"""Full-precision float32 arithmetic for numerical checks."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf


@contextmanager
def disable_tensor_float_32() -> Iterator[None]:
    """Disable TensorFloat-32 for the whole process, and restore the previous setting on exit.

    On NVIDIA GPUs since Ampere, TensorFlow rounds the inputs of float32 convolutions and matrix products
    to 10 mantissa bits by default. The error, up to about 1e-3, exceeds the tolerance of parity checks.
    Trace and run the functions under test inside the block.
    """
    was_enabled = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(False)
    try:
        yield
    finally:
        tf.config.experimental.enable_tensor_float_32_execution(was_enabled)
