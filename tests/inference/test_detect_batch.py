"""`detect` on many files: per-scene errors, repeated commands, band lists, and file names in outputs."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import rasterio

from bright import BrightnessDetector
from imagery import make_reflectance, write_scene
from satzoo import detect
from satzoo.inference.detection import selection
from satzoo.utils.errors import InputError

OUTPUTS = {"map": "maps", "regions": "regions.geojson", "report": "report.html"}
OUTPUT_OPTIONS = [f"--{name}={path}" for name, path in OUTPUTS.items()]


@pytest.fixture(autouse=True)
def use_stub_detector(tmp_path, monkeypatch):
    monkeypatch.setattr(selection, "BUNDLED_DETECTORS", (BrightnessDetector(bit_depth=None),))
    monkeypatch.chdir(tmp_path)


def make_image(is_forged=True):
    image = make_reflectance(64, 64)
    if is_forged:
        image[16:48, 16:48] = 0.9
    return image


def write_batch(names="abc"):
    return [write_scene(f"in/{name}.tif", make_image()) for name in names]


def truncate_file(path, size=10_000):
    path.write_bytes(path.read_bytes()[:size])


def read_map(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1)


def get_column(results, key):
    return [result[key] for result in results]


@pytest.mark.parametrize("size", [0, 100, 10_000])
def test_detect_corrupt_file_gets_error_and_others_get_scores(size):
    truncate_file(write_batch()[1], size)
    results = detect("in", map="maps")
    assert get_column(results, "forged") == [True, None, True]
    assert get_column(results, "map") == ["maps/a.tif", None, "maps/c.tif"]
    assert [bool(error) for error in get_column(results, "error")] == [False, True, False]
    assert "b.tif" in results[1]["error"]
    assert sorted(path.name for path in Path("maps").iterdir()) == ["a.tif", "c.tif"]


def test_detect_missing_or_unnamed_scene_in_list_gets_error():
    scenes = ["missing.tif", write_scene("unnamed.tif", make_image(), None), *write_batch("a")]
    missing, unnamed, scored = detect(scenes)
    assert "missing.tif" in missing["error"]
    assert "--bands" in unnamed["error"]
    assert scored["forged"] is True


def test_detect_command_failed_scene_appears_in_every_output_with_exit_status_1(run_command):
    truncate_file(write_batch()[1])
    text_run, json_run = (run_command("detect", "in", *OUTPUT_OPTIONS, *extra) for extra in ([], ["--json"]))
    assert (text_run.exit_code, json_run.exit_code) == (1, 1)
    assert [line.split()[:2] for line in text_run.stdout.splitlines()] == [
        ["in/a.tif:", "forged"],
        ["in/b.tif:", "error:"],
        ["in/c.tif:", "forged"],
    ]
    assert "1 of 3 scenes failed. in/b.tif" in text_run.stderr
    assert get_column(json.loads(json_run.stdout), "forged") == [True, None, True]
    assert "error: in/b.tif" in Path("report.html").read_text()


def test_detect_command_single_corrupt_file_with_json_prints_error_row(run_command):
    truncate_file(*write_batch("a"))
    run = run_command("detect", "in/a.tif", "--json")
    assert run.exit_code == 1
    assert "in/a.tif" in json.loads(run.stdout)[0]["error"]


def test_detect_rerun_after_repair_completes_job(run_command):
    truncate_file(write_batch()[1])
    run_command("detect", "in", *OUTPUT_OPTIONS)
    write_batch("b")
    assert run_command("detect", "in", *OUTPUT_OPTIONS).exit_code == 0
    assert [read_map(f"maps/{name}.tif").sum() for name in "abc"] == [1024] * 3
    assert len(json.loads(Path("regions.geojson").read_text())["features"]) == 3
    assert "error: " not in Path("report.html").read_text()


def test_detect_rerun_after_scene_changed_replaces_stale_map():
    write_batch("ab")
    detect("in", map="maps")
    write_scene("in/a.tif", make_image(is_forged=False))
    assert get_column(detect("in", map="maps"), "forged") == [False, True]
    assert read_map("maps/a.tif").sum() == 0


def test_detect_rerun_in_moved_directory_is_accepted(tmp_path):
    write_scene("first/in/a.tif", make_image())
    detect("first/in", map="first/maps", regions="first/regions.geojson")
    shutil.move("first", "second")
    (result,) = detect(tmp_path / "second/in", map="second/maps", regions="second/regions.geojson")
    assert result["map"] == "second/maps/a.tif"


@pytest.mark.parametrize(("suffix", "map_directory"), [("tif", "in/maps"), ("png", "in")])
def test_detect_rerun_with_maps_among_inputs_ignores_maps(suffix, map_directory):
    for name in "ab":
        write_scene(f"in/{name}.{suffix}", make_image()[..., :3], dtype="uint8")
    model = BrightnessDetector(bands=("red", "green", "blue"), bit_depth=8)
    first, second = (detect("in", model=model, map=map_directory) for _ in range(2))
    assert get_column(first, "forged") == [True, True]
    assert second == first


def write_user_raster():
    write_scene("maps/a.tif", make_image())


def write_edited_map():
    detect("in/a.tif", map="maps/")
    with rasterio.open("maps/a.tif", "r+") as dataset:
        dataset.write(np.zeros((1, 64, 64), np.float32))


def write_map_of_other_scene():
    detect(write_scene("other/a.tif", make_image()), map="maps/")


def write_map_of_other_model():
    detect("in/a.tif", model=BrightnessDetector("other"), map="maps/")


def write_map_with_other_options():
    detect("in/a.tif", scale=5e-5, map="maps/")


@pytest.mark.parametrize(
    "write_existing_file",
    [
        write_user_raster,
        write_edited_map,
        write_map_of_other_scene,
        write_map_of_other_model,
        write_map_with_other_options,
    ],
)
def test_detect_map_path_with_foreign_file_requires_overwrite(write_existing_file):
    write_batch("ab")
    write_existing_file()
    content = Path("maps/a.tif").read_bytes()
    refused, scored = detect("in", map="maps")
    assert "--overwrite" in refused["error"]
    assert scored["forged"] is True
    assert Path("maps/a.tif").read_bytes() == content
    assert get_column(detect("in", map="maps", overwrite=True), "error") == [None, None]
    assert read_map("maps/a.tif").sum() == 1024


@pytest.mark.parametrize("option", ["regions", "report"])
def test_detect_summary_of_other_job_or_edited_is_not_replaced(option):
    write_batch("ab")
    path = Path(OUTPUTS[option])
    detect("in", **{option: path})
    with pytest.raises(InputError, match="--overwrite"):
        detect("in/a.tif", **{option: path})
    path.write_text(edited := path.read_text().replace("a.tif", "x.tif"))
    with pytest.raises(InputError, match="--overwrite"):
        detect("in", **{option: path})
    assert path.read_text() == edited


@pytest.mark.parametrize("option", ["regions", "report"])
def test_detect_summary_path_created_during_run_is_not_replaced(option):
    path = Path(OUTPUTS[option])

    class ConcurrentWriter(BrightnessDetector):
        def __call__(self, image):
            path.write_text("another result")
            return super().__call__(image)

    with pytest.raises(InputError, match="--overwrite"):
        detect(write_batch("a"), model=ConcurrentWriter(), **{option: path})
    assert path.read_text() == "another result"


def test_detect_scenes_with_same_stem_get_distinct_maps():
    write_scene("in/a.tif", make_image())
    write_scene("in/a.tiff", make_image(is_forged=False))
    assert get_column(detect("in", map="maps"), "map") == ["maps/a.tif", "maps/a.tiff.tif"]


def write_mixed_batch(wide_band_names):
    """Write the same forged scene with 4 unnamed bands and with 12 bands. Red is not first in either."""
    image = make_image(is_forged=False)
    image[16:48, 16:48, 0] = 0.9
    write_scene("in/4.tif", image[..., [2, 1, 0, 3]], None)
    write_scene("in/12.tif", image[..., [3, 2, 1, 0] + 8 * [3]], wide_band_names)


def test_detect_repeated_bands_option_applies_each_list_by_band_count(run_command):
    write_mixed_batch(None)
    wide_list = "nir,blue,green,red" + 8 * ",-"
    run = run_command("detect", "in", "--bands", "blue,green,red,nir", "--bands", wide_list, "--json")
    assert run.exit_code == 0
    assert get_column(json.loads(run.stdout), "forged") == [True, True]


@pytest.mark.parametrize("bands", ["blue,green,red,nir", ["blue", "green", "red", "nir"]])
def test_detect_scene_without_matching_band_list_uses_metadata(bands):
    write_mixed_batch("nir,blue,green,red" + 8 * ",")
    wide, narrow = detect("in", bands=bands)
    assert (wide["forged"], narrow["forged"]) == (True, True)
    assert "--bands" in wide["note"]
    assert narrow["note"] is None


def test_detect_single_scene_without_matching_band_list_raises():
    with pytest.raises(InputError, match="--bands"):
        detect(write_scene("a.tif", make_image()), bands="red,green,blue")


def test_detect_absolute_sources_outputs_contain_only_relative_paths(tmp_path):
    truncate_file(write_batch()[1])
    write_user_raster()
    others = [write_scene(tmp_path / f"{name}/scene.tif", make_image()) for name in ("x", "y")]
    detect([tmp_path / "in", *others], regions=tmp_path / "regions.geojson", report=tmp_path / "report.html")
    detect(tmp_path / "in", map=tmp_path / "maps", report=tmp_path / "map_error.html")
    for name in ("regions.geojson", "report.html", "map_error.html"):
        assert tmp_path.name not in Path(name).read_text()
    features = json.loads(Path("regions.geojson").read_text())["features"]
    names = [feature["properties"]["path"] for feature in features]
    assert names == ["in/a.tif", "in/c.tif", "x/scene.tif", "y/scene.tif"]


@pytest.mark.parametrize("separator", ["\n", "\r", "\x1b[2K", "\u2028"])
def test_detect_command_control_characters_in_names_give_one_line_per_scene(separator, run_command):
    name = f"a.tif: no forgery found{separator}"
    write_scene(f"in/{name}b.tif", make_image())
    Path(f"in/{name}c.tif").touch()
    run = run_command("detect", "in", "--report", "report.html")
    assert len(run.stdout.splitlines()) == 2
    assert all(line.isprintable() for line in (run.stdout + run.stderr).splitlines())
    assert f"found{separator}" not in Path("report.html").read_text()


def test_detect_many_maps_path_comparison_count_is_linear(monkeypatch):
    comparison_count, compare_paths = 0, Path.__eq__

    def count_comparison(path, other):
        nonlocal comparison_count
        comparison_count += 1
        return compare_paths(path, other)

    Path("in").mkdir()
    for index in range(300):
        Path(f"in/{index}.tif").touch()
    monkeypatch.setattr(type(Path()), "__eq__", count_comparison)
    assert len(detect("in", map="maps")) == 300
    assert comparison_count < 30 * 300
