"""`satzoo.export` and `satzoo.export_run`: publishing a model, or the checkpoint of a run."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from satzoo.artifacts.card import Quantization
from satzoo.artifacts.loading import create_card, require_zoo_model
from satzoo.backend.runner import pack_batch
from satzoo.backend.tensorflow_process import call_with_tensorflow, require_tensorflow
from satzoo.data.module import DataModule
from satzoo.data.scenes import SceneDataModule
from satzoo.datasets.layouts import open_scene_dataset
from satzoo.datasets.registry import locate_dataset, read_dataset_info
from satzoo.models import ZooModel
from satzoo.training.checkpoint import RunState, compute_data_digest, read_run_state
from satzoo.training.export import QuantizationConfig, collect_batches, publish_models
from satzoo.training.recipe import ReadConfig, Recipe
from satzoo.training.run import RunDirectory
from satzoo.utils.errors import InputError
from satzoo.workflows.finalize import create_data_module, finalize_run, load_run_model, publish_run

QUANTIZATION_CROP_SIZE = 64
QUANTIZATION_BATCH_SIZE = 8

logger = logging.getLogger(__name__)


def export(
    model: ZooModel,
    folder: str | Path,
    *,
    training_data: str = "not stated",
    terms: str = "not stated",
    limits: str | Sequence[str] = (),
    quantize: Quantization | None = None,
    data: str | Path | Iterable[Any] | None = None,
    max_error: float | None = None,
) -> Path:
    """Publish `model` as the next version in a directory. On JAX, this runs TensorFlow in a subprocess.

    Args:
        model: One of `satzoo.models`.
        folder: The directory of the model's versions, such as `exported/mine`.
        training_data: A description of the training data, for the model card.
        terms: The license terms of that data, for the model card.
        limits: Known failure cases, for the model card.
        quantize: "float16" or "int8" adds a smaller TFLite file.
        data: What the quantized file is calibrated and measured on: a directory of input scenes, or
            batches as `fit` takes them.
        max_error: The largest accepted RMS error of the quantized file.

    Returns:
        The directory of the new version.

    Example:
        >>> satzoo.export(model, "exported/mine", terms="CC BY 4.0")
        PosixPath('exported/mine/1')
    """
    if quantize is None and (data is not None or max_error is not None):
        raise InputError(
            "`data` and `max_error` apply to quantization only. Add quantize='float16' or 'int8'."
        )
    quantization = None
    if quantize is not None:
        quantization = QuantizationConfig(quantize, *_collect_model_batches(model, data), max_error)
    metadata = {"training_data": training_data, "terms": terms, "limits": _convert_to_tuple(limits)}
    coverage = create_card(require_zoo_model(model)).coverage  # That of the export it was loaded from.
    return publish_models({Path(folder): model}, quantization, coverage=coverage, **metadata)[0]


def export_run(
    run: str | Path,
    out: str | Path = ".",
    *,
    limits: str | Sequence[str] = (),
    quantize: Quantization | None = None,
    data: str | Path | None = None,
    max_error: float | None = None,
    evaluate: bool = True,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
) -> list[Path]:
    """Publish the last checkpoint of a run, finished or not.

    A run that has taken all its steps but has no metrics, as after training without TensorFlow, is
    completed: it is also calibrated and evaluated, and gets its report.

    Args:
        run: The run directory, such as `runs/NAME`.
        out: The directory in which `exported/NAME/VERSION/` is written.
        limits: Known failure cases, for the model card. Defaults to the recipe's.
        quantize: "float16" or "int8" adds a smaller TFLite file.
        data: The path of the run's data, if it has moved. For quantization alone, any data of that layout.
        max_error: The largest accepted RMS error of the quantized file.
        evaluate: False skips the completion, so the export has no scores and no calibration.
        bands: The band names of files whose metadata lacks them, in order.
        scale: The reflectance per stored unit of such files.
        offset: The value added to such files after scaling.

    Returns:
        The directories of the new versions: two for CycleGAN, and otherwise one.

    Example:
        >>> satzoo.export_run("runs/pix2pix_alps", quantize="int8")
        [PosixPath('exported/pix2pix_alps/2')]
    """
    directory, output_directory = RunDirectory(Path(run)), Path(out)
    state = read_run_state(directory.checkpoint_path)
    require_tensorflow("Export")
    # A checkpoint of satzoo 0.7 has no `backend`, and is published as it is.
    should_finalize = evaluate and state.is_complete and state.backend and directory.read_metrics() is None
    if quantize is None and (max_error is not None or (data is not None and not should_finalize)):
        option = "--data" if max_error is None else "--max-error"
        raise InputError(f"For {run}, {option} applies to quantization only. Add --quantize float16 or int8.")
    read_options = {"bands": bands, "scale": scale, "offset": offset}
    read_overrides = {key: value for key, value in read_options.items() if value is not None}
    recipe = _replace_data_config(
        state.recipe, read=ReadConfig.model_validate(state.recipe.data.read.model_dump() | read_overrides)
    )
    quantization = None
    if quantize is not None:
        batches, description = _collect_run_batches(recipe, state, _locate_run_data(recipe, data))
        quantization = QuantizationConfig(quantize, batches, description, max_error)
    arguments = output_directory, quantization, _convert_to_tuple(limits)
    if not should_finalize:
        return call_with_tensorflow(_publish_checkpoint, directory, *arguments)
    module = _open_training_data(recipe, state, data)
    with directory.acquire_lock():
        state = read_run_state(directory.checkpoint_path)
        metrics = call_with_tensorflow(finalize_run, directory, state, module, *arguments)
    logger.info(f"Completed the run. Its report is {directory.report_path}.")
    return [output_directory / path for path in metrics["exports"]]


def _publish_checkpoint(
    run: RunDirectory, output_directory: Path, quantization: QuantizationConfig | None, limits: Sequence[str]
) -> list[Path]:
    state, scores = read_run_state(run.checkpoint_path), (run.read_metrics() or {}).get("scores")
    return publish_run(load_run_model(run, state), state, scores, output_directory, quantization, limits)


def _locate_run_data(recipe: Recipe, data: str | Path | None) -> Path:
    if data is not None:
        return locate_dataset(data)
    try:
        return locate_dataset(recipe.data.source)
    except InputError:
        raise InputError(
            f"The run's data is not in {recipe.data.source}. Pass its path with --data."
        ) from None


def _open_training_data(recipe: Recipe, state: RunState, data: str | Path | None) -> DataModule[Any]:
    """Other data is rejected, because its validation split could overlap the training data."""
    root = _locate_run_data(recipe, data)
    module = create_data_module(recipe, root)
    if compute_data_digest(module.list_paths()) != state.data_digest:
        raise InputError(
            f"{root} differs from the data that the run was trained on, so its scores would not be valid. "
            "Pass the original with --data, or export without scores and calibration with --no-evaluate."
        )
    return module


def _collect_model_batches(
    model: ZooModel, data: str | Path | Iterable[Any] | None
) -> tuple[list[Any] | None, str]:
    """Return the batches to quantize `model` on, and their description."""
    if data is None:
        return None, "random noise"
    if not isinstance(data, str | Path):
        return collect_batches(data), "the given data"
    if require_zoo_model(model).task == "remove":
        raise InputError(f"{model.name} takes feature images, not scenes. Pass its batches as `data`.")
    root = locate_dataset(data)
    dataset = open_scene_dataset(root, model.band_names)
    module = SceneDataModule(
        [replace(dataset, band_mapping=create_card(model).band_mapping)],
        None,
        crop_size=QUANTIZATION_CROP_SIZE,
        batch_size=QUANTIZATION_BATCH_SIZE,
        flips="horizontal",
        seed=0,
    )
    return _collect_training_batches(module), read_dataset_info(root).description


def _collect_run_batches(recipe: Recipe, state: RunState, root: Path) -> tuple[list[Any], str]:
    """Return training batches of `recipe` from all of `root`, and their description."""
    bands = list(state.bands) if all(state.bands) and not state.band_mapping else recipe.data.bands
    recipe = _replace_data_config(recipe, bands=bands, validation_share=0)
    return _collect_training_batches(create_data_module(recipe, root)), read_dataset_info(root).description


def _collect_training_batches(module: DataModule[Any]) -> list[Any]:
    return collect_batches(map(pack_batch, map(module.create_train_source().get_batch, count())))


def _replace_data_config(recipe: Recipe, **changes: Any) -> Recipe:
    return recipe.model_copy(update={"data": recipe.data.model_copy(update=changes)})


def _convert_to_tuple(limits: str | Sequence[str]) -> tuple[str, ...]:
    return (limits,) if isinstance(limits, str) else tuple(limits)
