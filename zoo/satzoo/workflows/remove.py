"""`satzoo.remove`: object removal with a model that is trained on the image or was exported earlier."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np

from satzoo.artifacts.predictors import ModelLike, Predictor, open_predictor
from satzoo.inference.coverage import measure_coverage, validate_coverage
from satzoo.inference.removal.plan import RemovalPlan, plan_removal
from satzoo.inference.removal.targets import Box, create_removal_target
from satzoo.inference.windows import list_scene_windows
from satzoo.rasters import (
    AlteredWriter,
    BandWriter,
    Provenance,
    Raster,
    ReadOptions,
    open_raster,
    require_distinct_paths,
    write_altered_with_mask,
)
from satzoo.training.recipe import Recipe, load_recipe
from satzoo.utils.config import Overrides, parse_overrides
from satzoo.utils.errors import InputError, validate_seed
from satzoo.utils.feature_kinds import requires_labels
from satzoo.utils.paths import create_directory
from satzoo.utils.progress import track_progress
from satzoo.utils.stderr import start_backend_quietly

DEFAULT_RECIPE = "pix2pixhd_removal"
MIN_TRAINING_SIZE = 24  # pixels

logger = logging.getLogger(__name__)


def remove(
    source: str | Path,
    output: str | Path,
    *,
    boxes: Sequence[Box] = (),
    mask: str | Path | None = None,
    annotations: str | Path | None = None,
    classes: str | Sequence[str] = (),
    mask_out: str | Path | None = None,
    whole: bool = False,
    fill: Literal["borrow", "erase"] = "borrow",
    model: "ModelLike | None" = None,
    recipe: str | Path | None = None,
    overrides: Overrides = (),
    start_from: str | Path | None = None,
    keep: str | Path | None = None,
    seed: int = 0,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    ignore_coverage: bool = False,
    overwrite: bool = False,
) -> int:
    """Write a copy of an image without the selected objects and their shadows.

    Select the objects with exactly one of `boxes`, `mask`, or `annotations` with `classes`. Without `model`,
    a generator is first trained on the image. Bands that the model does not take are inpainted without it.

    Args:
        source: The input scene, or its URL.
        output: The output GeoTIFF or PNG path.
        boxes: Objects as (x0, y0, x1, y1) in pixels from the top-left corner.
        mask: Objects as a mask raster or GeoJSON file.
        annotations: A COCO, DOTA, iSAID or GeoJSON annotation file or directory.
        classes: The classes of `annotations` to remove.
        mask_out: A path for the ground-truth mask: 255 on the objects, their shadows and a margin.
        whole: Whether to regenerate the pixels outside that mask too.
        fill: "borrow" copies nearby texture into the mask (exemplar inpainting); "erase" fills it smoothly.
        model: An exported removal model, such as the bundled "remover". It requires no training. A splice
            model, such as a `DiffusionInpainter`, generates the background itself.
        recipe: The training recipe's name or path. The default is "pix2pixhd_removal".
        overrides: Recipe overrides, as a mapping or as "KEY=VALUE" strings.
        start_from: A model to fine-tune, for a quarter of the recipe's steps.
        keep: A directory to export the trained model to.
        seed: The random seed for inpainting and training.
        bands: The file's band names in order. Overrides its metadata.
        scale: Reflectance per digital number. Overrides the file's metadata.
        offset: Reflectance added after scaling. Overrides the file's metadata.
        ignore_coverage: Whether to accept a bit depth or pixel size that the card of `model` does not cover.
        overwrite: Whether to replace existing outputs.

    Returns:
        The number of pixels in the ground-truth mask.

    Example:
        >>> satzoo.remove("photo.png", "out.png", boxes=[(40, 60, 90, 95)], model="remover")
    """
    require_distinct_paths(mask, annotations, output, mask_out)
    copy_patches = parse_fill_mode(fill)
    if model is not None and (recipe or overrides or start_from or keep):
        raise InputError(
            "--model skips training, so it cannot be combined with --recipe, --set, --start-from or --keep."
        )
    pretrained = None if model is None else _open_pretrained_model(model, whole)
    inpainter = pretrained if pretrained and pretrained.card.task == "splice" else None
    settings = load_removal_recipe(recipe or DEFAULT_RECIPE, overrides, seed, start_from)
    with ExitStack() as stack:
        scene = stack.enter_context(open_raster(source, ReadOptions(bands, scale, offset)))
        model_bands, other_bands = _partition_bands(
            scene, pretrained.card.bands if pretrained else settings.data.bands
        )
        if pretrained and not ignore_coverage:
            validate_coverage(pretrained.card, scene)
        target = create_removal_target(scene, boxes, mask, annotations, classes)
        if pretrained and requires_labels(pretrained.card.features) and target.labels is None:
            raise InputError(
                f"--model {pretrained.card.name} renders from labels. Pass --annotations and --class."
            )
        provenance = Provenance(
            pretrained.card.name if pretrained else settings.name, seed, partial=not whole
        )
        writers = stack.enter_context(write_altered_with_mask(scene, output, mask_out, provenance, overwrite))
        all_bands = [*model_bands, *other_bands]
        read = partial(scene.read, bands=all_bands)
        plan = plan_removal(read, scene.grid, target, seed, copy_patches, len(model_bands), inpainter)
        predictor = pretrained or train_removal_model(
            scene, model_bands, plan, settings, Path(output).parent, keep
        )
        return _write_windows(plan, predictor, all_bands, whole, *writers)


def parse_fill_mode(fill: str) -> bool:
    """Return whether the `--fill` value selects exemplar inpainting."""
    if fill not in ("borrow", "erase"):
        raise InputError(f"`fill` must be 'borrow' or 'erase'. Received: fill={fill!r}.")
    return fill == "borrow"


def load_removal_recipe(
    recipe: str | Path, overrides: Overrides, seed: int, start_from: str | Path | None
) -> Recipe:
    """Return `recipe` with `seed` and `start_from` applied, and then `overrides`."""
    validate_seed(seed)
    settings: dict[str, Any] = {"train.seed": seed}
    if start_from is not None:  # Fine-tuning on one image needs fewer steps.
        step_count = load_recipe(recipe).train.steps // 4 + 1
        settings |= {"train.start_from": str(start_from), "train.steps": step_count}
    return load_recipe(recipe, settings | parse_overrides(overrides))


def train_removal_model(
    scene: Raster,
    band_indexes: Sequence[int],
    plan: RemovalPlan,
    recipe: Recipe,
    checkpoint_parent: Path,
    export_directory: str | Path | None = None,
) -> Predictor:
    """Train a model on `scene`. This is the only step of a removal that imports Keras."""
    if min(scene.height, scene.width) < MIN_TRAINING_SIZE:
        raise InputError(
            f"{scene.path} is {scene.width} x {scene.height} pixels, but training requires at least "
            f"{MIN_TRAINING_SIZE} in each dimension. Pass an exported --model."
        )
    if export_directory is not None:
        create_directory(export_directory := Path(export_directory))
    start_backend_quietly()
    from satzoo.training.single_image import train_on_image

    band_names = [scene.band_names[index] for index in band_indexes]
    coverage = measure_coverage([scene])
    model = train_on_image(
        recipe, plan, Path(str(scene.path)), band_names, checkpoint_parent, export_directory, coverage
    )
    return open_predictor(model)


def _open_pretrained_model(model: ModelLike, whole: bool) -> Predictor:
    predictor = open_predictor(model)
    if predictor.card.task != "splice":
        return open_predictor(predictor, task="remove")
    if whole:
        raise InputError(f"--model {predictor.card.name} generates only the removed region. Omit --whole.")
    return predictor


def _partition_bands(
    scene: Raster, model_band_names: Sequence[str | None] | None
) -> tuple[list[int], list[int]]:
    """Return the indexes of the model's bands (all if `model_band_names` is None) and of the other bands."""
    all_bands = range(len(scene.bands))
    model_bands = list(scene.find_bands(model_band_names) if model_band_names else all_bands)
    other_bands = [index for index in all_bands if index not in model_bands]
    if other_bands:
        logger.info(
            f"The model takes {len(model_bands)} of the {len(all_bands)} bands of {scene.path}. "
            "The others are inpainted without it."
        )
    return model_bands, other_bands


def _write_windows(
    plan: RemovalPlan,
    predictor: Predictor,
    band_indexes: Sequence[int],
    whole: bool,
    writer: AlteredWriter,
    mask_writer: BandWriter | None,
) -> int:
    pixel_count = 0
    for window in track_progress("Rendering", list_scene_windows(plan.grid, predictor)):
        mask = plan.background.read(window)
        pixel_count += int(np.count_nonzero(mask))
        if whole or mask.any():
            writer.write(
                window, band_indexes, plan.render_window(predictor, window, whole), None if whole else mask
            )
        else:
            writer.copy(window)
        if mask_writer:
            mask_writer.write(window, mask * 255)
    return pixel_count
