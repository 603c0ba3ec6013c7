"""Converting positions on a grid to longitude and latitude."""

import math

import numpy as np
from numpy.typing import ArrayLike
from rasterio import Affine, warp
from rasterio.control import GroundControlPoint
from rasterio.transform import from_gcps

from satzoo.rasters.gdal import GDAL_ERRORS, create_gdal_env
from satzoo.rasters.grid import Grid

KM_PER_DEGREE = 111.2
WGS84 = "EPSG:4326"

Point = tuple[float, float]

# (x, y) as fractions of the width and height of a grid.
CENTER: list[Point] = [(0.5, 0.5)]
OUTLINE: list[Point] = [(x, y) for x in (0, 0.5, 1) for y in (0, 0.5, 1)]


def is_geolocated(grid: Grid) -> bool:
    """Return whether `grid` has a geographic or projected CRS, and a transform or at least three GCPs."""
    has_earth_crs = grid.crs is not None and (grid.crs.is_geographic or grid.crs.is_projected)
    return has_earth_crs and grid.georeferenced and not 0 < len(grid.gcps) < 3


def get_affine_transform(grid: Grid) -> Affine:
    """Return the map from pixel to CRS coordinates. For GCPs, it is the least-squares fit."""
    return from_gcps([GroundControlPoint(*point) for point in grid.gcps]) if grid.gcps else grid.transform


def transform_points(points: ArrayLike, transform: Affine) -> np.ndarray:
    """Apply `transform` to `points` [..., 2]. The operator for this differs between versions of `affine`."""
    a, b, c, d, e, f = transform[:6]
    return np.asarray(points) @ np.array([[a, d], [b, e]]) + (c, f)


def compute_lon_lat(grid: Grid, points: list[Point]) -> list[Point]:
    """Return the longitude and latitude of `points`, given as fractions of the grid size.

    Longitudes are unwrapped across the antimeridian. The list is empty if the location is unknown.
    """
    if not is_geolocated(grid):
        return []
    xs, ys = transform_points(np.multiply(points, (grid.width, grid.height)), get_affine_transform(grid)).T
    try:
        with create_gdal_env():
            longitudes, latitudes = warp.transform(grid.crs, WGS84, xs, ys)
    except GDAL_ERRORS:
        return []
    if not np.isfinite([longitudes, latitudes]).all() or np.abs(latitudes).max() > 90.5:
        return []
    return list(zip(np.unwrap(longitudes, period=360).tolist(), latitudes, strict=True))


def compute_pixel_height_km(grid: Grid) -> float | None:
    """Return the height of the center pixel in kilometers, or None if the location is unknown."""
    return _compute_distance_km(grid, (0.5, 0.5), (0.5, 0.5 + 1 / grid.height))


def compute_pixel_width_km(grid: Grid) -> float | None:
    """Return the width of the center pixel in kilometers, or None if the location is unknown."""
    return _compute_distance_km(grid, (0.5, 0.5), (0.5 + 1 / grid.width, 0.5))


def _compute_distance_km(grid: Grid, start: Point, end: Point) -> float | None:
    """Use the equirectangular approximation, which is accurate for nearby points."""
    coordinates = compute_lon_lat(grid, [start, end])
    if not coordinates:
        return None
    (start_longitude, start_latitude), (end_longitude, end_latitude) = coordinates
    eastward_degrees = (end_longitude - start_longitude) * math.cos(math.radians(start_latitude))
    return KM_PER_DEGREE * math.hypot(eastward_degrees, end_latitude - start_latitude)
