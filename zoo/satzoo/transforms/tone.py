"""Tone mapping: true-color rendering of reflectance, and random tone curves."""

import numpy as np

MIN_DISPLAY_RANGE = 0.08  # In reflectance. It keeps a stretch from magnifying the noise of water or snow.


def render_true_color(rgb: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Render red, green and blue reflectance from 0 to 1, with a random choice of the common display styles.

    The styles are a fixed gain, as in ESA's true-color product, and a percentile stretch of all bands
    together or of each band. A random gamma follows.
    """
    sample, style = rgb[::4, ::4].reshape(-1, 3), rng.integers(3)
    if style == 0:
        low, high = 0.0, max(rng.uniform(0.2, 0.4), np.quantile(sample, 0.8))
    else:
        tail = rng.uniform(0.001, 0.02)
        low, high = np.quantile(sample, (tail, 1 - tail), axis=None if style == 1 else 0)
    scaled = ((rgb - low) / np.maximum(high - low, MIN_DISPLAY_RANGE)).clip(0, 1)
    return (scaled ** (1 / rng.choice([1, rng.uniform(1, 2.2)]))).astype(np.float32)


def jitter_tone(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Apply a random gamma, saturation, contrast, brightness and white balance to an image from 0 to 1."""
    band_count = image.shape[-1]
    gamma = np.float32(np.exp(rng.normal(0, 0.2)))
    image = np.exp(gamma * np.log(np.maximum(image, 1e-6)))  # Several times faster than a power.
    saturation = np.exp(rng.normal(0, 0.3))
    matrix = saturation * np.eye(band_count) + (1 - saturation) / band_count
    matrix *= np.exp(rng.normal(0, 0.2) + rng.normal(0, 0.05, band_count))
    mean = image[::8, ::8].mean(axis=(0, 1))
    offset = mean * np.exp(rng.normal(-0.03, 0.13) + rng.normal(0, 0.05, band_count)) - mean @ matrix
    mixed = image.reshape(-1, band_count) @ matrix.astype(np.float32)
    # Adding the offset to whole rows is several times faster than broadcasting it over short pixels.
    return (mixed.reshape(len(image), -1) + np.tile(offset.astype(np.float32), image.shape[1])).reshape(
        image.shape
    )
