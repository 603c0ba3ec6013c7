"""Scene scores, probability maps and polygons of `detect`."""

import json
import subprocess
import sys

import numpy as np
import pytest
import rasterio
from rasterio.warp import transform, transform_geom

from bright import CALIBRATION, BrightnessDetector
from imagery import CRS, ORIGIN, RGBN, make_reflectance, write_scene
from satzoo import detect
from satzoo.artifacts.predictors import open_predictor
from satzoo.inference.detection import selection
from satzoo.metrics.calibration import fit_calibration
from satzoo.utils.errors import InputError


class WeakEvidenceDetector(BrightnessDetector):
    """Outputs one sixth of the evidence, which is half of the calibration's threshold."""

    def __call__(self, image):
        return {name: output / 6 for name, output in super().__call__(image).items()}


def make_forged_image():
    image = make_reflectance(100, 150)
    image[16:48, 56:88] = 0.9
    return image


def write_bright_scene(path, size, **options):
    return write_scene(path, np.full((size, size, 4), 0.9), scale=1e-4, **options)


def read_features(path):
    return json.loads(path.read_text())["features"]


def compute_signed_area(ring):
    x, y = (np.array(ring) - ring[0]).T
    return (x[:-1] @ y[1:] - x[1:] @ y[:-1]) / 2


@pytest.mark.parametrize(
    ("window_size", "tags"), [(1024, None), (16, None), (1024, {"SATZOO_MODEL": "igpt"})]
)
def test_detect_any_window_size_or_tags_gives_same_score_and_map(tmp_path, window_size, tags):
    image, valid = make_forged_image(), np.ones((100, 150), bool)
    valid[60:, :70] = False
    scene = write_scene(tmp_path / "a.tif", image, nodata=0, valid=valid, tags=tags)
    (result,) = detect(scene, model=BrightnessDetector(), map=tmp_path / "map.tif", window_size=window_size)
    threshold = 1 + 0.5 * np.log(valid.sum() / 64**2)
    assert result["forged"] is True
    assert result["score"] == pytest.approx(1 / (1 + (threshold / 3) ** 2))
    with rasterio.open(result["map"]) as output, rasterio.open(scene) as source:
        assert (output.dtypes, output.crs, output.transform) == (("float32",), source.crs, source.transform)
        np.testing.assert_array_equal(output.read(1), np.where(valid, image[..., 0] > 0.7, np.nan))


def test_detect_same_edit_in_larger_scene_scores_lower(tmp_path):
    for name, size in (("small", 64), ("large", 512)):
        image = make_reflectance(size, size)
        image[8:24, 8:24] = 0.9
        write_scene(tmp_path / f"{name}.tif", image)
    assert [result["forged"] for result in detect(tmp_path, model=BrightnessDetector())] == [False, True]


def test_detect_fully_forged_large_scene_uses_unadjusted_threshold(tmp_path):
    (result,) = detect(write_bright_scene(tmp_path / "a.tif", 640), model=BrightnessDetector())
    assert CALIBRATION.compute_score(3.0, 640**2) < 0.5
    assert result["score"] == pytest.approx(1 / (1 + (1 / 3) ** 2))


@pytest.mark.parametrize(("size", "valid_row_count"), [(160, 160), (640, 640), (640, 200)])
def test_detect_weak_evidence_everywhere_is_scored_by_mean(tmp_path, size, valid_row_count):
    valid = np.broadcast_to(np.arange(size)[:, None] < valid_row_count, (size, size))
    scene = write_bright_scene(tmp_path / "a.tif", size, nodata=0, valid=valid)
    assert detect(scene, model=WeakEvidenceDetector())[0]["forged"] is False
    score = detect(scene, model=WeakEvidenceDetector(broad_weight=3))[0]["score"]
    assert score == pytest.approx(1 / (1 + (1 / 1.5) ** 2), abs=0.04)  # Border blocks have less evidence.


def test_detect_weak_evidence_in_small_area_is_not_forged(tmp_path):
    image = make_reflectance(320, 320)
    image[:128, :128] = 0.9
    write_scene(tmp_path / "partial.tif", image)
    write_bright_scene(tmp_path / "small.tif", 64)
    results = detect(tmp_path, model=WeakEvidenceDetector(broad_weight=3))
    assert [result["forged"] for result in results] == [False, False]


def test_detect_regions_match_edited_pixels(tmp_path):
    image, output = make_forged_image(), tmp_path / "regions.geojson"
    image[70:80, 10:20] = image[90, 140] = 0.9
    scenes = [write_scene(tmp_path / "a.tif", image), write_scene(tmp_path / "b.tif", image, origin=None)]
    results = detect(scenes, model=BrightnessDetector(), regions=output, window_size=64)
    features = read_features(output)
    keys = ("path", "pixels", "forged", "coordinates")
    assert [[feature["properties"][key] for key in keys] for feature in features] == [
        ["a.tif", 1024, True, "degrees"],
        ["a.tif", 100, False, "degrees"],
        ["b.tif", 1024, True, "pixels"],
        ["b.tif", 100, False, "pixels"],
    ]
    assert features[0]["properties"]["score"] == results[0]["score"]
    corners = np.array(transform_geom("EPSG:4326", CRS, features[0]["geometry"])["coordinates"][0]) - ORIGIN
    assert [*corners.min(axis=0), *corners.max(axis=0)] == pytest.approx([560, -480, 880, -160], abs=0.01)
    assert {*map(tuple, features[2]["geometry"]["coordinates"][0])} == {
        (56, 16),
        (88, 16),
        (88, 48),
        (56, 48),
    }
    assert results[0]["note"] is None
    assert "no pixel size" in results[1]["note"]


