"""All code that depends on the Keras backend.

`tensorflow/` and `jax/` contain modules with the same names and interfaces. This package exposes those of the
active backend, so other code imports, for example, `from satzoo.backend import distribute`. Importing it
raises `InputError` if the configured backend is not supported.
"""

from typing import TYPE_CHECKING, Any, TypeAlias

from satzoo.utils.keras_backend import get_backend_name

Tensor: TypeAlias = Any  # A `tf.Tensor` or a `jax.Array`.

NAME = get_backend_name()

if TYPE_CHECKING or NAME == "tensorflow":
    from satzoo.backend.tensorflow import (
        devices,
        distribute,
        layers,
        optimizer,
        primitives,
        trainer,
        wavefront,
    )
else:
    from satzoo.backend.jax import devices, distribute, layers, optimizer, primitives, trainer, wavefront

__all__ = [
    "NAME",
    "Tensor",
    "devices",
    "distribute",
    "layers",
    "optimizer",
    "primitives",
    "trainer",
    "wavefront",
]
