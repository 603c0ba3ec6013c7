"""Filters without weights, which a small generator would otherwise have to learn.

Each has a bounded receptive field, so unlike instance normalization they leave no seams between windows.
"""

import keras
import numpy as np
from keras import ops
from scipy.fft import dct

from satzoo.backend import Tensor
from satzoo.ops.elementwise import apply_soft_sqrt
from satzoo.ops.image import (
    apply_box_filter,
    apply_coarse_box_filter,
    apply_pointwise_conv,
    downsample,
    resize_like,
)

NOISE_FLOOR = 0.15  # A weaker residual is sensor noise, which must not be amplified.
DETAIL_GAIN = 6


class FixedFilter(keras.layers.Layer):
    """The base class of the filters.

    Attributes:
        receptive_radius: The radius of the receptive field, in pixels.
        block_size: The size of the blocks that the filter pools over, in pixels.
    """

    receptive_radius: int
    block_size: int

    def __init__(self) -> None:
        super().__init__(dtype="float32")


class MultiScaleContext(FixedFilter):
    """Concatenates each pixel with local means at three scales and the log variance of the residual."""

    receptive_radius, block_size = 32, 8

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        local_mean = apply_box_filter(images, 3)
        log_variance = 1 + 0.3 * ops.log(apply_coarse_box_filter((images - local_mean) ** 2, 4, 3) + 1e-3)
        coarse_means = [apply_coarse_box_filter(images, 4, 3), apply_coarse_box_filter(images, 8, 7)]
        if training:
            # A third of the crops get no coarse context, so that small regions of a land cover generalize to
            # large ones. The low digits of the first pixel select them, which needs no random state.
            drops_context = ops.abs(images[:, :1, :1, :1]) * 1000 % 1 < 1 / 3
            coarse_means = [ops.where(drops_context, local_mean, mean) for mean in coarse_means]
        return ops.concatenate([images, local_mean, *coarse_means, log_variance], -1)


class LocalFeatures(FixedFilter):
    """Returns each pixel with its local mean and residual magnitude, and separately the normalized residual.

    A larger receptive field would blur land cover boundaries in scenes that are unlike the training data.
    """

    receptive_radius, block_size = 6, 2

    def call(self, images: Tensor) -> tuple[Tensor, Tensor]:
        local_mean = apply_box_filter(images, 3)
        residual = images - local_mean
        # Averaging logarithms keeps an edge from inflating the magnitude of the adjacent pixels.
        log_magnitude = apply_box_filter(ops.log(downsample(ops.abs(residual)) + 1e-2), 3)
        gain = resize_like(2 / (ops.exp(log_magnitude) + NOISE_FLOOR), residual)
        normalized_residual = apply_soft_sqrt(residual * gain)
        features = ops.concatenate([images, local_mean, resize_like(1 + log_magnitude / 2, residual)], -1)
        return features, normalized_residual


class DetailAmplification(FixedFilter):
    """Concatenates each pixel with its amplified residual, which has a small part of an image's variance."""

    receptive_radius, block_size = 1, 1

    def call(self, images: Tensor) -> Tensor:
        residual = images - apply_box_filter(images, 3)
        return ops.concatenate([images, apply_soft_sqrt(DETAIL_GAIN * residual)], -1)


class HighPass(FixedFilter):
    """Removes structures that are larger than about five blocks of `block_size` pixels."""

    def __init__(self, block_size: int = 8) -> None:
        super().__init__()
        self.receptive_radius, self.block_size = 3 * block_size, block_size

    def call(self, images: Tensor) -> Tensor:
        return images - apply_coarse_box_filter(images, self.block_size, 5)


class LowPass(FixedFilter):
    """Removes the highest frequencies with a 3 x 3 box filter."""

    receptive_radius, block_size = 1, 1

    def call(self, images: Tensor) -> Tensor:
        return apply_box_filter(images, 3)


class LocalContrastNormalization(FixedFilter):
    """Returns three band-pass octaves, each divided by its local standard deviation.

    A generator can then give both low-contrast and high-contrast scenes the contrast of another domain.
    """

    receptive_radius, block_size = 32, 4

    def call(self, images: Tensor) -> Tensor:
        band_count, octaves = images.shape[-1], []
        for filter_size in (3, 5, 7):
            blurred = apply_box_filter(images, filter_size)
            octaves.append(images - blurred)
            images = blurred
        detail = ops.concatenate(octaves, axis=-1)
        channel_to_octave = np.eye(len(octaves)).repeat(band_count, axis=0)
        power = apply_pointwise_conv(
            downsample(ops.stop_gradient(detail) ** 2, 4), channel_to_octave / band_count
        )
        gain = apply_pointwise_conv(0.3 * ops.rsqrt(apply_box_filter(power, 11) + 1e-5), channel_to_octave.T)
        return detail * resize_like(gain, detail)


class LocalWhitening(FixedFilter):
    """Returns the high-frequency residual with locally whitened bands, of which the first is brightness.

    The covariance of the bands differs between scenes. After whitening, a single linear map can give every
    scene the covariance of another domain.
    """

    receptive_radius, block_size = 32, 4

    def call(self, images: Tensor) -> Tensor:
        band_count, residual = images.shape[-1], images - apply_box_filter(images, 3)
        # Each matrix element is a channel, because TFLite is much faster on a few wide tensors.
        basis, (rows, columns) = dct(np.eye(band_count), norm="ortho"), np.tril_indices(band_count)
        column_values = apply_pointwise_conv(residual, basis[:, columns])
        products = ops.stop_gradient(column_values * apply_pointwise_conv(residual, basis[:, rows]))
        covariances = apply_box_filter(downsample(products, 4), 11)
        whitening = resize_like(0.3 * _compute_inverse_cholesky(covariances, band_count), residual)
        return apply_pointwise_conv(column_values * whitening, np.eye(band_count)[rows])


def _compute_inverse_cholesky(covariances: Tensor, size: int) -> Tensor:
    """Run Gram-Schmidt per pixel. The input and output are lower triangles, flattened row by row."""
    element_count = covariances.shape[-1]
    channel_indices = np.zeros((size, size), np.int32)
    channel_indices[np.tril_indices(size)] = range(element_count)
    rows = [
        apply_pointwise_conv(covariances, np.eye(element_count)[:, row_indices])
        for row_indices in np.maximum(channel_indices, channel_indices.T)
    ]
    elimination_rows, inverse_rows = [ops.convert_to_tensor(row, "float32") for row in np.eye(size)], []
    for pivot in range(size):
        variance = ops.abs(rows[pivot][..., pivot : pivot + 1]) + 1e-5
        inverse_rows.append(elimination_rows[pivot][..., : pivot + 1] * ops.rsqrt(variance))
        for row in range(pivot + 1, size):
            coefficient = rows[row][..., pivot : pivot + 1] / variance
            rows[row] -= coefficient * rows[pivot]
            elimination_rows[row] -= coefficient * elimination_rows[pivot]
    return ops.concatenate(inverse_rows, axis=-1)
