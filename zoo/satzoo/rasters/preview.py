"""Preview images of scenes and datasets."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from satzoo.rasters.display import RGB, select_display_bands, to_rgb
from satzoo.rasters.grid import Grid, tile_windows
from satzoo.rasters.raster import Raster
from satzoo.rasters.writers.output import create_raster

OVERVIEW_SIZE = 1024
THUMBNAIL_SIZE = 192
THUMBNAIL_GAP = 4
_WINDOW_SIZE = 1024


def render_overview(raster: Raster) -> np.ndarray:
    """Return the scene as uint8 RGB, subsampled to at most OVERVIEW_SIZE pixels per axis."""
    stride = -(-max(raster.height, raster.width) // OVERVIEW_SIZE)
    bands = select_display_bands(raster.band_names)
    overview = np.zeros((-(-raster.height // stride), -(-raster.width // stride), 3), np.float32)
    for window in tile_windows(raster.height, raster.width, stride * max(_WINDOW_SIZE // stride, 1)):
        subsampled = raster.read(window, bands).reflectance[::stride, ::stride]
        row, column = window.row_off // stride, window.col_off // stride
        overview[row : row + subsampled.shape[0], column : column + subsampled.shape[1]] = subsampled
    return to_rgb(overview, RGB)


def read_center_crop(raster: Raster) -> np.ndarray:
    """Return a thumbnail for `render_thumbnail_grid`: the reflectance [H, W, 3] of the displayed bands."""
    height, width = min(raster.height, THUMBNAIL_SIZE), min(raster.width, THUMBNAIL_SIZE)
    window = Window((raster.width - width) // 2, (raster.height - height) // 2, width, height)
    return raster.read(window, select_display_bands(raster.band_names)).reflectance


def render_thumbnail_grid(rows: Sequence[Sequence[np.ndarray]]) -> np.ndarray:
    """Return `rows` of thumbnails as uint8 RGB. One stretch per row makes wrong units visible."""
    stride = THUMBNAIL_SIZE + THUMBNAIL_GAP
    strips = np.zeros((len(rows), stride, max(map(len, rows)) * stride, 3), np.float32)
    for strip, thumbnails in zip(strips, rows, strict=True):
        for index, thumbnail in enumerate(thumbnails):
            height, width = thumbnail.shape[:2]
            strip[:height, index * stride : index * stride + width] = thumbnail
    return np.concatenate([to_rgb(strip, RGB) for strip in strips])


def write_rgb_image(path: Path, rgb: np.ndarray, *, overwrite: bool) -> None:
    """Write `rgb` [H, W, 3] as PNG or TIFF, without a georeference."""
    colors = [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
    with create_raster(path, Grid(*rgb.shape[:2]), rgb.dtype, colors, overwrite=overwrite) as dataset:
        dataset.write(rgb.transpose(2, 0, 1))
