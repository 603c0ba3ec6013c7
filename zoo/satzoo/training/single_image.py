"""Training a removal model on the image that it will edit."""

import hashlib
import logging
import shutil
import time
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np
from scipy.spatial import KDTree

from satzoo.artifacts.card import ImageryCoverage
from satzoo.backend.tensorflow_process import require_tensorflow
from satzoo.data.batches import RowBatchSource
from satzoo.data.features import TILE_SIZE
from satzoo.data.samplers.features import FeatureSampler, FeatureTiles, create_feature_tile
from satzoo.datasets.registry import DatasetInfo
from satzoo.inference.removal.plan import RemovalPlan
from satzoo.models import ZooModel
from satzoo.rasters import Pixels, tile_windows
from satzoo.training.checkpoint import RunState
from satzoo.training.distribution import create_single_device_context
from satzoo.training.export import get_card_metadata, publish_models
from satzoo.training.factory import create_initialized_model, resolve_model_config
from satzoo.training.loop import run_training
from satzoo.training.recipe import Recipe
from satzoo.training.run import RunDirectory
from satzoo.training.warm_start import merge_inherited_terms
from satzoo.utils.errors import InputError
from satzoo.utils.feature_kinds import requires_labels

MAX_TILE_COUNT = 36

logger = logging.getLogger(__name__)


def train_on_image(
    recipe: Recipe,
    plan: RemovalPlan,
    source: Path,
    bands: Sequence[str | None],
    parent_directory: Path,
    keep: Path | None = None,
    coverage: ImageryCoverage | None = None,
) -> ZooModel:
    """Train a removal model on the tiles of `source` that are nearest to the region of `plan`.

    Until training ends, its checkpoint is in a hidden directory in `parent_directory`, so the same call
    resumes it. If `keep` is given, the model is exported there, with `coverage` on its card.
    """
    start_time = time.monotonic()
    recipe = resolve_model_config(recipe)
    if not (feature_kind := recipe.model.get("features")):
        raise InputError(
            f"The recipe {recipe.name} has no model.features, so it trains no removal model. "
            "Use a recipe such as pix2pixhd_removal."
        )
    if requires_labels(feature_kind) and plan.target.labels is None:
        raise InputError(f"model.features={feature_kind} requires labels. Pass --annotations and --class.")
    if keep is not None:
        require_tensorflow("--keep")
    tiles = _read_nearest_tiles(plan, feature_kind)
    crop_size = min(recipe.data.crop, max(min(tile.valid.shape) for tile in tiles))
    sampler = FeatureSampler(FeatureTiles(source, tuple(bands), tiles), crop_size)
    train_source = RowBatchSource([sampler], recipe.train.seed, range(recipe.train.batch_size))
    train_source.get_batch(0)  # Too few valid pixels raise here, before a directory is created.

    info = merge_inherited_terms(DatasetInfo(description=f"the single image {source.name}"), recipe)
    digest = _compute_job_digest(recipe, tiles)
    initial_state = RunState(
        recipe=recipe, bands=tuple(bands), data=info, data_digest=digest, coverage=coverage
    )
    context, model = create_single_device_context(), create_initialized_model(recipe, bands)
    run = RunDirectory(parent_directory / f".training-{digest[:16]}")
    logger.info(f"Training {type(model).__name__} on {info.description}, {recipe.train.steps:,} steps.")
    with run.acquire_lock():
        state = run.start_or_resume(initial_state, overwrite=False)
        run_training(model, state, train_source, None, run.checkpoint_path, context, start_time)
        if not state.is_complete:
            raise InputError(
                f"Training reached train.max_seconds={recipe.train.max_seconds:g} at step {state.step} of "
                f"{recipe.train.steps}. Run the same command again to resume."
            )
        if keep is not None:
            logger.info(
                f"Exported the model to {publish_models({keep: model}, **get_card_metadata(state))[0]}."
            )
    shutil.rmtree(run.path)
    return model


def _compute_job_digest(recipe: Recipe, tiles: Sequence[Pixels]) -> str:
    digest = hashlib.sha256(recipe.model_dump_json(exclude={"train": {"max_seconds"}}).encode())
    for tile in tiles:
        digest.update(tile.reflectance.tobytes())
    return digest.hexdigest()


def _read_nearest_tiles(plan: RemovalPlan, feature_kind: str) -> list[Pixels]:
    """Return all tiles of a small image or, of a large scene, those in and around the edited region."""
    windows = list(tile_windows(plan.grid.height, plan.grid.width, TILE_SIZE))
    offsets = np.array([(window.row_off, window.col_off) for window in windows])
    is_edited = np.array([plan.background.read(window).any() for window in windows])
    indices_by_distance = np.argsort(KDTree(offsets[is_edited]).query(offsets)[0], kind="stable")
    tiles = ((windows[index], plan.read(windows[index])) for index in indices_by_distance)
    valid_tiles = islice(((window, pixels) for window, pixels in tiles if pixels.valid.any()), MAX_TILE_COUNT)
    labels = plan.target.labels or ()
    return [create_feature_tile(pixels, feature_kind, labels, window) for window, pixels in valid_tiles]
