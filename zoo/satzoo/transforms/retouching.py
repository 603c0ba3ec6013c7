"""Local edits as people make them in an image editor. Images are float32 [height, width, bands]."""

import cv2
import numpy as np

from satzoo.transforms.warping import warp_randomly

# OpenCV's inpainting rounds intermediate values, so it needs a range far above 1.
INPAINTING_SCALE = 10_000


def sample_region_mask(shape: tuple[int, ...], diameter: float, rng: np.random.Generator) -> np.ndarray:
    """Return a bool mask of `shape` with one selection: an ellipse, a box, a lasso or brush strokes."""
    mask = np.zeros(shape[:2], np.uint8)
    center = rng.uniform(0.1, 0.9, 2) * shape[1::-1]
    size = diameter * np.exp(rng.uniform(-0.3, 0.3, 2))
    box = (center.tolist(), size.tolist(), float(rng.uniform(0, 180) * (rng.random() < 0.6)))
    match rng.integers(5):
        case 0:
            cv2.ellipse(mask, box, 1, cv2.FILLED)
        case 1:
            cv2.fillConvexPoly(mask, cv2.boxPoints(box).astype(np.int32), 1)
        case 2:
            points = center + size * rng.uniform(-0.5, 0.5, (rng.integers(2, 7), 2))
            thickness = max(4, int(diameter * rng.uniform(0.25, 0.6)))
            cv2.polylines(mask, [points.astype(np.int32)], False, 1, thickness)
        case _:
            angles = np.linspace(0, 2 * np.pi, rng.choice([5, 8, 14, 48]), endpoint=False)[:, None]
            harmonics = np.arange(1, 6)
            waves = np.cos(angles * harmonics + rng.uniform(0, 2 * np.pi, 5)) * rng.normal(0, 0.2, 5)
            radii = np.exp((waves / np.sqrt(harmonics)).sum(axis=1, keepdims=True)) * size / 2
            points = center + radii * np.hstack([np.cos(angles), np.sin(angles)])
            cv2.fillPoly(mask, [points.astype(np.int32)], 1)
    return mask.astype(bool)


def composite_feathered(image: np.ndarray, fill: np.ndarray, mask: np.ndarray, sigma: float) -> np.ndarray:
    """Blend `fill` into `image`, with a Gaussian feather of `sigma` px on both sides of the mask's edge."""
    alpha: np.ndarray = mask.astype(np.float32)
    if sigma:
        alpha = cv2.GaussianBlur(alpha, (0, 0), sigma)
    return cv2.blendLinear(fill, image, alpha, 1 - alpha).reshape(image.shape)


def blur_randomly(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return `image` after a Gaussian, box or median blur, or at a lower resolution."""
    strength = float(np.exp(rng.uniform(np.log(0.9), np.log(5))))
    result: np.ndarray
    match rng.integers(6):
        case 0:
            result = cv2.blur(image, (2 * round(strength) + 1,) * 2)
        case 1:
            result = np.dstack([cv2.medianBlur(band, 5) for band in cv2.split(image)])
        case 2:
            factor = 1 / (1 + strength)
            small = cv2.resize(image, None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA)
            interpolation = (cv2.INTER_NEAREST, cv2.INTER_LINEAR, cv2.INTER_CUBIC)[rng.integers(3)]
            result = cv2.resize(small, image.shape[1::-1], interpolation=interpolation)
        case _:
            result = cv2.GaussianBlur(image, (0, 0), strength)
    return result.reshape(image.shape)


def inpaint_randomly(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Fill `mask` by fast marching (Telea 2004) or by Navier-Stokes inpainting (Bertalmio et al. 2001)."""
    algorithm, radius = (cv2.INPAINT_TELEA, cv2.INPAINT_NS)[rng.integers(2)], int(rng.integers(2, 5))
    bands = cv2.split(image * INPAINTING_SCALE)
    filled = [cv2.inpaint(band, mask.astype(np.uint8), radius, algorithm) for band in bands]
    return np.where(mask[..., None], np.dstack(filled) / np.float32(INPAINTING_SCALE), image)


def fit_donor(donor: np.ndarray, image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Prepare `donor` for insertion into `mask`: possibly rotated and scaled, and with adjusted colors.

    The colors are left alone, matched in mean and contrast, or matched along the boundary as by a healing
    brush.
    """
    if rng.random() < 0.4:
        donor = warp_randomly(donor, len(donor), rng.uniform(0.7, 1.5), rng.uniform(-180, 180), rng)
    mode = rng.random()
    if mode < 0.2:
        return donor
    selection = mask.astype(np.uint8)
    (donor_mean, donor_std), (mean, std) = (
        np.array(cv2.meanStdDev(pixels, mask=selection), np.float32)[..., 0] for pixels in (donor, image)
    )
    gain = ((std + 1e-3) / (donor_std + 1e-3)) ** np.float32(rng.choice([0, 0.5, 1]))
    donor = (donor - donor_mean) * gain + mean
    return donor if mode < 0.75 else donor + _extend_into_mask(image - donor, mask)


def _extend_into_mask(values: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Smoothly interpolate the `values` outside `mask` into it, by normalized convolution at 1/4 size."""
    weight = (~mask).astype(np.float32)[..., None]
    small = cv2.resize(
        np.dstack([values * weight, weight]), None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA
    )
    sums = sum(cv2.GaussianBlur(small, (0, 0), sigma) / np.float32(sigma**3) for sigma in (0.7, 2, 6))
    interpolated = np.atleast_3d(sums)[..., :-1] / (np.atleast_3d(sums)[..., -1:] + 1e-9)
    return cv2.resize(interpolated, values.shape[1::-1]).reshape(values.shape)
