import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import satzoo
from imagery import make_reflectance, write_scene
from model_cases import create_small_model, get_fast_overrides, make_images
from satzoo.artifacts.card import read_card
from satzoo.artifacts.predictors import open_predictor
from satzoo.rasters import open_raster
from satzoo.utils.errors import InputError
from toy import ToyDetector


@pytest.mark.parametrize(
    ("dtype", "size_ratio", "max_error"), [("float16", 0.65, 2e-4), ("int8", 0.45, 1e-2)]
)
def test_quantized_export_records_actual_size_and_error(dtype, size_ratio, max_error, tmp_path):
    tiles = make_images(8)
    directory = satzoo.export(ToyDetector(), tmp_path / "toy", quantize=dtype, data=[tiles])
    path, quantized = directory / f"model_{dtype}.tflite", read_card(directory).quantized
    assert path.stat().st_size < size_ratio * (directory / "model.tflite").stat().st_size
    assert quantized.bytes == pytest.approx(path.stat().st_size, abs=3000)
    assert quantized.seconds_per_megapixel > 0
    actual, expected = (open_predictor(model)(image=tiles[::2]) for model in (path, directory))
    for name in ("probability", "score"):
        assert actual[name].dtype == np.float32
        assert 0 < quantized.error[name] < max_error
        rms_error = np.sqrt(np.mean((actual[name] - expected[name]) ** 2))
        assert quantized.error[name] == pytest.approx(rms_error, 0.05)

    tensors = Interpreter(str(path)).get_tensor_details()
    tensor_types = {(tuple(tensor["shape"]), tensor["dtype"].__name__) for tensor in tensors}
    assert {((40, 3, 3, 40), dtype), ((40, 2, 2, 40), dtype), ((40, 40), dtype)} <= tensor_types
    assert "float32" in {name for shape, name in tensor_types if shape in ((40, 3, 3, 4), (1, 40))}
    assert ((40, 3, 3, 4), "int8") not in tensor_types


def test_quantized_export_above_max_error_publishes_nothing(tmp_path):
    write_scene(tmp_path / "scenes/a.tif", make_reflectance(70, 70))
    with pytest.raises(InputError, match=r"in int8, the output `probability` .* limit of 1e-06"):
        satzoo.export(
            ToyDetector(), tmp_path / "toy", quantize="int8", data=tmp_path / "scenes", max_error=1e-6
        )
    assert not list((tmp_path / "toy").iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"quantize": "int4"}, "choose from float16, int8"),
        ({"quantize": "int8"}, "calibrated on real tiles"),
        ({"quantize": "float16", "max_error": float("nan")}, "above 0"),
        ({"max_error": 0.1}, "Add .*quantize"),
        ({"quantize": "int8", "data": [make_images(bands=3)]}, r"has shape \[2, 32, 32, 3\]"),
        ({"quantize": "int8", "data": [make_images()]}, "no layer for int8"),
    ],
)
def test_export_with_invalid_quantization_options_raises(options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        satzoo.export(ToyDetector(width=4), tmp_path / "toy", **options)


def test_serving_inputs_from_training_batch_are_model_inputs():
    first, second = make_images(), make_images(seed=5)
    for method, expected in (("cyclegan", second), ("pix2pix", first)):
        inputs = create_small_model(method, reverse=True).get_serving_inputs((first, second))
        np.testing.assert_array_equal(inputs["image"], expected)
    assert np.mean(create_small_model("igpt").get_serving_inputs(first)["mask"]) == 0.25


def test_int8_file_of_run_translates_standalone_and_is_verified(run_command, tmp_path):
    overrides = get_fast_overrides("pix2pix") | {"model.width": 16}  # Smaller layers remain float32.
    run = satzoo.train("pix2pix_alps", out=tmp_path / "work", overrides=overrides)["run"]
    result = run_command("export", run, "--quantize=int8", "--limit=Clouds.", "--out", tmp_path, "--json")
    [quantized] = json.loads(result.stdout)["quantized"]
    path = Path(quantized["path"])
    assert "Carpathian" in quantized["tiles"]
    assert read_card(path.parent).limits == ("Clouds.",)

    source, outputs = write_scene(tmp_path / "in.tif", make_reflectance(50, 70)), []
    for model in (shutil.copy(path, tmp_path), path.parent):
        assert run_command("translate", model, source, tmp_path / "out.tif", "--overwrite").exit_code == 0
        with open_raster(tmp_path / "out.tif") as output:
            outputs.append(output.read().reflectance)
    np.testing.assert_allclose(*outputs, atol=0.01)

    assert "tflite_int8: " in run_command("verify", path).stdout
    path.write_bytes(path.read_bytes()[:2000])
    assert "model_int8.tflite is corrupt" in run_command("verify", path.parent).stderr
