"""Local statistics of the unmasked pixels around a mask.

Inpainters work in a locally whitened space, in which the high-frequency residual has unit variance and the
bands are uncorrelated. One small model then fits desert, snow and city, and preserves each scene's colors.
"""

from collections.abc import Callable
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from satzoo.backend import Tensor, primitives
from satzoo.ops.elementwise import apply_soft_sqrt, invert_soft_sqrt
from satzoo.ops.image import apply_box_filter, dilate_mask, downsample, fill_holes, resize_like

STATISTICS_BLOCK_SIZE = 8  # in pixels
COMPANDING_SCALE = 0.02  # The reflectance at which companding changes from linear to a square root.
MIN_HIGH_FREQUENCY_STD = 2e-3  # in companded units, which is below the noise of any sensor


def compand_reflectance(reflectance: Tensor) -> Tensor:
    """Stabilize the variance: dark pixels vary less than bright ones, and cannot be far below zero."""
    return apply_soft_sqrt(reflectance / COMPANDING_SCALE)


def invert_companding(companded: Tensor) -> Tensor:
    """Convert the output of `compand_reflectance` back to reflectance."""
    return invert_soft_sqrt(companded) * COMPANDING_SCALE


class LocalStatistics(NamedTuple):
    """Statistics of companded values per block, each [batch, rows, columns, bands].

    Attributes:
        mean: The local mean.
        high_frequency_std: The standard deviation from the mean of a pixel's 3 x 3 neighborhood.
        low_frequency_std: The standard deviation from `mean`, in whitened units.
        whitening: The rows of the matrix that maps companded to whitened units.
        coloring: The rows of its inverse.
    """

    mean: Tensor
    high_frequency_std: Tensor
    low_frequency_std: Tensor
    whitening: list[Tensor]
    coloring: list[Tensor]

    def resize_like(self, reference: Tensor) -> "LocalStatistics":
        """Return the statistics interpolated to the height and width of `reference`."""
        return keras.tree.map_structure(lambda statistic: resize_like(statistic, reference), self)

    def to_features(self) -> Tensor:
        """Return the mean and both standard deviations as network inputs of order one."""
        log_stds = [ops.log(self.high_frequency_std) + 3, ops.log(self.low_frequency_std) - 1.2]
        return ops.concatenate([self.mean - 2, *log_stds], -1)


def apply_pixel_matrices(values: Tensor, matrix_rows: list[Tensor]) -> Tensor:
    """Multiply the band vector of each pixel by that pixel's own matrix."""
    bands = ops.split(values, len(matrix_rows), -1)
    first_term, *other_terms = (band * row for band, row in zip(bands, matrix_rows, strict=True))
    return sum(other_terms, first_term)


def compute_local_statistics(companded: Tensor, mask: Tensor) -> LocalStatistics:
    """Compute the statistics of companded images, ignoring the pixels where `mask` is 1."""
    band_count, is_known = companded.shape[-1], 1 - dilate_mask(mask, 1)
    residual = (companded - apply_box_filter(companded, 3)) * is_known
    products = ops.concatenate(
        [downsample(band * residual, STATISTICS_BLOCK_SIZE) for band in ops.split(residual, band_count, -1)],
        -1,
    )

    def factor_covariance(means: Tensor) -> Tensor:
        # Standard deviations are averaged as logarithms. Otherwise a coast would inflate those of the sea.
        mean, covariance = means[..., :band_count], means[..., band_count:]
        diagonal_indices = np.arange(band_count, dtype=np.int32) * (band_count + 1)
        std = ops.sqrt(primitives.gather(covariance, diagonal_indices, axis=-1) + MIN_HIGH_FREQUENCY_STD**2)
        std_products = ops.concatenate([band * std for band in ops.split(std, band_count, -1)], -1)
        return ops.concatenate([mean, ops.log(std), covariance / std_products], -1)

    sums = ops.concatenate([downsample(companded * is_known, STATISTICS_BLOCK_SIZE), products], -1)
    filled = _average_and_fill(sums, downsample(is_known, STATISTICS_BLOCK_SIZE), factor_covariance)
    mean, log_std, *correlation = ops.split(filled, band_count + 2, -1)
    high_frequency_std = ops.maximum(ops.exp(log_std), MIN_HIGH_FREQUENCY_STD)
    whitening, coloring = _compute_whitening(correlation, high_frequency_std)

    # A quarter of the resolution is sufficient for the low frequencies.
    coarse, is_unmasked = downsample(companded, 4), ops.cast(downsample(mask, 4) == 0, "float32")
    coarse_whitening = [resize_like(row, coarse) for row in whitening]
    deviations = apply_pixel_matrices(coarse - resize_like(mean, coarse), coarse_whitening) * is_unmasked
    log_variance = _average_and_fill(
        downsample(deviations**2), downsample(is_unmasked), lambda variance: ops.log(variance + 0.1)
    )
    return LocalStatistics(mean, high_frequency_std, ops.exp(log_variance / 2), whitening, coloring)


def _average_and_fill(sums: Tensor, weights: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
    """Transform weighted means over 3 x 3 blocks, and interpolate them into blocks without known pixels."""
    sums, weights = apply_box_filter(sums, 3), apply_box_filter(weights, 3)
    filled = fill_holes(transform(sums / (weights + 1e-9)), ops.minimum(4 * weights, 1), level_count=5)
    return apply_box_filter(filled, 3)


def _compute_whitening(correlation: list[Tensor], std: Tensor) -> tuple[list[Tensor], list[Tensor]]:
    """Return the inverse Cholesky factor and the factor itself, unrolled because TFLite has no Cholesky."""
    band_count, ones = len(correlation), ops.ones_like(std)
    identity = [ones * unit_vector for unit_vector in np.eye(band_count, dtype=np.float32)]
    # Shrinking the correlations by 1% keeps the matrix invertible when bands are identical.
    schur_rows = [row * (1 - unit) * 0.99 + unit for row, unit in zip(correlation, identity, strict=True)]
    inverse_rows, coloring, whitening_columns = [unit / std for unit in identity], [], []
    for pivot in range(band_count):
        scale = ops.rsqrt(schur_rows[pivot][..., pivot : pivot + 1])
        factor_column, whitening_column = schur_rows[pivot] * scale, inverse_rows[pivot] * scale
        for row in range(pivot + 1, band_count):
            coefficient = factor_column[..., row : row + 1]
            schur_rows[row] -= coefficient * factor_column
            inverse_rows[row] -= coefficient * whitening_column
        coloring.append(factor_column * std)
        whitening_columns.append(whitening_column)
    return ops.unstack(ops.stack(whitening_columns, -1), axis=-2), coloring
