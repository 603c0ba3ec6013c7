import json

import numpy as np
import pytest

import satzoo
from imagery import RGBN, make_reflectance, write_scene
from model_cases import create_small_model, simulate_winter, write_pairs
from stub_predictor import StubPredictor


def create_translator(function, reverse=False):
    return StubPredictor(
        function, task="translate", data_kind="paired", domains=("summer", "winter"), reverse=reverse
    )


def test_evaluate_paired_with_splits_scores_test_and_fits_baseline_on_train(tmp_path):
    write_pairs(tmp_path, ("testA", "testB"))
    for directory in ("trainA", "trainB"):
        write_scene(tmp_path / directory / "a.tif", make_reflectance(40, 40))
    result = satzoo.evaluate(create_translator(lambda image: simulate_winter(image) + 0.01), tmp_path)
    scores = result["scores"]["summer_to_winter"]
    summer_images = np.array([make_reflectance(48, 80, seed=seed) for seed in (0, 1)])
    identity_error = np.abs(summer_images - simulate_winter(summer_images)).mean()
    assert scores["model"]["mae"] == pytest.approx(0.01, abs=1e-5)
    assert scores["model"]["psnr"] == pytest.approx(40, abs=0.01)
    assert scores["model"]["texture_passed"]
    assert scores["linear_baseline"]["mae"] == pytest.approx(identity_error, abs=1e-4)
    assert result["notes"] == []


def test_evaluate_paired_reversed_model_scores_b_to_a(tmp_path):
    translator = create_translator(lambda winter: (0.9 - winter[..., ::-1]) / 2, reverse=True)
    result = satzoo.evaluate(translator, write_pairs(tmp_path))
    assert result["scores"]["winter_to_summer"]["model"]["mae"] < 1e-3
    assert "never trained on it" in result["notes"][0]
    assert "--reference" in result["notes"][1]


def test_report_with_absolute_data_path_has_no_absolute_path_or_markup(tmp_path):
    satzoo.evaluate(
        create_translator(simulate_winter), write_pairs(tmp_path / "pairs"), report=tmp_path / "report.html"
    )
    html = (tmp_path / "report.html").read_text()
    assert "pairs/summer, pairs/winter" in html
    assert str(tmp_path) not in html
    assert "&lt;b&gt;stub" in html
    assert "<b>" not in html


def test_report_created_during_evaluation_is_not_overwritten(tmp_path):
    report_path = tmp_path / "report.html"

    def write_competing_report(image):
        report_path.write_text("other report")
        return image

    translator, data = create_translator(write_competing_report), write_pairs(tmp_path / "pairs")
    with pytest.raises(satzoo.InputError, match="--overwrite"):
        satzoo.evaluate(translator, data, report=report_path)
    assert report_path.read_text() == "other report"
    satzoo.evaluate(translator, data, report=report_path, overwrite=True)
    assert report_path.read_text().startswith("<!doctype html>")


def test_evaluate_unpaired_identity_model_weights_scenes_equally_and_reports_collapse(tmp_path):
    for name, shape, red, nir in (
        ("vegetation/large.tif", (20, 1100), 0.05, 0.45),
        ("vegetation/small.tif", (20, 20), 0.1, 0.25),
        ("barren/desert.tif", (30, 30), 0.3, 0.35),
    ):
        write_scene(tmp_path / name, make_reflectance(*shape) / 50 + [red, 0.1, 0.1, nir], scale=1e-4)
    model = create_small_model("cyclegan", RGBN, architecture="compact", domains=("vegetation", "barren"))
    result = satzoo.evaluate(model, tmp_path)
    scores = result["scores"]["barren_to_vegetation"]
    assert scores["real_target"] == pytest.approx(
        {
            "water_or_snow": 0,
            "barren": 0,
            "low_vegetation": 50,
            "high_vegetation": 50,
            "land_above_ndvi_0.35": 100,
        }
    )
    assert (scores["model"]["barren"], scores["model"]["collapsed"]) == (100, "to the identity")
    assert scores["model"]["cycle_error"] < 1e-6
    assert scores["model"]["structure_kept"] == pytest.approx(1)
    assert scores["histogram_matching"]["land_above_ndvi_0.35"] > 70
    assert any("collapsed to the identity" in note for note in result["notes"])


def test_evaluate_inpainting_identity_model_is_perfect_and_baseline_fails_texture_test(tmp_path):
    write_scene(tmp_path / "a.tif", make_reflectance(64, 64))
    result = satzoo.evaluate(StubPredictor(lambda image: image, task="splice", data_kind="single"), tmp_path)
    model, baseline = result["scores"]["medians_over_120_holes"].values()
    assert (model["mae_inside"], model["border_step_ratio"], model["texture_passed"]) == (0, 1, True)
    assert baseline["mae_inside"] > 0.005
    assert not baseline["texture_passed"]


def test_evaluate_command_prints_result_of_function(run_command):
    arguments = ("evaluate", "summer_to_winter", "--data", "carpathians", "--limit", 1)
    result = json.loads(run_command(*arguments, "--json").stdout)
    assert result == satzoo.evaluate("summer_to_winter", "carpathians", limit=1)
    assert f"{result['scores']['summer_to_winter']['model']['mae']:.3g}" in run_command(*arguments).stdout
