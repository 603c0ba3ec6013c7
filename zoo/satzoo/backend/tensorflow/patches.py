"""Index arithmetic for im2col and col2im: extracting overlapping patches, and summing them into images."""

import math

import numpy as np
import tensorflow as tf


def reshape_to_matrix(tensor: tf.Tensor) -> tf.Tensor:
    """Merge all axes except the last."""
    return tf.reshape(tensor, (-1, tensor.shape[-1]))


def get_patch_indices(shape: tuple[int, ...], patch_size: int, stride: int) -> np.ndarray:
    """Return the flat pixel indices of every patch in images of `shape`, as [patches, patch_size ** 2]."""
    indices = np.arange(math.prod(shape[:3]), dtype=np.int32).reshape(shape[:3])
    patches = np.lib.stride_tricks.sliding_window_view(indices, (patch_size, patch_size), axis=(1, 2))
    return patches[:, ::stride, ::stride].reshape(-1, patch_size * patch_size)


def sum_patches(patches: tf.Tensor, indices: np.ndarray, shape: tuple[int, ...]) -> tf.Tensor:
    """Scatter-add `patches` into images of `shape`. This is the adjoint of gathering `indices`."""
    # A sum in bfloat16 would be slower, and would round after each term.
    pixels = tf.cast(tf.reshape(patches, (-1, shape[-1])), tf.float32)
    sums = tf.math.unsorted_segment_sum(pixels, indices.ravel(), math.prod(shape[:3]))
    return tf.cast(tf.reshape(sums, shape), patches.dtype)
