"""Formulations of convolutions with "same" padding that train faster on a CPU than TensorFlow's own.

All of them require static shapes. In a strided convolution or its transpose, `fine` is the tensor with the
higher resolution and `coarse` the one with the lower.
"""

import math
from collections.abc import Callable

import numpy as np
import tensorflow as tf

from satzoo.backend.tensorflow.patches import get_patch_indices, reshape_to_matrix, sum_patches

Shape = tuple[int, ...]


def convolve_as_transposed(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolve at stride 1 to few filters. This form copies patches of the output, not of the input."""
    kernel_size = kernel.shape[0]
    flipped_kernel = tf.transpose(tf.reverse(kernel, (0, 1)), (0, 1, 3, 2))
    padding = (kernel_size // 2, (kernel_size - 1) // 2)
    output_shape = (*images.shape[:3], kernel.shape[-1])
    return tf.nn.conv2d_transpose(images, flipped_kernel, output_shape, 1, [(0, 0), padding, padding, (0, 0)])


def convolve_with_column_channels(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolve few channels at stride 1. Horizontal neighbors become channels, to fill a vector register."""
    kernel_size, _, channel_count, filter_count = kernel.shape
    shift_kernel = tf.reshape(tf.eye(kernel_size * channel_count), (1, kernel_size, channel_count, -1))
    stacked = tf.nn.conv2d(images, shift_kernel, 1, "SAME")
    return tf.nn.conv2d(stacked, tf.reshape(kernel, (kernel_size, 1, -1, filter_count)), 1, "SAME")


def convolve_with_column_filters(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolve at stride 1 to few filters. Kernel columns become filters, to fill a vector register."""
    kernel_size, _, channel_count, filter_count = kernel.shape
    column_kernel = tf.reshape(tf.transpose(kernel, (0, 2, 1, 3)), (kernel_size, 1, channel_count, -1))
    identity = tf.reshape(tf.eye(kernel_size * filter_count), (1, -1, kernel_size, filter_count))
    shift_kernel = tf.transpose(identity, (0, 2, 1, 3))
    return tf.nn.conv2d(tf.nn.conv2d(images, column_kernel, 1, "SAME"), shift_kernel, 1, "SAME")


def convolve_im2col(images: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """Convolve with matrix products, which avoids TensorFlow's reordering of a large kernel or gradient."""

    @tf.custom_gradient
    def convolve(images: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        return _convolve(images, kernel, stride), lambda upstream: (
            _convolve_transposed(upstream, kernel, stride, images.shape),
            _compute_kernel_gradient(images, upstream, kernel, stride),
        )

    return convolve(images, kernel)


def convolve_transposed_im2col(images: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """Compute the transposed convolution that corresponds to `convolve_im2col`."""
    batch_size, height, width, _ = images.shape
    output_shape = (batch_size, height * stride, width * stride, kernel.shape[2])

    @tf.custom_gradient
    def convolve(images: tf.Tensor, kernel: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        return _convolve_transposed(images, kernel, stride, output_shape), lambda upstream: (
            _convolve(upstream, kernel, stride),
            _compute_kernel_gradient(upstream, images, kernel, stride),
        )

    return convolve(images, kernel)


def _convolve(fine: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    coarse_shape = _get_coarse_shape(fine.shape, kernel, stride)
    if not _has_few_pixels(coarse_shape):
        return tf.nn.conv2d(fine, kernel, stride, "SAME")
    return tf.reshape(_extract_patches(fine, kernel, stride) @ reshape_to_matrix(kernel), coarse_shape)


def _convolve_transposed(coarse: tf.Tensor, kernel: tf.Tensor, stride: int, fine_shape: Shape) -> tf.Tensor:
    if not _has_few_pixels(coarse.shape):
        return tf.nn.conv2d_transpose(coarse, kernel, fine_shape, stride)
    patches = tf.transpose(tf.matmul(reshape_to_matrix(kernel), reshape_to_matrix(coarse), transpose_b=True))
    padded_shape = _get_padded_shape(fine_shape, kernel, stride)
    sums = sum_patches(patches, get_patch_indices(padded_shape, kernel.shape[0], stride), padded_shape)
    return tf.slice(sums, np.subtract(padded_shape, fine_shape) // 2, fine_shape)


def _compute_kernel_gradient(fine: tf.Tensor, coarse: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    gradient = tf.matmul(_extract_patches(fine, kernel, stride), reshape_to_matrix(coarse), transpose_a=True)
    return tf.reshape(gradient, kernel.shape)


def _extract_patches(fine: tf.Tensor, kernel: tf.Tensor, stride: int) -> tf.Tensor:
    """Return the im2col matrix, which has one row per pixel of the coarse tensor."""
    padding = np.subtract(_get_padded_shape(fine.shape, kernel, stride), fine.shape)
    padded = tf.pad(fine, np.c_[padding // 2, padding - padding // 2])
    patches = tf.gather(reshape_to_matrix(padded), get_patch_indices(padded.shape, kernel.shape[0], stride))
    return tf.reshape(patches, (patches.shape[0], -1))


def _has_few_pixels(coarse_shape: Shape) -> bool:
    """Return whether the im2col matrix is at most half the size of the kernel."""
    return math.prod(coarse_shape[:3]) <= coarse_shape[3] // 2


def _get_coarse_shape(fine_shape: Shape, kernel: tf.Tensor, stride: int) -> Shape:
    return (fine_shape[0], *(-(-size // stride) for size in fine_shape[1:3]), kernel.shape[-1])


def _get_padded_shape(fine_shape: Shape, kernel: tf.Tensor, stride: int) -> Shape:
    coarse_sizes = _get_coarse_shape(fine_shape, kernel, stride)[1:3]
    return (fine_shape[0], *((size - 1) * stride + kernel.shape[0] for size in coarse_sizes), fine_shape[3])
