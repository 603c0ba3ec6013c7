import huggingface_hub
import keras
import numpy as np
import pytest
from safetensors.numpy import save_file

import satzoo
from model_cases import create_small_model, make_training_batch, run_serve
from satzoo.artifacts.imagenet import (
    CHECKED_CLASSES,
    TIMM_RELEASES,
    iterate_timm_weights,
    load_imagenet,
)
from satzoo.artifacts.pretrained import create_probe_image, read_pretrained_tensors
from satzoo.models import Backbone


@pytest.fixture
def offline(monkeypatch):
    def raise_connection_error(*_):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", raise_connection_error)


@pytest.fixture(scope="module")
def random_backbone():
    return Backbone("resnet18", classifier=True)


@pytest.fixture(scope="module")
def weights_directory(random_backbone, tmp_path_factory):
    """The weights of `random_backbone` in timm's layout."""
    tensors = {
        name: weight.numpy().transpose(np.argsort(axes)).copy()
        for name, weight, axes in iterate_timm_weights(random_backbone)
    }
    assert tensors["layer2.0.downsample.0.weight"].shape == (128, 64, 1, 1)
    assert sum(tensor.size for name, tensor in tensors.items() if "running" not in name) == 11_689_512
    directory = tmp_path_factory.mktemp("weights")
    save_file(tensors, directory / "resnet18.a1_in1k.safetensors")
    return directory


def is_full_float32_active():
    if keras.backend.backend() == "jax":
        import jax

        return jax.config.jax_default_matmul_precision == "highest"
    import tensorflow as tf

    return not tf.config.experimental.tensor_float_32_execution_enabled()


@pytest.mark.parametrize("architecture", TIMM_RELEASES)
def test_load_imagenet_published_weights_match_timm_logits(architecture):
    try:
        read_pretrained_tensors(
            f"timm/{TIMM_RELEASES[architecture].name}", "model.safetensors", None, "folder"
        )
    except satzoo.InputError:
        pytest.skip("Hugging Face is unreachable")
    assert load_imagenet(Backbone(architecture, blocks=1)).weights_loaded.numpy() == 1  # A mismatch raises.


def test_load_imagenet_wrong_weights_raises_after_check_in_full_float32(
    weights_directory, monkeypatch, offline
):
    precision_states, compute_logits = [], Backbone.compute_logits

    def record_precision(backbone, image):
        precision_states.append(is_full_float32_active())
        return compute_logits(backbone, image)

    monkeypatch.setattr(Backbone, "compute_logits", record_precision)
    model = create_small_model("objects", 3, pretrained=True)
    with pytest.raises(satzoo.InputError, match=r"does not contain the weights of timm/resnet18\.a1_in1k"):
        load_imagenet(model, weights_directory)
    assert model.needs_imagenet_weights
    assert precision_states == [True]
    assert not is_full_float32_active()


def test_load_imagenet_local_weights_are_saved_with_model(
    random_backbone, weights_directory, tmp_path, monkeypatch, offline
):
    logits = np.asarray(random_backbone.compute_logits(create_probe_image()))[0, CHECKED_CLASSES]
    monkeypatch.setitem(TIMM_RELEASES, "resnet18", TIMM_RELEASES["resnet18"]._replace(logits=logits))
    model = load_imagenet(create_small_model("objects", 3, pretrained=True), weights_directory)
    model.save(tmp_path / "model.keras")
    loaded = satzoo.load(tmp_path / "model.keras")
    assert not loaded.needs_imagenet_weights
    assert not loaded.backbone.trainable_weights
    np.testing.assert_array_equal(loaded.backbone.network.weights[0], random_backbone.network.weights[0])
    np.testing.assert_array_equal(run_serve(loaded)["centres"], run_serve(model)["centres"])


def test_missing_or_corrupt_imagenet_weights_raise(tmp_path, offline):
    model = create_small_model("objects", 3, pretrained=True)
    model.compile()
    with pytest.raises(satzoo.InputError, match="load_imagenet"):
        model.fit(*make_training_batch(model), verbose=0)
    with pytest.raises(satzoo.InputError, match=r"cannot be downloaded .* train\.imagenet_weights"):
        load_imagenet(model)
    (tmp_path / "model.safetensors").write_text("<html>")
    with pytest.raises(satzoo.InputError, match="is corrupt"):
        load_imagenet(model, tmp_path)
