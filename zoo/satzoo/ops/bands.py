"""Conversion between band values and network channels. A class map has one channel per class."""

from collections.abc import Sequence

import numpy as np
from keras import ops

from satzoo.backend import Tensor, primitives
from satzoo.bands import BandSpec


def encode_bands(images: Tensor, bands: Sequence[BandSpec]) -> Tensor:
    """Return float32 `images` with each class map one-hot encoded. An unlisted class gives all zeros."""
    images = ops.cast(images, "float32")
    if not any(band.classes for band in bands):
        return images
    channels = [
        ops.cast(ops.equal(values, np.array(band.classes, np.float32)), "float32") if band.classes else values
        for band, values in zip(bands, ops.split(images, len(bands), axis=-1), strict=True)
    ]
    return ops.concatenate(channels, axis=-1)


def decode_classes(scores: Tensor, band: BandSpec) -> Tensor:
    """Return the class with the highest of `scores` [..., classes], as float32 [..., 1]."""
    values = ops.convert_to_tensor(np.array(band.classes, np.float32)[:, None])
    return primitives.gather(values, primitives.argmax(scores), axis=0)


def expand_to_channels(values: Sequence[float], bands: Sequence[BandSpec]) -> np.ndarray:
    """Repeat one value per band for each channel that `encode_bands` gives that band."""
    return np.repeat(values, [band.channel_count for band in bands])
