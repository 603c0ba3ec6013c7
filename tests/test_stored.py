"""Files that a release stored must open in every later release. Add versions; never rewrite `stored/1`."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import satzoo
from model_cases import run_serve
from satzoo.artifacts.card import parse_card
from satzoo.datasets.forged import open_forged
from satzoo.training.checkpoint import read_run_state, restore_checkpoint
from satzoo.training.factory import create_model

STORED_DIRECTORY = Path(__file__).parent / "stored"
MODEL_DIRECTORIES = sorted(path.parent for path in STORED_DIRECTORY.glob("*/*/checkpoint.npz"))
COMPILED_DIRECTORY = STORED_DIRECTORY / "1/pix2pix_compiled"


def load_example(directory):
    """Return the stored model inputs and the outputs that the release computed from them."""
    outputs = dict(np.load(directory / "example.npz"))
    inputs = {name: outputs.pop(name) for name in ("image", "mask", "seed") if name in outputs}
    return inputs, outputs


def load_checkpoint(path):
    state = read_run_state(path)
    model = create_model(state.recipe, state.bands)
    restore_checkpoint(path, model)
    return model, state


@pytest.fixture
def stored_datasets(tmp_path, monkeypatch):
    """Copy the datasets and their scenes, with the modification times that `manifest.job` hashes."""
    monkeypatch.chdir(shutil.copytree(STORED_DIRECTORY / "1/datasets", tmp_path / "datasets"))
    for path in Path("scenes").iterdir():
        os.utime(path, ns=(0, 0))


@pytest.mark.parametrize("directory", MODEL_DIRECTORIES, ids=lambda path: path.name)
def test_stored_model_predicts_stored_outputs(directory):
    inputs, expected = load_example(directory)
    restored, state = load_checkpoint(directory / "checkpoint.npz")
    assert {int(optimizer.iterations) for optimizer in restored.optimizers} == {state.step}
    card = parse_card((directory / "card.json").read_bytes(), directory)
    for model in (restored.copy_as_float32(), satzoo.load(directory / "model.keras")):
        outputs = run_serve(model, inputs)
        for name, value in expected.items():
            np.testing.assert_allclose(outputs[name], value, atol=1e-4)
        assert model.get_card_fields() == card.model_dump(include=set(model.get_card_fields()))


def test_compiled_keras_file_restores_both_optimizers():
    loaded = satzoo.load(COMPILED_DIRECTORY / "model.keras")
    restored, _ = load_checkpoint(COMPILED_DIRECTORY / "checkpoint.npz")
    assert len(loaded.optimizers) == 2
    for actual, expected in zip(loaded.optimizers, restored.optimizers, strict=True):
        for actual_variable, expected_variable in zip(actual.variables, expected.variables, strict=True):
            np.testing.assert_array_equal(actual_variable, expected_variable)


def test_unfinished_stored_run_resumes_to_stored_predictions(tmp_path):
    checkpoint_path = tmp_path / "runs/pix2pix_alps/checkpoint.npz"
    checkpoint_path.parent.mkdir(parents=True)
    shutil.copy(COMPILED_DIRECTORY / "checkpoint_step3.npz", checkpoint_path)
    recipe_path = tmp_path / "recipe.yaml"
    recipe_path.write_text(read_run_state(checkpoint_path).recipe.model_dump_json())
    (export_directory,) = satzoo.train(recipe_path, out=tmp_path)["exports"]
    inputs, expected = load_example(COMPILED_DIRECTORY)
    actual = run_serve(satzoo.load(export_directory), inputs)
    np.testing.assert_allclose(actual["generated"], expected["generated"], atol=1e-3)


@pytest.mark.usefixtures("stored_datasets")
def test_tile_rerun_accepts_stored_dataset():
    manifest_text = Path("tiles/manifest.json").read_text()
    satzoo.tile("scenes", "tiles", size=32)
    assert Path("tiles/manifest.json").read_text() == manifest_text


@pytest.mark.usefixtures("stored_datasets")
def test_forge_rerun_accepts_stored_dataset():
    manifest_text = Path("forged/manifest.json").read_text()
    satzoo.forge("forge.yaml", "forged", data="scenes")
    assert Path("forged/manifest.json").read_text() == manifest_text
    dataset = open_forged("forged")
    assert [sample.path for sample in dataset.samples] == [
        sample["path"] for sample in json.loads(manifest_text)["samples"]
    ]


@pytest.mark.usefixtures("stored_datasets")
def test_forge_with_stored_config_reproduces_stored_images():
    satzoo.forge("forge.yaml", "reproduced", data="scenes")
    stored, reproduced = open_forged("forged"), open_forged("reproduced")
    for expected, actual in zip(stored.samples, reproduced.samples, strict=True):
        assert actual.path == expected.path
        np.testing.assert_array_equal(reproduced.read_mask(actual), stored.read_mask(expected))
        np.testing.assert_allclose(
            reproduced.read(actual).reflectance, stored.read(expected).reflectance, atol=1.1e-4
        )
