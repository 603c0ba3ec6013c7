"""The `postprocessing` block of `forge`, which pristine and forged images pass through alike."""

from typing import NamedTuple, get_args

import numpy as np

from satzoo.synthesis.config import Postprocessing
from satzoo.transforms.codecs import Codec, compress_image
from satzoo.transforms.degradations import quantize_image, rescale_image
from satzoo.transforms.tone import jitter_tone, render_true_color
from satzoo.transforms.warping import warp_mask, warp_randomly

MAX_REPROJECTION_DEGREES = 3  # The meridian convergence within a UTM zone.
REPROJECTION_ZOOM = 1.06  # Keeps the corners of the rotated image inside the source.


class ProcessedImage(NamedTuple):
    """An image and its mask. `is_resampled` says that they no longer lie on the source's pixel grid."""

    image: np.ndarray
    mask: np.ndarray
    is_resampled: bool


def apply_postprocessing(
    image: np.ndarray, mask: np.ndarray, settings: Postprocessing, is_8_bit: bool, rng: np.random.Generator
) -> ProcessedImage:
    """Render, resample, tone and compress `image`, and resample the bool `mask` with it.

    `is_8_bit` is the bit depth of the result. With `settings.true_color`, `image` must be red, green and
    blue reflectance. Every other configured step is applied with `settings.probability`.
    """

    def is_selected(option: object) -> bool:
        return bool(option) and rng.random() < settings.probability

    labels, is_resampled = mask[..., None].astype(np.float32), False
    if settings.true_color:
        image = render_true_color(image, rng)
    if is_selected(settings.reproject):
        geometry = len(image), REPROJECTION_ZOOM, rng.uniform(-1, 1) * MAX_REPROJECTION_DEGREES
        image, labels, is_resampled = warp_randomly(image, *geometry, rng), warp_mask(labels, *geometry), True
    if settings.resize and is_selected(settings.resize):
        factor = rng.uniform(*settings.resize)
        image, labels, is_resampled = rescale_image(image, factor), rescale_image(labels, factor), True
    if is_selected(settings.tone):
        image = jitter_tone(image, rng)
    image = quantize_image(image, is_8_bit)
    if is_selected(codecs := [codec for codec in get_args(Codec) if getattr(settings, codec)]):
        codec = codecs[rng.integers(len(codecs))]
        image = compress_image(image, codec, rng.uniform(*getattr(settings, codec)))
    return ProcessedImage(image, labels[..., 0] > 0.5, is_resampled)
