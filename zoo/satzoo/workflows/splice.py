"""`satzoo.splice`: replacement of regions of a scene with generated content."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from satzoo.artifacts.predictors import ModelLike, Predictor
from satzoo.batch.paths import Sources
from satzoo.datasets.annotations import Region, open_region
from satzoo.inference.coverage import validate_coverage
from satzoo.inference.inpainting import SceneInpainter
from satzoo.inference.windows import DEFAULT_WINDOW_SIZE, WindowReader
from satzoo.rasters import (
    Grid,
    Provenance,
    ReadOptions,
    open_raster,
    tile_windows,
    write_altered_with_mask,
)
from satzoo.utils.errors import InputError, validate_seed
from satzoo.utils.paths import OutputGroup
from satzoo.utils.progress import track_progress
from satzoo.workflows.edit_batch import EditJob, EditResult, EditScene, run_edit

DEFAULT_REGION_COUNT, MAX_REGION_COUNT = 3, 10_000
MIN_AREA, DEFAULT_AREA, MAX_AREA = 16, 2500, 1_000_000  # pixels per region


def splice(
    model: ModelLike,
    source: Sources,
    output: str | Path,
    *,
    mask: str | Path | None = None,
    mask_out: str | Path | None = None,
    regions: int | None = None,
    area: int | None = None,
    seed: int = 0,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    ignore_coverage: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
    on_result: Callable[[EditResult], None] | None = None,
) -> int | list[EditResult]:
    """Write a copy of a scene in which regions are replaced with generated content that fits their context.

    In a batch, a scene that fails does not stop the others, and repeating the call skips finished scenes.

    Args:
        model: A splice model: a bundled model's name, an export path, or a Keras model.
        source: The path or URL of a scene of any size. For a batch: a directory, an S3 prefix, or a sequence.
        output: The output GeoTIFF or PNG path. For a batch, a directory.
        mask: A mask raster or GeoJSON file of the region to replace. By default, watershed segments are used.
            For a batch, it can be a directory of masks that are named after the scenes.
        mask_out: A path for the ground-truth mask, which is 255 where replaced. For a batch, a directory.
        regions: Without `mask`, the number of segments to replace. The default is 3.
        area: Without `mask`, the approximate pixel count of each segment. The default is 2,500, or 1/30 of
            the scene if that is less.
        seed: The random seed for the segments and the generated content.
        bands: The file's band names in order. Overrides its metadata.
        scale: Reflectance per digital number. Overrides the file's metadata.
        offset: Reflectance added after scaling. Overrides the file's metadata.
        ignore_coverage: Whether to accept a bit depth or pixel size that the model's card does not cover.
        overwrite: Whether to replace existing outputs, and to process a finished batch again.
        scheduler: The address of a Dask scheduler whose workers process the scenes.
        on_result: Receives each result of a batch as soon as it is ready. The returned list is then empty.

    Returns:
        For one scene, the number of replaced pixels. For a batch, one dict per scene, with the keys `path`,
        `output`, `pixels_replaced` and `error`.

    Example:
        >>> satzoo.splice("igpt", "scene.tif", "forged.tif", mask_out="truth.tif", seed=7)
        >>> results = satzoo.splice("igpt", "scenes/", "forged/", mask_out="truth/")
    """
    if mask is not None and (regions, area) != (None, None):
        raise InputError("--mask defines the region, so it cannot be combined with --regions or --area.")
    if regions is not None and not 1 <= regions <= MAX_REGION_COUNT:
        raise InputError(f"--regions must be from 1 to {MAX_REGION_COUNT:,}. Received: {regions}.")
    if area is not None and not MIN_AREA <= area <= MAX_AREA:
        raise InputError(f"--area must be from {MIN_AREA} to {MAX_AREA:,} pixels. Received: {area}.")
    validate_seed(seed)
    edit_scene = partial(
        _splice_scene, regions=regions, area=area, seed=seed, ignore_coverage=ignore_coverage
    )
    job = EditJob(
        "splice", model, edit_scene, ["pixels_replaced"], ReadOptions(bands, scale, offset), overwrite
    )
    result = run_edit(job, source, output, mask, mask_out, scheduler, on_result)
    return result if isinstance(result, list) else result["pixels_replaced"]


def _splice_scene(
    predictor: Predictor,
    files: EditScene,
    *,
    regions: int | None,
    area: int | None,
    seed: int,
    ignore_coverage: bool,
    options: ReadOptions,
    overwrite: bool,
    group: OutputGroup | None,
) -> EditResult:
    source, output, mask, mask_out = files
    provenance = Provenance(predictor.card.name, seed, partial=True)
    with ExitStack() as stack:
        scene = stack.enter_context(open_raster(source, options))
        band_indexes, grid = scene.find_bands(predictor.card.bands), scene.grid
        if not ignore_coverage:
            validate_coverage(predictor.card, scene)
        writer, mask_writer = stack.enter_context(
            write_altered_with_mask(scene, output, mask_out, provenance, overwrite, group)
        )
        read = partial(scene.read, bands=band_indexes)
        region = _sample_region(read, grid, regions, area, seed) if mask is None else open_region(mask, grid)
        inpainter = SceneInpainter(predictor, read, grid, region, seed)
        for window in track_progress(
            "Splicing", list(tile_windows(grid.height, grid.width, DEFAULT_WINDOW_SIZE))
        ):
            generated, replaced = inpainter.inpaint_window(window)
            if generated is None:
                writer.copy(window)
            else:
                writer.write(window, band_indexes, generated, replaced)
            if mask_writer:
                mask_writer.write(window, replaced * 255)
        if not writer.pixels_altered:
            if mask is None:
                raise InputError(
                    f"{source} has no valid segment of the requested size. Pass a smaller --area."
                )
            raise InputError(
                f"{source} has no valid pixel inside --mask {mask}, so there is nothing to splice."
            )
    return {"pixels_replaced": writer.pixels_altered}


def _sample_region(read: WindowReader, grid: Grid, count: int | None, area: int | None, seed: int) -> Region:
    from satzoo.inference.watershed import select_regions  # Deferred: scikit-image imports slowly.

    count = DEFAULT_REGION_COUNT if count is None else count
    area = max(MIN_AREA, min(DEFAULT_AREA, grid.height * grid.width // 30)) if area is None else area
    return select_regions(read, grid, count, area, seed)
