"""The part of a cluster job that runs in a Dask worker process."""

import pickle
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from distributed import Worker, get_worker

from satzoo.utils.cpu import limit_usable_cores
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_code_digest

CACHED_JOB_COUNT = 4
MAX_TASK_SECONDS = 1  # A task then starts no further item, and the client distributes the rest again.

# A process runs one task at a time. The working directory is process-wide, and a model is not reentrant.
_executor = ThreadPoolExecutor(1)
_recent_processors: deque[tuple["Job", Callable[[Any], Any]]] = deque(maxlen=CACHED_JOB_COUNT)


@dataclass(frozen=True)
class Job:
    """What all tasks of one command share."""

    id: str  # Unique, so that a later command loads its models again.
    code_digest: str
    working_directory: Path
    marker_paths: tuple[Path, ...]  # A temporary directory of the client in each output directory.


@dataclass(frozen=True)
class Task:
    """Some items of a job. Dask logs the `repr` of a failed task, which must not show a URL's signature."""

    job: Job
    pickled_items: bytes = field(repr=False)
    pickled_factory: bytes | None = field(repr=False)


class TaskResult(NamedTuple):
    """The results of the first items of a task, and the time that they took."""

    values: list[Any]
    seconds: float


def run_task(task: Task) -> bytes:
    """Process the items of `task` in the client's working directory, and return a pickled `TaskResult`.

    The factory of a job's processor can be large, so a task has it only after a result without values.
    """
    return pickle.dumps(_executor.submit(_process_items, task, get_worker()).result())


def _process_items(task: Task, worker: Worker) -> TaskResult:
    job = task.job
    # A job with only absolute paths and URLs does not need the client's working directory.
    directory = job.working_directory if job.working_directory.is_dir() else worker.local_directory
    with chdir(directory), limit_usable_cores(worker.state.nthreads):
        if job not in dict(_recent_processors):
            if task.pickled_factory is None:
                return TaskResult([], 0)
            try:
                _validate_environment(job)
                _recent_processors.append((job, pickle.loads(task.pickled_factory)()))
            except (InputError, OSError) as error:
                raise InputError(f"The Dask worker at {worker.address} cannot run the job: {error}") from None
        process_item, values, start_time = dict(_recent_processors)[job], [], time.monotonic()
        for item in pickle.loads(task.pickled_items):
            values.append(process_item(item))
            if time.monotonic() - start_time > MAX_TASK_SECONDS:
                break
        return TaskResult(values, time.monotonic() - start_time)


def _validate_environment(job: Job) -> None:
    if job.code_digest != compute_code_digest():
        raise InputError("it has another version of satzoo. Install the client's version, and restart it.")
    for path in job.marker_paths:
        if not path.is_dir():
            raise InputError(
                f"it does not share {path.parents[1]} with the client. Mount it at the same path everywhere."
            )
