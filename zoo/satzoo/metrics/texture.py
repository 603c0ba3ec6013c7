"""The texture test, which compares the high-frequency statistics of generated and real imagery."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import ndimage

OCTAVE_COUNT = 3
MAX_POWER_RATIO = 1.5
MAX_CORRELATION_DIFFERENCE = 0.15
MIN_PIXEL_COUNT = 16
POWER_EPSILON = 1e-14  # Far below the quantization noise of 16-bit data.


@dataclass(frozen=True)
class Texture:
    """Band-pass statistics of one image."""

    power: np.ndarray  # [OCTAVE_COUNT], finest octave first, averaged over bands.
    correlation: np.ndarray  # [band pairs], in the finest octave.


def measure_texture(image: np.ndarray, mask: np.ndarray | None = None) -> Texture | None:
    """Return the texture of `image` [H, W, C] within `mask`, or None below `MIN_PIXEL_COUNT` pixels."""
    mask = np.ones(image.shape[:2], bool) if mask is None else mask
    if mask.sum() < MIN_PIXEL_COUNT:
        return None
    weights = mask[..., None].astype(np.float32)
    masked_image = np.where(mask[..., None], image, 0).astype(np.float32)
    # A Gaussian with sigma 0.75 px halves the amplitude at a period of 4 px, the limit of the finest octave.
    sigmas = [0.75 * 2**octave for octave in range(OCTAVE_COUNT)]
    levels = [masked_image[mask]]
    levels += [_blur_bands(masked_image, sigma)[mask] / _blur_bands(weights, sigma)[mask] for sigma in sigmas]
    octaves = -np.diff(np.array(levels, np.float64), axis=0)  # [OCTAVE_COUNT, pixels, C]
    covariance = octaves[0].T @ octaves[0] / mask.sum()
    std = np.sqrt(np.diag(covariance) + POWER_EPSILON)
    correlation = covariance / np.outer(std, std)
    return Texture((octaves**2).mean(axis=(1, 2)) + POWER_EPSILON, correlation[np.triu_indices(len(std), 1)])


def compare_textures(
    generated: Sequence[Texture | None], real: Sequence[Texture | None], *, paired: bool
) -> dict[str, Any]:
    """Return the scores of the texture test, or an empty dict if either sequence has no texture.

    The test uses the median of the per-image differences if `paired`, else the difference of the medians.
    """
    generated_vectors, real_vectors = (
        [np.r_[np.log(texture.power), texture.correlation] for texture in textures if texture]
        for textures in (generated, real)
    )
    if not (generated_vectors and real_vectors):
        return {}
    if paired:
        differences = np.median(np.subtract(generated_vectors, real_vectors), axis=0)
    else:
        differences = np.median(generated_vectors, axis=0) - np.median(real_vectors, axis=0)
    log_power_ratio = differences[:OCTAVE_COUNT]
    correlation_difference = float(np.abs(differences[OCTAVE_COUNT:]).max(initial=0))
    is_power_in_range = np.abs(log_power_ratio).max() <= np.log(MAX_POWER_RATIO)
    return {
        "texture_power_ratio": np.exp(log_power_ratio).tolist(),
        "texture_correlation_gap": correlation_difference,
        "texture_passed": bool(is_power_in_range and correlation_difference <= MAX_CORRELATION_DIFFERENCE),
    }


def _blur_bands(image: np.ndarray, sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter(image, (sigma, sigma, 0), mode="constant")
