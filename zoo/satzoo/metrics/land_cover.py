"""Metrics for land cover translation, which has no paired target image."""

import numpy as np
from scipy import ndimage

# The lower NDVI bound of each class.
NDVI_CLASSES = {"water_or_snow": -np.inf, "barren": 0, "low_vegetation": 0.2, "high_vegetation": 0.5}
GREEN_NDVI = 0.35
COLLAPSE_FRACTION = 0.15


def compute_ndvi(red: np.ndarray, nir: np.ndarray) -> np.ndarray:
    """Return the NDVI. Negative reflectance, which atmospheric correction can produce, is clipped to 0."""
    red, nir = np.maximum(red, 0), np.maximum(nir, 0)
    return np.divide(nir - red, nir + red, out=np.zeros_like(nir), where=nir + red > 0)


def compute_ndvi_percentages(ndvi: np.ndarray) -> np.ndarray:
    """Return the percentage of `ndvi` in each of `NDVI_CLASSES`, then the percentage >= `GREEN_NDVI`."""
    class_indexes = np.digitize(ndvi, list(NDVI_CLASSES.values())) - 1
    class_counts = np.bincount(class_indexes, minlength=len(NDVI_CLASSES))
    return 100 * np.r_[class_counts, (ndvi >= GREEN_NDVI).sum()] / ndvi.size


def compute_gradient_correlation(source: np.ndarray, generated: np.ndarray, valid: np.ndarray) -> float:
    """Return the correlation of two images' gradient magnitudes: 1 if all edges are preserved."""
    has_valid_window = ndimage.minimum_filter(valid, 3, mode="constant")
    if has_valid_window.sum() < 2:
        return 0.0
    magnitudes = [compute_gradient_magnitude(image)[has_valid_window] for image in (source, generated)]
    return float(np.corrcoef(*magnitudes)[0, 1]) if all(map(np.ptp, magnitudes)) else 0.0


def compute_gradient_magnitude(image: np.ndarray) -> np.ndarray:
    """Return the Sobel gradient magnitude [H, W] over all bands of `image` [H, W, C]."""
    bands = np.moveaxis(image, -1, 0)
    return np.sqrt(sum(ndimage.sobel(band, axis) ** 2 for band in bands for axis in (0, 1)))


def diagnose_collapse(
    mean_change: float, domain_distance: float, contrast: float, real_contrast: float
) -> str:
    """Return the value of the `collapsed` score: "no", "to one colour" or "to the identity".

    `mean_change` is the mean absolute difference between a generator's input and output, and
    `domain_distance` that between the mean colors of the two domains.
    """
    if contrast < COLLAPSE_FRACTION * real_contrast:
        return "to one colour"
    return "to the identity" if mean_change < COLLAPSE_FRACTION * domain_distance else "no"
