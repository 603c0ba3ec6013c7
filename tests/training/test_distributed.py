"""Training on several TensorFlow devices and workers."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

from model_cases import (
    MODEL_CASES,
    STEP_COUNT,
    create_small_model,
    get_fast_overrides,
    predict_generated,
    select_test_cases,
)
from satzoo.training.checkpoint import read_run_state, restore_checkpoint
from satzoo.training.distribution import create_distribution_context
from satzoo.utils.errors import InputError

SCRIPT_PATH = Path(__file__).with_name("distributed_process.py")
SEED_VARIABLE_NAME = "seed_generator_state"
ENVIRONMENT = {
    "PYTHONPATH": str(Path(__file__).parents[1]),
    "TF_ENABLE_ONEDNN_OPTS": "0",
    "TF_NUM_INTEROP_THREADS": "2",
}
# The texture loss is off because each replica computes it over its own shard.
PIX2PIX_OVERRIDES = get_fast_overrides("pix2pix") | {
    "model.jitter": 0.1,
    "model.texture_weight": 0,
    "train.checkpoint_seconds": 1e-9,
}
TWO_DEVICE_METHODS = select_test_cases(MODEL_CASES, ["igpt"])


def run_processes(*launches):
    """Run the script concurrently for each (directory, arguments, environment), and return the results."""
    with ExitStack() as stack:
        processes = []
        for directory, arguments, environment in launches:
            directory.mkdir(exist_ok=True)
            processes.append(
                subprocess.Popen(
                    [sys.executable, SCRIPT_PATH, *arguments],
                    cwd=directory,
                    env=os.environ | ENVIRONMENT | environment,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE,
                    text=True,
                )
            )
            stack.callback(processes[-1].kill)
        outputs = [process.communicate(timeout=400) for process in processes]
    return [
        subprocess.CompletedProcess(process.args, process.returncode, *output)
        for process, output in zip(processes, outputs, strict=True)
    ]


def run_two_workers(root, kill_steps):
    """Each worker has its own directory, and is killed if it reaches its entry of `kill_steps`."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        cluster = {"worker": [f"127.0.0.1:{server.getsockname()[1]}" for server in (first, second)]}
    options = [f"--set={key}={value}" for key, value in PIX2PIX_OVERRIDES.items()]
    return run_processes(
        *(
            (
                root / name,
                ["worker", str(kill_steps[index]), "train", "pix2pix_alps", "--json", *options],
                {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": "worker", "index": index}})},
            )
            for index, name in enumerate(("chief", "worker"))
        )
    )


def test_two_workers_resume_after_a_kill_and_match_one_worker(tmp_path, train_model):
    chief, worker = run_two_workers(tmp_path, kill_steps=(-1, 3))
    assert worker.returncode == -signal.SIGKILL, worker.stderr
    assert chief.returncode == 1, chief.stderr
    assert "Restart all workers" in chief.stderr
    checkpoint_path = tmp_path / "chief/runs/pix2pix_alps/checkpoint.npz"
    assert read_run_state(checkpoint_path).step in (2, 3)

    chief, worker = run_two_workers(tmp_path, kill_steps=(0, 0))  # Neither may restart from step 0.
    assert (chief.returncode, worker.returncode) == (0, 0), chief.stderr + worker.stderr
    assert json.loads(chief.stdout) == json.loads(worker.stdout)
    assert json.loads(chief.stdout)["steps"] == STEP_COUNT
    assert [path.name for path in (tmp_path / "chief/exported/pix2pix_alps").iterdir()] == ["1"]
    assert [path.name for path in (tmp_path / "worker").iterdir()] == ["pix2pix_alps.npz"]

    chief_arrays, worker_arrays = (
        np.load(tmp_path / name / "pix2pix_alps.npz") for name in ("chief", "worker")
    )
    for name in chief_arrays:
        np.testing.assert_array_equal(chief_arrays[name], worker_arrays[name], err_msg=name)

    # Adam amplifies the rounding error of near-zero gradients, which the generator has.
    reference_model = train_model("pix2pix_alps", out=tmp_path, overrides=PIX2PIX_OVERRIDES)
    distributed_model = create_small_model("pix2pix")
    distributed_model.compile()
    restore_checkpoint(checkpoint_path, distributed_model)
    np.testing.assert_allclose(
        predict_generated(distributed_model), predict_generated(reference_model), atol=3e-3
    )
    discriminator_variables = (
        [*model.discriminator.weights, *model.discriminator_optimizer.variables]
        for model in (distributed_model, reference_model)
    )
    for actual, expected in zip(*discriminator_variables, strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.01 * np.abs(expected).max())
    reference_history = read_run_state(tmp_path / "runs/pix2pix_alps/checkpoint.npz").history
    for actual, expected in zip(read_run_state(checkpoint_path).history, reference_history, strict=True):
        assert actual | {"seconds": 0} == pytest.approx(expected | {"seconds": 0}, rel=1e-3)


def test_two_devices_hold_equal_variables_and_different_seeds(tmp_path, train_model):
    overrides_by_recipe = {}
    for method in TWO_DEVICE_METHODS:
        case = MODEL_CASES[method]
        overrides = get_fast_overrides(method) | {"data.validation_share": 0, "train.steps": 3}
        if case.write_data:
            (tmp_path / method).mkdir()
            overrides["data.source"] = str(case.write_data(tmp_path / method))
        if method == "cyclegan":  # This architecture adds batch norm to its averages, image pools and seeds.
            overrides["model.architecture"] = "reference"
            overrides |= {f"model.{name}_weight": 0 for name in ("texture", "structure", "identity")}
        overrides_by_recipe[case.recipe] = overrides
    [result] = run_processes((tmp_path, ["devices", json.dumps(overrides_by_recipe)], {}))
    assert result.returncode == 0, result.stderr
    for recipe in overrides_by_recipe:
        for name, (first, second) in np.load(tmp_path / f"{recipe}.npz").items():
            assert np.array_equal(first, second) != name.endswith(SEED_VARIABLE_NAME), (recipe, name)
    # iGPT's training uses no random numbers, but it learns a palette and clips its gradients.
    reference_model = train_model(
        "igpt_splice", out=tmp_path / "reference", overrides=overrides_by_recipe["igpt_splice"]
    )
    for replicas, expected in zip(
        np.load(tmp_path / "igpt_splice.npz").values(), reference_model.variables, strict=True
    ):
        np.testing.assert_allclose(replicas[0], expected, rtol=1e-3, atol=1e-4, err_msg=expected.path)


@pytest.mark.parametrize(
    "tf_config",
    [
        "{worker",
        '{"cluster": {"worker": ["a:1", "b:1"]}}',
        '{"cluster": {"worker": ["a:1", "b:1"]}, "task": {"type": "worker", "index": 2}}',
        '{"cluster": {"worker": ["a", "b"]}, "task": {"type": "worker", "index": 0}}',
        '{"cluster": {"worker": ["a:1"], "ps": ["b:1"]}, "task": {"type": "ps", "index": 0}}',
    ],
)
def test_invalid_tf_config_is_rejected(tf_config, monkeypatch):
    monkeypatch.setenv("TF_CONFIG", tf_config)
    monkeypatch.delattr(tf.distribute, "MultiWorkerMirroredStrategy")  # No connection may be attempted.
    with pytest.raises(InputError, match="TF_CONFIG must list the workers"):
        create_distribution_context(4)
