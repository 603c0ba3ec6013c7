"""The pixels that a detector receives, and the compression that they show."""

from functools import partial

import numpy as np
from rasterio.windows import Window

from satzoo.artifacts.card import Card
from satzoo.inference.windows import WindowReader
from satzoo.metrics.jpeg_quality import BLOCK_SIZE, estimate_jpeg_quality
from satzoo.rasters import Pixels, Raster
from satzoo.rasters.display import RGB, fit_stretch, to_rgb
from satzoo.rasters.resolution import get_bit_depth
from satzoo.transforms.tone import MIN_DISPLAY_RANGE

STRETCH_WINDOWS_PER_AXIS, STRETCH_WINDOW_SIZE = 4, 128
QUALITY_WINDOW_SIZE = 512


def needs_rendering(card: Card, scene: Raster) -> bool:
    """Return whether the detector of `card` takes `scene` only as an 8-bit true-color rendering."""
    return bool(card.detection and card.detection.accepts_rendering) and get_bit_depth(scene) > 8


def create_detector_reader(card: Card, scene: Raster) -> WindowReader:
    """Return a reader of the detector's bands. A rendering uses one stretch for the whole scene."""
    read = partial(scene.read, bands=scene.find_bands(card.bands))
    if not needs_rendering(card, scene):
        return read
    windows = scene.get_sample_windows(STRETCH_WINDOWS_PER_AXIS, STRETCH_WINDOW_SIZE)
    stretch = fit_stretch((pixels.reflectance[pixels.valid] for pixels in map(read, windows)), card.bands)
    stretch = stretch._replace(white=max(stretch.white, max(stretch.black) + MIN_DISPLAY_RANGE))

    def read_rendering(window: Window) -> Pixels:
        reflectance, valid = read(window)
        return Pixels(to_rgb(reflectance, card.bands, stretch) / np.float32(255), valid)

    return read_rendering


def estimate_scene_jpeg_quality(scene: Raster) -> int | None:
    """Return the JPEG quality that the center of an 8-bit RGB scene shows, or None."""
    if get_bit_depth(scene) > 8 or not set(RGB) <= set(scene.band_names):
        return None
    width, height = (min(length, QUALITY_WINDOW_SIZE) for length in (scene.width, scene.height))
    left, top = (
        margin // 2 // BLOCK_SIZE * BLOCK_SIZE for margin in (scene.width - width, scene.height - height)
    )
    return estimate_jpeg_quality(
        scene.read(Window(left, top, width, height), scene.find_bands(RGB)).reflectance
    )
