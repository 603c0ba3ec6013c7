"""TensorFlow and JAX compute the same results. JAX runs in a subprocess that cannot import TensorFlow."""

import os
import random
import subprocess
import sys
from functools import cache
from itertools import product
from pathlib import Path

import keras
import numpy as np
import pytest

import backend_probe
from jax_environment import JAX_ENVIRONMENT
from model_cases import create_small_model, make_training_batch, perturb_weights, select_test_cases
from satzoo.layers.normalization import Standardiser
from satzoo.layers.palette import Palette
from satzoo.models import METHODS

ALL_MODEL_CHANGES = {
    **{method: (method, {}) for method in METHODS},
    "pix2pix": ("pix2pix", {"jitter": 0.05, "structure_weight": 1.0}),
    "pix2pix_reference": (
        "pix2pix",
        {"architecture": "reference", "width": 2, "levels": 3, "averaging": 0.0, "texture_weight": 0.0},
    ),
    "pix2pix_residual": (
        "pix2pix",
        {"architecture": "residual", "texture_weight": 0.0, "structure_weight": 1.0},
    ),
}
DEFAULT_NAMES = [*backend_probe.INFERENCE_NAMES, "pix2pix_residual"]
MODEL_CHANGES = {
    name: ALL_MODEL_CHANGES[name] for name in select_test_cases(ALL_MODEL_CHANGES, DEFAULT_NAMES)
}


def run_python(backend_name, *arguments):
    environment = os.environ | JAX_ENVIRONMENT | {"KERAS_BACKEND": backend_name}
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=Path(backend_probe.__file__).parent,
        env=environment,
        capture_output=True,
        text=True,
    )


def save_initial_model(path, method, changes):
    """Save random weights, with statistics that are estimated from one batch and then frozen."""
    random.seed(0)
    model = perturb_weights(create_small_model(method, **changes), 0.02)
    model.compile()
    # With fewer blocks than features, the one-class model's whitening matrix would amplify rounding errors.
    batch = make_training_batch(model, 8, 64) if method == "one_class" else make_training_batch(model)
    model.preprocess_batch(batch, training=True)
    layers = [*model.layers, *(layer.patches for layer in model.layers if hasattr(layer, "patches"))]
    for layer in layers:
        if isinstance(layer, Standardiser | Palette):
            layer.batch_count.assign(layer.MAX_BATCH_COUNT)
    model.copy_as_float32().save(path)


@pytest.fixture(scope="module")
def probe_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("backends")


@pytest.fixture(scope="module")
def get_results(probe_directory, request):
    """Return a function that gives the results of a probe on JAX and on TensorFlow."""
    pytest.importorskip("jax")
    items = [
        item for item in request.session.items if item.path == request.path and hasattr(item, "callspec")
    ]
    selected_names = sorted({item.callspec.params.get("name") for item in items} - {None})
    for name in selected_names:
        save_initial_model(probe_directory / f"{name}.keras", *MODEL_CHANGES[name])
    process = run_python("jax", "-m", "backend_probe", probe_directory, "state_updates", *selected_names)
    assert process.returncode == 0, process.stderr

    @cache
    def load_results(name):
        jax_results = dict(np.load(probe_directory / f"{name}.npz"))
        assert "traceback" not in jax_results, str(jax_results["traceback"])
        return jax_results, backend_probe.run_probe(probe_directory, name)

    return load_results


def select_results(results, prefix):
    return {key: value for key, value in results.items() if key.startswith(f"{prefix}/")}


@pytest.mark.parametrize(
    ("prefix", "name"),
    [*product(["loss"], MODEL_CHANGES), *product(["evaluation"], backend_probe.INFERENCE_NAMES)],
)
def test_losses_with_equal_weights_match(get_results, name, prefix):
    actual, expected = (select_results(results, prefix) for results in get_results(name))
    assert f"{prefix}/loss" in expected
    assert {key: float(value) for key, value in actual.items()} == pytest.approx(expected, rel=1e-4, abs=1e-6)


@pytest.mark.parametrize("name", MODEL_CHANGES)
def test_gradients_with_equal_weights_match(get_results, name):
    actual, expected = (select_results(results, "gradient") for results in get_results(name))
    assert actual.keys() == expected.keys()
    for key, gradient in expected.items():
        assert np.abs(gradient).max() > 0
        np.testing.assert_allclose(actual[key], gradient, rtol=0, atol=1e-4 * np.abs(gradient).max())


@pytest.mark.parametrize("name", MODEL_CHANGES)
def test_fit_on_jax_keeps_weights_and_all_optimizer_states(get_results, name):
    actual, expected = get_results(name)
    assert actual["iterations"].tolist() == [2] * len(METHODS[MODEL_CHANGES[name][0]].loss_by_optimizer)
    np.testing.assert_allclose(actual["weights"], expected["weights"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", [name for name in backend_probe.INFERENCE_NAMES if name != "igpt"])
def test_predictions_after_fit_match(get_results, name):
    actual, expected = get_results(name)
    np.testing.assert_allclose(actual["prediction"], expected["prediction"], rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("name", ["igpt"])
def test_sampling_on_jax_names_the_required_backend(get_results, name):
    assert "KERAS_BACKEND=tensorflow" in str(get_results(name)[0]["prediction_error"])


@pytest.mark.parametrize("name", MODEL_CHANGES)
def test_model_saved_on_jax_loads_on_both_backends(get_results, probe_directory, name):
    results, _ = get_results(name)
    np.testing.assert_array_equal(results["reloaded"], results["saved"])
    model = keras.models.load_model(probe_directory / f"{name}_jax.keras")
    variables = keras.tree.flatten([model.weights, [optimizer.variables for optimizer in model.optimizers]])
    np.testing.assert_array_equal(backend_probe.flatten_values(variables), results["saved"])


@pytest.mark.parametrize("key", ["normalizer", "palette", "optimizer"])
def test_state_updates_match(get_results, key):
    actual, expected = get_results("state_updates")
    np.testing.assert_allclose(actual[key], expected[key], rtol=1e-4, atol=1e-4)


def test_import_with_unsupported_backend_names_the_supported_ones():
    last_line = run_python("torch", "-c", "import satzoo.models").stderr.splitlines()[-1]
    assert "InputError" in last_line
    assert "KERAS_BACKEND to tensorflow or jax" in last_line


def test_import_of_models_loads_no_raster_library():
    code = "import sys, satzoo.models; print(*sorted({'rasterio', 'skimage'} & set(sys.modules)))"
    process = run_python("tensorflow", "-c", code)
    assert (process.returncode, process.stdout.strip()) == (0, "")
