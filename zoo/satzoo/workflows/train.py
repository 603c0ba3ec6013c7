"""`satzoo.train`: from a recipe to a trained, evaluated and exported model."""

import logging
import shlex
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from satzoo.artifacts.card import ImageryCoverage
from satzoo.backend.distribution import DistributionContext
from satzoo.backend.tensorflow_process import (
    call_with_tensorflow,
    is_tensorflow_installed,
)
from satzoo.bands import BandMapping
from satzoo.data.features import FeatureDataModule
from satzoo.data.module import DataModule
from satzoo.data.scenes import SceneDataModule
from satzoo.datasets.band_reader import open_scene
from satzoo.datasets.registry import locate_dataset, read_dataset_info
from satzoo.datasets.scene_dataset import SceneDataset
from satzoo.inference.coverage import measure_coverage
from satzoo.rasters import Raster
from satzoo.training.checkpoint import RunState, compute_data_digest
from satzoo.training.distribution import create_distribution_context
from satzoo.training.factory import apply_dataset_spec, create_model, resolve_model_config
from satzoo.training.loop import run_training
from satzoo.training.recipe import load_recipe
from satzoo.training.run import RunDirectory, claim_run, serialize_run_identity
from satzoo.training.tensorboard import open_tensorboard_log
from satzoo.training.warm_start import load_initial_weights, merge_inherited_terms
from satzoo.utils.config import Overrides, parse_overrides
from satzoo.utils.errors import InputError
from satzoo.workflows.finalize import create_data_module, finalize_run, summarize_progress

if TYPE_CHECKING:
    import tensorflow as tf

COVERAGE_SCENE_COUNT = 64

logger = logging.getLogger(__name__)


def train(
    recipe: str | Path,
    *,
    data: str | Path | None = None,
    out: str | Path = ".",
    overrides: Overrides = (),
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    tensorboard: str | Path | None = None,
    overwrite: bool = False,
    strategy: "tf.distribute.Strategy | None" = None,
) -> dict[str, Any]:
    """Train, evaluate and export a model. The same call resumes an interrupted run.

    Args:
        recipe: A YAML file, or the name of a bundled recipe.
        data: A directory or dataset name that replaces the recipe's `data.source`.
        out: The directory in which `runs/NAME/` and `exported/NAME/VERSION/` are written.
        overrides: Changes to the recipe, as `{"train.steps": 10}` or `["train.steps=10"]`.
        bands: The band names of files whose metadata lacks them, in order.
        scale: The reflectance per stored unit of such files.
        offset: The value added to such files after scaling.
        tensorboard: A log directory for TensorBoard. The losses are written to its subdirectory `NAME/`.
        overwrite: Restart a run of the same name. Only files that satzoo wrote are replaced.
        strategy: TensorFlow only. Defaults to the TF_CONFIG cluster, or else the local GPUs or the CPU.

    Returns:
        A dict with `status`, `steps`, timings, `scores`, `notes`, `run`, `report` and `exports`. `status` is
        "finished"; "paused" if `train.max_seconds` ran out; or "trained" if the export awaits TensorFlow.

    Example:
        >>> satzoo.train("pix2pix_alps", overrides={"train.steps": 100})["exports"]
        ['exported/pix2pix_alps/1']
    """
    start_time = time.monotonic()
    options = {"source": data and str(data), "read.bands": bands, "read.scale": scale, "read.offset": offset}
    option_overrides = {f"data.{key}": value for key, value in options.items() if value is not None}
    config = resolve_model_config(load_recipe(recipe, parse_overrides(overrides) | option_overrides))
    root = locate_dataset(config.data.source)
    info = merge_inherited_terms(read_dataset_info(root), config)
    logger.info(f"{config.run_name}: training on {info.description}.")
    context = create_distribution_context(config.train.batch_size, strategy)
    module = create_data_module(config, root)
    spec, band_mapping = module.spec, _get_band_mapping(module)
    if band_mapping:
        logger.info(f"Translating {band_mapping}.")
    initial_state = RunState(
        recipe=apply_dataset_spec(config, spec),
        bands=spec.band_names,
        band_mapping=band_mapping,
        data=info,
        data_digest=compute_data_digest(module.list_paths()),
        coverage=_measure_generator_coverage(module),
    )
    with context.translate_cluster_errors():
        return _run_job(context, initial_state, module, Path(out), tensorboard, overwrite, start_time)


