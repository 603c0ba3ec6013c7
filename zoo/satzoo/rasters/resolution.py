"""The radiometric and spatial resolution of a scene."""

import math
from collections.abc import Sequence

from satzoo.rasters.geolocation import compute_pixel_height_km, compute_pixel_width_km
from satzoo.rasters.grid import Grid
from satzoo.rasters.raster import Raster

SQUARE_TOLERANCE = 0.02  # The relative difference of width and height up to which a pixel is square.


def get_bit_depth(scene: Raster) -> int:
    """Return 8 for 8-bit data, and 16 for every wider type, including floats."""
    return 8 if scene.dtype.itemsize == 1 else 16


def compute_pixel_size_meters(scene: Raster) -> float | None:
    """Return the nominal pixel size that manifests and cards record, or None if it is unknown.

    It is the pixel height, which in EPSG:4326 does not depend on the latitude. To compare a scene with a
    range of sizes, use `is_pixel_size_in_range`.
    """
    height_km = compute_pixel_height_km(scene.grid)
    return height_km and 1000 * height_km


def is_pixel_size_in_range(scene: Raster, size_range: Sequence[float]) -> bool:
    """Return whether `scene` has a pixel size within `size_range`, (minimum, maximum) in meters.

    Both axes must be in the range. The exception is a pixel that is square in its CRS but not in meters,
    as in EPSG:4326 away from the equator: then the imagery from which the scene was reprojected must be.
    An unknown pixel size is in every range.
    """
    grid, (minimum, maximum) = scene.grid, size_range
    if not (dimensions := _compute_pixel_dimensions(grid)):
        return True
    width, height = dimensions
    if math.isclose(width, height, rel_tol=SQUARE_TOLERANCE):
        return minimum <= height <= maximum
    if not grid.gcps and math.isclose(*grid.resolution, rel_tol=SQUARE_TOLERANCE):
        return any(minimum <= size <= maximum for size in _estimate_source_sizes(grid, width, height))
    return minimum <= min(dimensions) and max(dimensions) <= maximum


def format_pixel_size(scene: Raster) -> str:
    """Return the pixel size for a message, such as `10 m` or, as width and height, `5 x 10 m`."""
    if not (dimensions := _compute_pixel_dimensions(scene.grid)):
        return "unknown"
    width, height = dimensions
    is_square = math.isclose(width, height, rel_tol=SQUARE_TOLERANCE)
    return f"{height:.3g} m" if is_square else f"{width:.3g} x {height:.3g} m"


def _compute_pixel_dimensions(grid: Grid) -> tuple[float, float] | None:
    """Return the (width, height) of the center pixel in meters."""
    width_km, height_km = compute_pixel_width_km(grid), compute_pixel_height_km(grid)
    return (1000 * width_km, 1000 * height_km) if width_km and height_km else None


def _estimate_source_sizes(grid: Grid, width: float, height: float) -> tuple[float, ...]:
    """Return the source pixel sizes from which common tools produce pixels of `width` x `height` meters."""
    diagonal_meters = math.hypot(grid.width * width, grid.height * height)
    return (
        height,  # Earth Engine converts meters to degrees at the equator.
        diagonal_meters / math.hypot(grid.width, grid.height),  # GDAL keeps the pixel count of the diagonal.
        math.sqrt(2 / (width**-2 + height**-2)),  # The same, for a crop of a reprojected square scene.
    )
