"""Vectorization of a thresholded probability map into GeoJSON features."""

import heapq
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio import Affine, features, warp
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.transform import GCPTransformer
from rasterio.windows import Window

from satzoo.inference.checks.outcome import MapLayer
from satzoo.metrics.calibration import THRESHOLD
from satzoo.rasters import BandWriter, Grid, write_single_band
from satzoo.rasters.geolocation import WGS84, is_geolocated, transform_points

MIN_POLYGON_AREA = 64  # pixels
MAX_POLYGON_COUNT = 1000
DECIMAL_COUNT = 8  # of a longitude or latitude

# A linear function of longitude and latitude that is continuous at the antimeridian.
_PACIFIC_CRS = "+proj=eqc +lon_0=180 +datum=WGS84"

GeoJson = dict[str, Any]


class Region(NamedTuple):
    """A connected part of the map whose probability reaches the threshold."""

    rings: list[np.ndarray]  # Each is closed, [N, 2], in pixels. The first is the exterior.
    area: int
    score: float
    checks: list[str]  # The names of the checks that flag it.


class _ThresholdWriter(BandWriter):
    def __init__(self, writer: BandWriter) -> None:
        self._writer = writer

    def write(self, window: Window, values: np.ndarray) -> None:
        """Write 1 where the probability `values` reach the threshold, and 0 elsewhere."""
        self._writer.write(window, values >= THRESHOLD)


@contextmanager
def write_thresholded_map(grid: Grid, path: Path) -> Iterator[BandWriter]:
    """Yield a writer that stores probabilities as a binary mask file, which GDAL vectorizes row by row."""
    with write_single_band(Grid(grid.height, grid.width), path, bool, overwrite=True) as writer:
        yield _ThresholdWriter(writer)


def extract_regions(mask_path: Path, layers_by_check: Mapping[str, Sequence[MapLayer]]) -> list[Region]:
    """Return the polygons of the mask file, in descending score order."""

    def score_region(rings: list[np.ndarray]) -> Region:
        scores = {
            name: max((_score_polygon(rings, layer) for layer in layers), default=0)
            for name, layers in layers_by_check.items()
        }
        flagging_checks = [name for name, score in scores.items() if score >= THRESHOLD]
        return Region(rings, _compute_area(rings), max(scores.values()), flagging_checks)

    with rasterio.open(mask_path) as dataset:
        band = rasterio.band(dataset, 1)
        polygons = ([*map(np.array, shape["coordinates"])] for shape, _ in features.shapes(band, mask=band))
        regions = (score_region(rings) for rings in polygons if _compute_area(rings) >= MIN_POLYGON_AREA)
        return heapq.nlargest(MAX_POLYGON_COUNT, regions, key=attrgetter("score"))


def create_feature(region: Region, grid: Grid, scene_name: str) -> GeoJson:
    """Return `region` in longitude and latitude, or in pixels if `grid` is not geolocated."""
    return {
        "type": "Feature",
        "geometry": create_geometry(region.rings, grid),
        "properties": {
            "path": scene_name,
            "score": region.score,
            "forged": region.score >= THRESHOLD,
            "checks": region.checks,
            "pixels": region.area,
            "coordinates": "degrees" if is_geolocated(grid) else "pixels",
        },
    }


def create_geometry(rings: list[np.ndarray], grid: Grid) -> GeoJson:
    """Return the RFC 7946 geometry of a polygon whose closed `rings` [N, 2] are in pixels of `grid`."""
    polygons = _georeference_polygon(rings, grid) if is_geolocated(grid) else [rings]
    # Orientation must follow reprojection, because cutting at the antimeridian reorders the vertices.
    coordinates = list(map(_orient_rings, polygons))
    if len(coordinates) == 1:
        return {"type": "Polygon", "coordinates": coordinates[0]}
    return {"type": "MultiPolygon", "coordinates": coordinates}


def _compute_signed_area(ring: np.ndarray) -> float:
    x, y = (ring - ring[0]).T
    return float(x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


def _compute_area(rings: list[np.ndarray]) -> int:
    exterior_area, *hole_areas = (abs(_compute_signed_area(ring)) for ring in rings)
    return round(exterior_area - sum(hole_areas))


def _score_polygon(rings: list[np.ndarray], layer: MapLayer) -> float:
    """Return the maximum score among the cells of `layer` that the polygon touches."""
    cell_rings = [(ring - layer.window.flatten()[:2]) / layer.cell_size for ring in rings]
    left, top = np.floor(cell_rings[0].min(axis=0)).clip(0).astype(int)
    right, bottom = np.ceil(cell_rings[0].max(axis=0)).clip(0).astype(int)
    scores = layer.scores[top:bottom, left:right]
    if not scores.size:
        return 0
    is_touched = features.geometry_mask(
        [_create_polygon(cell_rings)],
        scores.shape,
        Affine.translation(left, top),
        all_touched=True,
        invert=True,
    )
    return float(scores[is_touched].max(initial=0))


def _georeference_polygon(rings: list[np.ndarray], grid: Grid) -> list[list[np.ndarray]]:
    """Return the polygons in WGS 84 that result from a cut at the antimeridian."""
    if grid.gcps:
        with GCPTransformer([GroundControlPoint(*point) for point in grid.gcps]) as transformer:
            rings = [np.column_stack(transformer.xy(ring[:, 1], ring[:, 0], offset="ul")) for ring in rings]
    else:
        rings = [transform_points(ring, grid.transform) for ring in rings]
    rings = [_reproject_ring(ring, grid.crs, WGS84) for ring in rings]
    longitudes = np.unwrap(rings[0][:, 0], period=360)
    encloses_pole = abs(longitudes[-1] - longitudes[0]) > 180
    if encloses_pole or np.abs(longitudes).max() < 180:
        return [[ring.round(DECIMAL_COUNT) for ring in rings]]
    # GDAL cuts only if the source CRS is projected and is continuous at the antimeridian.
    pacific_polygon = _create_polygon([_reproject_ring(ring, WGS84, _PACIFIC_CRS) for ring in rings])
    return list(_iterate_polygons(warp.transform_geom(_PACIFIC_CRS, WGS84, pacific_polygon)))


def _reproject_ring(ring: np.ndarray, source_crs: CRS | str, target_crs: CRS | str) -> np.ndarray:
    return np.column_stack(warp.transform(source_crs, target_crs, *ring.T))


def _iterate_polygons(geometry: GeoJson) -> Iterator[list[np.ndarray]]:
    """Skip the lines and zero-area polygons that a cut along an edge produces."""
    for member in geometry.get("geometries", ()):
        yield from _iterate_polygons(member)
    if geometry["type"] in ("Polygon", "MultiPolygon"):
        coordinates = geometry["coordinates"]
        for polygon in [coordinates] if geometry["type"] == "Polygon" else coordinates:
            rings = [np.round(ring, DECIMAL_COUNT) for ring in polygon]
            if _compute_signed_area(rings[0]):
                yield rings


def _create_polygon(rings: list[np.ndarray]) -> GeoJson:
    return {"type": "Polygon", "coordinates": [ring.tolist() for ring in rings]}


def _orient_rings(rings: list[np.ndarray]) -> list[Any]:
    """Return the coordinates with a counterclockwise exterior ring and clockwise holes."""
    return [
        (ring if (_compute_signed_area(ring) > 0) == (index == 0) else ring[::-1]).tolist()
        for index, ring in enumerate(rings)
    ]
