"""Clones and published pictures for the tests of the checks. They use SciPy, where satzoo uses OpenCV."""

import numpy as np
from PIL import Image
from scipy import ndimage


def paste_clone(image, source, target, radius=26, *, degrees=0, scale=1, flipped=False):
    """Return `image` with a feathered copy of the disk around `source` at `target`, which are (x, y).

    The copy is flipped from left to right, then rotated counterclockwise and scaled.
    """
    rows, columns = np.indices(image.shape[:2])
    offsets = (columns - target[0]) + 1j * (rows - target[1])
    source_offsets = offsets * np.exp(1j * np.radians(degrees)) / scale
    positions = [source[1] + source_offsets.imag, source[0] + source_offsets.real * (-1 if flipped else 1)]
    copy = np.dstack(
        [ndimage.map_coordinates(band, positions, order=1) for band in np.moveaxis(image, -1, 0)]
    )
    alpha = ((radius - np.abs(offsets)) / 4 + 0.5).clip(0, 1)[..., None]
    return (image + alpha * (copy - image)).astype(np.float32)


def render_picture(reflectance):
    """Return the first three bands with a tone curve that clips both ends, as an 8-bit image."""
    return Image.fromarray((255 * ((reflectance[..., :3] - 0.04) / 0.14).clip(0, 1) ** 0.7).astype(np.uint8))


def get_center(area):
    """Return the (x, y) of the center of a finding's box."""
    return tuple(np.reshape(area["box"], (2, 2)).mean(axis=0))
