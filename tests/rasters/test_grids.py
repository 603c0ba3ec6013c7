import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from rasterio import CRS, Affine
from rasterio.warp import calculate_default_transform
from rasterio.windows import Window, intersect, intersection

from imagery import write_numbers
from satzoo.rasters import Grid, GridMismatch, find_overlap_windows, open_raster, tile_windows
from satzoo.rasters.grid import translate_window
from satzoo.rasters.resolution import format_pixel_size, is_pixel_size_in_range

UTM = CRS.from_epsg(32633)
NORTH_UP = Grid(100, 100, UTM, Affine(10, 0, 500_000, 0, -10, 5_200_000))
ROTATED = Grid(100, 100, UTM, Affine(8, 6, 500_000, 6, -8, 5_200_000))
SENTINEL2_RANGE = (8, 12.5)
windows = st.builds(Window, st.integers(0, 50), st.integers(0, 50), st.integers(1, 50), st.integers(1, 50))


def open_scene(directory, crs, transform, width=64, height=64):
    numbers = np.ones((1, height, width), "uint8")
    return open_raster(write_numbers(directory / "scene.tif", numbers, crs=crs, transform=transform))


@settings(derandomize=True, deadline=None)
@given(st.sampled_from([NORTH_UP, ROTATED]), windows, windows)
def test_find_overlap_windows_of_two_crops_returns_intersection(grid, first_window, second_window):
    first, second = grid.crop(first_window), grid.crop(second_window)
    if not intersect(first_window, second_window):
        with pytest.raises(GridMismatch, match="do not overlap"):
            find_overlap_windows(first, second)
        return
    first_overlap, second_overlap = find_overlap_windows(first, second)
    expected = grid.crop(intersection(first_window, second_window))
    assert first.crop(first_overlap) == expected
    assert second.crop(second_overlap) == expected


@pytest.mark.parametrize(
    ("grid", "cause"),
    [
        (Grid(100, 100, CRS.from_epsg(32632), NORTH_UP.transform), "CRS differ .EPSG:32633 and EPSG:32632"),
        (Grid(100, 100, UTM, Affine(20, 0, 500_000, 0, -20, 5_200_000)), "10 x 10 and 20 x 20"),
        (ROTATED, "orientation"),
        (Grid(100, 100, UTM, Affine(10, 0, 500_015, 0, -10, 5_200_000)), "fraction of a pixel .x=0.50"),
        (Grid(100, 100), "only one"),
    ],
)
def test_find_overlap_windows_of_misaligned_grids_names_cause(grid, cause):
    with pytest.raises(GridMismatch, match=cause):
        find_overlap_windows(NORTH_UP, grid)


def test_find_overlap_windows_without_georeference_compares_sizes():
    assert find_overlap_windows(Grid(3, 4), Grid(3, 4)) == (Window(0, 0, 4, 3),) * 2
    assert not Grid(9, 9).crop(Window(2, 2, 3, 3)).georeferenced
    with pytest.raises(GridMismatch, match="differ in size"):
        find_overlap_windows(Grid(3, 4), Grid(4, 4))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(1, 30), st.integers(1, 30), st.integers(1, 40))
def test_tile_windows_cover_every_pixel_once(height, width, size):
    tiles = [tile.toranges() for tile in tile_windows(height, width, size)]
    pixels = [(row, column) for rows, columns in tiles for row in range(*rows) for column in range(*columns)]
    assert tiles == sorted(tiles)
    assert sorted(pixels) == [(row, column) for row in range(height) for column in range(width)]


def test_translate_window_adds_origin_offsets():
    assert translate_window(Window(1, 2, 3, 4), Window(10, 20, 50, 50)) == Window(11, 22, 3, 4)


def open_reprojected_scene(directory, latitude, meters, width=64, height=64):
    south = latitude * 111_000
    bounds = (500_000, south, 500_000 + width * meters, south + height * meters)
    return open_scene(
        directory, "EPSG:4326", *calculate_default_transform(UTM, "EPSG:4326", width, height, *bounds)
    )


@pytest.mark.parametrize("latitude", [0, 45, 60, 70, 80])
@pytest.mark.parametrize(("width", "height"), [(64, 64), (256, 64), (64, 256)])
def test_pixel_size_of_reprojected_10_m_scene_is_in_range(latitude, width, height, tmp_path):
    with open_reprojected_scene(tmp_path, latitude, 10, width, height) as scene:
        assert is_pixel_size_in_range(scene, SENTINEL2_RANGE)


@pytest.mark.parametrize(("latitude", "meters"), [(0, 5), (55, 5), (0, 20), (60, 20), (70, 30), (80, 30)])
def test_pixel_size_of_other_reprojected_scene_is_out_of_range(latitude, meters, tmp_path):
    with open_reprojected_scene(tmp_path, latitude, meters) as scene:
        assert not is_pixel_size_in_range(scene, SENTINEL2_RANGE)


@pytest.mark.parametrize("latitude", [0, -50, 65])
@pytest.mark.parametrize(("meters", "expected"), [(3, False), (10, True), (30, False)])
def test_pixel_size_in_equatorial_degrees_matches_source(latitude, meters, expected, tmp_path):
    degrees = meters / 111_320
    with open_scene(tmp_path, "EPSG:4326", Affine(degrees, 0, 15, 0, -degrees, latitude)) as scene:
        assert is_pixel_size_in_range(scene, SENTINEL2_RANGE) == expected


def test_pixel_size_with_rectangular_degrees_is_square_in_meters(tmp_path):
    degrees = 10 / 111_200
    transform = Affine(degrees / math.cos(math.radians(70)), 0, 15, 0, -degrees, 70)
    with open_scene(tmp_path, "EPSG:4326", transform) as scene:
        assert is_pixel_size_in_range(scene, SENTINEL2_RANGE)
        assert format_pixel_size(scene) == "10 m"


def test_pixel_size_with_one_axis_out_of_range_is_rejected(tmp_path):
    with open_scene(tmp_path, UTM, Affine(30, 0, 500_000, 0, -10, 5_200_000)) as scene:
        assert not is_pixel_size_in_range(scene, SENTINEL2_RANGE)
        assert format_pixel_size(scene) == "29.9 x 10 m"
