"""Operations that `keras.ops` lacks, or lowers to additional TensorFlow operators.

Those operators would slow down a CPU step or an exported TFLite model, or are not TFLite builtins.
"""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from satzoo.backend.tensorflow import devices


def gather(values: Any, indices: Any, axis: int = 0) -> tf.Tensor:
    """Like `keras.ops.take`, for non-negative `indices`."""
    return tf.gather(values, indices, axis=axis)


def argmax(values: tf.Tensor) -> tf.Tensor:
    """Return the int32 index of the maximum along the last axis."""
    return tf.argmax(values, axis=-1, output_type=tf.int32)


def reduce_max(values: tf.Tensor, axis_count: int, keepdims: bool = False) -> tf.Tensor:
    """Return the maximum over the last `axis_count` axes, with a gradient that is finite on every backend."""
    rank = len(values.shape)
    return tf.reduce_max(values, tuple(range(rank - axis_count, rank)), keepdims)


def split_channels(values: tf.Tensor, sizes: Sequence[int]) -> list[tf.Tensor]:
    """Split the last axis into parts of the given `sizes`."""
    return tf.split(values, sizes, axis=-1)


def matmul(left: Any, right: Any, *, transpose_a: bool = False, transpose_b: bool = False) -> tf.Tensor:
    """Multiply matrices, optionally with the last two axes of `left` or `right` transposed."""
    return tf.matmul(left, right, transpose_a=transpose_a, transpose_b=transpose_b)


def resize_like(images: tf.Tensor, reference: tf.Tensor) -> tf.Tensor:
    """Resize `images` bilinearly, without antialiasing, to the height and width of `reference`."""
    return tf.image.resize(images, tf.shape(reference)[1:3])


def ensure_shape(tensor: tf.Tensor, shape: Sequence[int | None]) -> tf.Tensor:
    """Declare the static `shape` of a tensor whose shape the graph cannot infer."""
    return tf.ensure_shape(tensor, shape)


def draw_step_normal(shape: Sequence[Any], step: Any, stddev: float) -> tf.Tensor:
    """Draw normal samples that depend only on the integer tensor `step`, without any random state."""
    return tf.random.stateless_normal(shape, tf.stack([tf.cast(step, tf.int32), 0]), stddev=stddev)


def assign_rows(variable: keras.Variable, indices: tf.Tensor, rows: tf.Tensor) -> None:
    """Assign `variable[indices] = rows` without copying the other rows."""
    variable.value.scatter_update(tf.IndexedSlices(rows, indices))


def mirror_variable(target: keras.Variable, source: keras.Variable) -> None:
    """Give `target` the value of `source`. Call it after every update of `source`.

    On TensorFlow the two variables share their storage, so no step copies anything.
    """
    target._value = source._value


def prefers_matmul_pooling(images: tf.Tensor) -> bool:
    """Return whether `images` has a static shape in a CPU graph, where pooling is slower than a matmul."""
    return tf.inside_function() and images.shape.is_fully_defined() and devices.trains_on_cpu()


def compile_function(function: Callable) -> Callable:
    """Decorate `function` to run as a graph that is reused across input shapes."""
    return tf.function(function, autograph=False, reduce_retracing=True)


def compile_subroutine(*ranks: int) -> Callable[[Callable], Callable]:
    """Return a decorator for a function of float32 tensors of `ranks` that one step calls many times.

    The function is traced once for all shapes, and is not inlined into its caller.
    """
    return tf.function(
        input_signature=[tf.TensorSpec([None] * rank) for rank in ranks],
        autograph=False,
        experimental_attributes={"_noinline": True},
    )
