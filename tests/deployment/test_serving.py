import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis.prediction_log_pb2 import PredictionLog
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

import satzoo
from satzoo.artifacts.predictors import open_predictor
from satzoo.deployment.bytes_signature import BYTES_SIGNATURE_KEY
from satzoo.deployment.tf_serving import WARMUP_FILE, write_warmup
from satzoo.utils.errors import InputError
from toy import ToyDetector

SERVING_DOCS = Path(__file__).parents[2] / "docs/serving.md"


def read_warmup_inputs(directory):
    [record] = tf.data.TFRecordDataset(str(directory / WARMUP_FILE))
    request = PredictionLog.FromString(record.numpy()).predict_log.request
    assert request.model_spec.signature_name == "serving_default"
    return {name: tf.make_ndarray(tensor) for name, tensor in request.inputs.items()}


@pytest.fixture(scope="module")
def export_directory(train_method):
    return Path(train_method("pix2pix")["exports"][0])


@pytest.fixture(scope="module")
def serve(export_directory):
    return tf.saved_model.load(str(export_directory)).signatures["serving_default"]


def test_write_warmup_round_trips_inputs(tmp_path):
    inputs = {"image": np.random.default_rng(0).random((2, 9, 70, 4), np.float32), "seed": np.int32([3, -1])}
    write_warmup(tmp_path, inputs)
    np.testing.assert_equal(read_warmup_inputs(tmp_path), inputs)


def test_warmup_request_in_saved_model_matches_tflite(export_directory, serve):
    inputs = read_warmup_inputs(export_directory)
    actual, expected = serve(**inputs)["generated"], open_predictor(export_directory)(**inputs)["generated"]
    assert actual.shape == inputs["image"].shape
    np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_verify_with_truncated_warmup_file_raises(export_directory, tmp_path):
    directory = shutil.copytree(export_directory, tmp_path / "1")
    (directory / WARMUP_FILE).write_bytes((directory / WARMUP_FILE).read_bytes()[:-9])
    with pytest.raises(InputError, match="warmup_requests is corrupt"):
        satzoo.verify(directory)


@pytest.mark.parametrize(
    ("flaw", "message"),
    [
        ("float16", "`score` has dtype float16, which the REST API"),
        ("scalar", r"cannot be batched: the output `score` has shape \(\)"),
        ("doubled", r"for batch size 1, the output `score` has shape \(2,\)"),
        ("mixed", "changes by .* with the other images in its batch"),
    ],
)
def test_export_with_unservable_output_raises(flaw, message, tmp_path):
    with pytest.raises(InputError, match=message):
        satzoo.export(ToyDetector(width=4, flaw=flaw), tmp_path)


def test_serving_config_with_special_characters_escapes_them(tmp_path, run_command):
    names = sorted(["plain", 'a" } config { name: "b', "back\\slash {x}\nline", "été"])
    for name in [*names, "unfinished"]:
        version = tmp_path / name / ("1" if name in names else ".partial-x")
        version.mkdir(parents=True)
        (version / "card.json").touch()

    def list_served_models(*arguments):
        config = text_format.Parse(run_command("serving-config", *arguments).stdout, ModelServerConfig())
        assert {model.model_platform for model in config.model_config_list.config} == {"tensorflow"}
        return [(model.name, model.base_path) for model in config.model_config_list.config]

    assert list_served_models(tmp_path) == [(name, str(tmp_path / name)) for name in names]
    assert list_served_models(tmp_path, "--mounted-at", '/m"s') == [(name, f'/m"s/{name}') for name in names]
    assert list_served_models(tmp_path / "plain", "--mounted-at", "/m") == [("plain", "/m")]
    assert "NAME/VERSION" in run_command("serving-config", tmp_path / "unfinished").stderr
    assert "absolute path" in run_command("serving-config", tmp_path, "--mounted-at", "models").stderr


def test_documented_requests_match_signature(serve, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("tile.png").write_bytes(b"\x89PNG")
    namespace = {}
    for code_block in re.findall(r"```python\n(.*?)```", SERVING_DOCS.read_text(), re.S):
        exec(code_block.partition("# Send it.")[0], namespace)
    expected = serve(image=namespace["image"])["generated"]
    rest_body = json.loads(namespace["post"].data)
    rest_inputs = {name: np.float32(values) for name, values in rest_body["inputs"].items()}
    grpc_inputs = {name: tf.make_ndarray(tensor) for name, tensor in namespace["request"].inputs.items()}
    for inputs in (rest_inputs, grpc_inputs):
        np.testing.assert_array_equal(serve(**inputs)["generated"], expected)
    bytes_body = json.loads(namespace["bytes_post"].data)
    assert bytes_body["signature_name"] == BYTES_SIGNATURE_KEY
    assert bytes_body["instances"] == [{"image_bytes": {"b64": "iVBORw=="}}]
