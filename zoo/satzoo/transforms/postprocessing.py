"""Simulated benign post-processing of square training crops.

It is applied to pristine and forged crops alike, so that a detector does not learn it as a forgery trace.
"""

import numpy as np
import rasterio
from PIL import Image

from satzoo.transforms.degradations import (
    RandomGenerator,
    add_clouds,
    add_nodata,
    blur_image,
    compress_jpeg,
    quantize_image,
    resize_image,
)

ZOOM_RANGE = (0.5, 1.35)
BLUR_PROBABILITY = 0.25  # given that the crop is resampled
REPROJECTION_PROBABILITY = 0.6  # given that the crop is resampled
MAX_REPROJECTION_ANGLE = 0.05  # in radians: the meridian convergence within a UTM zone
MAX_LOG_ASPECT = 0.7  # EPSG:4326 at a latitude of 60 degrees
KERNEL_RADIUS = 2
JPEG2000_RATIO_RANGE = (5, 20)  # A file of 10:1 spends fewer bits on its smooth regions.
JPEG2000_OFFSET = -0.1  # Reflectance can be slightly negative.
JPEG2000_TRANSFORM = rasterio.Affine.scale(10, -10)  # rasterio warns about a file without one.
JPEG_QUALITY_RANGE = (80, 97)
JPEG_BLOCK_SIZE = 8
# Applies separately to clouds, nodata, saturation, upsampled bands, and JPEG compression of 16-bit imagery.
RARE_DEGRADATION_PROBABILITY = 0.04
_RESAMPLING_KERNELS = (Image.Resampling.NEAREST, Image.Resampling.BILINEAR, Image.Resampling.BICUBIC)


def resample_randomly(
    image: np.ndarray, mask: np.ndarray, size: int, rng: RandomGenerator
) -> tuple[np.ndarray, np.ndarray]:
    """Resize or reproject `image` and `mask` [H, W, 1] to `size` x `size` pixels, sometimes after a blur."""
    if rng.random() < BLUR_PROBABILITY:
        image = blur_image(image, rng.uniform(0.5, 1.3))
    if rng.random() >= REPROJECTION_PROBABILITY:
        return resize_image(image, size, size), np.rint(resize_image(mask, size, size)).clip(-1, 1)
    return reproject_randomly(image, mask, size, rng)


def reproject_randomly(
    image: np.ndarray, mask: np.ndarray, size: int, rng: RandomGenerator
) -> tuple[np.ndarray, np.ndarray]:
    """Warp `image` and `mask` [H, W, 1] to `size` x `size` px with a small rotation, shift and stretch."""
    angle = rng.uniform(-MAX_REPROJECTION_ANGLE, MAX_REPROJECTION_ANGLE)
    # Pixels that are square in degrees are not square on the ground.
    log_aspect = rng.uniform(-MAX_LOG_ASPECT, MAX_LOG_ASPECT) if rng.random() < 0.35 else 0
    steps = len(image) / size * np.exp(np.array([log_aspect, -log_aspect]) / 2 + rng.normal(0, 0.01))
    matrix = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * steps
    shift = rng.uniform(-0.5, 0.5, 2)
    return (
        _warp_affine(image, matrix, shift, size, _sample_kernel(rng)),
        _warp_affine(mask, matrix, shift, size, Image.Resampling.NEAREST),
    )


