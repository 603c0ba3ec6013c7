from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import Affine, warp
from rasterio.crs import CRS
from rasterio.transform import xy
from rasterio.windows import Window

from satzoo.datasets.splits.spatial_hash import assign_split
from satzoo.rasters import Grid
from satzoo.rasters.grid import ControlPoint
from satzoo.utils.errors import InputError

WEIGHTS = {"train": 0.6, "validation": 0.1, "test": 0.3}
property_settings = settings(max_examples=40, derandomize=True, deadline=None)


def assign_center_split(grid, *args, **kwargs):
    return assign_split(grid.crop(Window(grid.width / 2, grid.height / 2, 0, 0)), *args, **kwargs)


def create_centered_grid(longitude, latitude, epsg=4326, pixel_size=1e-4):
    (x,), (y,) = warp.transform("EPSG:4326", f"EPSG:{epsg}", [longitude], [latitude])
    transform = Affine(pixel_size, 0, x - 256 * pixel_size, 0, -pixel_size, y + 256 * pixel_size)
    return Grid(512, 512, CRS.from_epsg(epsg), transform)


@property_settings
@given(st.floats(11.01, 13), st.floats(1, 80), st.integers(0, 99))
def test_assign_split_is_independent_of_crs_and_name(longitude, latitude, seed):
    projections = [(4326, 1e-4), (32632, 10), (32633, 20)]
    grids = [create_centered_grid(longitude, latitude, *projection) for projection in projections]
    assert len({assign_center_split(grid, str(grid), WEIGHTS, seed) for grid in grids}) == 1


@property_settings
@given(st.sampled_from([179.99, -177.0, -179.99]), st.floats(1, 80), st.integers(0, 99))
def test_assign_split_of_grid_equals_split_of_its_pixels(longitude, latitude, seed):
    grid = create_centered_grid(longitude, latitude, 32601, 10)
    pixels = [grid.crop(Window(x, y, 1, 1)) for x in (0, 200, 511) for y in (0, 300, 511)]
    pixel_splits = {assign_center_split(pixel, "", WEIGHTS, seed, cell_size_km=10) for pixel in pixels}
    grid_split = assign_split(grid, "", WEIGHTS, seed, cell_size_km=10)
    assert grid_split is None or pixel_splits == {grid_split}


def test_assign_split_at_antimeridian_does_not_span_all_longitudes():
    grids = [create_centered_grid(180, latitude, 32601, 10) for latitude in range(1, 41)]
    assert [assign_split(grid, "", WEIGHTS) for grid in grids].count(None) < 30


def test_assign_split_follows_weights_and_seed():
    grids = [
        create_centered_grid(longitude, latitude)
        for longitude in range(-170, 170, 10)
        for latitude in range(-60, 60, 4)
    ]
    splits = [assign_center_split(grid, "", WEIGHTS) for grid in grids]
    fractions = {split: count / len(grids) for split, count in Counter(splits).items()}
    assert fractions == pytest.approx(WEIGHTS, abs=0.04)
    assert splits[:30] != [assign_center_split(grid, "", WEIGHTS, seed=1) for grid in grids[:30]]


def test_assign_split_with_control_points_matches_affine_transform():
    for latitude in range(10):
        grid = create_centered_grid(15, latitude)
        points = (
            ControlPoint(y, x, *xy(grid.transform, y, x, offset="ul"), 0) for x in (0, 512) for y in (0, 512)
        )
        gcp_grid = Grid(512, 512, grid.crs, gcps=tuple(points))
        assert assign_center_split(gcp_grid, "a", WEIGHTS) == assign_center_split(grid, "b", WEIGHTS)


def test_assign_split_without_georeference_depends_only_on_name():
    names = "abcdefghijklmnopqrst"
    splits = [assign_center_split(Grid(8, 8), name, WEIGHTS) for name in names]
    assert splits == [assign_split(Grid(99, 9), name, WEIGHTS) for name in names]
    assert len(set(splits)) > 1
    assert {assign_center_split(Grid(8, 8), name, {"validation": 2}) for name in names} == {"validation"}


@pytest.mark.parametrize("weights", [{}, {"train": 0}, {"train": 2, "test": -1}, {"val": 1}])
def test_assign_split_with_invalid_weights_raises(weights):
    with pytest.raises(InputError, match="Split weights must"):
        assign_center_split(Grid(8, 8), "a", weights)
