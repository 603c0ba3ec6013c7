"""Reading of a scene's stored values as float32 images with NaN at nodata.

The checks need no physical units, so they also accept scenes whose scale or band names are unknown.
"""

from collections.abc import Callable, Sequence
from functools import partial

import cv2
import numpy as np
from rasterio.windows import Window

from satzoo.inference.checks.filters import (
    apply_matrix,
    blur,
    find_enclosing_window,
    get_origin_matrix,
    get_pixel_positions,
)
from satzoo.rasters import Raster, tile_windows, translate_window
from satzoo.rasters.display import RGB, select_display_bands

LUMA_WEIGHTS = np.array([0.299, 0.587, 0.114], np.float32)  # JPEG preserves this combination best.
MAX_BAND_COUNT = 4
MAX_CACHED_PIXELS = 4096**2
READ_SIZE = 1024
MIN_RELATIVE_STEP = 1e-4  # Of the value range of floating-point data.

# Returns [H, W] in units of the quantization step.
LuminanceReader = Callable[[Window], np.ndarray]


def select_compared_bands(scene: Raster) -> list[int]:
    """Return the indexes of red, green, blue and near infrared, or else those of the first bands."""
    if not set(RGB) <= set(scene.band_names):
        return list(range(min(len(scene.bands), MAX_BAND_COUNT)))
    return [scene.band_names.index(name) for name in (*RGB, "nir") if name in scene.band_names]


def read_values(scene: Raster, bands: Sequence[int], window: Window) -> np.ndarray:
    """Return the stored values [H, W, C] of `bands`."""
    numbers = scene.read_digital_numbers(window, bands)
    valid = scene.compute_valid_mask(numbers, window)
    planes = numbers.astype(np.float32)
    if not valid.all():
        planes[:, ~valid] = np.nan
    return np.moveaxis(planes, 0, -1)


def read_reduced(scene: Raster, bands: Sequence[int], window: Window, factor: int) -> np.ndarray:
    """Return the means of the blocks of `factor` pixels in `window`. Incomplete blocks are left out."""
    height, width = window.height // factor, window.width // factor
    reduced = np.empty((height, width, len(bands)), np.float32)
    for tile in tile_windows(height, width, max(READ_SIZE // factor, 1)) if reduced.size else ():
        source = translate_window(Window(*(factor * value for value in tile.flatten())), window)
        for index, plane in enumerate(np.moveaxis(read_values(scene, bands, source), -1, 0)):
            reduced[*tile.toslices(), index] = cv2.resize(
                plane, (tile.width, tile.height), interpolation=cv2.INTER_AREA
            )
    return reduced


def resample_scene(scene: Raster, bands: Sequence[int], positions: np.ndarray) -> np.ndarray:
    """Return the antialiased values [H, W, C] at `positions` [H, W, 2], with NaN outside the scene."""
    outside = np.full((*positions.shape[:2], len(bands)), np.nan, np.float32)
    is_inside = cv2.inRange(positions, (-0.5, -0.5), (scene.width - 0.5, scene.height - 0.5)).astype(bool)
    if not is_inside.any():
        return outside
    step = max(
        np.linalg.norm(np.diff(positions[:2, :2], axis=axis), axis=-1).max(initial=1) for axis in (0, 1)
    )
    factor = max(1, int(0.75 * step))
    corners = np.array([function(positions, axis=(0, 1)) for function in (np.min, np.max)])
    window = find_enclosing_window(corners, int(6 * step), scene.grid)
    values = read_reduced(scene, bands, window, factor)
    if not values.size:
        return outside
    if step > 1.01 * factor:
        values = blur(values, 0.5 * np.sqrt((step / factor) ** 2 - 1))
    local_positions = apply_matrix(np.linalg.inv(get_origin_matrix(window, factor)), positions)
    resampled = cv2.remap(
        values, local_positions.astype(np.float32), None, cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    return np.where(is_inside[..., None], np.atleast_3d(resampled), outside)


def resample_window(
    scene: Raster, bands: Sequence[int], window: Window, shape: tuple[int, int]
) -> np.ndarray:
    """Return the values of `window` at the height and width `shape`."""
    if shape == (window.height, window.width):
        return np.ascontiguousarray(read_values(scene, bands, window))
    positions = get_pixel_positions(Window(0, 0, *shape[::-1]))
    return resample_scene(scene, bands, apply_matrix(get_resize_matrix(window, shape), positions))


def get_resize_matrix(window: Window, shape: tuple[int, int]) -> np.ndarray:
    """Return the matrix from the result of `resample_window` to the scene."""
    return get_origin_matrix(window, (window.width / shape[1], window.height / shape[0]))


def estimate_quantization_step(scene: Raster, bands: Sequence[int]) -> float:
    """Return the least difference between stored values, such as 257 for 8-bit values in a 16-bit file."""
    if scene.dtype.itemsize == 1:
        return 1
    levels = np.unique(scene.sample_digital_numbers(bands)).astype(float)
    if len(levels) < 2:
        return 1
    low, high = np.quantile(levels, (0.01, 0.99))
    return float(max(np.diff(levels).min(), MIN_RELATIVE_STEP * (high - low)))


def create_luminance_reader(scene: Raster) -> LuminanceReader:
    """Return a reader of the luminance of the displayed bands. A small scene is read only once."""
    bands = select_display_bands(scene.band_names)
    read = partial(_read_luminance, scene, bands, estimate_quantization_step(scene, bands))
    if scene.height * scene.width > MAX_CACHED_PIXELS:
        return read
    luminance = np.empty((scene.height, scene.width), np.float32)
    for tile in tile_windows(scene.height, scene.width, READ_SIZE):
        luminance[tile.toslices()] = read(tile)
    return lambda window: luminance[window.toslices()]


def _read_luminance(scene: Raster, bands: Sequence[int], step: float, window: Window) -> np.ndarray:
    planes = np.moveaxis(read_values(scene, bands, window), -1, 0)
    return np.tensordot(LUMA_WEIGHTS / np.float32(step), planes, 1)
