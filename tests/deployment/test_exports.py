import ctypes
import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import satzoo
from model_cases import create_small_model, make_serving_inputs, perturb_weights, predict_generated
from satzoo.artifacts.card import parse_card, read_card
from satzoo.artifacts.predictors import open_predictor
from satzoo.artifacts.registry import find_model, publish_version
from satzoo.backend.tensorflow.float32 import disable_tensor_float_32
from satzoo.deployment.c_api import (
    DISABLE_XLA_SYMBOL,
    get_library_path,
    is_loader_available,
    run_in_serving_loader,
)
from satzoo.utils.errors import InputError
from toy import ToyDetector

is_tensor_float_32_enabled = tf.config.experimental.tensor_float_32_execution_enabled
requires_loader = pytest.mark.skipif(
    not is_loader_available(), reason="Only the Linux wheel of TensorFlow contains the C++ loader."
)


@pytest.fixture(scope="module")
def toy_export(tmp_path_factory):
    return satzoo.export(ToyDetector(width=4), tmp_path_factory.mktemp("toy"))


@pytest.fixture
def export_copy(toy_export, tmp_path):
    return shutil.copytree(toy_export, tmp_path / "toy" / "1")


@requires_loader
@pytest.mark.parametrize(
    "operation",
    [
        tf.function(lambda x: x + 1, jit_compile=True, autograph=False),
        lambda x: tf.numpy_function(np.negative, [x], tf.float32),
    ],
    ids=["xla", "python"],
)
def test_serving_loader_with_unsupported_operation_raises(operation, tmp_path):
    serve = tf.function(lambda image: {"generated": operation(image)}, autograph=False)
    signature = serve.get_concrete_function(tf.TensorSpec([None], name="image"))
    tf.saved_model.save(tf.Module(), str(tmp_path), signature)
    with pytest.raises(InputError, match="would fail in TF Serving"):
        run_in_serving_loader(tmp_path, [{"image": np.ones(2, np.float32)}])


@requires_loader
def test_tensorflow_library_exports_private_xla_symbol():
    assert hasattr(ctypes.CDLL(str(get_library_path())), DISABLE_XLA_SYMBOL)


def test_export_with_nan_weights_publishes_nothing(tmp_path):
    model = ToyDetector(width=4)
    model.head.layers[-1].bias.assign([np.nan])
    with pytest.raises(InputError, match="differs from Keras by nan"):
        satzoo.export(model, tmp_path / "toy")
    assert not list((tmp_path / "toy").iterdir())


def test_verify_with_different_keras_weights_reports_difference(export_copy, run_command):
    model = satzoo.load(export_copy)
    model.head.layers[-1].bias.assign_add([0.004])  # The slope of the sigmoid is 1/4.
    model.save(export_copy / "model.keras")
    result = run_command("verify", export_copy)
    assert result.exit_code == 1
    assert "differs from Keras by 0.001" in result.stderr


def test_export_and_verify_trace_without_tensor_float_32(tmp_path, monkeypatch):
    settings, serve = [], ToyDetector.serve

    def record_setting(self, image):
        settings.append(is_tensor_float_32_enabled())
        return serve(self, image)

    monkeypatch.setattr(ToyDetector, "serve", record_setting)
    satzoo.verify(satzoo.export(ToyDetector(width=4), tmp_path))
    assert set(settings) == {False}
    assert is_tensor_float_32_enabled()


def test_disable_tensor_float_32_after_error_restores_previous_setting():
    with disable_tensor_float_32():
        with pytest.raises(KeyError), disable_tensor_float_32():
            raise KeyError
        assert not is_tensor_float_32_enabled()
    assert is_tensor_float_32_enabled()


def test_publish_version_in_concurrent_threads_assigns_distinct_versions(tmp_path):
    staged_directories = [tmp_path / f".staged-{index}" for index in range(12)]
    for directory in staged_directories:
        directory.mkdir()
        (directory / "card.json").write_text(directory.name)
    with ThreadPoolExecutor(12) as pool:
        versions = list(pool.map(lambda directory: publish_version(directory, tmp_path), staged_directories))
    contents = [(version / "card.json").read_text() for version in versions]
    assert contents == [directory.name for directory in staged_directories]
    assert find_model(tmp_path) == tmp_path / "12"


def test_parse_card_with_newer_format_requests_upgrade():
    with pytest.raises(InputError, match="Upgrade satzoo"):
        parse_card(json.dumps({"format_version": 2}).encode(), "card.json")


def test_load_with_truncated_keras_file_names_file(export_copy):
    path = export_copy / "model.keras"
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(InputError, match=r"model\.keras is corrupt"):
        satzoo.load(export_copy)


def test_export_of_bfloat16_model_computes_in_float32(tmp_path):
    model = perturb_weights(create_small_model("vit", precision="mixed_bfloat16"))
    directory, inputs = satzoo.export(model, tmp_path / "vit"), make_serving_inputs(model)
    expected = predict_generated(model.copy(precision="float32"), inputs)
    np.testing.assert_allclose(open_predictor(directory)(**inputs)["generated"], expected, atol=1e-4)


def test_export_of_loaded_model_keeps_coverage(export_copy, tmp_path):
    card_path = export_copy / "card.json"
    card_path.write_text(json.dumps(json.loads(card_path.read_text()) | {"coverage": {"bit_depth": 16}}))
    directory = satzoo.export(satzoo.load(export_copy), tmp_path / "copy")
    assert read_card(directory).coverage.bit_depth == 16
