"""Forgeries synthesized from square pristine crops during training, as a proxy for unseen generators."""

from collections.abc import Callable

import numpy as np
from scipy import fft, ndimage

from satzoo.transforms.blending import blend_region, match_color
from satzoo.transforms.degradations import (
    RandomGenerator,
    blur_image,
    generate_smooth_noise,
    rescale_image,
    resize_image,
)

PASTE_PROBABILITY = 0.3
TEXTURE_PROBABILITY = 0.3
WHOLE_IMAGE_PROBABILITY = 0.35  # given an artifact transform that can be either local or global


def generate_synthetic_forgery(
    image: np.ndarray, sample_donor: Callable[[], np.ndarray], rng: RandomGenerator
) -> tuple[np.ndarray, np.ndarray]:
    """Return a forgery of `image` and its boolean mask [H, W].

    `sample_donor` returns a random pristine crop with the shape of `image`.
    """
    mask, method_draw = sample_region_mask(image, rng), rng.random()
    if method_draw < PASTE_PROBABILITY:
        replacement = match_color(sample_donor(), image, mask)
    elif method_draw < PASTE_PROBABILITY + TEXTURE_PROBABILITY:
        replacement = synthesize_texture(image, rng)
    else:
        transform = ARTIFACT_TRANSFORMS[rng.integers(len(ARTIFACT_TRANSFORMS))]
        # Blurring a whole image is equivalent to benign resampling, so blur is only applied locally.
        if transform is add_decoder_artifacts or (
            transform is not _blur_randomly and rng.random() < WHOLE_IMAGE_PROBABILITY
        ):
            return transform(image, rng), np.ones_like(mask)
        replacement = transform(
            image if rng.random() < 0.6 else match_color(sample_donor(), image, mask), rng
        )
    feather = int(rng.choice(4, p=(0.1, 0.2, 0.6, 0.1)))
    return blend_region(image, replacement, mask, feather), mask


