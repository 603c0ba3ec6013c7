"""The base class of models with an ImageNet backbone."""

from typing import Any

from satzoo.backend import Tensor, primitives
from satzoo.layers.normalization import Standardiser
from satzoo.models.base import ZooModel
from satzoo.models.networks.backbones import IMAGENET_MEAN, IMAGENET_STD, Backbone
from satzoo.utils.errors import InputError

RGB_BAND_NAMES = ("red", "green", "blue")


class PretrainedBackboneModel(ZooModel):
    """A model whose `backbone` must hold ImageNet weights before training, unless `pretrained` is False.

    Example:
        >>> model = satzoo.load_imagenet(satzoo.models.ObjectDetector(classes=["plane"]))
        >>> model.needs_imagenet_weights
        False
    """

    backbone: Backbone
    normalizer: Standardiser
    pretrained: bool = True

    @property
    def needs_imagenet_weights(self) -> bool:
        """Whether `satzoo.load_imagenet` must be called before training."""
        return self.pretrained and not self.backbone.weights_loaded.numpy()

    def make_train_function(self, *args: Any, **kwargs: Any) -> Any:
        """Reject training without ImageNet weights. Both `fit` and `train_on_batch` call this."""
        if self.needs_imagenet_weights:
            raise InputError(
                f"{type(self).__name__} requires ImageNet weights, which are not loaded. "
                "Call satzoo.load_imagenet(model) first."
            )
        return super().make_train_function(*args, **kwargs)

    def convert_to_rgb(self, images: Tensor) -> Tensor:
        """Return the red, green and blue bands, rescaled to the mean and standard deviation of ImageNet.

        Without bands of those names, it uses the first three bands, or the first band as grayscale.
        """
        names = list(self.band_names)
        if set(RGB_BAND_NAMES) <= set(names):
            indices = [names.index(name) for name in RGB_BAND_NAMES]
        else:
            indices = [0, 1, 2] if len(names) >= 3 else [0, 0, 0]
        normalized = self.normalizer(images)
        if indices != list(range(len(names))):
            normalized = primitives.gather(normalized, indices, axis=-1)
        return normalized * IMAGENET_STD + IMAGENET_MEAN
