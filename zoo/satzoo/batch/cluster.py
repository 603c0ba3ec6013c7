"""Running a function on many items in a dask.distributed cluster. Import it only if a scheduler is given."""

import logging
import pickle
import queue
import time
import uuid
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import cloudpickle

from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_code_digest
from satzoo.utils.paths import create_temporary_directory

try:
    import distributed
    from distributed.client import ClosedClientError
    from distributed.comm import CommClosedError, get_address_host_port
except ImportError:
    raise InputError("--scheduler needs Dask. Run `pip install 'satzoo[dask]'`.") from None

from satzoo.batch.worker import Job, Task, run_task

CONNECT_TIMEOUT_SECONDS = 10
DRAIN_TIMEOUT_SECONDS = 60
POLL_SECONDS = 1
TASKS_PER_WORKER = 2  # Enough to hide the latency. The client's memory is independent of the item count.
# Dask needs about 10 ms per task, so quick items are grouped.
TARGET_TASK_SECONDS = 0.5
MAX_ITEMS_PER_TASK = 64

_CRASH_MESSAGE = "Each Dask worker that ran the task terminated. Check their logs and their --memory-limit."

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_on_cluster(
    scheduler: str,
    create_processor: Callable[[], Callable[[Item], Result]],
    items: Iterable[Item],
    output_directories: Iterable[Path] = (),
    handle_crash: Callable[[Item, str], Result] | None = None,
) -> Generator[tuple[Item, Result], None, None]:
    """Yield each of `items` with its result, in the order of completion.

    Args:
        scheduler: The address of the scheduler.
        create_processor: A picklable function, which each worker calls once. Its result processes one item,
            and must be idempotent, because Dask repeats the tasks of a lost worker.
        items: Picklable values. They are consumed only a few tasks ahead of the results.
        output_directories: The directories that the workers must share with the client.
        handle_crash: Takes an item that terminates every worker and a message, and returns the item's result.
            By default, the message is raised as an InputError.
    """
    with ExitStack() as stack:
        client = stack.enter_context(_connect(scheduler))
        markers = tuple(stack.enter_context(create_temporary_directory(path)) for path in output_directories)
        job = Job(uuid.uuid4().hex, compute_code_digest(), Path.cwd(), markers)
        tasks = _TaskQueue[Item](client, job, cloudpickle.dumps(create_processor))
        try:
            crashed_items: list[Item] = []
            yield from tasks.run_items(items, on_crash=crashed_items.extend)
            # Dask also blames the tasks that waited on a terminated worker, so each one is repeated alone.
            for item in crashed_items:
                if finished := list(tasks.run_items([item], on_crash=lambda _: None)):
                    yield finished[0]
                elif handle_crash:
                    yield item, handle_crash(item, _CRASH_MESSAGE)
                else:
                    raise InputError(_CRASH_MESSAGE)
        except (GeneratorExit, InputError):
            tasks.wait_for_pending()  # Dask cannot interrupt a task, which could write after the cleanup.
            raise


class _TaskQueue(Generic[Item]):
    """Submits the tasks of one job, and keeps only a few of them pending."""

    def __init__(self, client: distributed.Client, job: Job, pickled_factory: bytes) -> None:
        self._client, self._job, self._pickled_factory = client, job, pickled_factory
        self._pending: dict[distributed.Future, list[Item]] = {}
        self._finished: queue.SimpleQueue[distributed.Future] = queue.SimpleQueue()
        self._worker_count: int | None = None
        self._next_poll_time = 0.0
        self._items_per_task = 1

    def run_items(
        self, items: Iterable[Item], on_crash: Callable[[list[Item]], None]
    ) -> Iterator[tuple[Item, Any]]:
        """Yield each item with its result. `on_crash` receives those of a task that Dask has abandoned."""
        new_items, returned_items = iter(items), deque[Item]()
        while True:
            if self._client.status != "running":
                raise CommClosedError
            while len(self._pending) < TASKS_PER_WORKER * max(1, self._count_workers()):
                task_items = [
                    returned_items.popleft() for _ in range(min(len(returned_items), self._items_per_task))
                ]
                if not (task_items := task_items or list(islice(new_items, self._items_per_task))):
                    break
                self._submit_task(task_items, pickled_factory=None)
            if not self._pending:
                return
            try:
                future = self._finished.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            task_items = self._pending.pop(future)
            try:
                values, seconds = pickle.loads(future.result())
            except distributed.KilledWorker:
                on_crash(task_items)
                continue
            if not values:
                self._submit_task(task_items, self._pickled_factory)
                continue
            returned_items += task_items[len(values) :]
            target_count = round(len(values) * TARGET_TASK_SECONDS / max(seconds, 1e-3))
            self._items_per_task = max(1, min(target_count, 2 * len(values), MAX_ITEMS_PER_TASK))
            yield from zip(task_items, values, strict=False)

    def wait_for_pending(self) -> None:
        with suppress(queue.Empty):
            while self._pending:
                del self._pending[self._finished.get(timeout=DRAIN_TIMEOUT_SECONDS)]

    def _submit_task(self, items: list[Item], pickled_factory: bytes | None) -> None:
        future = self._client.submit(
            run_task, Task(self._job, pickle.dumps(items), pickled_factory), pure=False
        )
        self._pending[future] = items
        future.add_done_callback(self._finished.put)

    def _count_workers(self) -> int:
        if self._worker_count is None or time.monotonic() >= self._next_poll_time:
            try:
                worker_count = len(self._client.nthreads())
            except OSError as error:
                raise CommClosedError from error
            if worker_count == 0 and self._worker_count != 0:
                logger.warning("The Dask cluster has no worker. Waiting for `dask worker`.")
            self._worker_count, self._next_poll_time = worker_count, time.monotonic() + POLL_SECONDS
        return self._worker_count


@contextmanager
def _connect(scheduler: str) -> Iterator[distributed.Client]:
    try:
        get_address_host_port(scheduler, strict=False)  # Given no address, Dask could start a cluster.
        client = distributed.Client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError):
        raise InputError(
            f"--scheduler {scheduler}: no Dask scheduler answers there. Pass the address that "
            "`dask scheduler` prints, such as tcp://10.0.0.5:8786."
        ) from None
    try:
        yield client
    except (CancelledError, CommClosedError, ClosedClientError):
        raise InputError(
            f"The connection to the Dask scheduler at {scheduler} was lost. Repeat the command to resume."
        ) from None
    finally:
        # Closing cancels an attempt to reconnect, which Dask logs with a traceback.
        client_logger = logging.getLogger("distributed.client")
        was_disabled, client_logger.disabled = client_logger.disabled, True
        client.close()
        client_logger.disabled = was_disabled
