"""Deciding which pixels are nodata, and filling them before a network reads them."""

from collections.abc import Callable
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from rasterio.windows import Window

from satzoo.rasters.grid import Grid
from satzoo.rasters.units import compute_valid_mask

if TYPE_CHECKING:
    from satzoo.rasters.raster import Pixels, Raster

# With this many bands of more than 8 bits, no measured pixel is 0 in every band.
MULTISPECTRAL_BAND_COUNT = 4

# Thresholds that tell a zero-filled border from clipped shadows; see `_select_border_runs`.
MIN_BORDER_LENGTH = 16
MIN_EDGE_CONTRAST = 0.25
MIN_DISTINCT_LEVELS = 6

_MAX_SCAN_DEPTH = 256


class PixelValidity:
    """Computes the valid mask of a raster. The result for a pixel does not depend on the window.

    A pixel is invalid in any of these cases:

    - A band that was read is NaN or infinite, or an alpha band or stored mask is 0.
    - A band that was read equals the nodata value, unless `_find_partial_matches` finds that value
      to be a measurement.
    - Every band is 0, and the pixel is undeclared fill. In a multispectral raster of more than 8 bits,
      every such pixel is. In other rasters it must belong to a zero-filled border, because photographs
      contain black pixels.
    """

    def __init__(self, raster: "Raster") -> None:
        self._raster = raster
        self._zero_runs_by_band: dict[int, _EdgeRuns] = {}

    def compute_mask(self, numbers: np.ndarray, window: Window | None) -> np.ndarray:
        """Return bool [H, W] for the digital `numbers` [C, H, W] of any bands, read from `window`."""
        raster = self._raster
        window = raster.grid.full_window if window is None else window
        valid = compute_valid_mask(numbers, raster.nodata)
        if self._allows_partial_matches and not valid.all():
            valid |= self._find_partial_matches(window) & compute_valid_mask(numbers, None)
        if not numbers[0].all() and not numbers.any(axis=0).all():
            valid &= ~self.find_undeclared_fill(window)
        stored_mask = raster.read_mask(window)
        return valid if stored_mask is None else valid & stored_mask

    def find_undeclared_fill(self, window: Window) -> np.ndarray:
        """Return bool [H, W], true where a pixel is fill that no nodata value or mask declares."""
        no_fill = np.zeros((window.height, window.width), bool)
        if not self._may_have_undeclared_fill:
            return no_fill
        is_zero = np.asarray(~self._raster.read_digital_numbers(window).any(axis=0))
        if self.is_zero_always_fill:
            return is_zero
        # A run from the edge of the raster crosses the edge of the window. This avoids most scans.
        touches_edge = is_zero[[0, -1]].any() or is_zero[:, [0, -1]].any()
        return self._border.rasterize(window) if touches_edge else no_fill

    @property
    def is_zero_always_fill(self) -> bool:
        """Whether every pixel that is 0 in all bands is undeclared fill."""
        is_multispectral = not self._is_8_bit and len(self._raster.bands) >= MULTISPECTRAL_BAND_COUNT
        return is_multispectral and self._may_have_undeclared_fill

    @property
    def _is_8_bit(self) -> bool:
        return bool(self._raster.dtype.itemsize == 1)

    @property
    def _allows_partial_matches(self) -> bool:
        """Whether the nodata value can also be a measurement.

        8-bit images clip to 0 and 255, and other types clip to 0 unless they have a negative offset.
        Products with one file per band reserve their nodata value.
        """
        raster = self._raster
        if raster.nodata is None or len(raster.bands) == 1:
            return False
        return self._is_8_bit or (raster.nodata == 0 and len(raster.files) == 1 and min(raster.offsets) >= 0)

    @property
    def _may_have_undeclared_fill(self) -> bool:
        return self._raster.nodata != 0 and not any(file.has_mask for file in self._raster.files)

    def _find_partial_matches(self, window: Window) -> np.ndarray:
        """Return where only some bands equal the nodata value, as in a saturated color or dark water.

        Above 8 bits, a run of zeros from the edge is excluded: the bands of a swath end at different pixels.
        """
        matches = self._raster.read_digital_numbers(window) == self._raster.nodata
        partial = matches.any(axis=0) & ~matches.all(axis=0)
        if not self._is_8_bit:
            for band, band_matches in enumerate(matches):
                if (partial & band_matches).any():
                    partial &= ~self._get_zero_runs(band).rasterize(window)
        return partial

    def _get_zero_runs(self, band: int) -> "_EdgeRuns":
        if band not in self._zero_runs_by_band:
            raster = self._raster
            scans = _scan_edges(lambda window: raster.read_digital_numbers(window, [band])[0], raster.grid)
            self._zero_runs_by_band[band] = _EdgeRuns(raster.grid, *(scan.lengths for scan in scans))
        return self._zero_runs_by_band[band]

    @cached_property
    def _border(self) -> "_EdgeRuns":
        grid = self._raster.grid
        scans = _scan_edges(self._read_brightness, grid)
        levels = np.concatenate([scan.next_values for scan in scans])
        levels = levels[levels > 0]
        # A label image has a black background and few colors. An all-zero raster has no levels.
        if 0 < len(set(levels.tolist())) < MIN_DISTINCT_LEVELS:
            return _EdgeRuns(grid, *(np.zeros_like(scan.lengths) for scan in scans))
        typical_level = float(np.median(levels)) if len(levels) else 0.0
        return _EdgeRuns(grid, *(_select_border_runs(scan, typical_level) for scan in scans))

    def _read_brightness(self, window: Window) -> np.ndarray:
        """Return the largest magnitude over all bands, as float32 [H, W]."""
        numbers = self._raster.read_digital_numbers(window)
        with np.errstate(over="ignore"):  # A float64 nodata value can exceed the range of float32.
            return np.abs(numbers.astype(np.float32)).max(axis=0)


