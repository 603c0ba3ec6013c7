"""Random processing of 8-bit RGB pictures between the sensor and the analyst.

Pristine and forged crops get the same processing, so that a detector takes none of it for a forgery.
Images are float32 [size, size, 3] from 0 to 1.
"""

import cv2
import numpy as np

from satzoo.transforms.codecs import transcode_integers
from satzoo.transforms.retouching import sample_region_mask
from satzoo.transforms.tone import jitter_tone
from satzoo.transforms.warping import warp_randomly

JPEG_BLOCK_SIZE = 16  # With chroma subsampling.


def simulate_acquisition(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Imitate another sensor and provider: tone, noise, pansharpening, filters and archive compression."""
    if rng.random() < 0.7:
        image = jitter_tone(image, rng)
    if rng.random() < 0.1:
        image = np.ascontiguousarray(image[..., rng.permutation(3)])
    if rng.random() < 0.1:
        image = _add_sensor_noise(image, rng)
    if rng.random() < 0.2:
        image = _pansharpen_randomly(image, rng)
    elif rng.random() < 0.1:
        image = _blur_chroma(image, rng.uniform(0.8, 3) if rng.random() < 0.8 else None)
    if rng.random() < 0.1:
        image = cv2.bilateralFilter(np.ascontiguousarray(image), 5, rng.uniform(0.02, 0.15), 2)
    for _ in range(rng.binomial(2, 0.25)):
        image = _filter_randomly(image, rng)
    if rng.random() < 0.15:
        image = warp_randomly(image, len(image), 1, rng.normal(0, 0.3), rng)  # Orthorectification.
    if rng.random() < 0.2:
        image = compress_randomly(image, rng, aligned_probability=0.3)
    return image


def simulate_publication(
    image: np.ndarray, compression_probability: float, rng: np.random.Generator
) -> np.ndarray:
    """Imitate the last edits and the saving of a picture. The result has 8-bit values."""
    if rng.random() < 0.15:
        image = jitter_tone(image, rng)
    if rng.random() < 0.05:
        image = _filter_randomly(image, rng)
    if rng.random() < compression_probability:
        return compress_randomly(image, rng, aligned_probability=0.8)
    return to_float32(to_uint8(image))


def compress_randomly(image: np.ndarray, rng: np.random.Generator, aligned_probability: float) -> np.ndarray:
    """Apply JPEG, WebP or JPEG 2000. The block grid starts at the origin with `aligned_probability`."""
    top, left = (
        (0, 0) if rng.random() < aligned_probability else rng.integers(JPEG_BLOCK_SIZE, size=2).tolist()
    )
    values, choice = cv2.copyMakeBorder(to_uint8(image), top, 0, left, 0, cv2.BORDER_REFLECT), rng.random()
    if choice < 0.9:
        quality, subsampling = rng.triangular(60, 92, 101), "4:2:0" if rng.random() < 0.8 else "4:4:4"
        values = transcode_integers(values, "jpeg", quality, subsampling=subsampling)
    elif choice < 0.97:
        values = transcode_integers(values, "webp", rng.uniform(70, 98), method=int(rng.integers(3)))
    else:
        values = transcode_integers(values, "jpeg2000", rng.uniform(4, 20))
    return to_float32(values[top:, left:])


def draw_overlay(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw a blank margin, a caption or an outline, as on a mosaic's edge or a screenshot."""
    canvas, size = to_uint8(image), len(image)
    color = ((0, 0, 0), (255, 255, 255), rng.integers(256, size=3).tolist())[rng.integers(3)]
    match rng.integers(3):
        case 0:
            rows, columns = np.ogrid[:size, :size]
            angle = rng.integers(4) * np.pi / 2 + rng.choice([0, rng.normal(0, 0.3)])
            distance = (rows - size / 2) * np.sin(angle) + (columns - size / 2) * np.cos(angle)
            canvas[distance > rng.uniform(0, 0.45) * size] = rng.choice([0, 255])
        case 1:
            text = bytes(rng.integers(48, 123, rng.integers(3, 14)).tolist()).decode()
            origin, font = rng.integers(size, size=2).tolist(), int(rng.integers(5))
            cv2.putText(canvas, text, origin, font, rng.uniform(0.3, 0.8), color, 1, cv2.LINE_AA)
        case _:
            region = sample_region_mask(image.shape, rng.uniform(20, size), rng).astype(np.uint8)
            contours, _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            cv2.drawContours(canvas, contours, -1, color, int(rng.integers(1, 4)))
    return to_float32(canvas)


def to_uint8(image: np.ndarray) -> np.ndarray:
    """Clip to the range from 0 to 1 and round to 8 bits."""
    return cv2.convertScaleAbs(np.maximum(image, 0), alpha=255)


def to_float32(values: np.ndarray) -> np.ndarray:
    """Scale 8-bit values to the range from 0 to 1."""
    return np.divide(values, 255, dtype=np.float32)


def _filter_randomly(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Blur slightly, or sharpen with an unsharp mask."""
    if rng.random() < 0.5:
        return cv2.GaussianBlur(image, (0, 0), rng.uniform(0.4, 1.3))
    amount = rng.uniform(0.3, 1.5)
    return cv2.addWeighted(
        image, 1 + amount, cv2.GaussianBlur(image, (0, 0), rng.uniform(0.6, 2)), -amount, 0
    )


def _pansharpen_randomly(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Reduce the bands by 2 to 4, and restore their detail from a panchromatic band, as a ratio or a sum."""
    panchromatic = image @ rng.dirichlet((2, 2, 2)).astype(np.float32)[:, None]
    factor, kernel = 1 / rng.choice([2, 3, 4, 4]), (cv2.INTER_LINEAR, cv2.INTER_CUBIC)[rng.integers(2)]
    reduced = cv2.resize(
        np.dstack([image, panchromatic]), None, fx=factor, fy=factor, interpolation=cv2.INTER_AREA
    )
    bands, coarse = np.dsplit(cv2.resize(reduced, image.shape[1::-1], interpolation=kernel), [3])
    detail = np.float32(rng.uniform(0.7, 1.4)) * (panchromatic - coarse)
    gains = (
        bands / np.maximum(coarse, 0.05)
        if rng.random() < 0.5
        else np.exp(rng.normal(0, 0.15, 3), dtype=np.float32)
    )
    return bands + gains * detail


def _blur_chroma(image: np.ndarray, sigma: float | None) -> np.ndarray:
    """Lower the color resolution. A `sigma` of None gives a panchromatic image."""
    gray = cv2.cvtColor(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), cv2.COLOR_GRAY2RGB)
    return gray if sigma is None else gray + cv2.GaussianBlur(image - gray, (0, 0), sigma)


def _add_sensor_noise(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal((*image.shape[:2], rng.choice([1, 3])), np.float32)
    noise = np.atleast_3d(cv2.GaussianBlur(noise, (3, 3), rng.uniform(0.1, 0.9)))
    return image + np.float32(rng.uniform(0.002, 0.02)) * noise
