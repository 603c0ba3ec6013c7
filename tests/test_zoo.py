"""The bundled models on the bundled samples, including the first commands of the README."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import satzoo
from model_cases import make_serving_inputs, run_serve
from satzoo.artifacts import predictors
from satzoo.artifacts.card import read_card
from satzoo.artifacts.predictors import open_predictor
from satzoo.artifacts.registry import BUNDLED_MODELS, find_model
from satzoo.inference import windows
from satzoo.metrics.land_cover import compute_ndvi
from satzoo.rasters import open_raster
from satzoo.utils.resources import get_resource_directory

README_PATH = Path(__file__).parent.parent / "README.md"
SAMPLE_DIRECTORY = get_resource_directory("data") / "samples"
FARMLAND_PATH = SAMPLE_DIRECTORY / "virginia/farmland.tif"
MAX_TOTAL_MODEL_BYTES = 90e6  # With the samples and the code, a wheel must stay under 100 MB.


def read_reflectance(path):
    with open_raster(path) as raster:
        return raster.read().reflectance


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_model_in_keras_matches_tflite(name):
    model = satzoo.load(name)
    inputs = make_serving_inputs(model)
    keras_outputs = run_serve(model, inputs)
    for output_name, tflite_output in open_predictor(name)(**inputs).items():
        np.testing.assert_allclose(keras_outputs[output_name], tflite_output, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("name", BUNDLED_MODELS)
def test_bundled_card_records_scores_limits_terms_and_recipe(name):
    card = read_card(find_model(name))
    assert card.name == name
    assert card.scores
    assert card.limits
    assert "not stated" not in card.terms
    assert card.research_only == ("VHR-10" in card.terms + card.training_data)
    assert (get_resource_directory("recipes") / f"{card.recipe['name']}.yaml").is_file()


def test_models_command_without_directory_lists_bundled_models_within_size_limit(run_command):
    models = json.loads(run_command("models", "--json").stdout)
    assert [model["name"] for model in models] == list(BUNDLED_MODELS)
    assert sum(model["bytes"] for model in models) < MAX_TOTAL_MODEL_BYTES


@pytest.mark.parametrize(
    ("name", "sample_path", "min_ndvi", "max_ndvi"),
    [
        ("summer_to_winter", "carpathians/summer/2020.tif", -0.2, 0.4),
        ("winter_to_summer", "carpathians/winter/2020.tif", 0.55, 1),
        ("vegetation_to_barren", "virginia/farmland.tif", 0, 0.25),
        ("barren_to_vegetation", "virginia/farmland.tif", 0.6, 1),
    ],
)
def test_translator_on_sample_produces_target_domain_ndvi(name, sample_path, min_ndvi, max_ndvi, tmp_path):
    generated = read_reflectance(satzoo.translate(name, SAMPLE_DIRECTORY / sample_path, tmp_path / "out.tif"))
    assert min_ndvi < np.median(compute_ndvi(generated[..., 0], generated[..., 3])) < max_ndvi


def test_readme_first_commands_create_and_localize_forgery(run_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    first_block = re.search(r"```sh\n(.*?)```", README_PATH.read_text(), re.S)[1]
    for line in first_block.splitlines():
        if line.startswith("satzoo"):
            result = run_command(*shlex.split(line, comments=True)[1:])
            assert result.exit_code == 0, result.stderr
    results = satzoo.detect(["samples/virginia/farmland.tif", "forged.tif"])
    assert [result["forged"] for result in results] == [False, True]
    true_mask, predicted_mask = read_reflectance("truth.tif") > 0, read_reflectance("heat.tif") > 0.5
    assert (true_mask & predicted_mask).sum() / (true_mask | predicted_mask).sum() > 0.6
    assert "exists" in run_command("data", "samples").stderr


def test_detect_splice_with_refinement_misclassifies_fewer_pixels(tmp_path):
    forged_path, mask_path, map_path = (tmp_path / f"{name}.tif" for name in ("forged", "mask", "map"))
    satzoo.splice("igpt", FARMLAND_PATH, forged_path, mask_out=mask_path, seed=1)

    def count_misclassified_pixels(outliner):
        satzoo.detect(forged_path, map=map_path, outliner=outliner, overwrite=True)
        return ((read_reflectance(map_path) > 0.5) != (read_reflectance(mask_path) > 0)).sum()

    assert count_misclassified_pixels("auto") < 0.85 * count_misclassified_pixels(None)


def test_translate_with_two_predictor_replicas_matches_single_window(tmp_path, monkeypatch):
    def translate_sample(**options):
        output_path = tmp_path / "out.tif"
        satzoo.translate("summer_to_winter", FARMLAND_PATH, output_path, overwrite=True, **options)
        return read_reflectance(output_path)

    expected = translate_sample()
    monkeypatch.setattr(windows, "MAX_SERIAL_PIXELS", 0)
    monkeypatch.setattr(predictors, "count_usable_cores", lambda: 2)
    np.testing.assert_allclose(translate_sample(window_size=128), expected, atol=1.01e-4)
