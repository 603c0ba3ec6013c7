"""The stage after training: calibration, evaluation, report and export, all from the checkpoint.

It needs the TensorFlow backend, but not the process or the machine that trained.
"""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from satzoo.data.module import DataModule
from satzoo.evaluation.tasks import TASKS
from satzoo.models import METHODS, ZooModel
from satzoo.reports.contents import Evaluation
from satzoo.reports.page import write_report
from satzoo.reports.pictures import plot_loss_curves
from satzoo.training.checkpoint import RunState, restore_checkpoint, save_checkpoint
from satzoo.training.export import QuantizationConfig, get_card_metadata, publish_models
from satzoo.training.factory import create_model, resolve_task
from satzoo.training.recipe import Recipe, format_recipe_yaml, strip_recipe_paths
from satzoo.training.run import RunDirectory

logger = logging.getLogger(__name__)


def create_data_module(recipe: Recipe, root: Path) -> DataModule[Any]:
    """Return the data module of the resolved `recipe` for the dataset in `root`."""
    return TASKS[resolve_task(recipe)].create_data_module(recipe, root, METHODS[recipe.model["type"]])


def finalize_run(
    run: RunDirectory,
    state: RunState,
    module: DataModule[Any],
    output_directory: Path,
    quantization: QuantizationConfig | None = None,
    limits: Sequence[str] = (),
) -> dict[str, Any]:
    """Calibrate, evaluate and export the checkpoint of `run`, and write its report and metrics.

    The caller holds the lock of `run`. `state` is the checkpoint's, and `module` is its training data.

    Returns:
        The contents of metrics.json.
    """
    logger.info("Evaluating and exporting.")
    run.validate_ownership()
    model, task = load_run_model(run, state), TASKS[resolve_task(state.recipe)]
    has_validation = module.validation_data is not None
    if task.calibrate_run and has_validation:
        task.calibrate_run(model, module)
        save_checkpoint(run.checkpoint_path, state, model)  # Later exports start from it.
    evaluation = task.evaluate_run(model, module, state.recipe.run_name)
    if not has_validation:
        evaluation.scores.clear()
        evaluation.notes = ["No data was held out, so there are no scores. The images show training data."]
    _write_run_report(run, state, model, evaluation, has_validation)
    exports = publish_run(model, state, evaluation.scores, output_directory, quantization, limits)
    metrics = summarize_progress(state) | {
        "scores": evaluation.scores,
        "notes": evaluation.notes,
        "exports": [path.relative_to(output_directory).as_posix() for path in exports],
        "history": state.history,
    }
    run.write_metrics(metrics)
    return metrics


def summarize_progress(state: RunState) -> dict[str, Any]:
    """Return the step count and the timings of a run."""
    return {"steps": state.step} | state.model_dump(
        include={"seconds", "startup_seconds", "data_wait_seconds"}
    )


def load_run_model(run: RunDirectory, state: RunState) -> ZooModel:
    """Return the compiled model in the checkpoint of `run`, whose state is `state`."""
    model = create_model(state.recipe, state.bands, state.band_mapping)
    restore_checkpoint(run.checkpoint_path, model)
    return model


def publish_run(
    model: ZooModel,
    state: RunState,
    scores: dict[str, Any] | None,
    output_directory: Path,
    quantization: QuantizationConfig | None = None,
    limits: Sequence[str] = (),
) -> list[Path]:
    """Publish the models of a run under `output_directory/exported/`. `limits` replaces the recipe's."""
    models = {
        output_directory / "exported" / (state.recipe.run_name + suffix): export_model
        for suffix, export_model in model.get_export_models().items()
    }
    metadata = get_card_metadata(state) | {"scores": scores or None, "limits": limits or state.recipe.limits}
    return publish_models(models, quantization, **metadata)


def _write_run_report(
    run: RunDirectory, state: RunState, model: ZooModel, evaluation: Evaluation, has_validation: bool
) -> None:
    training_summary = f"{state.step:,} steps in {state.seconds:,.0f} s"
    metadata = {
        "Model": type(model).__name__,
        "Trained on": state.data.description,
        "Terms": state.data.terms,
        "Training": ", ".join(filter(None, [training_summary, state.precision, state.backend])),
        "Evaluated on": "the validation split, held out by location" if has_validation else "nothing",
    }
    write_report(
        run.report_path,
        state.recipe.run_name,
        metadata,
        evaluation,
        losses=plot_loss_curves(state.history),
        recipe=format_recipe_yaml(strip_recipe_paths(state.recipe)),
        overwrite=True,
    )
