"""Random masks for inpainting evaluation, and the discontinuity at a mask boundary."""

import numpy as np
from scipy import ndimage


def generate_blob_mask(shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    """Return a disk with a noisy radius that does not touch the image border.

    Its diameter is 1/6 to 2/5 of the smaller dimension of `shape`.
    """
    radius = min(shape) * rng.uniform(1 / 12, 1 / 5)
    center = [rng.uniform(1.4 * radius, size - 1.4 * radius) for size in shape]
    distance = np.hypot(*(np.indices(shape) - np.reshape(center, (2, 1, 1))))
    noise = ndimage.gaussian_filter(rng.standard_normal(shape), radius / 3)
    return distance < radius * (1 + 0.15 * (noise / noise.std()).clip(-2, 2))


def compute_boundary_step(image: np.ndarray, mask: np.ndarray, valid: np.ndarray) -> float:
    """Return the mean absolute difference between adjacent valid pixels across the boundary of `mask`."""
    differences = []
    for values, is_masked, is_valid in ((image, mask, valid), (image.swapaxes(0, 1), mask.T, valid.T)):
        is_boundary = (is_masked[1:] != is_masked[:-1]) & is_valid[1:] & is_valid[:-1]
        differences.append(np.abs(values[1:][is_boundary] - values[:-1][is_boundary]))
    return float(np.concatenate(differences).mean())
