"""What `translate` and `splice` share: editing one scene, or a batch into a directory."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from satzoo.artifacts.fingerprint import compute_predictor_digest
from satzoo.artifacts.predictors import ModelLike, open_predictor
from satzoo.batch.journal import OUTPUT_JOURNAL_NAME, Journal
from satzoo.batch.paths import (
    SceneOrigin,
    Sources,
    assign_output_paths,
    find_scenes,
    format_relative_source,
    get_relative_stem,
    is_file_target,
    is_one_scene,
    parse_sources,
    validate_output_paths,
)
from satzoo.batch.runner import OpenScene, ResultCollector, SceneResult, require_model_files, run_batch
from satzoo.datasets.band_reader import open_scene
from satzoo.rasters import ReadOptions, Source, require_distinct_paths
from satzoo.rasters.listing import RASTER_SUFFIXES
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest, compute_file_digest, compute_file_revision
from satzoo.utils.paths import OutputGroup, create_directory, validate_output_path

EditResult = dict[str, Any]

LOSSLESS_SUFFIXES = (".tif", ".tiff", ".png")
MASK_SUFFIXES = (*RASTER_SUFFIXES, ".geojson", ".json")


class EditScene(NamedTuple):
    """The files of one edit."""

    path: Source
    output: Path
    mask: Path | None
    mask_output: Path | None

    @property
    def output_paths(self) -> list[Path]:
        """The files that the edit writes."""
        return [*filter(None, (self.output, self.mask_output))]

    @property
    def key(self) -> str:
        """A digest of the paths, which stays the same if all files are moved together."""
        return compute_digest([path and format_relative_source(path, self.output.parent) for path in self])


@dataclass(frozen=True)
class EditJob:
    """The picklable settings of an edit.

    `edit_scene` has keyword arguments only. It is called with a predictor and an `EditScene`, and with the
    keywords `options`, `overwrite` and `group`. It returns the values of `detail_keys`.
    """

    task: str
    model: ModelLike
    edit_scene: partial[EditResult]
    detail_keys: Sequence[str]
    options: ReadOptions
    overwrite: bool


class _EditProcessor:
    """The `SceneProcessor` of an `EditJob`."""

    def __init__(self, job: EditJob) -> None:
        self._job, self._predictor = job, open_predictor(job.model, task=job.task)
        model_digest = compute_predictor_digest(self._predictor)
        self.digest = model_digest and compute_digest(model_digest, job.edit_scene.keywords, job.options)

    @contextmanager
    def open_scene(self, scene: EditScene) -> Iterator[OpenScene]:
        mapping = self._predictor.card.band_mapping
        with open_scene(scene.path, mapping.source if mapping else (), self._job.options) as raster:
            revision = raster.revision
        mask_revision = scene.mask and scene.mask.is_file() and compute_file_revision(scene.mask)
        yield OpenScene(revision and compute_digest(revision, mask_revision), partial(self._process, scene))

    def _process(self, scene: EditScene, replaceable_digests: Sequence[str | None]) -> SceneResult:
        """Also accept an existing output that equals the new one: a killed run may not have recorded it."""
        with OutputGroup() as group:
            details = self.edit_scene(scene, overwrite=True, group=group)
            for path, temporary_path in group.temporary_paths.items():
                if path.is_file() and not self._job.overwrite:
                    accepted_digests = (*replaceable_digests, compute_file_digest(temporary_path))
                    validate_output_path(path, overwrite=compute_file_digest(path) in accepted_digests)
        return SceneResult(details)

    def edit_scene(self, scene: EditScene, overwrite: bool, group: OutputGroup | None = None) -> EditResult:
        job = self._job
        return job.edit_scene(self._predictor, scene, options=job.options, overwrite=overwrite, group=group)


def run_edit(
    job: EditJob,
    sources: Sources,
    output: str | Path,
    mask: str | Path | None,
    mask_output: str | Path | None,
    scheduler: str | None,
    on_result: Callable[[EditResult], None] | None,
) -> EditResult | list[EditResult]:
    """Return the details of one scene, or the results of a batch. See `satzoo.splice` for the arguments."""
    require_distinct_paths(mask, output, mask_output)
    require_model_files(scheduler, job.model)
    source_list = parse_sources(sources)
    is_batch = not is_one_scene(sources)
    if is_batch:
        scenes = _list_scenes(source_list, output, mask, mask_output)
    else:
        scenes = [EditScene(source_list[0], Path(output), _to_path(mask), _to_path(mask_output))]
    processor, journal = _EditProcessor(job), None
    if not is_batch and scheduler is None:
        return processor.edit_scene(scenes[0], job.overwrite)
    if is_batch and not is_file_target(output):
        create_directory(Path(output))
        journal = Journal(Path(output, OUTPUT_JOURNAL_NAME, processor.digest)) if processor.digest else None
    else:
        for path in scenes[0].output_paths:
            validate_output_path(path, job.overwrite)

    create_processor = partial(_EditProcessor, job)
    scene_results = run_batch(
        scenes,
        processor,
        create_processor,
        journal=journal,
        overwrite=job.overwrite,
        scheduler=scheduler,
        raise_errors=not is_batch,
    )
    if not is_batch:
        return dict(scene_results)[0].value
    collector = ResultCollector(on_result)
    with closing(scene_results):
        for index, (details, error, _) in scene_results:
            paths = {"path": str(scenes[index].path), "output": None if error else str(scenes[index].output)}
            collector.add_result(
                index, paths | (details or dict.fromkeys(job.detail_keys)) | {"error": error}
            )
    return collector.list_results()


def _list_scenes(
    sources: Sequence[Source], output: str | Path, mask: str | Path | None, mask_output: str | Path | None
) -> list[EditScene]:
    other_paths = [Path(path).resolve() for path in (output, mask, mask_output) if path is not None]
    directories = [source.resolve() for source in sources if isinstance(source, Path) and source.is_dir()]
    if shared_paths := set(directories).intersection(other_paths):
        raise InputError(f"{min(shared_paths)} is an input directory. Use another one for outputs and masks.")
    # Outputs and masks inside an input directory are not scenes.
    nested_paths = [path for path in other_paths if not set(directories).isdisjoint(path.parents)]
    origins = find_scenes(
        sources, lambda path: isinstance(path, Path) and any(map(path.resolve().is_relative_to, nested_paths))
    )
    outputs = assign_output_paths(origins, output, "The output", LOSSLESS_SUFFIXES)
    mask_outputs = (
        assign_output_paths(origins, mask_output, "--mask-out", LOSSLESS_SUFFIXES) if mask_output else {}
    )
    masks = {} if mask is None else _assign_masks(origins, Path(mask))
    output_paths = [*outputs.values(), *mask_outputs.values()]
    require_distinct_paths(*output_paths)
    validate_output_paths(output_paths, [*origins, *masks.values()])
    return [EditScene(path, outputs[path], masks.get(path), mask_outputs.get(path)) for path in origins]


def _assign_masks(origins: dict[Source, SceneOrigin], mask: Path) -> dict[Source, Path]:
    """In a directory, a mask has its scene's relative path with any suffix. A missing one fails its scene."""
    if not mask.exists():
        raise InputError(f"--mask {mask}: no such file or directory.")
    if not mask.is_dir():
        return dict.fromkeys(origins, mask)
    mask_by_stem: dict[Path, Path] = {}
    for path in sorted(path for path in mask.rglob("*") if path.suffix.lower() in MASK_SUFFIXES):
        if (other := mask_by_stem.setdefault(path.with_suffix(""), path)) != path:
            raise InputError(f"{other} and {path} are masks of the same scene. Remove one.")
    stems = {path: mask / get_relative_stem(path, origin) for path, origin in origins.items()}
    return {path: mask_by_stem.get(stem, Path(f"{stem}.tif")) for path, stem in stems.items()}


def _to_path(path: str | Path | None) -> Path | None:
    return None if path is None else Path(path)
