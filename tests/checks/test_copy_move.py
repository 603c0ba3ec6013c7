"""The copy-move check, and its combination with the learned detector."""

import json

import numpy as np
import pytest
import rasterio
from rasterio.warp import transform

from bright import BrightnessDetector
from edits import get_center, paste_clone, render_picture
from imagery import CRS, ORIGIN, make_reflectance, write_numbers, write_scene
from satzoo import InputError, detect
from satzoo.inference.checks import keypoints, reading
from satzoo.inference.detection.result import format_result

SOURCE, TARGET = (40, 45), (118, 80)
IMAGE = make_reflectance(128, 160)
CLONED_IMAGE = paste_clone(IMAGE, SOURCE, TARGET)
ROWS, COLUMNS = np.indices((160, 160))


def find_clones(path):
    (result,) = detect(path, checks="copy-move")
    (check,) = result["checks"]
    assert (result["forged"], result["score"]) == (bool(check["findings"]), check["score"])
    return check["findings"]


@pytest.mark.parametrize(
    "geometry",
    [
        {},
        {"flipped": True},
        {"degrees": 90},
        {"degrees": -37},
        {"scale": 0.8},
        {"degrees": 140, "scale": 1.2, "flipped": True},
    ],
)
def test_clone_in_jpeg_is_found_with_its_transform(tmp_path, geometry):
    render_picture(paste_clone(IMAGE, SOURCE, TARGET, **geometry)).save(tmp_path / "a.jpg", quality=90)
    (finding,) = find_clones(tmp_path / "a.jpg")
    actual = finding["transform"]
    assert get_center(finding) == pytest.approx(SOURCE, abs=4)
    assert get_center(finding["copy"]) == pytest.approx(TARGET, abs=4)
    assert actual["flipped"] == geometry.get("flipped", False)
    assert actual["rotation_degrees"] == pytest.approx(geometry.get("degrees", 0), abs=0.5)
    assert actual["scale"] == pytest.approx(geometry.get("scale", 1), abs=0.01)
    assert np.dot(actual["matrix"], (*SOURCE, 1)) == pytest.approx(TARGET, abs=0.3)


@pytest.mark.parametrize(
    ("band_count", "dtype", "gain"),
    [(1, "uint8", 1e3), (2, "float32", -40), (7, "int16", 1e4), (3, "float32", 1e-6)],
)
def test_32_px_clone_is_found_in_any_bands_and_units(tmp_path, band_count, dtype, gain):
    image = paste_clone(make_reflectance(128, 160, band_count), SOURCE, TARGET, radius=16)
    (finding,) = find_clones(
        write_numbers(tmp_path / "a.tif", (image.transpose(2, 0, 1) * gain).astype(dtype))
    )
    assert finding["transform"]["shift"] == pytest.approx(np.subtract(TARGET, SOURCE), abs=0.1)


def test_clone_in_water_is_found_by_its_noise(tmp_path):
    water = 0.03 + np.random.default_rng(0).normal(0, 3e-4, (128, 160, 4))
    assert len(find_clones(write_scene(tmp_path / "a.tif", paste_clone(water, SOURCE, TARGET)))) == 1


def test_every_copy_of_one_source_is_marked(tmp_path):
    centers = [SOURCE, (120, 30), (110, 95)]
    image = paste_clone(paste_clone(IMAGE, SOURCE, centers[1], 22), SOURCE, centers[2], 22, degrees=60)
    detect(write_scene(tmp_path / "a.tif", image), checks="copy-move", map=tmp_path / "map.tif")
    with rasterio.open(tmp_path / "map.tif") as dataset:
        is_marked = dataset.read(1) >= 0.5
    expected = np.any([np.hypot(COLUMNS - x, ROWS - y)[:128] <= 22 for x, y in centers], axis=0)
    assert (is_marked & expected).sum() / (is_marked | expected).sum() > 0.85


def test_large_scene_finds_clone_across_tiles_with_sparse_keypoints(tmp_path, monkeypatch):
    monkeypatch.setattr(keypoints, "TILE_SIZE", 64)
    monkeypatch.setattr(keypoints, "MAX_KEYPOINT_COUNT", 250)
    monkeypatch.setattr(reading, "MAX_CACHED_PIXELS", 0)
    scenes = [
        write_scene(tmp_path / f"{index}.tif", image) for index, image in enumerate([CLONED_IMAGE, IMAGE])
    ]
    cloned, pristine = (result["checks"][0] for result in detect(scenes, checks="copy-move"))
    assert get_center(cloned["findings"][0]["copy"]) == pytest.approx(TARGET, abs=3)
    assert pristine["summary"].startswith("No region of 52 px")


