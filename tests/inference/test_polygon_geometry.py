"""GeoJSON geometries of regions at the antimeridian."""

import json

import numpy as np
import pytest
from rasterio import Affine
from rasterio.crs import CRS

from satzoo.datasets.annotations import open_region
from satzoo.inference.detection.polygons import create_geometry
from satzoo.rasters import Grid

GRIDS = {
    "utm": (32760, Affine(10, 0, 819_000, 0, -10, 8_120_000)),
    "web_mercator": (3857, Affine(10, 0, 20_037_000, 0, -10, 1e6)),
    "antarctic": (3031, Affine(10, 0, -500, 0, -10, -1e6)),
    "geographic_east": (4326, Affine(1e-4, 0, 179.995, 0, -1e-4, -16)),
    "geographic_west_south_up": (4326, Affine(1e-4, 0, -180.005, 0, 1e-4, -16)),
    "geographic_0_to_360": (4326, Affine(1e-4, 0, 281, 0, -1e-4, 40)),
}


def make_ring(start, stop):
    return np.array([(start, start), (start, stop), (stop, stop), (stop, start), (start, start)], float)


def make_geometry(grid_name):
    """Return the grid and the geometry of a square that has one hole at the cut and one next to it."""
    epsg_code, transform = GRIDS[grid_name]
    grid = Grid(100, 100, CRS.from_epsg(epsg_code), transform)
    return grid, create_geometry([make_ring(2, 98), make_ring(20, 70), make_ring(80, 90)], grid)


@pytest.mark.parametrize("grid_name", GRIDS)
def test_create_geometry_at_antimeridian_follows_rfc_7946(grid_name):
    _, geometry = make_geometry(grid_name)
    polygons = [geometry["coordinates"]] if geometry["type"] == "Polygon" else geometry["coordinates"]
    assert len(polygons) == (1 if grid_name == "geographic_0_to_360" else 2)
    for rings in polygons:
        for index, ring in enumerate(map(np.array, rings)):
            x, y = (ring - ring[0]).T
            assert np.abs(ring[:, 0]).max() <= 180
            assert np.ptp(x) < 0.1
            assert (x[:-1] @ y[1:] > x[1:] @ y[:-1]) == (index == 0)


@pytest.mark.parametrize("grid_name", [name for name in GRIDS if name != "web_mercator"])
def test_open_region_at_antimeridian_restores_pixels_of_geometry(grid_name, tmp_path):
    grid, geometry = make_geometry(grid_name)
    (tmp_path / "region.geojson").write_text(json.dumps(geometry))
    assert (
        open_region(tmp_path / "region.geojson", grid).read(grid.full_window).sum() == 96**2 - 50**2 - 10**2
    )


@pytest.mark.parametrize("grid_name", ["antarctic", "geographic_east", "geographic_west_south_up"])
@pytest.mark.parametrize(
    ("points", "geometry_type", "pixel_count"),
    [
        ([(10, 10), (50, 10), (50, 40), (10, 40)], "Polygon", 1200),
        ([(50, 10), (90, 10), (90, 40), (50, 40)], "Polygon", 1200),
        ([(10, 10), (50, 10), (50, 30), (70, 30), (70, 40), (10, 40)], "MultiPolygon", 1400),
    ],
)
def test_create_geometry_with_edge_on_antimeridian_has_only_polygons(
    grid_name, points, geometry_type, pixel_count, tmp_path
):
    grid, _ = make_geometry(grid_name)
    geometry = create_geometry([np.array([*points, points[0]], float)], grid)
    assert geometry["type"] == geometry_type
    (tmp_path / "region.geojson").write_text(json.dumps(geometry))
    assert open_region(tmp_path / "region.geojson", grid).read(grid.full_window).sum() == pixel_count


def test_create_geometry_around_pole_is_not_cut():
    grid = Grid(100, 100, CRS.from_epsg(3031), Affine(10, 0, -500, 0, -10, 500))
    (ring,) = create_geometry([make_ring(0, 100)], grid)["coordinates"]
    assert {longitude for longitude, _ in ring} == {-135, -45, 45, 135}
