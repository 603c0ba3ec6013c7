"""The batch runner of `detect`, `translate` and `splice`, for one process or a Dask cluster."""

import logging
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from satzoo.batch.journal import Journal, Record
from satzoo.rasters import Source
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_code_digest, compute_digest, compute_file_digest
from satzoo.utils.paths import remove_stale_temporaries
from satzoo.utils.progress import track_progress
from satzoo.utils.text import redact_secrets

logger = logging.getLogger(__name__)


class BatchScene(Protocol):
    """One picklable item of a batch."""

    @property
    def path(self) -> Source: ...

    @property
    def output_paths(self) -> Sequence[Path]: ...

    @property
    def key(self) -> str:
        """The digest that names the scene's record in the journal."""


Result = TypeVar("Result")
Scene = TypeVar("Scene", bound=BatchScene)
ProcessedScene = TypeVar("ProcessedScene", bound=BatchScene, contravariant=True)


class SceneResult(NamedTuple):
    """What processing a scene gave, or the message of its error."""

    value: Any = None  # JSON-serializable, because the journal stores it.
    error: str | None = None
    attachment: Any = None  # Picklable, and None for a skipped scene.


class OpenScene(NamedTuple):
    """A scene that is ready to be processed.

    Attributes:
        revision: A digest that changes with the inputs, or None if there is none.
        process: Writes the outputs. It takes the digests of the files that an earlier run of this job wrote.
        can_reuse: Returns whether a journaled value suffices without its attachment.
    """

    revision: str | None
    process: Callable[[Sequence[str | None]], SceneResult]
    can_reuse: Callable[[Any], bool] = lambda value: True


class SceneProcessor(Protocol[ProcessedScene]):
    """A command's loaded models and options. It keeps no state between scenes."""

    @property
    def digest(self) -> str | None:
        """Identifies the models and options, or is None if a model has no file to identify it."""

    def open_scene(self, scene: ProcessedScene) -> AbstractContextManager[OpenScene]:
        """Open the inputs of `scene`, or raise an error."""


class _Task(NamedTuple, Generic[Scene]):
    scene_index: int
    scene: Scene
    record: Record | None
    is_journaled: bool


class _Outcome(NamedTuple):
    result: SceneResult
    new_record: Record | None = None
    is_skipped: bool = False


class ResultCollector(Generic[Result]):
    """Passes each result to `on_result`, or else keeps it."""

    def __init__(self, on_result: Callable[[Result], None] | None) -> None:
        self._on_result = on_result
        self._results: dict[int, Result] = {}

    def add_result(self, index: int, result: Result) -> None:
        """Report the result of the scene at `index`."""
        if self._on_result:
            self._on_result(result)
        else:
            self._results[index] = result

    def list_results(self) -> list[Result]:
        """Return the kept results in the order of the scenes."""
        return [self._results[index] for index in sorted(self._results)]


def require_model_files(scheduler: str | None, *models: object) -> None:
    """Raise InputError if `scheduler` is given and one of `models` is an object, which no worker can open."""
    if scheduler is not None and not all(isinstance(model, str | Path | None) for model in models):
        raise InputError("With `scheduler`, a model must be a name or a path. Call satzoo.export first.")