def sample_region_mask(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Return a random connected mask whose boundary tends to follow image edges, like a manual selection."""
    size = len(image)
    row, column = rng.integers(size // 8, size - size // 8, 2)
    brightness = ndimage.uniform_filter(image.mean(axis=-1), 5)
    dissimilarity = np.abs(brightness - brightness[row, column]) / (brightness.std() + 1e-6)
    distance = np.hypot(*np.ogrid[-row : size - row, -column : size - column]) / size
    cost = 6 * distance + rng.uniform(0, 0.8) * dissimilarity + 0.3 * generate_smooth_noise(image, 8, rng)
    pixel_count = int(size**2 * rng.uniform(0.06, 0.45))
    components = ndimage.label(cost <= np.partition(cost, pixel_count, axis=None)[pixel_count])[0]
    return components == 1 + np.bincount(components.ravel())[1:].argmax()


def synthesize_texture(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Simulate inpainted texture: the spectrum of `image` with random phases (Galerne et al. 2011)."""
    shape, low_pass = image.shape[:2], blur_image(image, rng.uniform(2, 8))
    amplitude = blur_image(np.abs(image - low_pass).mean(-1, keepdims=True), rng.uniform(1.5, 6)) + 1e-5
    phases = np.sign(fft.rfft2(rng.standard_normal((*shape, 1), np.float32), axes=(0, 1)))
    spectrum = fft.rfft2((image - low_pass) / amplitude, axes=(0, 1))
    texture = fft.irfft2(spectrum * phases, shape, axes=(0, 1))
    residual = (texture - blur_image(texture, 1)).reshape(-1, image.shape[-1])
    texture += rng.uniform(0, 0.5) * rng.permutation(residual).reshape(image.shape)
    modulation = np.exp(rng.uniform(0, 0.5) * generate_smooth_noise(image, int(rng.integers(12, 40)), rng))
    return low_pass + rng.uniform(0.6, 1.1) * texture * blur_image(amplitude, 6) * modulation[..., None]


def add_decoder_artifacts(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Mix a weak 2 x 2 block pattern into the high-frequency residual, as an upsampling decoder does."""
    size, residual = len(image), image - blur_image(image, 1)
    top, left = rng.integers(2, size=2)
    subsampled = np.pad(residual, ((0, 3), (0, 3), (0, 0)), "reflect")[::2, ::2]
    blocks = subsampled.repeat(2, axis=0).repeat(2, axis=1)[top:, left:][:size, :size]
    mixed_residual = residual + rng.uniform(0.1, 0.4) * (blocks - blur_image(blocks, 1))
    return image - residual + _match_rms(mixed_residual, residual, rng)


def _blur_randomly(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    if rng.random() < 0.5:
        return blur_image(image, rng.uniform(0.6, 2))
    return resize_image(rescale_image(image, rng.uniform(0.3, 0.7)), *image.shape[:2])


def _replace_residual_with_noise(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Replace the high-frequency residual with noise of similar amplitude that is correlated across bands."""
    low_pass, common_weight = blur_image(image, rng.uniform(0.5, 1.2)), rng.uniform(0, 1) ** 0.25
    samples = rng.standard_normal((*image.shape[:2], image.shape[-1] + 1), np.float32)
    correlated = common_weight * samples[..., :1] + (1 - common_weight**2) ** 0.5 * samples[..., 1:]
    noise = blur_image(correlated, rng.uniform(0, 0.7))
    amplitude = blur_image(np.abs(image - low_pass), rng.uniform(1, 4))
    return low_pass + rng.uniform(0.6, 1.4) * amplitude * noise / noise.std()


def _mix_band_residuals(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Replace each band's residual with a linear combination of all residuals, as a translator does."""
    low_pass, band_count = blur_image(image, rng.uniform(0.8, 3)), image.shape[-1]
    mixing_matrix = rng.uniform(0, 0.7) * np.eye(band_count) + rng.normal(0.3, 0.3, (band_count, band_count))
    residual = image - low_pass
    return low_pass + _match_rms(_normalize_rms(residual) @ np.float32(mixing_matrix), residual, rng)


def _add_random_network_output(image: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Add the output of a random two-layer convolutional network, upsampled if its stride is 2."""
    size, band_count, stride = len(image), image.shape[-1], int(rng.integers(1, 3))
    low_pass = blur_image(image, 1)
    padded = np.pad(_normalize_rms(image - low_pass), ((1, 1), (1, 1), (0, 0)), "reflect")
    patches = np.dstack([padded[y : y + size : stride, x : x + size : stride] for y, x in np.ndindex(3, 3)])
    activations = np.maximum(patches @ rng.standard_normal((9 * band_count, 8), np.float32), 0)
    output_weights = rng.normal(0, 1, (8, 1)) + rng.normal(0, rng.uniform(0.1, 1), (8, band_count))
    output = resize_image(activations @ np.float32(output_weights), size, size)
    artifacts = rng.uniform(0.3, 0.9) * _normalize_rms(output - blur_image(output, 2))
    return low_pass + _match_rms(padded[1:-1, 1:-1] + artifacts, image - low_pass, rng)


def _compute_band_rms(residual: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("yxc,yxc->c", residual, residual) / residual[..., 0].size) + 1e-7


def _normalize_rms(residual: np.ndarray) -> np.ndarray:
    return residual / _compute_band_rms(residual)


def _match_rms(residual: np.ndarray, reference: np.ndarray, rng: RandomGenerator) -> np.ndarray:
    """Scale each band of `residual` to the RMS of `reference`, times one random gain from 0.7 to 1.3."""
    return _normalize_rms(residual) * _compute_band_rms(reference) * rng.uniform(0.7, 1.3)


ARTIFACT_TRANSFORMS = (
    _blur_randomly,
    _replace_residual_with_noise,
    _mix_band_residuals,
    _add_random_network_output,
    add_decoder_artifacts,
)
