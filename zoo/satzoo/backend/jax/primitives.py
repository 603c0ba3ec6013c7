"""The JAX implementations of the operations in `satzoo.backend.tensorflow.primitives`."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import keras
import numpy as np


def gather(values: Any, indices: Any, axis: int = 0) -> jax.Array:
    """Like `keras.ops.take`, for non-negative `indices`."""
    return jnp.take(jnp.asarray(values), jnp.asarray(indices), axis=axis, mode="clip")


def argmax(values: jax.Array) -> jax.Array:
    """Return the int32 index of the maximum along the last axis."""
    return jnp.argmax(values, axis=-1).astype(jnp.int32)


def reduce_max(values: jax.Array, axis_count: int, keepdims: bool = False) -> jax.Array:
    """Return the maximum over the last `axis_count` axes, with a gradient that is finite on every backend.

    The gradient of `jnp.max` divides by the number of values that equal the maximum. That number is zero if
    XLA recomputes the values in another fusion with different rounding.
    """
    leading_shape = values.shape[:-axis_count]
    flattened = values.reshape(*leading_shape, -1)
    maximum = jnp.take_along_axis(flattened, jnp.argmax(flattened, -1, keepdims=True), -1)
    return maximum.reshape(leading_shape + (1,) * axis_count * keepdims)


def split_channels(values: jax.Array, sizes: Sequence[int]) -> list[jax.Array]:
    """Split the last axis into parts of the given `sizes`."""
    return jnp.split(values, np.cumsum(sizes[:-1]), axis=-1)


def matmul(left: Any, right: Any, *, transpose_a: bool = False, transpose_b: bool = False) -> jax.Array:
    """Multiply matrices, optionally with the last two axes of `left` or `right` transposed."""
    return jnp.matmul(left.mT if transpose_a else left, right.mT if transpose_b else right)


def resize_like(images: jax.Array, reference: jax.Array) -> jax.Array:
    """Resize `images` bilinearly, without antialiasing, to the height and width of `reference`."""
    return keras.ops.image.resize(images, reference.shape[1:3])


def ensure_shape(tensor: jax.Array, shape: Sequence[int | None]) -> jax.Array:
    """Return `tensor`, because all JAX shapes are static."""
    return tensor


def draw_step_normal(shape: Sequence[int], step: Any, stddev: float) -> jax.Array:
    """Draw normal samples that depend only on the integer tensor `step`, without any random state."""
    return stddev * jax.random.normal(jax.random.key(keras.ops.cast(step, "int32")), shape)


def assign_rows(variable: keras.Variable, indices: jax.Array, rows: jax.Array) -> None:
    """Assign `variable[indices] = rows`. A compiled step that donates its state does this in place."""
    variable.assign(variable.value.at[indices].set(rows))


def mirror_variable(target: keras.Variable, source: keras.Variable) -> None:
    """Give `target` the value of `source`. Call it after every update of `source`.

    The value is copied, because a compiled step cannot be donated the same buffer twice.
    """
    target.assign(jnp.copy(source.value))


def prefers_matmul_pooling(images: jax.Array) -> bool:
    """Return False, because XLA fuses pooling with the adjacent operations."""
    return False


def compile_function(function: Callable) -> Callable:
    """Return `function` unchanged, because `jax.jit` would freeze the variables that it reads."""
    return function


def compile_subroutine(*ranks: int) -> Callable[[Callable], Callable]:
    """Return a decorator for a function of float32 tensors of `ranks` that one step calls many times.

    The function is traced once per combination of shapes.
    """
    return jax.jit
