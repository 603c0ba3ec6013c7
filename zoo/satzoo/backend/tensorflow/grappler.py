"""Options of Grappler, TensorFlow's graph optimizer, for the training step."""

from collections.abc import Iterator
from contextlib import contextmanager

import tensorflow as tf

from satzoo.backend.tensorflow import devices


@contextmanager
def disable_remapping() -> Iterator[None]:
    """Disable operator fusion on a CPU, unless the user has set the `remapping` option.

    The pass takes as long as tracing a training step, and finds little to fuse in it.
    """
    options = tf.config.optimizer
    if not devices.trains_on_cpu() or "remapping" in options.get_experimental_options():
        yield
        return
    options.set_experimental_options({"remapping": False})
    try:
        yield
    finally:
        options.set_experimental_options({"remapping": None})
