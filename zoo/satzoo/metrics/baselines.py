"""Per-pixel baselines for translation models. Both are fitted on arrays of shape [pixel_count, bands]."""

from collections.abc import Callable

import numpy as np

QUANTILE_COUNT = 201

Baseline = Callable[[np.ndarray], np.ndarray]


def fit_linear_baseline(source: np.ndarray, target: np.ndarray) -> Baseline:
    """Return the least-squares affine map from the rows of `source` to the rows of `target`."""
    design_matrix = np.c_[source, np.ones(len(source))]
    weights = np.linalg.lstsq(design_matrix, target, rcond=None)[0].astype(np.float32)
    return lambda image: image @ weights[:-1] + weights[-1]


def fit_histogram_matching(source: np.ndarray, target: np.ndarray) -> Baseline:
    """Return the map that takes each band's quantiles in `source` to its quantiles in `target`."""
    levels = np.linspace(0, 1, QUANTILE_COUNT)
    source_quantiles = np.quantile(source, levels, axis=0).T
    target_quantiles = np.quantile(target, levels, axis=0).T

    def match_histograms(image: np.ndarray) -> np.ndarray:
        bands = list(map(np.interp, np.moveaxis(image, -1, 0), source_quantiles, target_quantiles))
        return np.stack(bands, axis=-1, dtype=np.float32)

    return match_histograms
