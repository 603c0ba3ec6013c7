"""Stopping, resuming, overwriting and exporting runs."""

import json
import random
import shutil
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import satzoo
from imagery import RGBN, make_reflectance, write_scene
from model_cases import STEP_COUNT, get_fast_overrides, predict_generated, simulate_winter, write_pairs
from satzoo.artifacts.card import read_card
from satzoo.data.batches import RowBatchSource
from satzoo.training import distribution, loop
from satzoo.training.checkpoint import read_run_state, save_checkpoint
from satzoo.training.factory import create_model, resolve_model_config
from satzoo.training.loop import compute_learning_rate_factor
from satzoo.training.recipe import load_recipe
from satzoo.training.run import RunDirectory, claim_run
from satzoo.utils.errors import InputError

OVERRIDES = get_fast_overrides("pix2pix")
# Without the texture loss and validation, the steps are traced several times faster.
MINIMAL_OVERRIDES = OVERRIDES | {"model.texture_weight": 0, "train.validations": 0}


@pytest.fixture
def output_directory(train_method, tmp_path):
    """A copy of the --out directory of a finished pix2pix run."""
    return shutil.copytree(train_method("pix2pix")["out"], tmp_path / "out")


@pytest.fixture
def finished_run(output_directory):
    return RunDirectory(output_directory / "runs/pix2pix_alps")


def test_learning_rate_factor_is_constant_then_decays():
    assert [compute_learning_rate_factor(step, 8) for step in range(8)] == [1, 1, 1, 1, 1, 0.75, 0.5, 0.25]


