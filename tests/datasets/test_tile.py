import json
import subprocess
import sys
from collections import Counter
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imagery import ORIGIN, make_reflectance, write_scene
from satzoo.datasets.manifest import read_dataset_provenance
from satzoo.rasters import ReadOptions, open_raster
from satzoo.utils.errors import InputError
from satzoo.workflows.tile import tile

REFLECTANCE = make_reflectance(128, 128)
TRAIN_ONLY = {"size": 32, "splits": (1, 0, 0)}


def write_crop(path, row=0, column=0, height=64, width=64, gain=1, **options):
    """Write a window of REFLECTANCE with the georeference of that window."""
    options.setdefault("origin", (ORIGIN[0] + 10 * column, ORIGIN[1] - 10 * row))
    return write_scene(path, gain * REFLECTANCE[row : row + height, column : column + width], **options)


def read_tile(path):
    with open_raster(path) as raster:
        return raster.read().reflectance, raster.grid


def test_tile_keeps_pixels_and_georeference_and_drops_edges_and_nodata(tmp_path):
    valid = np.ones((70, 100), bool)
    valid[33, 70] = False
    scene_path = write_crop(tmp_path / "Vallée 1.TIF", 0, 0, 70, 100, offset=-0.1, nodata=0, valid=valid)

    manifest = tile(scene_path, tmp_path / "out", keep_bands="B8,red", **TRAIN_ONLY)

    assert (len(manifest.tiles), manifest.dropped) == (5, {"edge": 6, "nodata": 1})
    reflectance, grid = read_tile(tmp_path / "out/train/images/Vallée_1_r00032_c00032.tif")
    np.testing.assert_allclose(reflectance, REFLECTANCE[32:64, 32:64, [3, 0]], atol=1e-6)
    assert (grid.transform.c, grid.transform.f) == (ORIGIN[0] + 320, ORIGIN[1] - 320)
    assert len(tile(scene_path, tmp_path / "with_nodata", max_nodata=0.1, **TRAIN_ONLY).tiles) == 6


