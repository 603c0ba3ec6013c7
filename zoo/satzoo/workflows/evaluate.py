"""`satzoo.evaluate`, which scores a model and a baseline on held-out data."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from satzoo.artifacts.predictors import ModelLike, open_predictor
from satzoo.datasets.forged import contains_forgeries
from satzoo.datasets.registry import locate_dataset
from satzoo.evaluation.directories import EvaluationConfig
from satzoo.evaluation.tasks import TASKS
from satzoo.rasters import ReadOptions, require_distinct_paths
from satzoo.reports.page import write_report
from satzoo.reports.tables import validate_table_path, write_score_tables
from satzoo.utils.errors import InputError
from satzoo.utils.paths import validate_output_path
from satzoo.utils.types import DataKind, Task


def evaluate(
    model: "ModelLike | Sequence[ModelLike]",
    data: str | Path,
    *,
    reference: str | Path | None = None,
    limit: int | None = None,
    outliner: "ModelLike | None" = "auto",
    robustness: bool = True,
    tsne: bool = False,
    kid: bool = False,
    imagenet_weights: str | Path | None = None,
    report: str | Path | None = None,
    table: str | Path | None = None,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Score `model` on the test split of `data`, else on its validation split, else on all of it.

    Args:
        model: A bundled model's name, an export or a Keras model. For forged and pristine images it may be a
            list, and may include any Keras model that outputs a score or a map, and directories of maps.
        data: A dataset directory, or the name of a bundled or downloaded dataset.
        reference: The data that the baseline is fitted on. Defaults to the training split of `data`, if any.
        limit: The maximum number of images to score. Large scenes are cut into images of 512 px.
        outliner: The model that refines a forgery detector's maps, as in `satzoo.detect`.
        robustness: Whether to score forgery detectors on degraded images too, such as after JPEG.
        tsne: Whether to add a t-SNE plot of ResNet-50 class probabilities to the report.
        kid: Whether to add the KID of a translator or a splicer from real imagery, on ResNet-50 features.
        imagenet_weights: A directory with the weights for `tsne` and `kid`. The default is Hugging Face.
        report: The path of an HTML report to write.
        table: The path of a `.csv`, `.md` or `.tex` file to write the scores to.
        bands: The band names of the files, in order. Overrides their metadata.
        scale: The factor from stored values to reflectance. Overrides the metadata.
        offset: The offset from scaled values to reflectance. Overrides the metadata.
        overwrite: Whether to replace an existing `report` or `table`.

    Returns:
        A dict with `model`, `data`, `scores` (by table, column and row) and `notes`, and for generative
        models also `reference`.

    Example:
        >>> result = satzoo.evaluate("summer_to_winter", "carpathians", report="scores.html")
        >>> mae = result["scores"]["summer_to_winter"]["model"]["mae"]
    """
    if tsne and not report:
        raise InputError("--tsne adds a plot to the report, so it requires --report FILE.html.")
    if limit is not None and limit < 1:
        raise InputError(f"limit must be at least 1, or None for all images. Received: limit={limit}.")
    if report:
        validate_output_path(Path(report), overwrite)
    if table:
        validate_table_path(Path(table), overwrite)
    require_distinct_paths(report, table)
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not models:
        raise InputError(f"Expected at least one model to evaluate. Received: model={model!r}.")
    task, data_kind = _infer_task(models, data)
    if task != "detect" and tsne:
        raise InputError(
            f"--tsne requires forged and pristine images, which {data} does not contain. Omit it."
        )
    if task != "detect" and outliner not in ("auto", "none", None):
        raise InputError(
            f"--outliner requires forged and pristine images, which {data} does not contain. Omit it."
        )
    if kid and (task not in ("translate", "splice") or open_predictor(models[0]).card.band_mapping):
        raise InputError(
            "--kid requires a model that splices, or translates within one set of bands. Omit it."
        )
    read_options = ReadOptions(bands, scale, offset)
    result = TASKS[task, data_kind].evaluate_directory(
        EvaluationConfig(
            models, data, reference, limit, read_options, outliner, robustness, tsne, kid, imagenet_weights
        )
    )
    evaluation = result.evaluation
    if table:
        write_score_tables(Path(table), evaluation, overwrite)
    if report:
        write_report(Path(report), result.model_name, result.report_metadata, evaluation, overwrite=overwrite)
    return {
        "model": result.model_name,
        **result.directories,
        "scores": evaluation.scores,
        "notes": evaluation.notes,
    }


def _infer_task(models: Sequence[Any], data: str | Path) -> tuple[Task, DataKind]:
    """Check the data first, because third-party models and predicted maps have no card."""
    if len(models) > 1 or contains_forgeries(locate_dataset(data)):
        return "detect", "labelled"
    card = open_predictor(models[0]).card
    if (card.task, card.data_kind) not in TASKS:
        raise InputError(
            f"`evaluate` does not support {card.name}: task={card.task}, data_kind={card.data_kind}."
        )
    return card.task, card.data_kind
