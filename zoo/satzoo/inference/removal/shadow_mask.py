"""The removal mask of an object: the object, its shadow, and a margin for its blurred boundary."""

import numpy as np
from scipy import ndimage

from satzoo.inference.windows import expand_slices
from satzoo.rasters import Pixels

MIN_MARGIN = 3  # In pixels. The margin increases with the object's size, up to three times this value.
SHADOW_BRIGHTNESS_RATIO = 0.8  # A shadow is darker than this fraction of the local median brightness.
MAX_SHADOW_LENGTH = 48  # pixels


def compute_removal_mask(
    pixels: Pixels, objects: np.ndarray, protected: np.ndarray | None = None
) -> np.ndarray:
    """Return the mask `objects` [H, W] extended by shadows and a margin, minus nodata and `protected`."""
    editable = pixels.valid if protected is None else pixels.valid & (objects | ~protected)
    background = editable & ~objects
    brightness = ndimage.gaussian_filter(pixels.reflectance.mean(axis=-1), 0.7)
    labels, mask = ndimage.label(objects)[0], np.zeros_like(objects)
    for label, bounds in enumerate(ndimage.find_objects(labels), 1):
        context = expand_slices(bounds, MAX_SHADOW_LENGTH + 4 * MIN_MARGIN)
        component = labels[context] == label
        size = np.sqrt(component.sum())
        max_distance = min(4 + 0.6 * size, MAX_SHADOW_LENGTH)
        shadow = _find_shadow(component, brightness[context], background[context], max_distance)
        margin = min(MIN_MARGIN + size / 25, 3 * MIN_MARGIN)
        mask[context] |= ndimage.distance_transform_edt(~(component | shadow)) <= margin
    return mask & editable


def _find_shadow(
    object_mask: np.ndarray, brightness: np.ndarray, background: np.ndarray, max_distance: float
) -> np.ndarray:
    """Return the dark connected components adjacent to `object_mask`.

    A component that extends beyond `max_distance` is a dark surface; only its nearest third is included.
    """
    distance = ndimage.distance_transform_edt(~object_mask)
    neighborhood = background & (distance <= max_distance)
    if not neighborhood.any():
        return neighborhood
    is_dark = brightness < SHADOW_BRIGHTNESS_RATIO * np.median(brightness[neighborhood])
    labels, count = ndimage.label(neighborhood & is_dark)
    adjacent_area, outer_area, total_area = (
        np.bincount(labels[zone], minlength=count + 1)
        for zone in (distance <= MIN_MARGIN, distance > max_distance - 1, neighborhood)
    )
    is_shadow = (adjacent_area > 0) & (np.arange(count + 1) > 0)
    is_dark_surface = outer_area > 0.5 * total_area / max_distance
    return is_shadow[labels] & (~is_dark_surface[labels] | (distance <= max_distance / 3))
