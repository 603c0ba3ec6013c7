"""Users' functions and Keras models as generators of `forge`."""

import keras
import numpy as np
import pytest
import yaml
from rasterio.windows import Window

import satzoo
from imagery import make_reflectance, write_scene
from satzoo.artifacts.fingerprint import compute_weights_digest
from satzoo.datasets.forged import open_forged
from satzoo.datasets.generator_ids import get_generator_ids
from satzoo.rasters import open_raster
from satzoo.synthesis.config import read_forge_settings
from satzoo.synthesis.custom import adapt_keras_model
from satzoo.synthesis.methods import load_forgery_methods
from satzoo.utils.errors import InputError

SIZE = 32


@pytest.fixture(scope="module")
def scene_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("scenes")
    for index in range(2):
        origin = (500_000, 5_000_000 + 100_000 * index)
        write_scene(directory / f"{index}.tif", make_reflectance(72, 72, seed=index), origin=origin)
    return directory


@pytest.fixture
def write_config(tmp_path, scene_directory):
    def write_generators(**generators):
        settings = {"source": str(scene_directory), "size": SIZE, "masks": {"feather": 0}}
        settings |= {"images": {"train": {"forged": 2, "pristine": 2}}, "generators": generators}
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(settings))
        return tmp_path / "config.yaml"

    return write_generators


def brighten_image(image, mask, seed):
    image += 0.1  # In place and beyond the mask: neither may reach the output.
    return image


def build_brightening_model(amount):
    bias = keras.initializers.Constant(amount)
    kernel = keras.initializers.Constant(np.eye(4).reshape(1, 1, 4, 4))
    layer = keras.layers.Conv2D(4, 1, kernel_initializer=kernel, bias_initializer=bias)
    return keras.Sequential([keras.Input((SIZE, SIZE, 4)), layer])


def iterate_forgeries(directory, scene_directory):
    """Yield each forged sample with its mask and its difference from the source scene."""
    dataset = open_forged(directory)
    for sample in (sample for sample in dataset.samples if sample.role == "fake"):
        with open_raster(scene_directory / sample.source) as scene:
            difference = dataset.read(sample).reflectance - scene.read(Window(*sample.window)).reflectance
        yield sample, dataset.read_mask(sample), difference


def test_function_gets_crops_masks_and_controls_of_builtin_method(write_config, scene_directory, tmp_path):
    config = write_config(mine={"method": "blur"}, real_pixels={"method": "real_pixels"})
    satzoo.forge(config, tmp_path / "builtin")
    result = satzoo.forge(config, tmp_path / "custom", generators={"mine": brighten_image})
    assert result["scores"]["images"]["train"] == {"places": 2, "real": 2, "mine": 2, "real_pixels": 2}
    builtin, custom = (
        list(iterate_forgeries(tmp_path / name, scene_directory)) for name in ("builtin", "custom")
    )
    for (expected_sample, expected_mask, _), (sample, mask, difference) in zip(builtin, custom, strict=True):
        assert sample == expected_sample
        np.testing.assert_array_equal(mask, expected_mask)
        np.testing.assert_allclose(difference, np.dstack([0.1 * mask] * 4), atol=1e-4)
    with open_raster(tmp_path / "custom" / sample.path) as forgery:
        assert forgery.tags["SATZOO_MODEL"] == "mine"


def test_rerun_accepts_same_function_and_rejects_changed_one(write_config, tmp_path):
    arguments = write_config(), tmp_path / "out"
    first = satzoo.forge(*arguments, generators={"mine": brighten_image})
    assert satzoo.forge(*arguments, generators={"mine": lambda image, *_: image + 0.1}) == first
    with pytest.raises(InputError, match="--overwrite"):
        satzoo.forge(*arguments, generators={"mine": lambda image, *_: image + 0.2})


def test_keras_file_and_loaded_model_give_same_forgeries_and_id(write_config, scene_directory, tmp_path):
    model = build_brightening_model(0.05)
    model.save(tmp_path / "mine.keras")
    config = write_config(mine={"model": "mine.keras", "whole": True})
    satzoo.forge(config, tmp_path / "file")
    satzoo.forge(config, tmp_path / "memory", generators={"mine": model})
    ids = []
    for directory in (tmp_path / "file", tmp_path / "memory"):
        differences = [difference for *_, difference in iterate_forgeries(directory, scene_directory)]
        np.testing.assert_allclose(differences, np.full((2, SIZE, SIZE, 4), 0.05), atol=1e-4)
        ids.append(get_generator_ids(open_forged(directory).manifest, ["mine"])["mine"])
    assert (
        ids[0]
        == ids[1]
        != f"custom:{adapt_keras_model(build_brightening_model(0.1), '', SIZE, 4).weights_digest}"
    )


@pytest.mark.parametrize("layout", ["dict", "list", "channel"])
def test_keras_model_receives_mask_and_seed(layout):
    if layout == "channel":
        inputs = keras.Input((None, None, 4))
        model = keras.Model(inputs, inputs[..., :3] + 0.7 * inputs[..., 3:])
    else:
        names = ["image", "mask", "seed"] if layout == "dict" else ["c", "b", "a"]
        shapes = (None, None, 3), (None, None, 1), ()
        image, mask, seed = tensors = [
            keras.Input(shape, name=name) for shape, name in zip(shapes, names, strict=True)
        ]
        output = image + mask * keras.ops.reshape(seed, (-1, 1, 1, 1)) / 10
        model = keras.Model(dict(zip(names, tensors, strict=True)) if layout == "dict" else tensors, output)
    mask = np.eye(4, dtype=bool)
    actual = adapt_keras_model(model, "mine", 4, 3).generate_image(np.zeros((4, 4, 3), np.float32), mask, 7)
    np.testing.assert_allclose(actual, np.dstack([0.7 * mask] * 3), atol=1e-6)


def test_satzoo_export_without_method_uses_its_task(write_config):
    settings = read_forge_settings(write_config(mine={"model": "igpt"}), ())
    (method,) = load_forgery_methods(settings, ("red", "green", "blue", "nir"), False)
    record = method.create_record([])
    assert (record.method, record.weights_digest) == ("splice", compute_weights_digest("igpt"))


@pytest.mark.parametrize(
    ("create_generator", "message"),
    [
        (lambda: lambda *_: None, r"shape \(32, 32, 4\). Received: None"),
        (lambda: lambda image, *_: image[..., :3], r"Received: shape \(32, 32, 3\)"),
        (lambda: lambda image, *_: image * 255, "must return reflectance"),
        (lambda: lambda image, *_: image * np.nan, "must return reflectance"),
        (lambda: "mine.keras", "must be a function"),
        (
            lambda: keras.Sequential([keras.Input((64, 64, 4)), keras.layers.ReLU()]),
            r"shape \(None, 32, 32, 4\)",
        ),
    ],
)
def test_invalid_generator_is_rejected_before_writing(write_config, tmp_path, create_generator, message):
    with pytest.raises(InputError, match=message):
        satzoo.forge(write_config(), tmp_path / "out", generators={"mine": create_generator()})
    assert not (tmp_path / "out").exists()
