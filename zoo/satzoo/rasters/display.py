"""Converting reflectance to 8-bit RGB for display."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

RGB = ("red", "green", "blue")
GAMMA = 0.7
MAX_SAMPLES = 100_000


class Stretch(NamedTuple):
    """A linear contrast stretch.

    Args:
        black: The reflectance that is displayed as 0, for each of the three channels.
        white: The reflectance that is displayed as 255. It is common to all channels, so snow stays white.

    Example:
        >>> rgb = to_rgb(reflectance, scene.band_names, Stretch(black=(0, 0, 0), white=0.3))
    """

    black: tuple[float, ...]
    white: float


def fit_stretch(images: Iterable[np.ndarray], band_names: Sequence[str | None]) -> Stretch:
    """Fit one contrast stretch to several images.

    Args:
        images: Reflectance arrays [..., C]. Pixels that are 0 in every displayed band are ignored as nodata.
        band_names: The name of each of the C bands, or None for an unnamed band.

    Returns:
        The stretch from the 1st to the 99th percentile.

    Example:
        >>> stretch = fit_stretch([before, after], scene.band_names)
    """
    samples = [np.zeros((0, 3))]
    for image in images:
        pixels = image.reshape(-1, image.shape[-1])
        pixels = pixels[:: len(pixels) // MAX_SAMPLES + 1, select_display_bands(band_names)]
        samples.append(pixels[pixels.any(axis=1) & np.isfinite(pixels).all(axis=1)])
    values = np.concatenate(samples)
    if not len(values):
        return Stretch((0.0, 0.0, 0.0), 1.0)
    # Haze adds most to blue and least to red. Black points in that order remove haze but keep sand red.
    black = np.minimum.accumulate(np.percentile(values, 1, axis=0)[::-1])[::-1]
    return Stretch(tuple(black.tolist()), float(max(np.percentile(values, 99), black.max() + 1e-3)))


def to_rgb(
    reflectance: np.ndarray, band_names: Sequence[str | None], stretch: Stretch | None = None
) -> np.ndarray:
    """Render reflectance in true color if possible, else from the first three bands, else in gray.

    Args:
        reflectance: An array [..., C].
        band_names: The name of each of the C bands, or None for an unnamed band.
        stretch: The contrast stretch. By default it is fitted to `reflectance`.

    Returns:
        uint8 [..., 3].

    Example:
        >>> rgb = to_rgb(scene.read().reflectance, scene.band_names)
    """
    black, white = stretch or fit_stretch([reflectance], band_names)
    channels = reflectance[..., select_display_bands(band_names)]
    normalized = np.nan_to_num((channels - black) / np.subtract(white, black))
    return np.rint(255 * normalized.clip(0, 1) ** GAMMA).astype(np.uint8)


def select_display_bands(band_names: Sequence[str | None]) -> list[int]:
    """Return the zero-based indexes of the bands that are displayed as red, green and blue."""
    if all(name in band_names for name in RGB):
        return [band_names.index(name) for name in RGB]
    return [0, 1, 2] if len(band_names) >= 3 else [0, 0, 0]
