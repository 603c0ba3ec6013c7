"""Per-band normalization with statistics that are estimated during training."""

from collections.abc import Callable

import keras
import numpy as np
from keras import ops

from satzoo.backend import Tensor, distribute, primitives
from satzoo.ops.elementwise import apply_asinh, apply_soft_sqrt
from satzoo.ops.image import apply_pointwise_conv, flatten_pixels

LOG_SCALE = 0.05  # The reflectance at which the soft logarithm changes from linear to logarithmic.


class Standardiser(keras.layers.Layer):
    """Normalizes each band to zero mean and unit variance, and provides a ZCA whitening matrix.

    The statistics are estimated from the first `MAX_BATCH_COUNT` training batches, and then frozen.

    Args:
        band_count: The channel count of the input.
        added_variance: A constant to add to the variance of each channel. It keeps the one-hot channel of a
            rare class from being amplified.
    """

    MAX_BATCH_COUNT = 100
    MIN_STD = 1e-3  # Avoids a division by zero for a constant band.

    def __init__(self, band_count: int, added_variance: np.ndarray | float = 0.0) -> None:
        super().__init__(dtype="float32")
        self.added_covariance = (added_variance * np.eye(band_count)).astype(np.float32)
        self.batch_count = self._add_statistic(np.zeros(()))
        self.mean = self._add_statistic(np.full(band_count, 0.15))
        self.covariance = self._add_statistic(np.eye(band_count) / 100)
        self.std = self._add_statistic(np.full(band_count, 0.1))
        self.whitening = self._add_statistic(np.eye(band_count))
        self.built = True

    def call(self, reflectance: Tensor) -> Tensor:
        return (reflectance - self.mean.value) / self.std.value

    def denormalize(self, normalized: Tensor) -> Tensor:
        """Compute the inverse of the layer."""
        return normalized * self.std.value + self.mean.value

    def whiten(self, normalized: Tensor) -> Tensor:
        """Decorrelate the bands, which amplifies the small differences that distinguish land covers."""
        return apply_soft_sqrt(apply_pointwise_conv(normalized, self.whitening.value))

    def apply_correlation(self, whitened: Tensor) -> Tensor:
        """Give uncorrelated channels the correlation of the bands."""
        std = self.std.value
        correlation_root = self.whitening.value @ (
            (self.covariance.value + self.added_covariance) / (std[:, None] * std)
        )
        return apply_pointwise_conv(whitened, correlation_root)

    def update_statistics(self, images: Tensor, transform: Callable[[Tensor], Tensor] | None = None) -> None:
        """Add a training batch to the statistics, unless they are frozen.

        Args:
            images: This replica's batch.
            transform: Maps a batch to the values to measure. It is skipped once the statistics are frozen.
        """
        images = distribute.all_gather(images)
        current = [ops.stop_gradient(variable.value) for variable in self.weights]
        updated = ops.cond(
            self.batch_count.value < self.MAX_BATCH_COUNT,
            lambda: self._merge_batch(transform(images) if transform else images, *current[:3]),
            lambda: current,
        )
        for variable, value in zip(self.weights, updated, strict=True):
            variable.assign(value)

    def _add_statistic(self, initial_value: np.ndarray) -> keras.Variable:
        variable = self.add_weight(initial_value.shape, "zeros", trainable=False)
        variable.assign(initial_value)
        return variable

    def _merge_batch(
        self, images: Tensor, batch_count: Tensor, mean: Tensor, covariance: Tensor
    ) -> list[Tensor]:
        """Return the new value of every weight, in order."""
        pixels = flatten_pixels(images)
        batch_weight, batch_mean = 1 / (batch_count + 1), ops.mean(pixels, axis=0)
        shift, centered = batch_mean - mean, pixels - batch_mean
        pixel_count = ops.cast(ops.shape(pixels)[0], "float32")
        batch_covariance = primitives.matmul(centered, centered, transpose_a=True) / pixel_count
        covariance = (1 - batch_weight) * (covariance + batch_weight * shift[:, None] * shift)
        covariance += batch_weight * batch_covariance
        regularized_covariance = covariance + self.added_covariance
        std = ops.sqrt(ops.diagonal(regularized_covariance) + self.MIN_STD**2)
        correlation = regularized_covariance / (std[:, None] * std)
        # `eigh` raises an error for NaN, which must instead reach the loss, where the training loop checks.
        eigenvalues, eigenvectors = ops.eigh(ops.where(ops.isfinite(correlation), correlation, 0.0))
        scaled_eigenvectors = eigenvectors * ops.rsqrt(ops.abs(eigenvalues) + 1e-3)
        whitening = primitives.matmul(scaled_eigenvectors, eigenvectors, transpose_b=True)
        return [batch_count + 1, mean + batch_weight * shift, covariance, std, whitening]


class LogNormalizer(Standardiser):
    """Normalizes the soft logarithm of reflectance.

    Illumination is additive there, and a tint of dark forest is as large an error as the same tint of snow.
    """

    def call(self, reflectance: Tensor) -> Tensor:
        return super().call(apply_soft_log(reflectance))

    def denormalize(self, normalized: Tensor) -> Tensor:
        exponential = ops.exp(super().denormalize(normalized))
        return LOG_SCALE / 2 * (exponential - 1 / exponential)  # TFLite lacks sinh.

    def update_statistics(self, images: Tensor, transform: Callable[[Tensor], Tensor] | None = None) -> None:
        super().update_statistics(transform(images) if transform else images, apply_soft_log)


def apply_soft_log(reflectance: Tensor) -> Tensor:
    """Compute a logarithm that is linear near zero, and thus defined for negative reflectance."""
    return apply_asinh(reflectance / LOG_SCALE)