def _run_job(
    context: DistributionContext,
    initial_state: RunState,
    module: DataModule[Any],
    output_directory: Path,
    log_directory: str | Path | None,
    overwrite: bool,
    start_time: float,
) -> dict[str, Any]:
    """Every worker calls this and gets the same result. Only the chief accesses `output_directory`."""
    recipe = initial_state.recipe
    if not context.is_equal_on_all_workers(serialize_run_identity(initial_state)):
        raise InputError("The TF_CONFIG workers differ in recipe or data. Run the same command on each.")
    with context.enter_scope():
        model = create_model(recipe, initial_state.bands, initial_state.band_mapping)
    rows = context.get_local_rows(recipe.train.batch_size)
    sources = module.create_train_source(rows), module.create_validation_source(rows)
    for source in filter(None, sources):
        source.get_batch(0)  # Unreadable data raises here, before --overwrite deletes anything.

    with ExitStack() as stack:
        run_path = output_directory / "runs" / recipe.run_name
        run = RunDirectory(
            Path(context.run_on_chief(lambda: str(stack.enter_context(claim_run(run_path)).path)))
        )
        # A resumed run does not need the model of `train.start_from`, which may have changed.
        if overwrite or not context.run_on_chief(run.read_step):
            with context.enter_scope():
                load_initial_weights(model, recipe)
        state = RunState.model_validate_json(
            context.run_on_chief(lambda: run.start_or_resume(initial_state, overwrite).model_dump_json())
        )
        log_row = None
        if log_directory is not None and context.is_chief:
            log_row = stack.enter_context(
                open_tensorboard_log(Path(log_directory, run.path.name), state.history)
            )
        if not state.is_complete:
            devices = f" on {context.replica_count} devices" if context.replica_count > 1 else ""
            logger.info(
                f"{type(model).__name__} in {model.inner_dtype_policy}{devices}, "
                f"{recipe.train.steps:,} steps."
            )
            run_training(model, state, *sources, run.checkpoint_path, context, start_time, log_row)
        return context.run_on_chief(lambda: _conclude_job(run, state, module, output_directory))


def _conclude_job(
    run: RunDirectory, state: RunState, module: DataModule[Any], output_directory: Path
) -> dict[str, Any]:
    """Finalize the run if that is possible and still needed, and return the result of `train`."""
    if not state.is_complete:
        note = (
            f"Stopped at step {state.step:,} of {state.recipe.train.steps:,} by "
            f"train.max_seconds={state.recipe.train.max_seconds:g}. Run the same command again to resume."
        )
        return _create_partial_result("paused", run, state, note)
    metrics = run.read_metrics()
    if metrics and all((output_directory / path).is_dir() for path in metrics["exports"]):
        logger.info(
            "This run has finished. Extend it with --set train.steps=N, or restart it with --overwrite."
        )
    elif not is_tensorflow_installed():
        out_option = [] if output_directory == Path() else ["--out", str(output_directory)]
        note = (
            "Training has finished, but evaluation and export require TensorFlow. Where it is installed, "
            f"`{shlex.join(['satzoo', 'export', str(run.path), *out_option])}` completes the run; "
            "add --data DIR if the data has a different path there."
        )
        return _create_partial_result("trained", run, state, note)
    else:
        metrics = call_with_tensorflow(finalize_run, run, state, module, output_directory)
    return {
        "status": "finished",
        **{key: value for key, value in metrics.items() if key != "history"},
        "run": str(run.path),
        "report": str(run.report_path),
        "exports": [str(output_directory / path) for path in metrics["exports"]],
    }


def _create_partial_result(status: str, run: RunDirectory, state: RunState, note: str) -> dict[str, Any]:
    return {
        "status": status,
        **summarize_progress(state),
        "scores": {},
        "notes": [note],
        "exports": [],
        "run": str(run.path),
        "report": None,
    }


def _get_band_mapping(module: DataModule[Any]) -> BandMapping | None:
    """Return the bands of a paired dataset, unless both sides have the same reflectance bands."""
    mapping = module.train_data[0].band_mapping if isinstance(module, SceneDataModule) else None
    return None if mapping is None or mapping.preserves_bands else mapping


def _measure_generator_coverage(module: DataModule[Any]) -> ImageryCoverage | None:
    """Return the bit depth and pixel sizes of a sample of the training scenes of a generator."""
    if not isinstance(module, SceneDataModule | FeatureDataModule):
        return None
    dataset = module.train_data[0]
    if dataset.band_mapping and (_get_band_mapping(module) or dataset.options != dataset.target_options):
        # The targets are not imagery that the model reads.
        paths = [item.paths[0] for item in dataset.items]
    else:
        paths = module.list_paths()
    return measure_coverage(_open_scenes(paths[:: len(paths) // COVERAGE_SCENE_COUNT + 1], dataset))


def _open_scenes(paths: Sequence[Path], dataset: SceneDataset) -> Iterator[Raster]:
    for path in paths:
        with open_scene(path, dataset.band_sets[0], dataset.options) as scene:
            yield scene
