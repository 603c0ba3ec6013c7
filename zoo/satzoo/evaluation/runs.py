"""Evaluating and calibrating the model of a training run, on the splits of its data module."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, cast

from satzoo.artifacts.predictors import ModelLike, open_keras_predictor
from satzoo.data.features import FeatureDataModule
from satzoo.data.forgeries import ForgeryDataModule
from satzoo.data.objects import ObjectDataModule
from satzoo.data.scenes import SceneDataModule
from satzoo.evaluation.calibration import calibrate_detector
from satzoo.evaluation.data import EvaluationData
from satzoo.evaluation.detection import evaluate_detectors, require_both_classes
from satzoo.evaluation.objects import evaluate_object_detector
from satzoo.reports.contents import Evaluation
from satzoo.training.data_modules import create_forgery_module
from satzoo.training.recipe import Recipe

if TYPE_CHECKING:
    from satzoo.models import ZooModel
    from satzoo.models.forgery_detector import ForgeryDetector

MAX_IMAGE_COUNT = 32
MAX_DETECTION_IMAGE_COUNT = 300


def evaluate_scene_run(
    evaluate_scenes: Callable[[ModelLike, EvaluationData], Evaluation],
    model: "ZooModel",
    module: SceneDataModule | FeatureDataModule,
    run_name: str,
) -> Evaluation:
    """Apply `evaluate_scenes` to the validation scenes or, if there are none, to the training scenes."""
    data = EvaluationData(module.validation_data or module.train_data, module.train_data, MAX_IMAGE_COUNT)
    return evaluate_scenes(model.copy_as_float32(), data)


def evaluate_object_run(model: "ZooModel", module: ObjectDataModule, run_name: str) -> Evaluation:
    """Evaluate an object detector on the validation images or, if there are none, the training images."""
    dataset = module.validation_data or module.train_data
    return evaluate_object_detector(model.copy_as_float32(), dataset, MAX_IMAGE_COUNT)


def create_detection_module(recipe: Recipe, root: Path, method: "type[ZooModel]") -> ForgeryDataModule:
    """Return a detector's data module. Raise InputError now if it could not be evaluated after training."""
    module = create_forgery_module(recipe, root, method)
    require_both_classes(module.train_data, _get_evaluation_split(module))
    return module


def evaluate_detection_run(model: "ZooModel", module: ForgeryDataModule, run_name: str) -> Evaluation:
    """Evaluate a forgery detector. Its scores are listed under `run_name`."""
    predictor = open_keras_predictor(model.copy_as_float32())
    predictor.card.name = run_name
    return evaluate_detectors(
        [predictor], module.train_data, _get_evaluation_split(module), limit=MAX_DETECTION_IMAGE_COUNT
    )


def calibrate_detection_run(model: "ZooModel", module: ForgeryDataModule) -> None:
    """Set the calibration of a forgery detector from the validation split."""
    calibrate_detector(cast("ForgeryDetector", model), module.train_data)


def _get_evaluation_split(module: ForgeryDataModule) -> str:
    return "train" if module.validation_data is None else "validation"
