"""The training run and the export of every method."""

import json
import shutil
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import satzoo
from intermediate_run import INTERMEDIATE_STEP
from layer_names import reset_layer_names
from model_cases import MODEL_CASES, STEP_COUNT, make_serving_inputs, run_serve, select_test_cases
from satzoo.artifacts.predictors import open_predictor
from satzoo.evaluation.tasks import TASKS
from satzoo.models import METHODS
from satzoo.training.checkpoint import read_run_state

# These have moving averages, seeds, a palette, batch norm, Muon's momentum and a sampling loop.
REPRESENTATIVE_METHODS = select_test_cases(METHODS, ["pix2pix", "igpt", "objects", "localiser"])


class EvaluationSkippedError(Exception):
    """Ends a run after its calibration, which is the last change to its checkpoint."""


def skip_evaluation(*_):
    raise EvaluationSkippedError


def flatten_outputs(outputs):
    return np.concatenate([np.ravel(outputs[name]) for name in sorted(outputs)])


def get_shapes(outputs):
    return {name: value.shape[1:] for name, value in outputs.items()}


@pytest.mark.parametrize("method", REPRESENTATIVE_METHODS)
def test_interrupted_run_resumes_to_the_checkpoint_of_an_uninterrupted_run(
    method, train_method, tmp_path, monkeypatch
):
    uninterrupted, recipe = train_method(method), MODEL_CASES[method].recipe
    for key, task in TASKS.items():
        monkeypatch.setitem(TASKS, key, replace(task, evaluate_run=skip_evaluation))
    shutil.copytree(uninterrupted["out"] / "interrupted", tmp_path, dirs_exist_ok=True)
    [checkpoint_path] = tmp_path.glob("runs/*/checkpoint.npz")
    assert read_run_state(checkpoint_path).step == INTERMEDIATE_STEP
    reset_layer_names()
    with pytest.raises(EvaluationSkippedError):
        satzoo.train(recipe, out=tmp_path, overrides=uninterrupted["settings"])
    actual, expected = dict(np.load(checkpoint_path)), np.load(Path(uninterrupted["run"], "checkpoint.npz"))
    assert json.loads(str(actual.pop("state")))["step"] == STEP_COUNT
    for name, array in actual.items():
        np.testing.assert_array_equal(array, expected[name])


@pytest.mark.parametrize("method", METHODS)
def test_exports_of_any_image_size_match_keras(method, train_method):
    for directory in train_method(method)["exports"]:
        model, tflite_predictor = satzoo.load(directory), open_predictor(directory)
        saved_model = tf.saved_model.load(directory)
        for size in ((1, 1), (97, 131), (512, 512)):
            inputs = make_serving_inputs(model, *size)
            expected = run_serve(model, inputs)
            assert get_shapes(expected) == MODEL_CASES[method].get_output_shapes(model, *size)
            for actual in (tflite_predictor(**inputs), saved_model.signatures["serving_default"](**inputs)):
                assert get_shapes(actual) == get_shapes(expected)
                difference = np.abs(flatten_outputs(actual) - flatten_outputs(expected))
                # Among thousands of pixels, rounding can flip a sampler's choice between near ties.
                max_mismatch_fraction = 0.01 if method == "igpt" and size == (512, 512) else 0
                assert np.mean(~(difference <= 1e-4)) <= max_mismatch_fraction


@pytest.mark.parametrize("method", REPRESENTATIVE_METHODS)
def test_export_passes_verification_and_has_no_optimizer(method, train_method):
    directory = Path(train_method(method)["exports"][-1])
    differences = satzoo.verify(directory)
    assert max(differences.values()) <= 1e-4
    assert "serving_loader" in differences or not Path("/proc").exists()
    assert not json.loads(zipfile.ZipFile(directory / "model.keras").read("config.json")).get(
        "compile_config"
    )


@pytest.mark.parametrize("method", METHODS)
def test_run_writes_recipe_metrics_report_and_card(method, train_method):
    result = train_method(method)
    run_directory = Path(result["run"])
    card_text = Path(result["exports"][0], "card.json").read_text()
    card = json.loads(card_text)
    assert (card["bands"], card["format_version"]) == (list(MODEL_CASES[method].bands), 1)
    assert card["scores"] == result["scores"] != {}
    assert MODEL_CASES[method].terms in card["terms"]
    assert card["training_data"] in result["log"].splitlines()[0]
    metrics_text = (run_directory / "metrics.json").read_text()
    assert [row["step"] for row in json.loads(metrics_text)["history"]] == list(range(1, STEP_COUNT + 1))
    assert f"steps: {STEP_COUNT}" in (run_directory / "recipe.yaml").read_text()
    page = (run_directory / "report.html").read_text()
    assert page.count('src="') == page.count('src="data:image/png') > 4
    for text in (card_text, metrics_text, page):
        assert str(result["out"].parent) not in text
        assert str(Path(satzoo.__file__).parents[2]) + "/" not in text