@pytest.mark.parametrize(
    "levels",
    [
        pytest.param(np.where((ROWS % 12 < 8) & (COLUMNS % 20 < 18), 40, 170), id="solar farm"),
        pytest.param(np.where(np.hypot(ROWS % 16 - 8, COLUMNS % 16 - 8) < 5, 50, 140), id="orchard"),
        pytest.param(np.where((ROWS % 47 < 24) & (COLUMNS % 31 < 20), 200, 60), id="terraced houses"),
        pytest.param(np.where((ROWS % 90 < 40) & (COLUMNS % 90 < 40), 300, 120), id="saturated snow"),
        pytest.param(np.full((160, 160), 30), id="water"),
    ],
)
@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_repetitive_or_flat_ground_is_no_clone(tmp_path, levels, suffix):
    values = (levels + np.random.default_rng(0).normal(0, 1.5, levels.shape)).clip(0, 255) / 255
    assert find_clones(write_scene(tmp_path / f"a.{suffix}", values[..., None], None, "uint8")) == []


def test_nodata_is_no_clone_and_stays_nodata(tmp_path):
    valid = (ROWS[:128] % 64 > 12) | (COLUMNS[:128] % 80 > 12)
    scene = write_scene(tmp_path / "a.tif", CLONED_IMAGE, nodata=0, valid=valid)
    (result,) = detect(scene, checks="copy-move", map=tmp_path / "map.tif")
    assert len(result["checks"][0]["findings"]) == 1
    with rasterio.open(result["map"]) as dataset:
        np.testing.assert_array_equal(np.isnan(dataset.read(1)), ~valid)


@pytest.mark.parametrize(
    "image", [np.full((64, 64, 4), 0.3), make_reflectance(1, 70), make_reflectance(20, 20)]
)
def test_constant_or_tiny_scene_gets_no_verdict(tmp_path, image):
    (result,) = detect(write_scene(tmp_path / "a.tif", image, scale=1e-4), checks="copy-move")
    assert result["score"] is None
    assert "no 32 px of texture" in result["reason"]


def test_default_checks_combine_in_score_map_and_regions(tmp_path):
    image, regions_path = CLONED_IMAGE.copy(), tmp_path / "regions.geojson"
    image[96:128, 16:48] = 0.9
    (result,) = detect(
        write_scene(tmp_path / "a.tif", image), model=BrightnessDetector(), regions=regions_path
    )
    detector, copy_move = result["checks"]
    assert (detector["name"], copy_move["name"]) == ("detector", "copy-move")
    assert 0.5 < detector["score"] < copy_move["score"] == result["score"]
    assert get_center(detector["findings"][0]) == pytest.approx((32, 112), abs=4)
    regions = [feature["properties"] for feature in json.loads(regions_path.read_text())["features"]]
    assert [region["checks"] for region in regions] == [["copy-move"], ["copy-move"], ["detector"]]
    assert [region["score"] for region in regions] == [copy_move["score"]] * 2 + [detector["score"]]
    (longitude,), (latitude,) = transform(CRS, "EPSG:4326", [ORIGIN[0] + 1180], [ORIGIN[1] - 800])
    assert copy_move["findings"][0]["copy"]["location"] == pytest.approx([longitude, latitude], abs=3e-4)
    assert "1 region has a copy that matches down to the fine texture, shifted by 85 px." in format_result(
        result
    )
    assert "copy-move, locally edited" in format_result(result)
    assert json.loads(json.dumps(result)) == result


def test_scene_that_no_detector_covers_gets_verdict_only_for_clone(tmp_path):
    scenes = [
        write_scene(tmp_path / f"{index}.tif", image, resolution=30)
        for index, image in enumerate([CLONED_IMAGE, IMAGE])
    ]
    cloned, pristine = detect(scenes, model=BrightnessDetector(), map=tmp_path / "maps")
    assert (cloned["forged"], cloned["extent"], cloned["model"]) == (True, "local", None)
    assert (pristine["forged"], pristine["map"]) == (None, None)
    assert "30 m" in pristine["reason"]
    assert pristine["checks"][1]["score"] < 0.5


def test_checks_option_omits_copy_move(tmp_path):
    (result,) = detect(
        write_scene(tmp_path / "a.tif", CLONED_IMAGE), model=BrightnessDetector(), checks=["detector"]
    )
    assert ([check["name"] for check in result["checks"]], result["forged"]) == (["detector"], False)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"checks": "clones"}, "names from detector, copy-move, reference"),
        ({"checks": []}, "names from"),
        ({"checks": "reference"}, "--reference FILE"),
        ({"checks": "detector", "reference": "a.tif"}, "omits `reference`"),
        ({"checks": "copy-move", "model": "detector_rgb"}, "omits `detector`"),
        ({"checks": "reference", "reference": "missing.tif"}, "missing.tif"),
    ],
)
def test_invalid_checks_raise(tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        detect(write_scene(tmp_path / "a.tif", IMAGE), **options)
