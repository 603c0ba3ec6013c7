"""The task table: what differs between kinds of model in the `train` and `evaluate` workflows."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from satzoo.data.module import DataModule
from satzoo.evaluation.directories import (
    EvaluationConfig,
    EvaluationResult,
    SceneEvaluator,
    evaluate_forgery_directory,
    evaluate_object_directory,
    evaluate_scene_directory,
)
from satzoo.evaluation.inpainting import evaluate_inpainting
from satzoo.evaluation.paired import evaluate_paired
from satzoo.evaluation.reconstruction import evaluate_reconstruction
from satzoo.evaluation.runs import (
    calibrate_detection_run,
    create_detection_module,
    evaluate_detection_run,
    evaluate_object_run,
    evaluate_scene_run,
)
from satzoo.evaluation.unpaired import evaluate_unpaired
from satzoo.reports.contents import Evaluation
from satzoo.training.data_modules import create_feature_module, create_object_module, create_scene_module
from satzoo.training.recipe import Recipe
from satzoo.utils.types import DataKind, Task

if TYPE_CHECKING:
    from satzoo.models import ZooModel


@dataclass(frozen=True)
class TaskSpec:
    """The functions for one combination of task and data kind.

    Attributes:
        evaluate_directory: Evaluates models on a dataset directory, for `satzoo evaluate`.
        create_data_module: Opens the data of a recipe, given its root directory and the model class.
        evaluate_run: Evaluates a trained model on that data module, given the run's name.
        calibrate_run: Calibrates a trained model on that data module, if the task has a calibration.
    """

    evaluate_directory: Callable[[EvaluationConfig], EvaluationResult]
    create_data_module: Callable[[Recipe, Path, type["ZooModel"]], DataModule[Any]]
    evaluate_run: Callable[["ZooModel", Any, str], Evaluation]
    calibrate_run: Callable[["ZooModel", Any], None] | None = None


def _create_scene_task(
    evaluator: SceneEvaluator, create_data_module: Callable[..., DataModule[Any]] = create_scene_module
) -> TaskSpec:
    return TaskSpec(
        partial(evaluate_scene_directory, evaluator),
        create_data_module,
        partial(evaluate_scene_run, evaluator),
    )


TASKS: dict[tuple[Task, DataKind], TaskSpec] = {
    ("translate", "paired"): _create_scene_task(evaluate_paired),
    ("translate", "unpaired"): _create_scene_task(evaluate_unpaired),
    ("splice", "single"): _create_scene_task(evaluate_inpainting),
    ("remove", "single"): _create_scene_task(evaluate_reconstruction, create_feature_module),
    ("find_objects", "boxes"): TaskSpec(evaluate_object_directory, create_object_module, evaluate_object_run),
    ("detect", "labelled"): TaskSpec(
        evaluate_forgery_directory, create_detection_module, evaluate_detection_run, calibrate_detection_run
    ),
}
