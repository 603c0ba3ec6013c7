"""Histograms of hues, where a hue is the normalized difference of two bands, such as NDVI."""

import keras
import numpy as np
from keras import ops

from satzoo.backend import Tensor, distribute, primitives
from satzoo.ops.image import downsample

BIN_COUNT = 100
GRAY_REFLECTANCE = 0.15
TAIL_FRACTION = 0.08  # Quantiles closer than this to 0 or 1 are clipped.


def compute_hues(reflectance: Tensor) -> Tensor:
    """Return the normalized difference of every pair of bands, and of each band with a constant gray.

    The result has the shape [batch, rows, columns, pairs], for blocks of 4 pixels, and lies in [-1, 1].
    """
    bands = ops.pad(downsample(reflectance, 4), [(0, 0)] * 3 + [(0, 1)], constant_values=GRAY_REFLECTANCE)
    first, second = (
        primitives.gather(bands, indices, axis=-1) for indices in _get_band_pairs(reflectance.shape[-1])
    )
    return (second - first) / (ops.abs(first) + ops.abs(second) + 1e-3)


class HueRanks(keras.layers.Layer):
    """One histogram per hue of a domain, accumulated over all training batches."""

    def __init__(self, band_count: int) -> None:
        super().__init__(dtype="float32")
        self.band_count = band_count
        self.counts = self.add_weight(
            (band_count * (band_count + 1) // 2, BIN_COUNT), "ones", trainable=False
        )
        self.built = True

    def update_statistics(self, reflectance: Tensor) -> None:
        """Add a training batch to the histograms."""
        bins = _encode_bins(compute_hues(distribute.all_gather(reflectance)))
        self.counts.assign_add(ops.sum(bins, axis=(0, 1, 2)))

    def compute_ranks(self, hues: Tensor) -> Tensor:
        """Evaluate the cumulative distribution function at `hues`."""
        return ops.sum(_encode_bins(hues) * self._compute_cdf(), axis=-1)

    def compute_quantiles(self, ranks: Tensor) -> Tensor:
        """Evaluate the inverse of the cumulative distribution function at `ranks`."""
        ranks = ops.clip(ranks, TAIL_FRACTION, 1 - TAIL_FRACTION)[..., None]
        return 2 * ops.mean(ops.cast(self._compute_cdf() < ranks, "float32"), axis=-1) - 1

    def select_discriminative_hue(self, other: "HueRanks") -> Tensor:
        """Return a one-hot vector for the pair of bands whose histogram differs most from `other`'s.

        Pairs with gray are excluded. Between land covers, the result is NDVI.
        """
        distances = ops.sum(ops.abs(self._compute_cdf() - other._compute_cdf()), axis=1)
        excludes_gray = (_get_band_pairs(self.band_count)[1] < self.band_count).astype(np.float32)
        return ops.one_hot(primitives.argmax(distances * excludes_gray), distances.shape[0])

    def _compute_cdf(self) -> Tensor:
        """Return the cumulative distribution function at the center of each bin."""
        counts = self.counts.value
        return (ops.cumsum(counts, axis=1) - counts / 2) / ops.sum(counts, axis=1, keepdims=True)


def _encode_bins(hues: Tensor) -> Tensor:
    return ops.one_hot(ops.cast((hues + 1) / 2 * BIN_COUNT, "int32"), BIN_COUNT)


def _get_band_pairs(band_count: int) -> tuple[np.ndarray, ...]:
    """Return the first and second indices of all pairs. Gray has the index `band_count`."""
    return np.triu_indices(band_count + 1, 1)
