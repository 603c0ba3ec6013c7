"""Resampling, quantization, compression, noise and occlusion of float32 [H, W, C] images."""

import numpy as np
from PIL import Image
from scipy.ndimage import gaussian_filter

from satzoo.rasters import Pixels, fill_nodata
from satzoo.transforms.codecs import compress_image, is_8_bit

RandomGenerator = np.random.Generator

MAX_VISIBLE_CLOUD_OPACITY = 0.7


def resize_image(image: np.ndarray, height: int, width: int) -> np.ndarray:
    """Resize each band to `height` x `width` pixels with a Lanczos kernel."""
    bands = (Image.fromarray(np.ascontiguousarray(band)) for band in np.moveaxis(image, -1, 0))
    return np.dstack([np.asarray(band.resize((width, height), Image.Resampling.LANCZOS)) for band in bands])


def rescale_image(image: np.ndarray, factor: float) -> np.ndarray:
    """Multiply the height and width by `factor`, keeping at least one pixel."""
    return resize_image(image, *(max(1, round(size * factor)) for size in image.shape[:2]))


def quantize_image(image: np.ndarray, to_8_bits: bool) -> np.ndarray:
    """Round to multiples of 1/255 in [0, 1] if `to_8_bits`, else to multiples of 1/10,000."""
    if to_8_bits:
        return np.rint(image.clip(0, 1) * 255) / np.float32(255)
    return np.rint(image * 10_000) / np.float32(10_000)


def quantize_like(image: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Quantize `image` to the bit depth that the values of `reference` have."""
    return quantize_image(image, is_8_bit(reference))


def compress_jpeg(image: np.ndarray, quality: float) -> np.ndarray:
    """Encode and decode `image` as JPEG."""
    return compress_image(image, "jpeg", quality)


def blur_image(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur with a standard deviation of `sigma` pixels to each band."""
    return gaussian_filter(image, (sigma, sigma, 0))


def add_noise(image: np.ndarray, relative_std: float) -> np.ndarray:
    """Add white noise of `relative_std` times each band's standard deviation, seeded by the pixel values."""
    noise = create_rng_from_image(image).standard_normal(image.shape, np.float32)
    return image + relative_std * image.std(axis=(0, 1)) * noise


def add_clouds(image: np.ndarray, fraction: float, rng: RandomGenerator) -> Pixels:
    """Cover `fraction` of the pixels with soft-edged clouds. `valid` marks where the surface is visible."""
    fractal_noise = sum(generate_smooth_noise(image, size, rng) * 3 / size for size in (3, 6, 12, 24))
    thickness = np.subtract(fractal_noise, np.quantile(fractal_noise, 1 - fraction))[..., None]
    opacity = 0.5 + 0.5 * np.tanh(rng.uniform(0.7, 3) * thickness)
    sensor_noise = rng.uniform(5e-4, 2e-3) * rng.standard_normal(image.shape, np.float32)
    cloud_reflectance = rng.uniform(0.35, 0.9) * (1 + 0.05 * thickness) + sensor_noise
    clouded_image = (image + opacity * (cloud_reflectance - image)).astype(np.float32)
    return Pixels(clouded_image, opacity[..., 0] < MAX_VISIBLE_CLOUD_OPACITY)


def add_nodata(image: np.ndarray, fraction: float, rng: RandomGenerator) -> Pixels:
    """Invalidate `fraction` of the pixels beyond a straight or curved edge and fill them as in inference."""
    rows, columns = np.ogrid[: image.shape[0], : image.shape[1]]
    angle = rng.uniform(0, 2 * np.pi)
    linear_ramp = rows * np.sin(angle) + columns * np.cos(angle)
    field = linear_ramp if rng.random() < 0.6 else generate_smooth_noise(image, 6, rng)
    valid = field <= np.quantile(field, 1 - fraction)
    return Pixels(fill_nodata(Pixels(image, valid)), valid)


def generate_smooth_noise(reference: np.ndarray, grid_size: int, rng: RandomGenerator) -> np.ndarray:
    """Return `grid_size` x `grid_size` Gaussian samples, upsampled to the [H, W] of `reference`."""
    samples = rng.standard_normal((grid_size, grid_size, 1), np.float32)
    return resize_image(samples, *reference.shape[:2])[..., 0]


def create_rng_from_image(image: np.ndarray) -> RandomGenerator:
    """Return a random generator whose seed is a function of the pixel values."""
    return np.random.default_rng(int(np.abs(image).sum() * 1000))
