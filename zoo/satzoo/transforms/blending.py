"""Compositing of replacement pixels into an image, shared by all local forgeries."""

import numpy as np
from scipy import ndimage

COLOR_MATCH_MARGIN = 4  # pixels around the mask


def blend_region(original: np.ndarray, replacement: np.ndarray, mask: np.ndarray, feather: int) -> np.ndarray:
    """Return `original` with `replacement` blended in where the boolean `mask` [H, W] is true.

    The blend weight rises linearly over `feather` pixels inside the mask. Pixels outside it are unchanged.
    """
    if mask.all():
        return replacement
    weight = np.minimum(ndimage.distance_transform_edt(mask) / (feather + 1), 1)[..., None]
    blended = original + weight * (replacement - original)
    return np.where(mask[..., None], blended, original).astype(np.float32)


def match_color(donor: np.ndarray, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `donor` with the per-band mean and standard deviation of `image` in and around `mask`."""
    region = ndimage.binary_dilation(mask, iterations=COLOR_MATCH_MARGIN)
    gain = image[region].std(axis=0) / (donor[region].std(axis=0) + 1e-6)
    return (donor - donor[region].mean(axis=0)) * gain + image[region].mean(axis=0)
