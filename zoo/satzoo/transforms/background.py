"""Augmentations that diversify the land cover of training crops.

Without them, a detector that is trained on few scenes overfits and gives false positives on other terrain.
"""

from collections.abc import Callable

import numpy as np

from satzoo.transforms.degradations import RandomGenerator, blur_image, generate_smooth_noise

AVERAGE_PROBABILITY = 0.35  # given a pristine crop
ATTENUATION_PROBABILITY = 0.6  # given an averaged crop
COMPOSITE_PROBABILITY = 0.2  # given a pristine crop
BAND_MIX_PROBABILITY = 0.5
OVERLAY_PROBABILITY = 0.4
SENSOR_NOISE_RANGE = (2e-4, 5e-3)  # Sentinel-2 noise in reflectance, from water to snow


def augment_background(
    image: np.ndarray, sample_donor: Callable[[], np.ndarray], is_pristine: bool, rng: RandomGenerator
) -> np.ndarray:
    """Randomly apply band mixing and, if `is_pristine`, crop averaging and median compositing.

    `sample_donor` returns a random pristine crop with the shape of `image`.
    """
    if rng.random() < BAND_MIX_PROBABILITY:
        image = mix_bands(image, rng)
    if is_pristine and rng.random() < AVERAGE_PROBABILITY:
        image = average_crops(image, sample_donor, rng)
    if is_pristine and rng.random() < COMPOSITE_PROBABILITY:
        image = simulate_median_composite(image, rng)
    return image


def average_crops(
    image: np.ndarray, sample_donor: Callable[[], np.ndarray], rng: RandomGenerator
) -> np.ndarray:
    """Simulate homogeneous pristine terrain, which is rare in training data and resembles generated imagery.

    Averaging with one to three donor crops preserves the sensor's point spread function and gives a texture
    as uniform as rainforest. Attenuating that texture under sensor noise simulates ice or water.
    """
    donors = [sample_donor() for _ in range(rng.integers(1, 4))]
    details = [crop - crop.mean(axis=(0, 1)) for crop in (image, *donors)]
    gradient_magnitudes = np.array([np.abs(np.diff(detail, axis=0)).mean() + 1e-6 for detail in details])
    average = np.tensordot(gradient_magnitudes.min() / gradient_magnitudes, details, 1) / len(details) ** 0.5
    if rng.random() < ATTENUATION_PROBABILITY:
        average = _attenuate_detail(average, rng)
    return (average - average.mean(axis=(0, 1)) + image.mean(axis=(0, 1))).astype(np.float32)


def simulate_median_composite(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Return the per-band median of `image` and two simulated acquisitions of the same scene.

    A composite can have less noise than any single acquisition, so the contrast is also reduced at random.
    """
    band_means, band_stds = image.mean(axis=(0, 1)), image.std(axis=(0, 1))
    noise_levels = np.median(np.abs(np.diff(image[::4], axis=1)), axis=(0, 1)) * rng.uniform(0, 0.8)

    def simulate_acquisition() -> np.ndarray:
        detail = image - band_means
        for axis in (0, 1):  # Subpixel misregistration.
            weight = abs(rng.normal(0, 0.3))
            detail = detail + weight * (_shift_image(detail, axis, rng.choice((-1, 1))) - detail)
        gains, offsets = rng.normal(0, 0.2, (2, len(band_means)))
        noise = blur_image(rng.standard_normal(image.shape, np.float32), rng.uniform(0, 0.7))
        return (1 + gains) * detail + offsets * band_stds + noise_levels * noise / noise.std()

    first, second = simulate_acquisition(), simulate_acquisition()
    median = np.clip(image - band_means, np.minimum(first, second), np.maximum(first, second))
    return (band_means + rng.uniform(0.2, 1) * median).astype(np.float32)


def overlay_detail(image: np.ndarray, donor: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Add the zero-mean `donor` at up to half the gradient magnitude of `image`, so that no crop repeats."""
    image_gradient, donor_gradient = (_compute_mean_gradients(crop).mean() for crop in (image, donor))
    weight = np.float32(rng.uniform(0, 0.5) * image_gradient / donor_gradient)
    return image + (donor - donor.mean(axis=(0, 1))) * weight


def mix_bands(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Mix the zero-mean bands with a random near-identity matrix, to simulate other surface materials."""
    band_means, gradients, band_count = (
        image.mean(axis=(0, 1)),
        _compute_mean_gradients(image),
        image.shape[-1],
    )
    perturbation = rng.normal(0, 0.12, (band_count, band_count))
    mixing_matrix = (np.eye(band_count) + perturbation) * gradients / gradients[:, None]
    return (image - band_means) @ mixing_matrix.astype(np.float32) + band_means


def _attenuate_detail(detail: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Simulate non-uniform haze or smooth terrain such as dunes, then add sensor noise and striping."""
    width, band_count = detail.shape[1:]
    if rng.random() < 0.35:
        detail = blur_image(detail, rng.uniform(0.6, 2.5))
    transmittance = np.exp(rng.uniform(0, 1) * generate_smooth_noise(detail, 3, rng))[..., None]
    noise = blur_image(rng.standard_normal(detail.shape, np.float32), rng.uniform(0, 0.6))
    stripes = rng.uniform(0, 0.7) ** 2 * rng.standard_normal((width, band_count))
    noise_levels = np.exp(rng.uniform(*np.log(SENSOR_NOISE_RANGE)) + rng.normal(0, 0.2, band_count))
    return detail * rng.uniform(0, 0.5) * transmittance + noise_levels * (noise / noise.std() + stripes)


def _shift_image(image: np.ndarray, axis: int, offset: int) -> np.ndarray:
    return image.take(np.arange(image.shape[axis]) + offset, axis, mode="clip")


def _compute_mean_gradients(image: np.ndarray) -> np.ndarray:
    """Return the mean absolute horizontal difference of each band, estimated from every fourth row."""
    return np.abs(np.diff(image[::4], axis=1)).mean(axis=(0, 1)) + 1e-6
