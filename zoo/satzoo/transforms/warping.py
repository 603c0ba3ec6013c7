"""Geometric resampling with the kernels of GIS tools and image editors."""

import cv2
import numpy as np

_INTERPOLATIONS = (cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_CUBIC, cv2.INTER_LANCZOS4)
_INTERPOLATION_PROBABILITIES = (0.1, 0.35, 0.35, 0.2)


def warp_image(image: np.ndarray, size: int, zoom: float, degrees: float, interpolation: int) -> np.ndarray:
    """Return the central `size` px of `image` after scaling by `zoom` and rotating by `degrees`.

    Beyond its edges the image is mirrored. `interpolation` is one of OpenCV's `INTER_*` flags.
    """
    height, width, band_count = image.shape
    if not degrees and min(height, width) * zoom >= size:  # Separable, so several times faster.
        resized = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=interpolation)
        top, left = ((length - size) // 2 for length in resized.shape[:2])
        return resized[top : top + size, left : left + size].reshape(size, size, band_count)
    center = np.array([width - 1, height - 1]) / 2
    matrix = cv2.getRotationMatrix2D(center.tolist(), degrees, zoom)
    matrix[:, 2] += (size - 1) / 2 - center
    # Lanczos takes ten times as long here, for nearly the result of the cubic kernel.
    flags = cv2.INTER_CUBIC if interpolation == cv2.INTER_LANCZOS4 else interpolation
    warped = cv2.warpAffine(image, matrix, (size, size), flags=flags, borderMode=cv2.BORDER_REFLECT_101)
    return warped.reshape(size, size, band_count)


def warp_randomly(
    image: np.ndarray, size: int, zoom: float, degrees: float, rng: np.random.Generator
) -> np.ndarray:
    """Apply `warp_image` with a random kernel. Most reductions are antialiased."""
    interpolation = _INTERPOLATIONS[rng.choice(len(_INTERPOLATIONS), p=_INTERPOLATION_PROBABILITIES)]
    if zoom < 1 and rng.random() < 0.7:
        sigma = rng.uniform(0.25, 0.5) * (1 / zoom**2 - 1) ** 0.5
        image = cv2.GaussianBlur(image, (0, 0), sigma).reshape(image.shape)
    return warp_image(image, size, zoom, degrees, interpolation)


def warp_mask(mask: np.ndarray, size: int, zoom: float, degrees: float) -> np.ndarray:
    """Apply `warp_image` to integer labels that are stored as float32 [height, width, 1]."""
    return np.rint(warp_image(mask, size, zoom, degrees, cv2.INTER_LINEAR))
