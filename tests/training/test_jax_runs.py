"""Runs on the JAX backend. Keras has one backend per process, so they run in subprocesses."""

import json
import os
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import satzoo
from imagery import make_reflectance, write_scene
from jax_environment import JAX_ENVIRONMENT
from model_cases import MODEL_CASES, STEP_COUNT, get_fast_overrides, predict_generated, select_test_cases
from satzoo.artifacts.card import read_card
from satzoo.training.checkpoint import read_run_state
from satzoo.utils.errors import InputError

pytestmark = pytest.mark.skipif(find_spec("jax") is None, reason="JAX is not installed.")

SCRIPT = """
import gc, json, sys
gc.set_threshold(100_000)
if sys.argv[1] == "False":
    sys.modules["tensorflow"] = None  # Python then treats it as not installed.
import satzoo
print(json.dumps([getattr(satzoo, name)(**keywords) for name, keywords in json.loads(sys.argv[2])]))
"""
PIX2PIX_OVERRIDES = get_fast_overrides("pix2pix") | {"model.texture_weight": 0, "train.steps": 4}
ONE_STEP_BUDGET = {"train.max_seconds": 1e-9}


def call_on_jax(calls, has_tensorflow, **environment):
    """Return the results of `calls`, which are pairs of a satzoo function's name and its keywords."""
    environment |= JAX_ENVIRONMENT
    command = [sys.executable, "-c", SCRIPT, str(has_tensorflow), json.dumps(calls, default=str)]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=900
    )
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_checkpoint_moves_between_backends_and_two_devices_match_one(tmp_path, train_model):
    keywords = {"recipe": "pix2pix_alps", "out": tmp_path / "mixed"}
    satzoo.train(**keywords, overrides=PIX2PIX_OVERRIDES | ONE_STEP_BUDGET)
    [result] = call_on_jax(
        [("train", keywords | {"overrides": PIX2PIX_OVERRIDES})],
        has_tensorflow=False,
        XLA_FLAGS="--xla_force_host_platform_device_count=2",
        SATZOO_DATA_WORKERS="1",
    )
    assert (result["status"], result["steps"]) == ("trained", 4)
    expected_model = train_model("pix2pix_alps", out=tmp_path / "reference", overrides=PIX2PIX_OVERRIDES)
    actual_model = train_model(**keywords, overrides=PIX2PIX_OVERRIDES)
    # Adam amplifies the rounding error of near-zero gradients.
    np.testing.assert_allclose(predict_generated(actual_model), predict_generated(expected_model), atol=3e-3)
    for actual, expected in zip(actual_model.optimizers, expected_model.optimizers, strict=True):
        assert int(actual.iterations) == 4
        assert float(actual.learning_rate) == pytest.approx(float(expected.learning_rate))
    histories = [
        read_run_state(tmp_path / name / "runs/pix2pix_alps/checkpoint.npz").history
        for name in ("mixed", "reference")
    ]
    for actual, expected in zip(*histories, strict=True):
        assert actual | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, rel=1e-2)

    extended_model = train_model(**keywords, overrides=PIX2PIX_OVERRIDES | {"train.steps": 5})
    assert [int(optimizer.iterations) for optimizer in extended_model.optimizers] == [5, 5]


def test_run_without_tensorflow_is_completed_by_export_with_moved_data(tmp_path, run_command):
    case = MODEL_CASES["one_class"]
    (tmp_path / "data").mkdir()
    keywords = {"recipe": case.recipe, "data": case.write_data(tmp_path / "data"), "out": tmp_path / "remote"}
    [result] = call_on_jax(
        [("train", keywords | {"overrides": get_fast_overrides("one_class")})], has_tensorflow=False
    )
    assert (result["status"], result["steps"], result["exports"]) == ("trained", STEP_COUNT, [])
    assert f"satzoo export {result['run']}" in result["notes"][0]

    run_directory = Path(shutil.move(result["run"], tmp_path / "run"))
    data_directory = Path(shutil.move(keywords["data"], tmp_path / "moved"))
    with pytest.raises(InputError, match="--data"):
        satzoo.export_run(run_directory, tmp_path)
    changed_directory = shutil.copytree(data_directory, tmp_path / "changed")
    min(changed_directory.glob("train/real/*.tif")).unlink()
    with pytest.raises(InputError, match=r"differs from the data.*--no-evaluate"):
        satzoo.export_run(run_directory, tmp_path, data=changed_directory)

    exported = run_command("export", run_directory, "--data", data_directory, "--out", tmp_path, "--json")
    [export_directory] = json.loads(exported.stdout)["exports"]
    card, metrics = (
        read_card(Path(export_directory)),
        json.loads((run_directory / "metrics.json").read_text()),
    )
    assert card.calibration.pixels > 0
    assert card.scores == metrics["scores"] != {}
    assert metrics["exports"] == [f"exported/{case.recipe}/1"]
    assert "float32, jax" in (run_directory / "report.html").read_text()


def test_train_exports_through_a_tensorflow_subprocess(tmp_path):
    case = MODEL_CASES["one_class"]
    (tmp_path / "data").mkdir()
    keywords = {"recipe": case.recipe, "data": case.write_data(tmp_path / "data"), "out": tmp_path}
    [result] = call_on_jax(
        [("train", keywords | {"overrides": get_fast_overrides("one_class")})], has_tensorflow=True
    )
    assert result["status"] == "finished"
    assert read_card(Path(result["exports"][0])).scores == result["scores"] != {}


@pytest.mark.parametrize("recipe", select_test_cases(["pix2pix_removal"], []))
def test_remove_exports_through_a_tensorflow_subprocess(tmp_path, recipe):
    keywords = {
        "source": write_scene(
            tmp_path / "image.png", make_reflectance(48, 48, 3), None, "uint8", origin=None
        ),
        "output": tmp_path / "removed.png",
        "boxes": [(20, 20, 28, 28)],
        "recipe": recipe,
        "overrides": PIX2PIX_OVERRIDES | {"train.steps": 1, "train.validations": 0},
        "keep": tmp_path / "kept",
    }
    [pixel_count] = call_on_jax([("remove", keywords)], has_tensorflow=True)
    assert pixel_count >= 64
    assert read_card(tmp_path / "kept/1").task == "remove"