@settings(max_examples=12, derandomize=True, deadline=None)
@given(st.integers(0, 30), st.integers(0, 30), st.integers(0, 30), st.integers(16, 34))
def test_tile_pairs_with_integer_offset_have_same_footprint(tmp_path_factory, row, column, offset, size):
    directory = tmp_path_factory.mktemp("pairs")
    write_crop(directory / "in/summer/june.tif", row, offset)
    write_crop(directory / "in/winter/december.tif", offset, column, gain=2, scale=1e-4)

    tile(directory / "in", directory / "out", size=size, splits={"test": 1})

    summer_paths = sorted((directory / "out/test/summer").iterdir())
    winter_paths = sorted((directory / "out/test/winter").iterdir())
    assert len(summer_paths) == ((64 - abs(row - offset)) // size) * ((64 - abs(column - offset)) // size)
    assert [path.name for path in summer_paths] == [path.name for path in winter_paths]
    for summer_path, winter_path in zip(summer_paths, winter_paths, strict=True):
        (summer, summer_grid), (winter, winter_grid) = read_tile(summer_path), read_tile(winter_path)
        assert summer_grid == winter_grid
        np.testing.assert_allclose(winter, 2 * summer, atol=1e-6)


@settings(max_examples=6, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(1, 40), st.integers(1, 40))
def test_tile_overlapping_scenes_give_disjoint_splits(tmp_path_factory, seed, row, column):
    directory = tmp_path_factory.mktemp("splits")
    paths = [
        write_crop(directory / "a.tif", 0, 0, 80, 80),
        write_crop(directory / "b.tif", row, column, 80, 80),
    ]
    manifest = tile(paths, directory / "out", size=16, splits=(1, 1, 1), area_km=0.5, seed=seed)
    offsets = {"images/a": np.array([0, 0]), "images/b": np.array([row, column])}
    positions = [(entry.split, offsets[entry.scene] + (entry.row, entry.column)) for entry in manifest.tiles]
    assert len({split for split, _ in positions}) > 1
    for (split, corner), (other_split, other_corner) in combinations(positions, 2):
        assert split == other_split or np.abs(corner - other_corner).max() >= 16


def test_tile_pairs_scenes_by_location_and_uses_each_tile_once(tmp_path):
    write_crop(tmp_path / "summer/wide.tif", 0, 0, 32, 128)
    write_crop(tmp_path / "summer/isolated.tif", 90, 0, 32, 32)
    write_crop(tmp_path / "winter/left.tif", 0, 0, 32, 70)
    write_crop(tmp_path / "winter/right.tif", 0, 60, 32, 68)
    manifest = tile([tmp_path / "summer", tmp_path / "winter"], tmp_path / "out", **TRAIN_ONLY)
    assert [entry.column for entry in manifest.tiles if entry.domain == "summer"] == [0, 32, 92]
    assert manifest.skipped == {"summer/isolated": "no scene of the other domain overlaps it"}


def test_tile_without_georeference_pairs_and_splits_by_name(tmp_path):
    for index in range(8):
        for domain in ("a", "b"):
            write_crop(tmp_path / f"in/{domain}/{index}.png", index, 0, 32, 64, origin=None, bands=None)
    manifest = tile(tmp_path / "in", tmp_path / "out", size=32, splits=(1, 0, 1))
    assert set(Counter((entry.scene[2:], entry.split) for entry in manifest.tiles).values()) == {4}
    assert {entry.split for entry in manifest.tiles} == {"train", "test"}


@pytest.mark.parametrize(
    ("winter_options", "reason"),
    [
        ({"origin": (ORIGIN[0] + 5, ORIGIN[1])}, "of a pixel"),
        ({"resolution": 20}, "resolution"),
        ({"crs": "EPSG:32632"}, "CRS"),
        ({"origin": (ORIGIN[0] + 5000, ORIGIN[1])}, "overlap"),
        ({"origin": None}, "georeferenced"),
    ],
)
def test_tile_pair_that_needs_resampling_is_rejected_with_reason(tmp_path, winter_options, reason):
    sources = {
        "summer": write_crop(tmp_path / "s.tif"),
        "winter": write_crop(tmp_path / "w.tif", **winter_options),
    }
    with pytest.raises(InputError, match=f"{reason}.*--unpaired"):
        tile(sources, tmp_path / "out", **TRAIN_ONLY)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["s.tif", "w.tif"]
    assert len(tile(sources, tmp_path / "out", paired=False, **TRAIN_ONLY).tiles) == 8


def test_tile_reads_cloud_cover_and_terms_from_metadata(stac_server, tmp_path):
    for name, cloud_cover in (("S2A_clear", 9), ("S2A_cloudy", 9.5)):
        item = stac_server.add_item(name, "2019-06-01", REFLECTANCE[:32, :32], cloud_cover=cloud_cover)
        (tmp_path / "files" / name / "item.json").write_text(json.dumps(item))
    manifest = tile(tmp_path / "files", tmp_path / "out", max_cloud=9, **TRAIN_ONLY)
    assert manifest.skipped == {"files/S2A_cloudy": "cloud cover 9.5% exceeds max_cloud=9"}
    assert read_dataset_provenance(tmp_path / "out") == (
        "1 tiles of 32 px (files), cut from 1 scene(s)",
        "Contains modified Copernicus Sentinel data",
    )
    assert read_dataset_provenance(tmp_path / "files") is None


def test_tile_corrupt_scene_fails_before_writing_or_is_skipped(tmp_path):
    valid_path = write_crop(tmp_path / "in/a.tif")
    (tmp_path / "in/b.tif").write_bytes(valid_path.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"b\.tif is truncated"):
        tile(tmp_path / "in", tmp_path / "out", **TRAIN_ONLY)
    assert [path.name for path in tmp_path.iterdir()] == ["in"]
    manifest = tile(tmp_path / "in", tmp_path / "out", skip_unreadable=True, **TRAIN_ONLY)
    assert (len(manifest.tiles), list(manifest.skipped)) == (4, ["in/b"])
    assert manifest.skipped["in/b"].startswith("b.tif is truncated")


def test_tile_stores_read_options_in_tiles(tmp_path):
    scene_path = write_scene(tmp_path / "a.tif", REFLECTANCE[:32, :32, ::-1] * 10_000, None, "float32")
    with pytest.raises(InputError, match="--scale"):
        tile(scene_path, tmp_path / "out", **TRAIN_ONLY)
    options = ReadOptions("nir,blue,green,red", scale=1e-4)
    (entry,) = tile(
        scene_path, tmp_path / "out", keep_bands=["red", "nir"], options=options, **TRAIN_ONLY
    ).tiles
    reflectance, _ = read_tile(tmp_path / "out" / entry.path)
    np.testing.assert_allclose(reflectance, REFLECTANCE[:32, :32, [0, 3]], atol=1e-6)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "yields no tile. Dropped: 1 edge. Decrease --size."),
        (["--size", "100000"], "less than or equal to 4096"),
        (["--splits", "80,20"], "not three numbers"),
        (["--splits", "0,0,0"], "at least one split"),
        (["--paired"], "requires two domains"),
        (["--keep-bands", "swir16"], "swir16"),
        (["--area-km", "1"], "less than the tile size of 5.1"),
    ],
)
def test_tile_command_invalid_option_reports_cause(run_command, tmp_path, arguments, message):
    result = run_command("data", "tile", write_crop(tmp_path / "a.tif"), tmp_path / "out", *arguments)
    assert result.exit_code != 0
    assert message in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["a.tif"]


def test_tile_command_with_signed_url_reports_no_secret(run_command, stac_server, tmp_path):
    url = f"{stac_server.url}/files/a.tif"
    result = run_command(
        "data", "tile", url.replace("//", "//user:SECRET@") + "?sig=SECRET", tmp_path / "out"
    )
    assert result.stderr.startswith(f"Error: {url} could not be read (HTTP 404).")
    assert "SECRET" not in result.stderr


def test_tile_command_prints_json_without_importing_tensorflow(tmp_path):
    sources = [f"{name}={write_crop(tmp_path / f'{name}.tif')}" for name in ("summer", "winter")]
    options = ["--size=32", "--splits=0,1,0", "--limit=3", "--json"]
    script = (
        "import sys; from satzoo.cli import main; main(standalone_mode=False); "
        "assert 'tensorflow' not in sys.modules"
    )
    command = [sys.executable, "-c", script, "data", "tile", *sources, "out", *options]
    summary = json.loads(subprocess.check_output(command, cwd=tmp_path))
    assert summary["tiles"]["winter"] == {"train": 0, "validation": 3, "test": 0}
