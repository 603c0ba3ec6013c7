"""Learned features of the noise residual, which is an image with its content removed. All are float32."""

import keras
import numpy as np
from keras import ops

from satzoo.backend import Tensor
from satzoo.layers.normalization import Standardiser
from satzoo.ops.forensic_features import MIN_MAGNITUDE, compute_log_magnitude, subtract_local_mean
from satzoo.ops.image import apply_box_filter, apply_pointwise_conv, flatten_pixels

PATCH_SIZE = 5
PATCH_SAMPLING_STRIDE = 6
COMMON_MODE_REJECTION = 0.9


class ResidualFeatures(keras.layers.Layer):
    """Learned filters across neighboring pixels and bands, applied to whitened patches of a residual.

    A generator's artifacts lie in the directions of lowest variance, which gradient descent would find only
    slowly without whitening.

    Args:
        band_count: The number of input channels.
        filter_count: The number of filters.
        width: The number of output features.
    """

    def __init__(self, band_count: int, filter_count: int, width: int) -> None:
        super().__init__(dtype="float32")
        self.band_count = band_count
        self.patches = Standardiser(PATCH_SIZE**2 * band_count)  # the patch normalizer
        self.filters = self.add_weight(
            (PATCH_SIZE**2 * band_count, filter_count), "orthogonal", name="filters"
        )
        block_shape = (2, 2, filter_count, width)
        self.response_kernel = self.add_weight(block_shape, keras.initializers.RandomNormal(stddev=0.02))
        self.magnitude_kernel = self.add_weight(block_shape, keras.initializers.RandomNormal(stddev=0.02))
        self.log_magnitude_kernel = self.add_weight((1, 1, filter_count, width), "glorot_uniform")
        self.built = True

    def update_statistics(self, residual: Tensor) -> None:
        """Add the patches of a training batch to the whitening statistics."""
        self.patches.update_statistics(residual, _extract_normalized_patches)

    def call(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        """Return `width` features and each filter's log magnitude, at half of the input's even size."""
        kernel = (self.patches.whitening.value / self.patches.std.value[:, None]) @ self.filters.value
        filter_count = kernel.shape[-1]
        kernel = _convert_to_block_kernel(
            ops.reshape(kernel, (PATCH_SIZE, PATCH_SIZE, self.band_count, filter_count))
        )
        # TFLite needs less memory for the convolution after space-to-depth.
        responses = ops.conv(ops.space_to_depth(residual, 2), kernel, padding="same")
        magnitudes = ops.abs(responses)
        block_magnitudes = apply_pointwise_conv(magnitudes, np.tile(np.eye(filter_count) / 4, (4, 1)))
        mean_magnitude = apply_pointwise_conv(block_magnitudes, np.full((filter_count, 1), 1 / filter_count))
        mean_magnitude = apply_box_filter(mean_magnitude, 3)
        pattern = apply_pointwise_conv(responses, flatten_pixels(self.response_kernel.value))
        pattern += apply_pointwise_conv(magnitudes, flatten_pixels(self.magnitude_kernel.value))
        # All magnitudes scale with the scene's contrast, and that common mode would dominate their ratios.
        log_magnitudes = apply_pointwise_conv(
            compute_log_magnitude(block_magnitudes),
            np.eye(filter_count) - COMMON_MODE_REJECTION / filter_count,
        )
        features = pattern * (1 / (mean_magnitude + MIN_MAGNITUDE))
        features += apply_pointwise_conv(log_magnitudes, flatten_pixels(self.log_magnitude_kernel.value))
        return features, log_magnitudes


class LocalMeanSubtraction(keras.layers.Layer):
    """Subtracts the mean of a `window_size` x `window_size` window from each feature."""

    def __init__(self, window_size: int) -> None:
        super().__init__(dtype="float32")
        self.window_size = window_size

    def call(self, features: Tensor) -> Tensor:
        return subtract_local_mean(features, self.window_size)


def _extract_normalized_patches(residual: Tensor) -> Tensor:
    """Return patches with unit mean magnitude, so that a few strong edges do not dominate the statistics."""
    patches = ops.image.extract_patches(residual, PATCH_SIZE, PATCH_SAMPLING_STRIDE, padding="same")
    return patches / (ops.mean(ops.abs(patches), -1, keepdims=True) + MIN_MAGNITUDE)


def _convert_to_block_kernel(kernel: Tensor) -> Tensor:
    """Return the 3 x 3 kernel on 2 x 2 pixel blocks that is equivalent to a 5 x 5 kernel on pixels."""
    shifted = [
        ops.pad(kernel, [(row, 1 - row), (column, 1 - column), (0, 0), (0, 0)])
        for row, column in np.ndindex(2, 2)
    ]
    blocks = ops.reshape(ops.concatenate(shifted, -1), (3, 2, 3, 2, -1))
    return ops.reshape(ops.transpose(blocks, (0, 2, 1, 3, 4)), (3, 3, 4 * kernel.shape[2], -1))
