"""`satzoo.detect`: forgery scores, probability maps and polygons for a batch of scenes."""

import json
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from satzoo.artifacts.predictors import ModelLike
from satzoo.batch.journal import open_cached_journal
from satzoo.batch.paths import Sources, parse_sources, validate_output_paths
from satzoo.batch.runner import ResultCollector, require_model_files, run_batch
from satzoo.inference.checks.names import select_checks
from satzoo.inference.detection.inputs import BandLists, SceneOpener, list_scene_inputs
from satzoo.inference.detection.ownership import HTML_TRAILER, JSON_TRAILER, JobOutput
from satzoo.inference.detection.polygons import GeoJson
from satzoo.inference.detection.processor import DetectionProcessor, DetectionScene, create_outcome
from satzoo.inference.detection.result import DetectionResult
from satzoo.inference.detection.runner import DetectionOptions
from satzoo.inference.detection.scan import DEFAULT_WINDOW_SIZE
from satzoo.rasters import Source, parse_source, require_distinct_paths
from satzoo.utils.paths import OutputGroup


def detect(
    sources: Sources,
    *,
    model: "ModelLike | None" = None,
    outliner: "ModelLike | None" = "auto",
    checks: str | Sequence[str] | None = None,
    reference: str | Path | None = None,
    map: str | Path | None = None,
    regions: str | Path | None = None,
    report: str | Path | None = None,
    bands: BandLists | None = None,
    scale: float | None = None,
    offset: float | None = None,
    window_size: int = DEFAULT_WINDOW_SIZE,
    overwrite: bool = False,
    scheduler: str | None = None,
    on_result: Callable[[DetectionResult], None] | None = None,
) -> list[DetectionResult]:
    """Score scenes for forgery, and optionally localize the forged regions.

    A scene that fails does not stop the others. Repeating a call on several scenes skips those that are
    finished, and replaces the unmodified outputs of the earlier call without `overwrite`.

    Args:
        sources: The path or URL of a scene, a directory, an S3 prefix, or a sequence of those.
        model: A calibrated detector. By default, the first bundled detector that covers each scene.
        outliner: The model that refines maps around candidate regions; it changes no scene's score.
            "auto" selects the refiner of a bundled detector, and None or "none" disables refinement.
        checks: Some of "detector", "copy-move" and "reference". By default, all that have their input.
        reference: A trusted image of the same area, in any format, to compare each scene with.
        map: A GeoTIFF path for the per-pixel probability of one scene, or a directory for several.
        regions: A GeoJSON path for the polygons with a probability of at least 0.5.
        report: An HTML path for all results, with file hashes and a viewer for the highest scores.
        bands: Band names in file order, or one such list per band count, as in
            `["red,green,blue,nir", "red,green,blue"]`. In a batch, other scenes use their metadata.
        scale: Reflectance per digital number. Overrides the files' metadata.
        offset: Reflectance added after scaling. Overrides the files' metadata.
        window_size: The window size in pixels. It affects memory use, not the result.
        overwrite: Whether to replace existing files that are not outputs of this same call, and to process
            a finished batch again.
        scheduler: The address of a Dask scheduler whose workers process the scenes.
        on_result: Receives each result as soon as it is ready. The returned list is then empty.

    Returns:
        One dict per scene, with the keys `path`, `score`, `forged`, `extent`, `jpeg_quality`, `sensitivity`,
        `reason`, `error`, `note`, `model`, `map` and `checks`. If `score` is None, `reason` explains why, and
        `error` is set if processing failed.

    Raises:
        InputError: An argument is invalid, or `sources` is the path of one scene and that scene fails.

    Example:
        >>> for result in satzoo.detect(["scene.tif", "incoming/"], map="maps/"):
        ...     print(result["path"], result["score"], result["reason"])
    """
    require_model_files(scheduler, model, outliner)
    source_paths = parse_sources(sources)
    inputs = list_scene_inputs(source_paths, map)
    summary_paths = [Path(path) for path in (regions, report) if path is not None]
    output_paths = [*summary_paths, *(item.map_path for item in inputs if item.map_path)]
    require_distinct_paths(*output_paths)
    validate_output_paths(output_paths, (item.path for item in inputs))
    is_one_scene = [item.path for item in inputs] == source_paths[:1]
    opener = SceneOpener(bands, scale, offset, allow_unlisted=not is_one_scene)
    options = DetectionOptions(
        model=model,
        outliner=outliner,
        opener=opener,
        checks=select_checks(checks, reference is not None, model is not None),
        reference=None if reference is None else parse_source(reference),
        window_size=window_size,
        overwrite=overwrite,
        collect_features=regions is not None,
        collect_report=report is not None,
    )
    processor = DetectionProcessor(options)
    runner = processor.runner
    create_output = partial(
        JobOutput, sources=source_paths, settings=runner.serialize_settings(opener.candidate_options)
    )

    features: dict[int, Sequence[GeoJson]] = {}  # By the index of the scene.
    html_report = None
    writers: list[tuple[JobOutput, Callable[[Path], None]]] = []
    if regions is not None:
        writers.append((create_output(Path(regions), JSON_TRAILER), partial(_write_features, features)))
    if report is not None:
        from satzoo.reports.detection_results import DetectionReport  # Deferred: Jinja imports slowly.

        html_report = DetectionReport(runner)
        writers.append((create_output(Path(report), HTML_TRAILER), html_report.write_html))
    runner.require_outside_scenes(summary_paths, inputs)
    for output, _ in writers:
        output.check_replaceable(overwrite)

    def update_scene(scene: DetectionScene) -> DetectionScene:
        return scene._replace(min_preview_score=html_report.min_preview_score) if html_report else scene

    collector = ResultCollector(on_result)
    scene_results = run_batch(
        [DetectionScene(scene_input) for scene_input in inputs],
        processor,
        partial(DetectionProcessor, options),
        journal=open_cached_journal(processor.digest) if processor.digest and not is_one_scene else None,
        overwrite=overwrite,
        scheduler=scheduler,
        raise_errors=is_one_scene and isinstance(sources, str | Source),
        update_scene=update_scene,
    )
    with closing(scene_results):
        for index, scene_result in scene_results:
            outcome = create_outcome(inputs[index], scene_result)
            if outcome.features:
                features[index] = outcome.features
            if html_report:
                html_report.add_scene(inputs[index], outcome)
            collector.add_result(index, outcome.result)

    with OutputGroup() as group:
        for output, write_content in writers:
            temporary_path = group.add_output(output.path, overwrite=output.check_replaceable(overwrite))
            write_content(temporary_path)
            output.append_trailer(temporary_path)
    return collector.list_results()


def _write_features(features_by_index: dict[int, Sequence[GeoJson]], path: Path) -> None:
    """Write a FeatureCollection without its closing brace, which the trailer adds."""
    features = [feature for index in sorted(features_by_index) for feature in features_by_index[index]]
    text = json.dumps({"type": "FeatureCollection", "features": features})
    path.write_text(text.removesuffix("}"), encoding="utf-8")