@pytest.mark.parametrize(
    ("crs", "longitude", "latitude", "polygon_count"),
    [("EPSG:32660", 179, 50, 1), ("EPSG:32660", 180, 50, 2), ("EPSG:32701", -180, -17, 2)],
)
def test_detect_regions_exterior_rings_are_counterclockwise(
    tmp_path, crs, longitude, latitude, polygon_count
):
    image, output = make_forged_image(), tmp_path / "regions.geojson"
    image[28:34, 59:63] = 0.1  # A hole in the western half.
    (x,), (y,) = transform("EPSG:4326", crs, [longitude], [latitude])
    scene = write_scene(tmp_path / "a.tif", image, crs=crs, origin=(x - 720, y + 320))
    detect(scene, model=BrightnessDetector(), regions=output)
    (geometry,) = (feature["geometry"] for feature in read_features(output))
    polygons = geometry["coordinates"] if geometry["type"] == "MultiPolygon" else [geometry["coordinates"]]
    assert [np.sign(compute_signed_area(rings[0])) for rings in polygons] == [1] * polygon_count
    assert [np.sign(compute_signed_area(hole)) for rings in polygons for hole in rings[1:]] == [-1]


def test_detect_without_model_selects_covering_detector_or_gives_reason(tmp_path, monkeypatch, run_command):
    detectors = (BrightnessDetector("16_bit"), BrightnessDetector("8_bit", RGBN[:3], 8))
    monkeypatch.setattr(selection, "BUNDLED_DETECTORS", detectors)
    directory, image = tmp_path / "scenes", make_reflectance(40, 40)
    write_scene(directory / "1 <b>.tif", make_forged_image())
    write_scene(directory / "2/naip.tif", image, dtype="uint8")
    write_scene(directory / "3.tif", image, resolution=30)
    write_scene(directory / "4.tif", image[..., :3])
    write_scene(directory / "5.tif", image[..., :1], None)
    write_scene(directory / "6.tif", image, nodata=0, valid=np.zeros((40, 40), bool))
    run = run_command(
        "detect", directory, "--json", "--map", tmp_path / "maps", "--report", tmp_path / "report.html"
    )
    results = json.loads(run.stdout)
    assert run.exit_code == 0
    assert [(result["model"], result["forged"]) for result in results[:2]] == [
        ("16_bit", True),
        ("8_bit", False),
    ]
    reasons = (
        "8 to 12 m, but the scene has 30 m",
        "8_bit covers 8-bit",
        "requires the bands",
        "valid pixels",
    )
    for result, reason in zip(results[2:], reasons, strict=True):
        assert (result["score"], result["forged"], result["error"]) == (None, None, None)
        assert reason in result["reason"]
    html = (tmp_path / "report.html").read_text()
    assert (tmp_path / "maps/2/naip.tif").exists()
    assert "1 &lt;b&gt;.tif" in html
    assert html.count('class="viewer"') == 2


def test_detect_single_scene_with_unnamed_bands_raises(tmp_path):
    with pytest.raises(InputError, match="--bands"):
        detect(write_scene(tmp_path / "a.tif", make_reflectance(40, 40), None), model=BrightnessDetector())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map": "one.tif"}, "Pass a directory"),
        ({"map": "scenes", "overwrite": True}, "one of the inputs"),
        ({"regions": "existing"}, "--overwrite"),
        ({"regions": "duplicate", "report": "duplicate"}, "duplicate"),
        ({"model": BrightnessDetector(calibration=None)}, "not calibrated"),
        ({"bands": ["red,green,blue,nir", "nir,red,green,blue"]}, "one list per band count"),
    ],
)
def test_detect_invalid_options_raise_before_writing(options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "ab":
        write_scene(f"scenes/{name}.tif", make_reflectance(32, 32))
    (tmp_path / "existing").touch()
    with pytest.raises(InputError, match=message):
        detect("scenes", **{"model": BrightnessDetector()} | options)
    assert sorted(path.name for path in tmp_path.rglob("*")) == ["a.tif", "b.tif", "existing", "scenes"]


def test_fit_calibration_any_scene_size_gives_one_percent_false_positives():
    rng = np.random.default_rng(0)
    calibration = fit_calibration(rng.exponential(0.8, 20_000), rng.uniform(3, 9, 500), 100)
    for area_ratio in (1, 200):
        max_evidence = rng.exponential(0.8, (5000, area_ratio)).max(axis=1)
        scores = calibration.compute_score(max_evidence, 100 * area_ratio)
        assert np.mean(scores >= 0.5) == pytest.approx(0.01, abs=0.005)


def test_detect_export_matches_signature_score_without_tensorflow(tmp_path):
    # The image has fewer than nine calibration-sized tiles, so their median does not affect the score.
    image = make_reflectance(203, 331)
    script = (
        "import sys, satzoo;"
        "print(satzoo.detect(sys.argv[1], model='detector_rgbn', window_size=64)[0]['score']);"
        "assert not {'tensorflow', 'matplotlib'} & set(sys.modules)"
    )
    arguments = [sys.executable, "-c", script, write_scene(tmp_path / "a.tif", image)]
    actual = float(subprocess.run(arguments, check=True, capture_output=True).stdout)
    assert actual == pytest.approx(open_predictor("detector_rgbn")(image=image[None])["score"][0], abs=1e-4)
