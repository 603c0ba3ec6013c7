"""Evaluation on a data directory: selection of the split, and the metadata of the report."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from satzoo.artifacts.card import Card
from satzoo.artifacts.predictors import ModelLike, open_predictor
from satzoo.datasets.forged import open_forged
from satzoo.datasets.layouts import (
    find_domain_directories,
    find_split_directories,
    open_domain_datasets,
    resolve_data_directories,
    select_layout_domains,
)
from satzoo.datasets.registry import locate_dataset, read_dataset_info
from satzoo.evaluation.data import EvaluationData
from satzoo.evaluation.detection import evaluate_detectors
from satzoo.evaluation.objects import evaluate_object_detector, open_labeled_images
from satzoo.rasters import ReadOptions
from satzoo.reports.contents import Evaluation
from satzoo.utils.errors import InputError
from satzoo.utils.paths import format_report_path, strip_directories
from satzoo.utils.stderr import start_backend_quietly

SceneEvaluator = Callable[[ModelLike, EvaluationData], Evaluation]


@dataclass(frozen=True)
class EvaluationConfig:
    """The arguments of `satzoo.evaluate`."""

    models: Sequence[Any]
    data: str | Path
    reference: str | Path | None
    limit: int | None
    read_options: ReadOptions
    outliner: "ModelLike | None"
    robustness: bool
    tsne: bool
    kid: bool
    imagenet_weights: str | Path | None


class EvaluationResult(NamedTuple):
    """An evaluation with its provenance."""

    model_name: str
    evaluation: Evaluation
    report_metadata: dict[str, object]  # Contains no absolute path.
    directories: dict[str, list[str]]  # The `data` and `reference` keys of the JSON result.


def evaluate_scene_directory(evaluator: SceneEvaluator, config: EvaluationConfig) -> EvaluationResult:
    """Evaluate a generative model with `evaluator`."""
    (model,), root = config.models, locate_dataset(config.data)
    card = open_predictor(model).card
    mapping = card.resolve_band_mapping()
    domains = select_layout_domains(root, card.domains, mapping.source, mapping.target)
    test_directories = resolve_data_directories(root, domains, "test", "validation")
    if config.reference is not None:
        reference_root = locate_dataset(config.reference)
        reference_domains = select_layout_domains(
            reference_root, card.domains, mapping.source, mapping.target
        )
        reference_directories = resolve_data_directories(reference_root, reference_domains, "train")
    else:
        reference_directories = find_split_directories(root, domains, "train") or test_directories
    open_datasets = partial(
        open_domain_datasets,
        data_kind=card.data_kind,
        reverse=card.reverse,
        bands=mapping.source,
        target_bands=mapping.target,
        options=config.read_options,
    )
    data = EvaluationData(open_datasets(test_directories), open_datasets(reference_directories), config.limit)
    realism_table = {}
    if config.kid:  # First, so that missing ImageNet weights raise before the slow evaluation.
        start_backend_quietly()
        from satzoo.evaluation.realism import evaluate_realism  # Imports Keras.

        realism_data = data
        if len(domains) == 2 and not card.band_mapping:  # KID needs no pairs, so it includes unpaired scenes.
            open_unpaired = partial(open_datasets, data_kind="unpaired")
            realism_data = EvaluationData(
                open_unpaired(test_directories), open_unpaired(reference_directories), config.limit
            )
        realism_table["realism"] = evaluate_realism(
            open_predictor(model), realism_data, config.imagenet_weights
        )
    evaluation = evaluator(model, data)
    evaluation.scores |= realism_table
    if test_directories == find_domain_directories(root, domains):
        evaluation.notes.append(_describe_missing_split(config.data))
    if reference_directories == test_directories and card.task == "translate":
        evaluation.notes.append(
            "The baseline was fitted on the evaluation data, so its scores are optimistic. "
            "Pass the training data as --reference."
        )
    directories = {"data": [*map(str, test_directories)], "reference": [*map(str, reference_directories)]}
    return EvaluationResult(card.name, evaluation, _describe_model(card, root, test_directories), directories)


def evaluate_object_directory(config: EvaluationConfig) -> EvaluationResult:
    """Evaluate an object detector on annotated images."""
    predictor, root = open_predictor(config.models[0]), locate_dataset(config.data)
    card, (directory,) = predictor.card, resolve_data_directories(root, (), "test", "validation")
    dataset = open_labeled_images(card, directory, config.read_options)
    evaluation = evaluate_object_detector(predictor, dataset, config.limit)
    if directory == root:
        evaluation.notes.append(_describe_missing_split(config.data))
    metadata = _describe_model(card, root, [directory])
    return EvaluationResult(card.name, evaluation, metadata, {"data": [str(directory)]})


def evaluate_forgery_directory(config: EvaluationConfig) -> EvaluationResult:
    """Evaluate one or more forgery detectors on forged and pristine images."""
    if config.reference is not None:
        raise InputError(
            "--reference does not apply to forgery detectors, whose controls use --data. Omit it."
        )
    dataset, charts = open_forged(locate_dataset(config.data), config.read_options), []
    if config.tsne:  # First, so that missing ImageNet weights raise before the slow evaluation.
        start_backend_quietly()
        from satzoo.evaluation.embedding import plot_tsne  # Imports Keras.

        charts.append(plot_tsne(dataset, config.limit, config.imagenet_weights))
    evaluation = evaluate_detectors(
        config.models,
        dataset,
        dataset.evaluation_split,
        limit=config.limit,
        robustness=config.robustness,
        outliner=config.outliner,
    )
    evaluation.charts += charts
    info = read_dataset_info(dataset.root)
    metadata: dict[str, object] = {
        "Evaluated on": strip_directories(info.description, dataset.root),
        "Split": dataset.evaluation_split,
        "Terms": info.terms,
    }
    model_names = ", ".join(evaluation.scores["detection"])
    return EvaluationResult(model_names, evaluation, metadata, {"data": [str(dataset.root)]})


def _describe_missing_split(data: str | Path) -> str:
    return (
        f"{format_report_path(data)} has no test or validation split, so all of it was evaluated. "
        "The scores are valid only if the model was never trained on it."
    )


def _describe_model(card: Card, root: Path, directories: Sequence[Path]) -> dict[str, object]:
    paths = [format_report_path(directory, root.parent) for directory in directories]
    return {"Model": card.method, "Evaluated on": ", ".join(paths), "Trained on": card.training_data}
