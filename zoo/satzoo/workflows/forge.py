"""`satzoo.forge`: generation of a labeled dataset of forged and pristine images."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from satzoo.artifacts.registry import find_model
from satzoo.datasets.forged import ForgedDataset
from satzoo.datasets.forged_manifest import ForgedManifest
from satzoo.datasets.registry import locate_dataset, read_dataset_info
from satzoo.datasets.tiling.staging import (
    find_completed_forged_dataset,
    open_staging_area,
)
from satzoo.evaluation.shortcuts import describe_shortcut_controls, run_shortcut_controls
from satzoo.inference.coverage import validate_coverage
from satzoo.rasters import ReadOptions, open_raster
from satzoo.rasters.display import RGB
from satzoo.rasters.writers.uniform import UniformWriter
from satzoo.synthesis.builder import SampleBuilder
from satzoo.synthesis.config import ForgeSettings, read_forge_settings
from satzoo.synthesis.crops import CropReader
from satzoo.synthesis.execution import SampleMapper, build_in_threads, build_missing_samples, build_on_cluster
from satzoo.synthesis.methods import ForgeryMethod, load_forgery_methods
from satzoo.synthesis.sources import SourceScene, find_source_scenes, split_source_scenes
from satzoo.synthesis.specs import create_sample_specs
from satzoo.utils.config import Overrides, parse_overrides
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest, compute_file_revision


def forge(
    config: str | Path,
    out: str | Path,
    *,
    data: str | Path | None = None,
    overrides: Overrides = (),
    generators: Mapping[str, Callable[..., Any]] | None = None,
    workers: int | None = None,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    ignore_coverage: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> dict[str, Any]:
    """Generate a dataset of forged and pristine images with masks. Repeating the call resumes the job.

    Args:
        config: Path of a YAML file, or the name of a bundled configuration such as `"forge_sentinel2"`.
        out: Output directory.
        data: Directory or name of the pristine scenes. Replaces `source` in the configuration.
        overrides: Configuration values, as a mapping or as `"KEY=VALUE"` strings.
        generators: Additional generators by name: Keras models, or functions of `(image, mask, seed)` that
            return an image. An entry of that name in the configuration can set `whole` and `train_weight`.
        workers: Thread count, by default the core count up to 8. The output does not depend on it.
        bands: Band names of the source files, in file order. Replaces the names in their metadata.
        scale: Factor from digital numbers to reflectance. Replaces the metadata.
        offset: Reflectance that is added after scaling. Replaces the metadata.
        ignore_coverage: Apply models to scenes whose bit depth or pixel size their cards do not cover.
        overwrite: Replace a different dataset in `out`. Only files that satzoo wrote are deleted.
        scheduler: The address of a Dask scheduler whose workers build the samples, instead of threads.

    Returns:
        A dict with `output` (the directory), `scores` (the tables `images` and `auc_of_shortcuts`),
        `skipped` (the reason for each unused scene) and `notes`.

    Raises:
        InputError: If the configuration or the scenes are invalid, or `out` contains a different dataset.

    Example:
        >>> result = satzoo.forge("forge_sentinel2", "datasets/forged", data="scenes", overrides=["seed=1"])
        >>> image_counts = result["scores"]["images"]["test"]
    """
    if scheduler is not None and workers is not None:
        raise InputError("--workers counts local threads, so it cannot be combined with --scheduler.")
    output_directory, options = Path(out), ReadOptions(bands, scale, offset)
    source_override = {} if data is None else {"source": str(data)}
    settings = read_forge_settings(config, parse_overrides(overrides) | source_override, generators)
    roots = [locate_dataset(source) for source in settings.source]
    for root in roots:
        if output_directory.resolve().is_relative_to(root.resolve()):
            raise InputError(f"{out} is inside the source directory {root}. Choose another output directory.")
    sources = find_source_scenes(roots, settings, options)
    load_methods = partial(load_forgery_methods, settings, sources.bands, sources.is_8_bit, generators)
    methods = load_methods()
    job = _compute_job_digest(settings, options, sources.scenes, methods)
    if completed_manifest := find_completed_forged_dataset(output_directory, job, overwrite):
        return _summarize_dataset(output_directory, completed_manifest)

    split = split_source_scenes(sources.scenes, settings)
    specs, spec_notes = create_sample_specs(settings, split.regions, methods)
    used_names = {spec.method.name for spec in specs if spec.method}
    used_methods = [method for method in methods if method.name in used_names]
    if not ignore_coverage:
        _validate_model_coverage(used_methods, split.regions, options)
    records = {method.name: method.create_record(roots) for method in used_methods}
    notes = [*split.notes, *spec_notes]
    if leaking_names := [name for name, record in records.items() if record.saw_test_scenes]:
        notes.append(
            f"The test scenes are in the training data of {', '.join(leaking_names)}. Use other scenes."
        )
    source_description = " and ".join(read_dataset_info(root).description for root in roots)
    zooms = (1, *((settings.postprocessing and settings.postprocessing.resize) or ()))
    resolutions = [
        round(scene.resolution / zoom, 3) for scene in split.regions if scene.resolution for zoom in zooms
    ]
    reader = CropReader(sources.bands, options, settings.render_sources)
    writer = UniformWriter(sources.bands, np.dtype("uint8" if sources.is_8_bit else "uint16"))
    if settings.postprocessing and settings.postprocessing.true_color:
        writer = UniformWriter(RGB, np.dtype("uint8"))

    with open_staging_area(output_directory, job, overwrite) as staging:
        builder = SampleBuilder(settings, reader, writer, staging.directory)
        build_samples: SampleMapper = partial(build_in_threads, builder, workers)
        if scheduler is not None:
            build_samples = partial(
                build_on_cluster, builder, scheduler, split.regions, methods, load_methods
            )
        manifest = ForgedManifest(
            description=f"{settings.description or 'forged and pristine images'}, from {source_description}",
            terms="; ".join(sorted({scene.license for scene in split.regions})),
            job=job,
            settings=settings.model_dump(mode="json"),
            bands=tuple(writer.bands),
            dtype=writer.dtype.name,
            metres=(min(resolutions), max(resolutions)) if resolutions else None,
            generators=records,
            skipped=sources.skipped | split.skipped,
            notes=notes,
            samples=build_missing_samples(specs, build_samples, staging),
        )
        dataset = ForgedDataset(staging.directory, manifest.samples, manifest.bands)
        manifest.controls = run_shortcut_controls(dataset, dataset.evaluation_split)
        staging.publish_dataset(manifest)
    return _summarize_dataset(output_directory, manifest)


def _compute_job_digest(
    settings: ForgeSettings,
    options: ReadOptions,
    scenes: Sequence[SourceScene],
    methods: Sequence[ForgeryMethod],
) -> str:
    model_paths = [
        find_model(method.settings.model)
        for method in methods
        if method.settings.model and not method.revision
    ]
    memory_revisions = [method.revision for method in methods if method.revision]
    annotation_paths = [scene.objects.source for scene in scenes if scene.objects is not None]
    revision = compute_file_revision(*model_paths, *annotation_paths, *(scene.path for scene in scenes))
    return compute_digest(settings, options, revision, *settings.list_extra_values(), *memory_revisions)


def _validate_model_coverage(
    methods: Sequence[ForgeryMethod], scenes: Sequence[SourceScene], options: ReadOptions
) -> None:
    """Raise InputError if a model's card does not cover one of its source scenes after rescaling."""
    for scene in scenes:
        cards = [method.predictor.card for method in methods if method.predictor and method.applies_to(scene)]
        if cards:
            with open_raster(scene.path, options) as raster:
                for card in cards:
                    validate_coverage(card, raster, zoom=scene.zoom)


def _summarize_dataset(output_directory: Path, manifest: ForgedManifest) -> dict[str, Any]:
    tables = {"images": manifest.count_samples(), "auc_of_shortcuts": manifest.controls}
    return {
        "output": str(output_directory),
        "scores": {title: table for title, table in tables.items() if table},
        "skipped": manifest.skipped,
        "notes": manifest.notes + describe_shortcut_controls(manifest.controls),
    }