def fill_nodata(pixels: "Pixels") -> np.ndarray:
    """Replace every invalid pixel by the nearest valid one.

    A constant would create an edge, which a convolution would spread into the valid pixels.

    Args:
        pixels: The reflectance and valid mask that `Raster.read` returns.

    Returns:
        Reflectance [H, W, C]. It is `pixels.reflectance` itself if all pixels or no pixels are valid.

    Example:
        >>> image = fill_nodata(scene.read(window))
    """
    if pixels.valid.all() or not pixels.valid.any():
        return pixels.reflectance
    from scipy.ndimage import distance_transform_edt  # Slow to import, and most scenes have no nodata.

    rows, columns = distance_transform_edt(~pixels.valid, return_distances=False, return_indices=True)
    return pixels.reflectance[rows, columns]


class _EdgeScan(NamedTuple):
    """For each pixel of one edge: the length of the inward run of zeros, and the value that ends it."""

    lengths: np.ndarray
    next_values: np.ndarray


class _EdgeRuns(NamedTuple):
    """A region as run lengths from the four edges, which takes O(height + width) memory."""

    grid: Grid
    top: np.ndarray
    bottom: np.ndarray
    left: np.ndarray
    right: np.ndarray

    def rasterize(self, window: Window) -> np.ndarray:
        """Return bool [H, W], true inside a run."""
        rows, columns = (np.arange(*extent) for extent in window.toranges())
        rows = rows[:, None]
        vertical = (rows < self.top[columns]) | (rows >= self.grid.height - self.bottom[columns])
        return vertical | (columns < self.left[rows]) | (columns >= self.grid.width - self.right[rows])


def _scan_edges(read: Callable[[Window], np.ndarray], grid: Grid) -> list[_EdgeScan]:
    """Measure the runs of zeros from the top, bottom, left and right edges. `read` returns [H, W]."""
    return [_scan_edge(read, grid, axis, reverse) for axis in (0, 1) for reverse in (False, True)]


def _scan_edge(read: Callable[[Window], np.ndarray], grid: Grid, axis: int, reverse: bool) -> _EdgeScan:
    """Read strips along `axis`, from its end if `reverse`, until every run has ended."""
    max_length, edge_length = (grid.width, grid.height) if axis else (grid.height, grid.width)
    lengths, next_values = np.full(edge_length, max_length), np.zeros(edge_length)
    active, depth = np.arange(edge_length), 0
    while len(active) and depth < max_length:
        next_depth = min(depth + min(max(depth, 8), _MAX_SCAN_DEPTH), max_length)
        inward = (max_length - next_depth, max_length - depth) if reverse else (depth, next_depth)
        lateral = (active[0], active[-1] + 1)
        strip = (
            read(Window.from_slices(lateral, inward)).T if axis else read(Window.from_slices(inward, lateral))
        )
        strip = strip[:: -1 if reverse else 1, active - active[0]]
        has_ended, first_nonzero = (strip != 0).any(axis=0), (strip != 0).argmax(axis=0)
        lengths[active[has_ended]] = depth + first_nonzero[has_ended]
        next_values[active[has_ended]] = strip[first_nonzero[has_ended], has_ended]
        active, depth = active[~has_ended], next_depth
    return _EdgeScan(lengths, next_values)


def _select_border_runs(scan: _EdgeScan, typical_level: float) -> np.ndarray:
    """Return `scan.lengths` with the runs that are clipped shadows set to 0.

    Adjacent runs form a segment of the edge. A segment is fill if it covers half of the edge, or if it is
    MIN_BORDER_LENGTH long and ends at a step of MIN_EDGE_CONTRAST times `typical_level`. A shadow is
    surrounded by dark pixels instead.
    """
    lengths, start = np.zeros_like(scan.lengths), 0
    for is_run, group in groupby((scan.lengths > 0).tolist()):
        segment_length = len(list(group))
        segment, start = slice(start, start + segment_length), start + segment_length
        if not is_run:
            continue
        is_long = 2 * segment_length >= len(lengths)
        if is_long or (
            segment_length >= MIN_BORDER_LENGTH
            and np.median(scan.next_values[segment]) >= MIN_EDGE_CONTRAST * typical_level
        ):
            lengths[segment] = scan.lengths[segment]
    return lengths
