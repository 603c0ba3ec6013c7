"""Loading batches ahead of the training step, in threads or in worker processes."""

import os
import queue
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import islice
from typing import Self, TypeVar

import cloudpickle

from satzoo.data.batches import Batch, BatchSource
from satzoo.data.worker import SamplingWorker, compute_cache_budget, start_sampling_worker
from satzoo.utils.cpu import count_usable_cores
from satzoo.utils.errors import InputError

PROCESS_COUNT_VARIABLE = "SATZOO_DATA_WORKERS"
MAX_DEFAULT_PROCESS_COUNT = 32
RESERVED_CORE_COUNT = 2  # For dispatching steps and for copying batches to the device.
EXTRA_PREFETCH_COUNT = 2

T = TypeVar("T")


def choose_process_count(uses_accelerator: bool) -> int:
    """Return the number of sampling processes: SATZOO_DATA_WORKERS, or else the idle cores beside a GPU.

    When training runs on the CPU, no core is idle, and the default is 0.
    """
    value = os.environ.get(PROCESS_COUNT_VARIABLE, "")
    if value and not value.isdecimal():
        raise InputError(f"{PROCESS_COUNT_VARIABLE}={value!r} must be a process count, such as 0 or 8.")
    if os.name != "posix":  # Workers inherit file descriptors.
        return 0
    if value:
        return int(value)
    idle_core_count = max(count_usable_cores() - RESERVED_CORE_COUNT, 0) if uses_accelerator else 0
    return min(idle_core_count, MAX_DEFAULT_PROCESS_COUNT)


class BatchLoader:
    """Builds the batches of `source` in `process_count` worker processes or, with 0, in this process.

    The batches are the same either way. Workers start on first use and stop on `close`.
    """

    def __init__(self, source: BatchSource, process_count: int = 0) -> None:
        self.source, self.process_count = source, process_count
        # Extra threads keep every worker busy while a batch is being transferred.
        self.thread_count = process_count + EXTRA_PREFETCH_COUNT if process_count else source.thread_count
        self._idle_workers: queue.SimpleQueue[SamplingWorker] | None = None
        self._lock = threading.Lock()
        self._processes, self._exit_stack = ExitStack(), ExitStack()
        self._exit_stack.push(self._processes)  # Closed last, when no thread waits for a worker.

    def load_batch(self, step: int) -> Batch:
        """Return the batch of `step`. Up to `thread_count` threads may call this at once."""
        if not self.process_count or step == 0:
            return self.source.get_batch(step)
        idle_workers = self._start_workers()
        worker = idle_workers.get()
        try:
            return worker.load_batch(step)
        finally:
            idle_workers.put(worker)

    def prefetch_batches(self, steps: range, transfer: Callable[[Batch], T]) -> Iterator[T]:
        """Yield `transfer(batch)` for each of `steps`, computed ahead in background threads."""
        executor = ThreadPoolExecutor(self.thread_count, thread_name_prefix="satzoo-loader")
        self._exit_stack.callback(executor.shutdown, cancel_futures=True)
        futures = (executor.submit(lambda step: transfer(self.load_batch(step)), step) for step in steps)
        pending = deque(islice(futures, self.thread_count + max(self.process_count, EXTRA_PREFETCH_COUNT)))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()

    def close(self) -> None:
        """Stop the prefetch threads and the worker processes."""
        self._exit_stack.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _start_workers(self) -> queue.SimpleQueue[SamplingWorker]:
        with self._lock:
            if self._idle_workers is None:
                payload, cache_bytes = (
                    cloudpickle.dumps(self.source),
                    compute_cache_budget(self.process_count),
                )
                idle_workers = queue.SimpleQueue[SamplingWorker]()
                for _ in range(self.process_count):
                    idle_workers.put(
                        self._processes.enter_context(start_sampling_worker(payload, cache_bytes))
                    )
                self._idle_workers = idle_workers
            return self._idle_workers
