"""Winograd convolutions (Lavin and Gray 2016), which need as few as a quarter of the multiplications.

All of them use "same" padding and require static shapes.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf

from satzoo.backend.tensorflow.patches import get_patch_indices, reshape_to_matrix

# The last point is infinity. These points give the smallest rounding error.
INTERPOLATION_POINTS = (0, 0.5**0.5, -(0.5**0.5), 2**0.5, -(2**0.5))
TILE_SIZE = len(INTERPOLATION_POINTS) + 1


def convolve(images: tf.Tensor, kernel: tf.Tensor, padding: tuple[int, int] | None = None) -> tf.Tensor:
    """Convolve at stride 1 with a kernel size of 2 to 4.

    `padding` is the number of zeros before and after each spatial axis. It defaults to that of "same".
    """
    kernel_size, _, channel_count, filter_count = kernel.shape
    before, after = padding or ((kernel_size - 1) // 2, kernel_size // 2)
    input_transform, kernel_transform, output_transform = (
        tf.cast(transform, images.dtype) for transform in _compute_transforms(kernel_size)
    )
    weights = kernel_transform @ tf.reshape(kernel, (kernel_size**2, -1))
    weights = tf.reshape(weights, (TILE_SIZE**2, channel_count, filter_count))
    overlap = kernel_size - 1
    tile_stride = TILE_SIZE - overlap
    output_shape = (images.shape[0], *(size + before + after - overlap for size in images.shape[1:3]))

    @tf.custom_gradient
    def apply_weights(images: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, Callable]:
        tiles = _transform_tiles(images, input_transform, tile_stride, (before, after))

        def compute_gradients(upstream: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            # The input gradient is a convolution with the flipped kernel, which is faster than summing
            # overlapping tiles. Flipping the tiles instead of the kernel reuses the transformed weights.
            flipped_tiles = _transform_tiles(
                upstream, tf.reverse(input_transform, [1]), tile_stride, (overlap - before, overlap - after)
            )
            products = tf.matmul(flipped_tiles, weights, adjoint_b=True)
            product_gradient = _transform_tiles(upstream, tf.transpose(output_transform), tile_stride, (0, 0))
            return (
                _assemble_tiles(products, tf.reverse(output_transform, [0]), tile_stride, images.shape[:3]),
                tf.matmul(tiles, product_gradient, adjoint_a=True),
            )

        return _assemble_tiles(
            tiles @ weights, output_transform, tile_stride, output_shape
        ), compute_gradients

    return apply_weights(images, weights)


def convolve_strided(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Convolve even-sized images with a 4 x 4 kernel at stride 2, as a 2 x 2 kernel after space-to-depth."""
    _, _, channel_count, filter_count = kernel.shape
    blocks = tf.nn.space_to_depth(tf.pad(images, [(0, 0), (1, 1), (1, 1), (0, 0)]), 2)
    block_kernel = tf.transpose(tf.reshape(kernel, (2, 2, 2, -1)), (0, 2, 1, 3))
    return convolve(blocks, tf.reshape(block_kernel, (2, 2, 4 * channel_count, filter_count)), padding=(0, 0))


def convolve_transposed(images: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    """Compute the transposed convolution that corresponds to `convolve_strided`."""
    (batch_size, height, width, channel_count), filter_count = images.shape, kernel.shape[2]
    block_kernel = tf.reverse(tf.transpose(tf.reshape(kernel, (2, 2, 2, -1)), (0, 2, 1, 3)), (0, 1))
    block_kernel = tf.transpose(tf.reshape(block_kernel, (4, 4 * filter_count, channel_count)), (0, 2, 1))
    blocks = convolve(images, tf.reshape(block_kernel, (2, 2, channel_count, -1)), padding=(1, 1))
    output_shape = (batch_size, 2 * height, 2 * width, filter_count)
    return tf.slice(tf.nn.depth_to_space(blocks, 2), (0, 1, 1, 0), output_shape)


def _transform_tiles(
    images: tf.Tensor, transform: tf.Tensor, stride: int, padding: tuple[int, int]
) -> tf.Tensor:
    """Multiply each tile by `transform`, which has a column per pixel. Return [points, tiles, channels]."""
    tile_size = math.isqrt(transform.shape[1])
    before, after = padding
    paddings = [(before, after + (tile_size - size - before - after) % stride) for size in images.shape[1:3]]
    padded = tf.pad(images, [(0, 0), *paddings, (0, 0)])
    pixels = tf.gather(reshape_to_matrix(padded), get_patch_indices(padded.shape, tile_size, stride).T)
    transformed = transform @ tf.reshape(pixels, (tile_size**2, -1))
    return tf.reshape(transformed, (TILE_SIZE**2, -1, images.shape[-1]))


def _assemble_tiles(
    products: tf.Tensor, transform: tf.Tensor, stride: int, shape: Sequence[int]
) -> tf.Tensor:
    """Transform [points, tiles, channels] back to images whose batch size, height and width are `shape`."""
    (batch_size, height, width), channel_count = shape, products.shape[-1]
    row_count, column_count = -(-height // stride), -(-width // stride)
    pixels = transform @ tf.reshape(products, (TILE_SIZE**2, -1))
    tiles = tf.reshape(pixels, (stride, stride, batch_size * row_count, column_count, channel_count))
    padded_shape = (batch_size, row_count * stride, column_count * stride, channel_count)
    padded = tf.reshape(tf.transpose(tiles, (2, 0, 3, 1, 4)), padded_shape)
    return tf.slice(padded, (0, 0, 0, 0), (*shape, channel_count))


def _compute_transforms(kernel_size: int) -> list[np.ndarray]:
    """Return the Toom-Cook transforms of flattened input tiles, kernels and output tiles."""

    def create_vandermonde(term_count: int) -> np.ndarray:
        finite_rows = np.vander(INTERPOLATION_POINTS, term_count, increasing=True)
        return np.vstack([finite_rows, np.eye(term_count)[-1]])

    transforms_1d = (
        np.linalg.inv(create_vandermonde(TILE_SIZE)).T,
        create_vandermonde(kernel_size),
        create_vandermonde(TILE_SIZE - kernel_size + 1).T,
    )
    return [np.kron(transform, transform).astype(np.float32) for transform in transforms_1d]
