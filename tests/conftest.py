"""Fixtures that tests of several packages share."""

import gc
import json
import os
import random
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from filelock import FileLock

from satzoo.cli import main


def pytest_configure():
    """Reduce the overhead of garbage collection while tracing, and of thread pools that compete for cores."""
    gc.set_threshold(100_000)
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ |= dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "OMP_NUM_THREADS"), "1")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run each file on one xdist worker, so that its module-scoped fixtures are created once."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(f"{item.path.parent.name}_{item.path.stem}"))


def pytest_runtest_setup(item):
    random.seed(0)  # It seeds Keras's initial weights, and a worker runs tests in no fixed order.
    if tf := sys.modules.get("tensorflow"):
        # Optimizing a graph takes far longer than running it for a few steps.
        is_optimized = item.get_closest_marker("grappler") is not None
        tf.config.optimizer.set_experimental_options({"disable_meta_optimizer": not is_optimized})


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    """Keep the journals of `detect` out of the user's cache directory."""
    os.environ["SATZOO_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def run_command():
    """Return a function that runs the `satzoo` command in this process and returns Click's result."""

    def invoke_cli(*arguments):
        return CliRunner().invoke(main, [str(argument) for argument in arguments], catch_exceptions=False)

    return invoke_cli


@pytest.fixture(scope="session")
def train_method(tmp_path_factory, run_command):
    """Return a function that runs `satzoo train` on a method's bundled recipe for a few steps.

    Each method is trained once per session, across all xdist workers, so copy its files before changing them.
    The result is the command's JSON, plus `out` (its --out), `log` (its stderr) and `settings` (its --set).
    `out`/interrupted has the files of the same run at an intermediate step.
    """
    from intermediate_run import copy_intermediate_run
    from layer_names import reset_layer_names
    from model_cases import MODEL_CASES, get_fast_overrides

    session_directory = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        session_directory = session_directory.parent

    def run_training(method):
        reset_layer_names()
        output_directory, settings = tmp_path_factory.mktemp(method), get_fast_overrides(method)
        if write_data := MODEL_CASES[method].write_data:
            settings["data.source"] = str(write_data(tmp_path_factory.mktemp(f"{method}_data")))
        options = [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]
        with copy_intermediate_run(output_directory):
            result = run_command(
                "train", MODEL_CASES[method].recipe, "--out", output_directory, "--json", *options
            )
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout) | {
            "out": str(output_directory),
            "log": result.stderr,
            "settings": settings,
        }

    def get_result(method):
        result_path = session_directory / f"{method}.json"
        with FileLock(result_path.with_suffix(".lock")):
            if not result_path.exists():
                result_path.write_text(json.dumps(run_training(method)))
        result = json.loads(result_path.read_text())
        return result | {"out": Path(result["out"])}

    return get_result
