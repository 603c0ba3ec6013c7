"""Loading timm's ImageNet weights into a backbone, from Hugging Face or a local directory."""

from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, TypeVar

import keras
import numpy as np

from satzoo.artifacts.pretrained import create_probe_image, read_pretrained_tensors
from satzoo.models import Backbone, PretrainedBackboneModel
from satzoo.models.networks.backbones import Architecture
from satzoo.utils.errors import InputError

WEIGHTS_FILENAME = "model.safetensors"
LOGIT_TOLERANCE = 2e-3
CHECKED_CLASSES = slice(None, None, 125)

ModelWithBackbone = TypeVar("ModelWithBackbone", Backbone, PretrainedBackboneModel)


class TimmRelease(NamedTuple):
    """A published set of weights and its reference output."""

    name: str  # The Hugging Face repository, under timm/.
    logits: tuple[float, ...]  # timm's logits of `CHECKED_CLASSES` for `create_probe_image()`.


TIMM_RELEASES: dict[Architecture, TimmRelease] = {
    "resnet18": TimmRelease(
        "resnet18.a1_in1k", (-8.3656, -4.9208, -7.5357, -8.9216, -7.4720, -10.0903, 0.3772, -1.2748)
    ),
    "resnet50": TimmRelease(
        "resnet50.a1_in1k", (-11.9771, 7.7228, -11.2221, -15.2131, -17.7327, -15.6870, 5.2084, -15.9546)
    ),
    "mobilenetv2": TimmRelease(
        "mobilenetv2_100.ra_in1k", (3.4167, 15.2714, 2.7374, -9.1392, -7.0556, -13.2335, 7.2715, 1.4700)
    ),
}
_TIMM_NAME_BY_KERAS_NAME = {
    "kernel": "weight",
    "bias": "bias",
    "gamma": "weight",
    "beta": "bias",
    "moving_mean": "running_mean",
    "moving_variance": "running_var",
}


def load_imagenet(model: ModelWithBackbone, folder: str | Path | None = None) -> ModelWithBackbone:
    """Load ImageNet weights into a backbone, in place.

    The weights must reproduce timm's logits for a probe image. Otherwise `model` is unchanged.

    Args:
        model: A `satzoo.models.Backbone`, or a model that has one.
        folder: A directory with, for example, `resnet18.a1_in1k/model.safetensors`,
            `resnet18.a1_in1k.safetensors` or `model.safetensors`. If None, Hugging Face is used.

    Returns:
        `model`.

    Example:
        >>> model = satzoo.load_imagenet(satzoo.models.ObjectDetector(bands=3, classes=["ship"]))
    """
    if not isinstance(model, Backbone | PretrainedBackboneModel):
        raise InputError(f"load_imagenet needs a model with a backbone. Received: {type(model).__name__}.")
    backbone = model if isinstance(model, Backbone) else model.backbone
    release = TIMM_RELEASES[backbone.architecture]
    path, tensors = read_pretrained_tensors(
        f"timm/{release.name}", WEIGHTS_FILENAME, folder, "train.imagenet_weights or `folder`"
    )
    if not _matches_reference_logits(backbone.architecture, tensors):
        raise InputError(f"{path} does not contain the weights of timm/{release.name}. Download them again.")
    _assign_weights(backbone, tensors)
    return model


def iterate_timm_weights(backbone: Backbone) -> Iterator[tuple[str, keras.Variable, tuple[int, ...]]]:
    """Yield each weight's timm name, its variable, and the axis permutation from timm's layout to Keras's."""
    for layer in backbone.network.layers:
        kernel_axes = (2, 3, 0, 1) if isinstance(layer, keras.layers.DepthwiseConv2D) else (2, 3, 1, 0)
        for weight in layer.weights:
            name = f"{layer.name}.{_TIMM_NAME_BY_KERAS_NAME[weight.name]}"
            yield name, weight, kernel_axes if weight.ndim > 1 else (0,)
    if classifier := getattr(backbone, "classifier", None):
        name = "fc" if backbone.architecture.startswith("resnet") else "classifier"
        yield f"{name}.weight", classifier.kernel, (1, 0)
        yield f"{name}.bias", classifier.bias, (0,)


def _matches_reference_logits(architecture: Architecture, tensors: Mapping[str, np.ndarray]) -> bool:
    """Run the check on a complete float32 network, because a model may use only the first blocks."""
    network = Backbone(architecture, classifier=True)
    try:
        _assign_weights(network, tensors)
    except (KeyError, ValueError):
        return False
    with _use_full_float32():
        logits = np.asarray(network.compute_logits(create_probe_image()))[0, CHECKED_CLASSES]
    return np.allclose(logits, TIMM_RELEASES[architecture].logits, rtol=0, atol=LOGIT_TOLERANCE)


def _use_full_float32() -> AbstractContextManager[object]:
    """Disable TensorFloat-32, the default on NVIDIA GPUs, whose rounding error exceeds `LOGIT_TOLERANCE`."""
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_matmul_precision("highest")
    from satzoo.backend.tensorflow.float32 import disable_tensor_float_32

    return disable_tensor_float_32()


def _assign_weights(backbone: Backbone, tensors: Mapping[str, np.ndarray]) -> None:
    for name, weight, axes in iterate_timm_weights(backbone):
        weight.assign(tensors[name].transpose(axes))
    backbone.weights_loaded.assign(1)