def test_create_model_is_seeded_and_preserves_global_generators():
    recipe = resolve_model_config(load_recipe("pix2pix_alps", OVERRIDES))
    expected_weights = create_model(recipe, RGBN).get_weights()
    random.seed(1)
    np.random.seed(1)
    actual_weights = create_model(recipe, RGBN).get_weights()
    assert (random.random(), np.random.random()) == (
        random.Random(1).random(),
        np.random.RandomState(1).random(),
    )
    for actual, expected in zip(actual_weights, expected_weights, strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.grappler  # As in the subprocess.
def test_killed_run_resumes_to_the_weights_of_an_uninterrupted_run(tmp_path, train_model):
    dropout_and_batch_norm = {"model.architecture": "reference", "model.levels": 4}
    overrides = (
        MINIMAL_OVERRIDES | dropout_and_batch_norm | {"train.steps": 400, "train.checkpoint_seconds": 0.01}
    )
    command = [sys.executable, "-m", "satzoo", "train", "pix2pix_alps", "--out", tmp_path / "killed"]
    checkpoint_path = tmp_path / "killed/runs/pix2pix_alps/checkpoint.npz"
    with subprocess.Popen(
        [*command, *(f"--set={key}={value}" for key, value in overrides.items())]
    ) as process:
        while not (checkpoint_path.exists() and read_run_state(checkpoint_path).step > 1):
            assert process.poll() is None
            time.sleep(0.02)
        process.kill()
    assert read_run_state(checkpoint_path).step < 400
    resumed, uninterrupted = (
        train_model("pix2pix_alps", out=tmp_path / name, overrides=overrides) for name in ("killed", "whole")
    )
    for actual, expected in zip(resumed.get_weights(), uninterrupted.get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


def test_max_seconds_pauses_on_a_checkpoint_and_the_same_command_resumes(
    tmp_path, run_command, skip_finalization
):
    overrides = MINIMAL_OVERRIDES | {"train.steps": 2, "train.max_seconds": 0.001}
    arguments = [
        "train",
        "pix2pix_alps",
        "--out",
        tmp_path,
        *(f"--set={key}={value}" for key, value in overrides.items()),
    ]
    paused = run_command(*arguments)
    assert paused.exit_code == 0
    assert "Stopped at step 1 of 2 by train.max_seconds=0.001" in paused.stdout
    assert read_run_state(tmp_path / "runs/pix2pix_alps/checkpoint.npz").step == 1
    assert json.loads(run_command(*arguments, "--json").stdout)["status"] == "finished"
    assert read_run_state(tmp_path / "runs/pix2pix_alps/checkpoint.npz").step == 2


def test_slow_sampler_is_recorded_as_data_wait(tmp_path, monkeypatch, skip_finalization):
    get_batch, first_step_done = RowBatchSource.get_batch, threading.Event()

    def get_batch_slowly(source, step):
        if step == 1:
            first_step_done.wait(60)
            time.sleep(0.3)
        return get_batch(source, step)

    def save_and_signal(*arguments):
        is_saved = save_checkpoint(*arguments)
        first_step_done.set()
        return is_saved

    monkeypatch.setattr(RowBatchSource, "get_batch", get_batch_slowly)
    monkeypatch.setattr(loop, "save_checkpoint", save_and_signal)
    overrides = MINIMAL_OVERRIDES | {"train.steps": 2, "train.checkpoint_seconds": 1e-9}
    state = read_run_state(
        Path(satzoo.train("pix2pix_alps", out=tmp_path, overrides=overrides)["run"], "checkpoint.npz")
    )
    assert 0.1 < state.data_wait_seconds <= state.seconds - state.startup_seconds


def test_nan_stops_the_run_and_keeps_the_last_finite_checkpoint(output_directory, finished_run, monkeypatch):
    get_batch, expected_bytes = RowBatchSource.get_batch, finished_run.checkpoint_path.read_bytes()

    def get_batch_with_nan(source, step):
        source_images, target_images = get_batch(source, step)
        return source_images, target_images * np.float32(np.nan if step > STEP_COUNT else 1)

    monkeypatch.setattr(RowBatchSource, "get_batch", get_batch_with_nan)
    with pytest.raises(InputError, match=f"NaN at step {STEP_COUNT + 2}.*holds step {STEP_COUNT}"):
        satzoo.train("pix2pix_alps", out=output_directory, overrides=OVERRIDES | {"train.steps": 2000})
    assert finished_run.checkpoint_path.read_bytes() == expected_bytes
    assert [path.name for path in (output_directory / "exported/pix2pix_alps").iterdir()] == ["1"]


def test_finished_run_is_reported_without_a_second_export(output_directory, train_method):
    result = satzoo.train("pix2pix_alps", out=output_directory, overrides=OVERRIDES)
    assert result["scores"] == train_method("pix2pix")["scores"]
    assert result["exports"] == [str(output_directory / "exported/pix2pix_alps/1")]


def test_different_run_of_the_same_name_keeps_the_checkpoint(output_directory, finished_run, tmp_path):
    expected_bytes = finished_run.checkpoint_path.read_bytes()
    with pytest.raises(InputError, match=r"train.seed was 0, not 1.*--overwrite"):
        satzoo.train("pix2pix_alps", out=output_directory, overrides=OVERRIDES | {"train.seed": 1})
    with pytest.raises(InputError, match="its data differs"):
        satzoo.train(
            "pix2pix_alps", data=write_pairs(tmp_path / "pairs"), out=output_directory, overrides=OVERRIDES
        )
    empty_data = write_pairs(tmp_path / "empty", nodata=0, valid=np.zeros((48, 80), bool))
    with pytest.raises(InputError, match="too few valid"):
        satzoo.train(
            "pix2pix_alps", data=empty_data, out=output_directory, overrides=OVERRIDES, overwrite=True
        )
    assert finished_run.checkpoint_path.read_bytes() == expected_bytes


def test_overwrite_deletes_only_files_that_satzoo_wrote(finished_run):
    user_paths = [
        finished_run.path / name for name in ("notes.txt", "plots/loss.png", ".partial-notes/a.txt")
    ]
    for path in user_paths:
        path.parent.mkdir(exist_ok=True)
        path.write_text("user data")
    initial_state = read_run_state(finished_run.checkpoint_path).model_copy(update={"step": 0})
    with finished_run.acquire_lock():
        finished_run.start_or_resume(initial_state, overwrite=True)
    remaining_paths = {
        path for path in finished_run.path.rglob("*") if path.is_file() and path.name != ".lock"
    }
    assert remaining_paths == {*user_paths, finished_run.recipe_path}


@pytest.mark.parametrize("overwrite", [False, True])
@pytest.mark.parametrize("name", ["recipe.yaml", "metrics.json", "report.html", "checkpoint.npz"])
def test_user_file_with_the_name_of_a_run_file_is_not_replaced(name, overwrite, finished_run):
    initial_state = read_run_state(finished_run.checkpoint_path).model_copy(update={"step": 0})
    path = finished_run.path / name
    if name == "checkpoint.npz":
        np.savez(path, weights=np.ones(3))
    else:
        path.write_text('{"extends": "pix2pix_alps"}')
    expected_contents = {path: path.read_bytes() for path in finished_run.path.iterdir()}
    with pytest.raises(InputError, match=f"{name} was not written by satzoo"):
        finished_run.start_or_resume(initial_state, overwrite)
    assert {path: path.read_bytes() for path in finished_run.path.iterdir()} == expected_contents


def test_overwrite_replaces_a_corrupt_checkpoint(finished_run):
    initial_state = read_run_state(finished_run.checkpoint_path).model_copy(update={"step": 0})
    finished_run.checkpoint_path.write_bytes(finished_run.checkpoint_path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"is corrupt.*--overwrite"):
        finished_run.start_or_resume(initial_state, overwrite=False)
    assert finished_run.start_or_resume(initial_state, overwrite=True).step == 0


def test_keyword_missing_from_a_checkpoint_counts_as_its_default(finished_run):
    requested_state = read_run_state(finished_run.checkpoint_path)
    saved_state = requested_state.model_copy(deep=True)
    del saved_state.recipe.model["quantile"]
    save_checkpoint(
        finished_run.checkpoint_path, saved_state, create_model(saved_state.recipe, saved_state.bands)
    )
    with pytest.raises(InputError, match=r"model.quantile was 0.5, not \[0.5, 0.6\]"):
        finished_run.start_or_resume(requested_state, overwrite=False)
    requested_state.recipe.model["quantile"] = 0.5
    assert finished_run.start_or_resume(requested_state, overwrite=False).step == saved_state.step


def test_key_that_is_omitted_at_its_default_still_identifies_the_run(finished_run):
    state = read_run_state(finished_run.checkpoint_path)
    state.recipe = state.recipe.model_copy(
        update={"data": state.recipe.data.model_copy(update={"augmentation": "photo"})}
    )
    with pytest.raises(InputError, match=r"data\.augmentation was unset, not photo"):
        finished_run.start_or_resume(state, overwrite=False)


def test_concurrent_run_of_the_same_name_publishes_its_own_version(output_directory, finished_run):
    expected_bytes = finished_run.checkpoint_path.read_bytes()
    with claim_run(finished_run.path):
        result = satzoo.train(
            "pix2pix_alps", out=output_directory, overrides=MINIMAL_OVERRIDES | {"train.seed": 1}
        )
    assert result["run"] == f"{finished_run.path}~2"
    assert finished_run.checkpoint_path.read_bytes() == expected_bytes
    cards = [read_card(output_directory / "exported/pix2pix_alps" / version) for version in "12"]
    assert [card.recipe["train"]["seed"] for card in cards] == [0, 1]


def test_user_directories_train_in_reverse_and_changed_pixels_are_detected(tmp_path, train_model):
    data = write_pairs(tmp_path / "user_pairs", ("trainA", "trainB"))
    overrides = MINIMAL_OVERRIDES | {"data.direction": "winter_to_summer"}
    model = train_model("pix2pix_alps", data=data, out=tmp_path, overrides=overrides)
    summer = np.array([0.09, 0.11, 0.07, 0.28])
    np.testing.assert_allclose(model(simulate_winter(summer)[None, None, None])[0, 0, 0], summer, atol=0.05)
    state = read_run_state(tmp_path / "runs/pix2pix_alps_winter_to_summer/checkpoint.npz")
    assert state.data.description.endswith(" user_pairs")

    write_scene(min((data / "trainA").iterdir()), make_reflectance(48, 80, seed=8))  # The same name and size.
    with pytest.raises(InputError, match="its data differs"):
        satzoo.train("pix2pix_alps", data=data, out=tmp_path, overrides=overrides)


def test_export_finished_run_publishes_an_identical_next_version(output_directory, finished_run, run_command):
    result = run_command("export", finished_run.path, "--out", output_directory, "--json")
    first, second = (output_directory / "exported/pix2pix_alps" / version for version in "12")
    assert json.loads(result.stdout) == {"exports": [str(second)]}
    np.testing.assert_array_equal(
        predict_generated(satzoo.load(first)), predict_generated(satzoo.load(second))
    )
    card = read_card(second)
    assert card == read_card(first)
    assert "Carpathian" in card.training_data
    assert card.coverage.bit_depth == 16
    assert card.coverage.metres[0] < 10 < card.coverage.metres[1]


@pytest.mark.parametrize(
    ("device_file", "backend_name", "visible_devices", "expected"),
    [
        ("nvidia0", "tensorflow", "0", "pip install 'tensorflow[and-cuda]'"),
        ("nvidia0", "jax", "0", "pip install 'jax[cuda13]'"),
        ("nvidia0", "jax", "-1", "CUDA_VISIBLE_DEVICES='-1'"),
        ("null", "jax", "0", "NVIDIA driver"),
    ],
)
def test_unused_nvidia_gpu_is_explained(
    device_file, backend_name, visible_devices, expected, tmp_path, monkeypatch
):
    for name in ("DEVICE_DIRECTORY", "PCI_DIRECTORY"):
        monkeypatch.setattr(distribution, name, tmp_path)
    monkeypatch.setattr(distribution, "WSL_DRIVER_PATH", tmp_path / "absent")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    monkeypatch.delenv("JAX_PLATFORMS", raising=False)
    assert distribution.diagnose_unused_gpu(backend_name) is None
    (tmp_path / device_file).touch()
    (tmp_path / "0000").mkdir()
    (tmp_path / "0000/vendor").write_text("0x10de\n")
    (tmp_path / "0000/class").write_text("0x030200\n")
    assert expected in distribution.diagnose_unused_gpu(backend_name)
