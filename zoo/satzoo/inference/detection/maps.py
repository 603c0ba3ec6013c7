"""The probability map that combines the checks."""

from collections.abc import Sequence

import numpy as np
from rasterio.windows import Window

from satzoo.inference.checks.outcome import MapLayer
from satzoo.inference.checks.reading import READ_SIZE
from satzoo.rasters import BandWriter, Grid, Raster, tile_windows
from satzoo.rasters.display import select_display_bands
from satzoo.rasters.grid import reduce_blocks


class CombiningWriter(BandWriter):
    """Passes the maximum of the weighted values and of `layers` to each of `writers`."""

    def __init__(self, writers: Sequence[BandWriter], layers: Sequence[MapLayer], weight: float = 1) -> None:
        self._writers, self._layers, self._weight = writers, layers, weight

    def write(self, window: Window, values: np.ndarray) -> None:
        """Write one window. NaN in `values` marks nodata."""
        combined = values * self._weight
        for layer in self._layers:
            layer.paint(combined, window)
        for writer in self._writers:
            writer.write(window, combined)


class ReducedMap(BandWriter):
    """Keeps the maximum of each block of `step` pixels. A mean would hide a small forgery."""

    def __init__(self, grid: Grid, step: int) -> None:
        self._step = step
        self.values = np.zeros((-(-grid.height // step), -(-grid.width // step)), np.float32)

    def write(self, window: Window, values: np.ndarray) -> None:
        """Replace the blocks inside `window`, and raise those that it only intersects."""
        step, ranges = self._step, window.toranges()
        self.values[*(slice(-(-start // step), stop // step) for start, stop in ranges)] = 0
        padded = np.pad(np.nan_to_num(values), [(start % step, 0) for start, _ in ranges])
        target = self.values[*(slice(start // step, -(-stop // step)) for start, stop in ranges)]
        np.maximum(target, reduce_blocks(np.max, padded, step), out=target)


def write_empty_map(scene: Raster, writer: BandWriter) -> None:
    """Write 0 at the valid pixels of `scene`, and NaN at the others."""
    bands = select_display_bands(scene.band_names)
    for window in tile_windows(scene.height, scene.width, READ_SIZE):
        valid = scene.compute_valid_mask(scene.read_digital_numbers(window, bands), window)
        writer.write(window, np.where(valid, np.float32(0), np.float32(np.nan)))
