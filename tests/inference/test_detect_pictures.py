"""What `detect` reports about a forgery's extent and a picture's compression, and true-color rendering."""

import numpy as np
import pytest
import rasterio
from PIL import Image

from bright import BrightnessDetector
from imagery import make_reflectance, write_scene
from satzoo import detect
from satzoo.evaluation.adapters import open_adapters
from satzoo.inference.detection.result import format_result
from satzoo.rasters import open_raster
from satzoo.utils.resources import get_resource_directory

RGB = ("red", "green", "blue")
PHOTO_PATH = get_resource_directory("data") / "samples/sierra/soaproot.png"


@pytest.mark.parametrize(("forged_row_count", "extent"), [(0, None), (32, "local"), (80, "whole")])
def test_extent_follows_the_forged_fraction(tmp_path, forged_row_count, extent):
    image = make_reflectance(96, 96)
    image[:forged_row_count] = 0.9
    (result,) = detect(write_scene(tmp_path / "scene.tif", image, scale=1e-4), model=BrightnessDetector())
    assert result["extent"] == extent


@pytest.mark.parametrize("quality", [None, 60, 75, 90])
def test_jpeg_quality_is_estimated_after_conversion_to_png(tmp_path, quality):
    Image.open(PHOTO_PATH).save(
        compressed_path := tmp_path / f"a.{'jpg' if quality else 'png'}", quality=quality
    )
    Image.open(compressed_path).save(tmp_path / "picture.png")
    (result,) = detect(tmp_path / "picture.png", model=BrightnessDetector(bands=RGB, bit_depth=8))
    assert result["jpeg_quality"] == quality
    assert (f"JPEG quality {quality}" in format_result(result)) == bool(quality)


@pytest.mark.parametrize("window_size", [32, 1024])
def test_deep_scene_is_rendered_with_one_stretch(tmp_path, window_size):
    image = make_reflectance(96, 96) / 4
    image[16:48, 40:72] = 0.3  # Below the detector's threshold in reflectance, but white when rendered.
    detector = BrightnessDetector(bands=RGB, bit_depth=8, accepts_rendering=True)
    scene_path, map_path = write_scene(tmp_path / "scene.tif", image), tmp_path / "map.tif"
    (result,) = detect(scene_path, model=detector, map=map_path, window_size=window_size)
    assert "true-color" in result["note"]
    with open_raster(map_path) as probability:
        np.testing.assert_array_equal(probability.read().reflectance[..., 0], image[..., 0] > 0.29)


def test_deep_scene_is_not_rendered_for_other_8_bit_detectors(tmp_path):
    scene_path = write_scene(tmp_path / "scene.tif", make_reflectance(96, 96))
    (result,) = detect(scene_path, model=BrightnessDetector(bands=RGB, bit_depth=8))
    assert "8-bit" in result["reason"]


@pytest.mark.parametrize(("quality", "level_index"), [(None, 0), (90, 1), (75, 2)])
def test_threshold_follows_the_compression_level(tmp_path, quality, level_index):
    levels = [{"bar": bar, "local_recall": 0.5, "whole_recall": None} for bar in (6, 2, 1)]
    detector = BrightnessDetector(bands=RGB, bit_depth=8, compression_levels=levels)
    values = np.asarray(Image.open(PHOTO_PATH).convert("RGB"))[:128, :128] // 2
    values[32:96, 32:96] = 255  # Its evidence is 3.
    picture_path = tmp_path / f"a.{'jpg' if quality else 'png'}"
    Image.fromarray(values).save(picture_path, quality=quality)
    threshold = levels[level_index]["bar"] + 0.5 * np.log(4)  # The picture has 4 times the calibrated area.
    (adapter,) = open_adapters([detector])
    output = adapter.predict(None, np.asarray(Image.open(picture_path)) / np.float32(255))
    assert output.score == pytest.approx(1 / (1 + (threshold / 3) ** 2), abs=1e-4)
    (result,) = detect(picture_path, model=detector)
    assert result["score"] == pytest.approx(output.score)
    assert result["sensitivity"] == {"local": 0.5, "whole": None}
    assert ("finds 50% of local edits by methods" in format_result(result)) == (not result["forged"])


def test_detector_of_renderings_scores_other_pixel_sizes_with_a_note(tmp_path):
    scene_path = write_scene(tmp_path / "scene.tif", make_reflectance(96, 96))
    detector = BrightnessDetector(bands=RGB, bit_depth=8, accepts_rendering=True, metres=[0.1, 2])
    (result,) = detect(scene_path, model=detector)
    assert result["score"] is not None
    assert "outside the detector's training range of 0.1 to 2 m" in result["note"]


def test_detector_of_renderings_does_not_score_a_continental_composite(tmp_path):
    scene_path = write_scene(tmp_path / "scene.tif", make_reflectance(96, 96))
    with rasterio.open(scene_path, "r+") as scene:
        scene.transform = scene.transform * rasterio.Affine.scale(200)
    (result,) = detect(scene_path, model=BrightnessDetector(bands=RGB, bit_depth=8, accepts_rendering=True))
    assert "to 1000 m" in result["reason"]