def simulate_upsampled_bands(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Downsample one band, or all bands, by 2 and upsample again, which leaves a benign periodic pattern."""
    size, band_count, kernel = len(image), image.shape[-1], _sample_kernel(rng)
    padded, output = np.pad(image, ((0, size % 2), (0, size % 2), (0, 0)), "edge"), image.copy()
    for band_index in range(band_count) if rng.random() < 0.6 else [rng.integers(band_count)]:
        downsampled = Image.fromarray(np.ascontiguousarray(padded[..., band_index])).reduce(2)
        output[..., band_index] = np.asarray(downsampled.resize(padded.shape[:2], kernel))[:size, :size]
    return output


def jitter_contrast(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Scale the contrast by a random global gain and per-band gains, to diversify a small training set."""
    gains = np.exp(rng.normal(0, 0.35) + rng.normal(0, 0.12, image.shape[-1]), dtype=np.float32)
    band_means = image[::8, ::8].mean(axis=(0, 1))
    return (image - band_means) * gains + band_means


def apply_rare_degradation(
    image: np.ndarray, mask: np.ndarray, augmentation_strength: float, rng: RandomGenerator
) -> tuple[np.ndarray, np.ndarray]:
    """Apply at most one of clouds, nodata, saturation and upsampled bands, and return the image and mask.

    Each has the probability `RARE_DEGRADATION_PROBABILITY * augmentation_strength`. The mask is set to 0
    where the degradation hides the original pixels.
    """
    degradation_index = int(rng.random() / (RARE_DEGRADATION_PROBABILITY * augmentation_strength))
    if degradation_index < 2:
        add_occlusion = (add_clouds, add_nodata)[degradation_index]
        image, is_visible = add_occlusion(image, rng.uniform(0.1, 0.6), rng)
        return image, mask * is_visible[..., None]
    if degradation_index == 2:
        limits = np.quantile(image[::4, ::4], rng.uniform(0.6, 0.95), axis=(0, 1)).astype(np.float32)
        return np.minimum(image, limits), mask * (image < limits).any(axis=-1, keepdims=True)
    if degradation_index == 3:
        return simulate_upsampled_bands(image, rng), mask
    return image, mask


def simulate_file_encoding(
    image: np.ndarray, bit_depth: int, jpeg_probability: float, rng: RandomGenerator
) -> np.ndarray:
    """Quantize to `bit_depth`, then apply JPEG compression with probability `jpeg_probability`."""
    image = quantize_image(image, to_8_bits=bit_depth <= 8)
    if rng.random() >= jpeg_probability:
        return image
    # Without a random offset, the block grid would start at the crop's origin only in the crops that are
    # compressed here, and a detector could identify them.
    top, left = rng.integers(JPEG_BLOCK_SIZE, size=2)
    padded = np.pad(image, ((top, 0), (left, 0), (0, 0)), "symmetric")
    return compress_jpeg(padded, rng.uniform(*JPEG_QUALITY_RANGE))[top:, left:]


def compress_jpeg2000_randomly(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Apply GDAL's lossy JPEG 2000 to 16-bit reflectance. It couples the bands, which Pillow's cannot."""
    numbers = np.rint((image - JPEG2000_OFFSET) * 10_000).clip(0, 65_535).astype(np.uint16).transpose(2, 0, 1)
    band_count, height, width = numbers.shape
    ratio = np.exp(rng.uniform(*np.log(JPEG2000_RATIO_RANGE)))
    options = {
        "quality": 100 / ratio,
        "ycc": rng.random() < 0.75,
        # GDAL's default depends on the file's size, from 2 for 256 px to 6 and more for a scene.
        "resolutions": int(rng.integers(2, min(height, width, 32).bit_length() + 1)),
        "gmljp2": False,
        "transform": JPEG2000_TRANSFORM,
    }
    with rasterio.MemoryFile(ext="jp2") as file:
        with file.open("JP2OpenJPEG", width, height, band_count, dtype="uint16", **options) as dataset:
            dataset.write(numbers)
        with file.open() as dataset:
            return dataset.read().transpose(1, 2, 0) / np.float32(10_000) + np.float32(JPEG2000_OFFSET)


def _sample_kernel(rng: RandomGenerator) -> Image.Resampling:
    return _RESAMPLING_KERNELS[rng.integers(len(_RESAMPLING_KERNELS))]


def _warp_affine(
    image: np.ndarray, matrix: np.ndarray, shift: np.ndarray, size: int, kernel: Image.Resampling
) -> np.ndarray:
    """Warp each band to `size` x `size` pixels, mirroring the square `image` beyond its edges.

    `matrix @ position + shift` maps output positions to input positions, both relative to the center.
    """
    margin = max(0, int(np.abs(matrix).sum(axis=1).max() * size - len(image)) // 2) + KERNEL_RADIUS + 1
    padded = np.pad(image, ((margin, margin), (margin, margin), (0, 0)), "symmetric")
    coefficients = np.c_[matrix, len(padded) / 2 + shift - matrix.sum(axis=1) * size / 2].ravel().tolist()
    bands = (Image.fromarray(np.ascontiguousarray(band)) for band in np.moveaxis(padded, -1, 0))
    warped_bands = (
        band.transform((size, size), Image.Transform.AFFINE, coefficients, kernel) for band in bands
    )
    return np.dstack([np.asarray(band) for band in warped_bands])
