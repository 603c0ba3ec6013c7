"""Reader for GeoJSON polygons in longitude and latitude, in a declared CRS, or in pixels."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from rasterio import warp
from rasterio.control import GroundControlPoint
from rasterio.crs import CRS
from rasterio.transform import GCPTransformer

from satzoo.datasets.annotations.objects import LabeledShape
from satzoo.datasets.annotations.shapes import Polygon, PolygonShape, parse_ring
from satzoo.rasters import Grid
from satzoo.rasters.gdal import GDAL_ERRORS, create_gdal_env
from satzoo.rasters.geolocation import WGS84, get_affine_transform, transform_points
from satzoo.utils.errors import InputError

CLASS_PROPERTIES = ("class", "class_name", "category", "label", "type", "name")  # in order of precedence
DEFAULT_CLASS_NAME = "object"


def read_geojson(document: dict[str, Any], path: Path, grid: Grid) -> Iterator[LabeledShape]:
    """Yield the features of `document`, which was parsed from `path`, in the pixel coordinates of `grid`."""
    crs = _parse_crs(document, path)
    features = document.get("features", [document])
    if not isinstance(features, list):
        raise InputError(f"{path} is not valid GeoJSON: `features` must be a list.")
    for feature_number, feature in enumerate(features, start=1):
        try:
            geometry = feature["geometry"] if feature["type"] == "Feature" else feature
            polygons = [
                [_transform_to_pixels(ring, crs, grid) for ring in rings]
                for rings in _parse_polygons(geometry)
            ]
            if polygons:
                yield LabeledShape(_get_class_name(feature.get("properties") or {}), PolygonShape(polygons))
        except (KeyError, TypeError, AttributeError):
            raise InputError(
                f"{path}: feature {feature_number} is not valid GeoJSON. Export it again."
            ) from None
        except (ValueError, OverflowError) as error:
            raise InputError(f"{path}: feature {feature_number}: {error}.") from None


def _parse_crs(document: dict[str, Any], path: Path) -> CRS | None:
    """Parse the `crs` member of the 2008 specification, which QGIS and GDAL still write."""
    crs_text = str(document.get("crs") or "")
    if not crs_text:
        return None
    if "CRS84" in crs_text:
        return CRS.from_string(WGS84)
    match = re.search(r"EPSG.*?(\d{4,6})\b", crs_text, re.IGNORECASE)
    try:
        with create_gdal_env():
            return CRS.from_epsg(int(match[1]) if match else 0)
    except GDAL_ERRORS:
        raise InputError(f"{path} has an unknown crs, {crs_text:.80}. Export it as EPSG:4326.") from None


def _parse_polygons(geometry: dict[str, Any] | None) -> Iterator[Polygon]:
    if geometry is None:
        return
    geometry_type = geometry["type"]
    if geometry_type == "GeometryCollection":
        for member in geometry["geometries"]:
            yield from _parse_polygons(member)
    elif geometry_type in ("Polygon", "MultiPolygon"):
        polygons = [geometry["coordinates"]] if geometry_type == "Polygon" else geometry["coordinates"]
        yield from ([parse_ring(ring) for ring in rings] for rings in polygons if rings)
    elif geometry_type in ("Point", "MultiPoint", "LineString", "MultiLineString"):
        raise ValueError(f"a {geometry_type} has no area. Buffer it, or use a polygon")
    else:
        raise ValueError(
            f"expected the type Feature, Polygon or MultiPolygon, received {geometry_type!r:.30}"
        )


def _transform_to_pixels(ring: np.ndarray, crs: CRS | None, grid: Grid) -> np.ndarray:
    xs, ys = ring.T
    if grid.crs and grid.georeferenced:
        if crs is None and (np.abs(ring) > (360, 90)).any():
            raise ValueError(
                f"({xs[0]:g}, {ys[0]:g}) is not a longitude and latitude. "
                "Export as EPSG:4326, or declare `crs`"
            )
        try:
            xs, ys = map(np.array, warp.transform(crs or WGS84, grid.crs, xs, ys))
        except GDAL_ERRORS:
            raise ValueError("it cannot be projected to the CRS of the image. Clip the layer first") from None
        if grid.crs.is_geographic:  # The longitudes of a grid can exceed 180 degrees, unlike GeoJSON's.
            center_x = transform_points((grid.width / 2, grid.height / 2), get_affine_transform(grid))[0]
            xs += 360 * np.round((center_x - (xs.min() + xs.max()) / 2) / 360)
    elif crs:
        raise ValueError(
            "it has map coordinates, but the image has no CRS. Use pixel coordinates without `crs`"
        )
    if grid.gcps:
        with GCPTransformer([GroundControlPoint(*point) for point in grid.gcps]) as transformer:
            return parse_ring(np.column_stack(transformer.rowcol(xs, ys, op=float)[::-1]))
    return parse_ring(transform_points(np.column_stack([xs, ys]), ~grid.transform))


def _get_class_name(properties: dict[str, Any]) -> str:
    values = {key.lower(): value for key, value in properties.items() if value not in (None, "")}
    return next((str(values[key]) for key in CLASS_PROPERTIES if key in values), DEFAULT_CLASS_NAME)