def run_batch(
    scenes: Sequence[Scene],
    processor: SceneProcessor[Scene],
    create_processor: Callable[[], SceneProcessor[Scene]],
    *,
    journal: Journal | None,
    overwrite: bool,
    scheduler: str | None,
    raise_errors: bool,
    update_scene: Callable[[Scene], Scene] = lambda scene: scene,
) -> Generator[tuple[int, SceneResult], None, None]:
    """Yield the index and the result of each scene as it finishes. A failure affects only its scene.

    Args:
        scenes: The scenes.
        processor: Processes the scenes if `scheduler` is None.
        create_processor: A picklable function that returns an equal processor on a worker.
        journal: The records of earlier runs. A scene that matches its record is not processed again.
        overwrite: Whether to discard the records of runs that completed.
        scheduler: The address of a Dask scheduler, or None.
        raise_errors: Whether a failure raises an exception instead, as is usual for a single scene.
        update_scene: Applied to each scene just before it is submitted, so it can depend on earlier results.
    """
    tasks = (
        _Task(index, update_scene(scene), journal.read_record(scene.key) if journal else None, bool(journal))
        for index, scene in enumerate(scenes)
    )
    skipped_count = 0
    with ExitStack() as stack:
        if journal and overwrite:
            keys = [scene.key for scene in scenes]
            stack.enter_context(journal.restart(compute_digest(keys), keys))
        outcomes: Iterable[tuple[_Task[Scene], _Outcome]]
        if scheduler is None:
            run_task = _run_task if raise_errors else _run_task_or_capture_error
            outcomes = ((task, run_task(processor, task)) for task in tasks)
        else:
            from satzoo.batch.cluster import map_on_cluster  # Dask is optional.

            create_task_runner = partial(_create_task_runner, create_processor, processor.digest)
            shared_directories = {path.parent for path in scenes[0].output_paths}
            outcomes = stack.enter_context(
                closing(
                    map_on_cluster(scheduler, create_task_runner, tasks, shared_directories, _handle_crash)
                )
            )
        if len(scenes) > 1:  # A single scene shows its own progress.
            outcomes = stack.enter_context(closing(track_progress("Scenes", outcomes, len(scenes))))
        for task, (result, new_record, is_skipped) in outcomes:
            if result.error and raise_errors:
                raise InputError(result.error)
            if journal and new_record:
                journal.write_record(task.scene.key, new_record)
            skipped_count += is_skipped
            yield task.scene_index, result
    # A killed worker or client leaves its temporary directories.
    for directory in {path.parent for scene in scenes for path in scene.output_paths}:
        remove_stale_temporaries(directory)
    if skipped_count:
        logger.info(f"Skipped {skipped_count:,} of {len(scenes):,} scenes, which an earlier run completed.")


def _run_task(processor: SceneProcessor[Scene], task: _Task[Scene]) -> _Outcome:
    _, scene, record, is_journaled = task
    with processor.open_scene(scene) as (input_revision, process, can_reuse):
        if not is_journaled:
            return _Outcome(process(()))
        revision = input_revision and compute_digest(input_revision, compute_code_digest())
        if (
            record
            and revision
            and record.revision == revision
            and record.output_digests == _compute_output_digests(scene)
            and can_reuse(record.value)
        ):
            return _Outcome(SceneResult(record.value), is_skipped=True)
        result = process(record.output_digests if record else ())
    return _Outcome(result, Record(revision, _compute_output_digests(scene), result.value))


def _run_task_or_capture_error(processor: SceneProcessor[Scene], task: _Task[Scene]) -> _Outcome:
    try:
        return _run_task(processor, task)
    except (InputError, OSError) as error:
        return _create_failure(str(error))
    except Exception as error:  # A MemoryError or a defect must not end a batch of thousands.
        logger.debug(f"{task.scene.path} failed.", exc_info=True)
        return _create_failure(f"{task.scene.path} failed with {type(error).__name__}: {error}")


def _create_failure(message: str) -> _Outcome:
    return _Outcome(SceneResult(error=redact_secrets(message)))


def _compute_output_digests(scene: BatchScene) -> list[str | None]:
    return [compute_file_digest(path) if path.is_file() else None for path in scene.output_paths]


def _create_task_runner(
    create_processor: Callable[[], SceneProcessor[Scene]], expected_digest: str | None
) -> Callable[[_Task[Scene]], _Outcome]:
    if (processor := create_processor()).digest != expected_digest:
        raise InputError("its model files differ from the client's. Share the same files with every worker.")
    return partial(_run_task_or_capture_error, processor)


def _handle_crash(task: _Task[Scene], message: str) -> _Outcome:
    return _create_failure(f"{task.scene.path}: {message}")
