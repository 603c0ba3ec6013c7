"""Padding, cropping, resampling and filtering for images of any size, with TFLite builtin operators only."""

import numpy as np
from keras import ops

from satzoo.backend import Tensor, primitives

PYRAMID_LEVEL_COUNT = 7  # Beyond the range of this many levels, `fill_holes` tends to the global mean.
MAX_MATMUL_POOLING_SIZE = 128  # Up to this image size, a banded matmul is several times faster than pooling.


def flatten_pixels(images: Tensor) -> Tensor:
    """Reshape [..., channels] to [pixels, channels]."""
    return ops.reshape(images, (-1, images.shape[-1]))


def is_size_multiple(images: Tensor, multiple: int) -> bool:
    """Return whether the height and width of `images` are static and divisible by `multiple`."""
    return all(size and size % multiple == 0 for size in images.shape[1:3])


def pad_symmetric(images: Tensor, margin: int, multiple: int = 1) -> Tensor:
    """Mirror `margin` pixels on every edge, and more at the bottom and right up to a multiple of `multiple`.

    Unlike `keras.ops.pad`, this supports padding that is larger than the image.
    """
    for axis in (1, 2):
        size = ops.shape(images)[axis]
        stop = size + margin + (-size - 2 * margin) % multiple
        indices = ops.arange(-margin, stop, dtype="int32") % (2 * size)
        images = primitives.gather(images, ops.minimum(indices, 2 * size - 1 - indices), axis=axis)
    return images


def pad_to_multiple(images: Tensor, multiple: int) -> Tensor:
    """Mirror pixels at the bottom and right until the height and width are divisible by `multiple`."""
    return images if is_size_multiple(images, multiple) else pad_symmetric(images, 0, multiple)


def crop_like(images: Tensor, reference: Tensor, offset: int = 0) -> Tensor:
    """Crop `images` to the height and width of `reference`, starting at row and column `offset`."""
    channel_count = images.shape[-1]
    cropped = ops.slice(images, (0, offset, offset, 0), (*ops.shape(reference)[:3], channel_count))
    return primitives.ensure_shape(cropped, (*reference.shape[:3], channel_count))


def crop_border(images: Tensor, border: int) -> Tensor:
    """Remove `border` pixels from every edge."""
    return crop_at(images, border, border, 2 * border) if border else images


def crop_at(images: Tensor, top: int, left: int, reduction: int) -> Tensor:
    """Crop from (`top`, `left`) to a height and width that are `reduction` pixels smaller."""
    if None in tuple(images.shape) or min(images.shape[1:3]) < reduction:
        return images[:, top : top - reduction or None, left : left - reduction or None]
    # On TensorFlow, the gradient of indexing is many times slower than that of `slice`.
    batch_size, height, width, channel_count = images.shape
    output_shape = (batch_size, height - reduction, width - reduction, channel_count)
    return ops.slice(images, (0, top, left, 0), output_shape)


def apply_pointwise_conv(images: Tensor, matrix: Tensor | np.ndarray) -> Tensor:
    """Multiply every pixel by `matrix`, as a 1 x 1 convolution, which is the fastest form in TFLite."""
    return ops.conv(images, ops.cast(matrix, images.dtype)[None, None])


def downsample(images: Tensor, factor: int = 2) -> Tensor:
    """Average blocks of `factor` x `factor` pixels. Blocks at the edges may be incomplete."""
    return ops.average_pool(images, factor, factor, "same")


def resize_like(images: Tensor, reference: Tensor) -> Tensor:
    """Resize `images` bilinearly to the height and width of `reference`."""
    return primitives.resize_like(images, reference)


def apply_box_filter(images: Tensor, size: int) -> Tensor:
    """Average the pixels of each `size` x `size` window that lie inside the image."""
    if primitives.prefers_matmul_pooling(images) and max(images.shape[1:3]) <= MAX_MATMUL_POOLING_SIZE:
        for _ in range(2):  # Each pass filters axis 1, then swaps the spatial axes.
            length = images.shape[1]
            in_window = np.abs(np.arange(length) - np.arange(length)[:, None]) <= size // 2
            weights = (in_window / in_window.sum(1, keepdims=True)).astype(np.float32)
            filtered = weights @ ops.reshape(images, (images.shape[0], length, -1))
            images = ops.transpose(ops.reshape(filtered, tuple(images.shape)), (0, 2, 1, 3))
        return images
    if size <= 3:
        return ops.average_pool(images, size, 1, "same")
    return ops.average_pool(ops.average_pool(images, (1, size), 1, "same"), (size, 1), 1, "same")


def apply_coarse_box_filter(images: Tensor, block_size: int, block_count: int) -> Tensor:
    """Approximate a box filter of size `block_count * block_size` at a lower resolution, which is faster."""
    return resize_like(apply_box_filter(downsample(images, block_size), block_count), images)


def dilate_mask(mask: Tensor, radius: int) -> Tensor:
    """Dilate `mask` by `radius` pixels with a square structuring element."""
    size = 2 * radius + 1
    return ops.max_pool(ops.max_pool(mask, (1, size), 1, "same"), (size, 1), 1, "same")


def fill_holes(
    values: Tensor, weights: Tensor, *, level_count: int = PYRAMID_LEVEL_COUNT, iteration_count: int = 0
) -> Tensor:
    """Interpolate unknown pixels from known ones with the push-pull algorithm.

    Args:
        values: The images to fill.
        weights: [batch, height, width, 1], from 0 at unknown pixels to 1 at known pixels.
        level_count: The number of pyramid levels.
        iteration_count: The number of smoothing iterations per level. With several, the result approaches
            the solution of Laplace's equation.

    Returns:
        `values` where `weights` is 1, and the interpolation elsewhere. It is zero if no pixel is known.
    """
    weighted = values * weights
    if not level_count:
        total, total_weight = (ops.mean(tensor, (1, 2), keepdims=True) for tensor in (weighted, weights))
        return weighted + (1 - weights) * total / (total_weight + 1e-12)
    coarse_weights = downsample(weights)
    coarse = fill_holes(
        downsample(weighted) / (coarse_weights + 1e-12),
        ops.minimum(4 * coarse_weights, 1),
        level_count=level_count - 1,
        iteration_count=iteration_count,
    )
    filled = weighted + (1 - weights) * resize_like(coarse, values)
    for _ in range(iteration_count):
        filled = weighted + (1 - weights) * apply_box_filter(filled, 3)
    return filled
