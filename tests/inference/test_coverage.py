"""Refusal of imagery that a generator's card does not cover."""

import shutil
from contextlib import ExitStack

import pytest

import satzoo
from imagery import make_reflectance, write_scene
from satzoo.artifacts.card import ImageryCoverage
from satzoo.artifacts.predictors import open_predictor
from satzoo.artifacts.registry import BUNDLED_MODELS, find_model
from satzoo.inference.coverage import describe_coverage_mismatch, measure_coverage
from satzoo.rasters import open_raster
from satzoo.utils.errors import InputError

COMMANDS = {
    "translate": ["translate", "summer_to_winter", "in.tif", "out.tif"],
    "splice": ["splice", "vit", "in.tif", "out.tif", "--regions", "1"],
    "remove": ["remove", "in.tif", "out.tif", "--box", "20,20,28,28", "--model", "remover"],
}


@pytest.mark.parametrize(
    ("name", "dtype", "resolution", "cause"),
    [
        ("translate", "uint8", 5, "dtype uint8 and 5 m pixels"),
        ("translate", "uint8", 10, "16-bit"),
        ("translate", "uint16", 30, "30 m pixels"),
        ("splice", "uint16", 3, "3 m pixels"),
        ("remove", "uint16", 1, "8-bit"),
        ("remove", "uint8", 10, "10 m pixels"),
    ],
)
def test_command_uncovered_imagery_requires_ignore_coverage(
    name, dtype, resolution, cause, run_command, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    write_scene("in.tif", make_reflectance(48, 48), dtype=dtype, resolution=resolution)
    refused = run_command(*COMMANDS[name])
    assert refused.exit_code == 1
    assert cause in refused.stderr
    assert "--ignore-coverage" in refused.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["in.tif"]
    assert run_command(*COMMANDS[name], "--ignore-coverage").exit_code == 0


@pytest.mark.parametrize(
    "options",
    [
        {"dtype": "float32"},
        {"origin": None},
        {"crs": "EPSG:4326", "origin": (25, 62), "resolution": 10 / 111_320},
    ],
)
def test_translate_covered_or_unknown_pixel_size_is_accepted(options, tmp_path):
    scene = write_scene(tmp_path / "in.tif", make_reflectance(32, 32), **options)
    assert satzoo.translate("summer_to_winter", scene, tmp_path / "out.tif").exists()


def test_translate_card_without_coverage_accepts_any_imagery(tmp_path):
    predictor = open_predictor("summer_to_winter")
    scene = write_scene(tmp_path / "in.tif", make_reflectance(32, 32), dtype="uint8", resolution=1)
    with pytest.raises(InputError, match="--ignore-coverage"):
        satzoo.translate(predictor, scene, tmp_path / "out.tif")
    predictor.card = predictor.card.model_copy(update={"coverage": None, "training_data": "other scenes"})
    assert satzoo.translate(predictor, scene, tmp_path / "out.tif").exists()


@pytest.mark.parametrize("name", ["summer_to_winter", "igpt", "vit", "remover"])
def test_describe_coverage_mismatch_checks_standalone_copy_of_bundled_tflite(name, tmp_path):
    card = open_predictor(shutil.copy(find_model(name) / "model.tflite", tmp_path / "copy.tflite")).card
    with open_raster(write_scene(tmp_path / "in.tif", make_reflectance(8, 8), resolution=30)) as scene:
        assert "30 m pixels" in describe_coverage_mismatch(card, scene)


def test_bundled_generators_all_have_coverage():
    cards = [open_predictor(name).card for name in BUNDLED_MODELS]
    generators = [card for card in cards if card.task in COMMANDS]
    assert [card.name for card in generators if card.coverage is None] == []
    assert len(generators) >= 7


def test_describe_coverage_mismatch_with_zoom_checks_rescaled_pixel_size(tmp_path):
    card = open_predictor("summer_to_winter").card
    with open_raster(write_scene(tmp_path / "in.tif", make_reflectance(8, 8), resolution=20)) as scene:
        assert describe_coverage_mismatch(card, scene, zoom=2) is None
        assert "20 m pixels" in describe_coverage_mismatch(card, scene)


@pytest.mark.parametrize(
    ("scene_options", "expected"),
    [
        ([{}], ImageryCoverage(bit_depth=16, metres=(6.67, 15))),
        ([{"resolution": 3}, {"resolution": 30, "dtype": "uint8"}], ImageryCoverage(metres=(2, 45))),
        ([{"origin": None, "dtype": "uint8"}], ImageryCoverage(bit_depth=8)),
    ],
)
def test_measure_coverage_spans_training_scenes_with_tolerance(scene_options, expected, tmp_path):
    with ExitStack() as stack:
        paths = [
            write_scene(tmp_path / f"{index}.tif", make_reflectance(8, 8), **options)
            for index, options in enumerate(scene_options)
        ]
        actual = measure_coverage(stack.enter_context(open_raster(path)) for path in paths)
    assert actual.bit_depth == expected.bit_depth
    assert actual.metres == (expected.metres and pytest.approx(expected.metres, rel=0.01))


def test_detect_landsat_without_georeference_is_scored_as_a_picture(tmp_path):
    path = tmp_path / "LC08_L2SP_014034_20200601.tif"
    write_scene(path, make_reflectance(40, 40), "B4,B3,B2,B5", "float32", origin=None)
    (result,) = satzoo.detect(path)
    assert result["model"] == "detector_rgb"
    assert "15 or 30 m pixels of Landsat" in satzoo.detect(path, model="detector_rgbn")[0]["reason"]
