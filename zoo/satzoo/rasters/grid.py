"""Pixel grids, their georeference, and windows on them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from rasterio import Affine, windows
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.io import DatasetReader
from rasterio.windows import Window

from satzoo.utils.errors import InputError

PIXEL_TOLERANCE = 0.01  # The largest misalignment, in pixels, of grids that count as aligned.
IDENTITY = Affine.identity()


class GridMismatch(InputError):
    """Two rasters cannot be aligned without resampling."""


class ControlPoint(NamedTuple):
    """A hashable ground control point (GCP): a pixel position and its CRS coordinates."""

    row: float
    col: float
    x: float
    y: float
    z: float | None


@dataclass(frozen=True)
class Grid:
    """The size and georeference of a raster.

    Args:
        height: The number of rows.
        width: The number of columns.
        crs: The coordinate reference system of `transform` or of `gcps`.
        transform: The map from (column, row) to CRS coordinates. It is the identity if `gcps` are given
            or the raster has no georeference.
        gcps: The ground control points.

    Example:
        >>> Grid(100, 200).crop(Window(10, 20, 30, 40)).full_window
        Window(col_off=0, row_off=0, width=30, height=40)
    """

    height: int
    width: int
    crs: CRS | None = None
    transform: Affine = IDENTITY
    gcps: tuple[ControlPoint, ...] = ()

    @classmethod
    def from_dataset(cls, dataset: DatasetReader) -> "Grid":
        """Return the grid of a rasterio dataset. A transform takes precedence over GCPs."""
        points, gcp_crs = dataset.gcps if dataset.transform == IDENTITY else ((), None)
        gcps = tuple(ControlPoint(point.row, point.col, point.x, point.y, point.z) for point in points)
        return cls(dataset.height, dataset.width, gcp_crs or dataset.crs or None, dataset.transform, gcps)

    @property
    def georeferenced(self) -> bool:
        """Whether the grid has a transform or GCPs."""
        return bool(self.gcps) or self.transform != IDENTITY

    @property
    def full_window(self) -> Window:
        """The window that covers the grid."""
        return Window(0, 0, self.width, self.height)

    @property
    def resolution(self) -> tuple[float, float]:
        """The width and height of a pixel, in the units of the CRS."""
        a, b, _, d, e, _ = self.transform[:6]
        return float(np.hypot(a, d)), float(np.hypot(b, e))

    @property
    def profile(self) -> dict[str, Any]:
        """The keyword arguments with which `rasterio.open` creates a raster on this grid."""
        profile: dict[str, Any] = {"height": self.height, "width": self.width, "crs": self.crs}
        if self.gcps:
            gcps = [GroundControlPoint(*point) for point in self.gcps]
            return profile | {"gcps": gcps, "crs": self.crs or CRS()}
        return profile | {"transform": self.transform if self.georeferenced else None}

    def crop(self, window: Window) -> "Grid":
        """Return the grid of `window`, with the georeference shifted accordingly."""
        cropped = replace(self, height=int(window.height), width=int(window.width))
        if self.gcps:
            gcps = tuple(
                point._replace(row=point.row - window.row_off, col=point.col - window.col_off)
                for point in self.gcps
            )
            return replace(cropped, gcps=gcps)
        if self.georeferenced:
            return replace(cropped, transform=windows.transform(window, self.transform))
        return cropped


def translate_window(window: Window, origin: Window) -> Window:
    """Convert a window that is relative to `origin` to the coordinates that `origin` is given in.

    Args:
        window: A window whose offsets count from the top-left pixel of `origin`.
        origin: The enclosing window. Only its offsets are used.

    Returns:
        A window of the same size, with the offsets of `origin` added.

    Example:
        >>> translate_window(Window(1, 2, 3, 4), Window(10, 20, 50, 50))
        Window(col_off=11, row_off=22, width=3, height=4)
    """
    column, row = origin.col_off + window.col_off, origin.row_off + window.row_off
    return Window(column, row, window.width, window.height)


def find_overlap_windows(first: Grid, second: Grid) -> tuple[Window, Window]:
    """Find the footprint that two aligned grids have in common.

    Args:
        first: A grid.
        second: A grid with the same CRS and pixel size, offset by whole pixels. Grids without a
            georeference must have the same size.

    Returns:
        The overlap as a window of `first` and as a window of `second`.

    Raises:
        GridMismatch: If the grids are not aligned or do not overlap.

    Example:
        >>> summer_window, winter_window = find_overlap_windows(summer.grid, winter.grid)
    """
    if first == second:
        return first.full_window, second.full_window
    row, column = _find_origin(first, second)
    top, left = max(row, 0), max(column, 0)
    height = min(first.height, row + second.height) - top
    width = min(first.width, column + second.width) - left
    if height <= 0 or width <= 0:
        raise GridMismatch("they do not overlap")
    return Window(left, top, width, height), Window(left - column, top - row, width, height)


def tile_windows(height: int, width: int, size: int) -> Iterator[Window]:
    """Split a raster into square windows.

    Args:
        height: The number of rows of the raster.
        width: The number of columns of the raster.
        size: The window size in pixels. Windows at the right and bottom edges can be smaller.

    Returns:
        An iterator over disjoint windows in row-major order.

    Example:
        >>> [window.width for window in tile_windows(100, 600, 256)]
        [256, 256, 88]
    """
    # One row at a time, because `subdivide` returns a list and a raster can have millions of windows.
    for strip in windows.subdivide(Window(0, 0, width, height), size, width):
        yield from windows.subdivide(strip, size, size)


def compute_pixel_mapping(target: Grid, source: Grid) -> np.ndarray:
    """Return the 3 x 3 matrix that maps (column, row, 1) in `source` to the same location in `target`."""
    target_matrix, source_matrix = (np.reshape(tuple(grid.transform), (3, 3)) for grid in (target, source))
    return np.linalg.solve(target_matrix, source_matrix)


def reduce_blocks(reduce: Callable[..., np.ndarray], values: np.ndarray, block_size: int) -> np.ndarray:
    """Apply `reduce`, such as `np.mean`, to square blocks of `values` [H, W, ...], with edge padding."""
    (height, width), channel_shape = values.shape[:2], values.shape[2:]
    padding = [(0, -height % block_size), (0, -width % block_size), *[(0, 0)] * len(channel_shape)]
    padded = np.pad(values, padding, "edge")
    blocks = padded.reshape(len(padded) // block_size, block_size, -1, block_size, *channel_shape)
    return reduce(blocks, axis=(1, 3))


def _find_origin(first: Grid, second: Grid) -> tuple[int, int]:
    """Return the (row, column) in `first` of the top-left pixel of `second`, or raise GridMismatch."""
    if first.georeferenced != second.georeferenced:
        raise GridMismatch("only one of them is georeferenced")
    if not first.georeferenced:
        if first.full_window != second.full_window:
            sizes = f"{first.width} x {first.height} and {second.width} x {second.height}"
            raise GridMismatch(f"they have no georeference and differ in size ({sizes})")
        return 0, 0
    if first.gcps or second.gcps:
        raise GridMismatch("their ground control points differ; warp both to one grid first")
    if first.crs != second.crs:
        raise GridMismatch(f"their CRS differ ({first.crs or 'none'!s:.40} and {second.crs or 'none'!s:.40})")
    mapping = compute_pixel_mapping(first, second)
    accumulated_error = np.abs(mapping[:2, :2] - np.eye(2)).max() * max(second.height, second.width)
    if accumulated_error > PIXEL_TOLERANCE:
        sizes = " and ".join("{:g} x {:g}".format(*grid.resolution) for grid in (first, second))
        raise GridMismatch(f"their resolution or orientation differs (pixel sizes {sizes})")
    origin = mapping[:2, 2]
    shift = np.abs(origin - origin.round())
    if shift.max() > PIXEL_TOLERANCE:
        raise GridMismatch(f"they are shifted by a fraction of a pixel (x={shift[0]:.2f}, y={shift[1]:.2f})")
    return round(origin[1]), round(origin[0])
