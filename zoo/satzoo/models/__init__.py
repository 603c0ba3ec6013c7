"""The models, each a `keras.Model`. Importing this package registers them with `keras.models.load_model`."""

import satzoo.backend  # noqa: F401  It reports an unsupported backend before Keras tries to import it.
from satzoo.models.base import ZooModel
from satzoo.models.classifier import ForgeryClassifier
from satzoo.models.cyclegan import CycleGAN
from satzoo.models.diffusion import DiffusionInpainter
from satzoo.models.forgery_detector import ForgeryDetector
from satzoo.models.igpt import ImageGPT
from satzoo.models.localiser import Localiser
from satzoo.models.networks.backbones import Backbone
from satzoo.models.object_detector import ObjectDetector
from satzoo.models.one_class import OneClassDetector
from satzoo.models.photo_localiser import PhotoLocaliser
from satzoo.models.pix2pix import Pix2Pix
from satzoo.models.pix2pixhd import Pix2PixHD
from satzoo.models.pretrained import PretrainedBackboneModel
from satzoo.models.vit import ViTInpainter

# The keys are the values of a recipe's `model.type`.
METHODS: dict[str, type[ZooModel]] = {
    "pix2pix": Pix2Pix,
    "pix2pixhd": Pix2PixHD,
    "cyclegan": CycleGAN,
    "igpt": ImageGPT,
    "vit": ViTInpainter,
    "diffusion": DiffusionInpainter,
    "objects": ObjectDetector,
    "localiser": Localiser,
    "photo_localiser": PhotoLocaliser,
    "one_class": OneClassDetector,
    "classifier": ForgeryClassifier,
}

__all__ = [
    "METHODS",
    "Backbone",
    "CycleGAN",
    "DiffusionInpainter",
    "ForgeryClassifier",
    "ForgeryDetector",
    "ImageGPT",
    "Localiser",
    "ObjectDetector",
    "OneClassDetector",
    "PhotoLocaliser",
    "Pix2Pix",
    "Pix2PixHD",
    "PretrainedBackboneModel",
    "ViTInpainter",
    "ZooModel",
]
