"""The kernel inception distance (KID) of Binkowski et al. (2018), between two sets of image features."""

import numpy as np


def compute_kid(first: np.ndarray, second: np.ndarray) -> float:
    """Return the unbiased squared maximum mean discrepancy of two [count, features] arrays.

    The kernel is `(1 + cosine similarity) ** 3`. The result is near 0, and can be negative, for two
    independent samples of one distribution. Each array needs at least two rows.
    """
    first, second = (
        features.astype(float) / (np.linalg.norm(features, axis=1, keepdims=True) + 1e-12)
        for features in (first, second)
    )
    within_sets = sum(
        _apply_kernel(features, features)[~np.eye(len(features), dtype=bool)].mean()
        for features in (first, second)
    )
    return float(within_sets - 2 * _apply_kernel(first, second).mean())


def _apply_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (1 + first @ second.T) ** 3
