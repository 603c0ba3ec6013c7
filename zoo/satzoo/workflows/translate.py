"""`satzoo.translate`: season or land-cover transfer of scenes."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from satzoo.artifacts.predictors import ModelLike, Predictor
from satzoo.batch.paths import Sources
from satzoo.inference.translation import translate_file
from satzoo.inference.windows import DEFAULT_WINDOW_SIZE
from satzoo.rasters import ReadOptions
from satzoo.workflows.edit_batch import EditJob, EditResult, EditScene, run_edit


def translate(
    model: ModelLike,
    source: Sources,
    output: str | Path,
    *,
    mask: str | Path | None = None,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    window_size: int = DEFAULT_WINDOW_SIZE,
    ignore_coverage: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
    on_result: Callable[[EditResult], None] | None = None,
) -> Path | list[EditResult]:
    """Write a copy of a scene in which the model's bands are translated to another season or land cover.

    A model with its own `target_bands` writes those bands instead, on the grid of the scene. In a batch,
    a scene that fails does not stop the others, and repeating the call skips finished scenes.

    Args:
        model: A translator: a bundled model's name, an export path, or a Keras model.
        source: The path or URL of a scene of any size. For a batch: a directory, an S3 prefix, or a sequence.
        output: The output GeoTIFF or PNG path. For a batch, a directory.
        mask: A mask raster or GeoJSON file. If given, only the pixels inside it change. For a batch, it can
            be a directory of masks that are named after the scenes.
        bands: The file's band names in order. Overrides its metadata.
        scale: Reflectance per digital number. Overrides the file's metadata.
        offset: Reflectance added after scaling. Overrides the file's metadata.
        window_size: The window size in pixels. It affects memory use, not the result.
        ignore_coverage: Whether to accept a bit depth or pixel size that the model's card does not cover.
        overwrite: Whether to replace existing outputs, and to process a finished batch again.
        scheduler: The address of a Dask scheduler whose workers process the scenes.
        on_result: Receives each result of a batch as soon as it is ready. The returned list is then empty.

    Returns:
        For one scene, the path `output`. For a batch, one dict per scene, with the keys `path`, `output` and
        `error`.

    Example:
        >>> satzoo.translate("summer_to_winter", "summer.tif", "winter.tif")
        >>> results = satzoo.translate("summer_to_winter", "summer/", "winter/")
    """
    edit_scene = partial(_translate_scene, window_size=window_size, ignore_coverage=ignore_coverage)
    job = EditJob("translate", model, edit_scene, (), ReadOptions(bands, scale, offset), overwrite)
    result = run_edit(job, source, output, mask, None, scheduler, on_result)
    return result if isinstance(result, list) else Path(output)


def _translate_scene(predictor: Predictor, files: EditScene, **keywords: Any) -> EditResult:
    translate_file(predictor, files.path, files.output, mask=files.mask, **keywords)
    return {}
