"""A sampling worker process, and the parent's handle to it.

The parent sends a step over a socket. The worker writes that batch to shared memory and replies with the
shapes. The memory is an unnamed file, so nothing is left behind even if both processes are killed.
"""

import math
import mmap
import os
import pickle
import signal
import subprocess
import tempfile
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import BinaryIO

import numpy as np

from satzoo.data.batches import Batch
from satzoo.data.samplers.cache import ByteLimitedCache
from satzoo.utils.errors import InputError
from satzoo.utils.processes import start_python_process

MAX_CACHE_BYTES = 4 << 30
CACHE_MEMORY_FRACTION = 0.25
CGROUP_MEMORY_LIMIT_PATHS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# The workers already occupy the cores, so their numerical libraries get one thread each.
WORKER_ENVIRONMENT = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"), "1"
)
WORKER_CODE = "from satzoo.data.worker import serve_batches; serve_batches(*map(int, sys.argv[1:]))"
ITEM_SIZE = np.float32().itemsize

Shapes = Sequence[tuple[int, ...]]


class SharedBuffer:
    """The float32 arrays of one batch, in a memory-mapped file that grows as needed."""

    def __init__(self, file_descriptor: int) -> None:
        self._file_descriptor = file_descriptor
        self._values = np.empty(0, np.float32)

    def get_views(self, shapes: Shapes) -> list[np.ndarray]:
        """Return consecutive arrays of `shapes` that are backed by the file."""
        sizes = [math.prod(shape) for shape in shapes]
        if sum(sizes) > len(self._values):
            byte_count = sum(sizes) * ITEM_SIZE
            if os.fstat(self._file_descriptor).st_size < byte_count:
                os.ftruncate(self._file_descriptor, byte_count)
            self._values = np.frombuffer(mmap.mmap(self._file_descriptor, byte_count), np.float32)
        segments = np.split(self._values, np.cumsum(sizes))
        return [segment.reshape(shape) for segment, shape in zip(segments, shapes, strict=False)]


class SamplingWorker:
    """The parent's handle to one worker. One thread may use it at a time."""

    def __init__(
        self, process: subprocess.Popen[bytes], connection: Connection, buffer: SharedBuffer, payload: bytes
    ) -> None:
        self._process, self._connection, self._buffer = process, connection, buffer
        self._unsent_payload = payload

    def load_batch(self, step: int) -> Batch:
        """Return the batch of `step`, or raise the exception that the worker raised."""
        try:
            if self._unsent_payload:  # Sending blocks until the worker has started, so it is deferred.
                self._connection.send_bytes(self._unsent_payload)
                self._unsent_payload = b""
            self._connection.send(step)
            reply = self._connection.recv()
        except (EOFError, OSError):
            raise ChildProcessError(
                f"A sampling worker terminated with exit status {self._process.wait()}. If memory ran out, "
                "set SATZOO_DATA_WORKERS to a lower process count."
            ) from None
        if isinstance(reply, Exception):
            raise reply
        return tuple(view.copy() for view in self._buffer.get_views(reply))


@contextmanager
def start_sampling_worker(payload: bytes, cache_bytes: int) -> Iterator[SamplingWorker]:
    """Start a worker for the pickled BatchSource `payload`, and terminate it when the block ends."""
    parent_end, worker_end = Pipe()
    with parent_end, worker_end, _open_unnamed_file() as file:
        descriptors = worker_end.fileno(), file.fileno()
        arguments = [str(value) for value in (*descriptors, cache_bytes)]
        with start_python_process(WORKER_CODE, arguments, WORKER_ENVIRONMENT, descriptors) as process:
            worker_end.close()  # Otherwise the parent would not see end-of-file when the worker terminates.
            yield SamplingWorker(process, parent_end, SharedBuffer(file.fileno()), payload)


def serve_batches(socket_descriptor: int, buffer_descriptor: int, cache_bytes: int) -> None:
    """In the worker, answer requests until the parent closes the socket."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # There is nothing to clean up.
    ByteLimitedCache.process_max_bytes = cache_bytes
    connection, buffer = Connection(socket_descriptor), SharedBuffer(buffer_descriptor)
    with suppress(EOFError, ConnectionError):
        source = pickle.loads(connection.recv_bytes())
        while True:
            step = connection.recv()
            try:
                batch = source.get_batch(step)
            except (InputError, OSError) as error:
                connection.send(error if isinstance(error, OSError) else InputError(str(error)))
            except Exception:
                connection.send(RuntimeError(f"A sampling worker failed:\n{traceback.format_exc()}"))
            else:
                shapes = [array.shape for array in batch]
                for view, array in zip(buffer.get_views(shapes), batch, strict=True):
                    view[...] = array
                connection.send(shapes)


def compute_cache_budget(process_count: int) -> int:
    """Return the cache size per worker, in bytes: its part of a quarter of the memory, up to 4 GiB."""
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for path in CGROUP_MEMORY_LIMIT_PATHS:
        with suppress(OSError, ValueError):  # The file is absent, or says "max".
            memory_bytes = min(memory_bytes, int(Path(path).read_text()))
    return min(int(memory_bytes * CACHE_MEMORY_FRACTION / process_count), MAX_CACHE_BYTES)


def _open_unnamed_file() -> BinaryIO:
    """On Linux this is anonymous memory, which a container's small /dev/shm does not limit."""
    if hasattr(os, "memfd_create"):  # Some Linux builds of Python lack it.
        return os.fdopen(os.memfd_create("satzoo-batch"), "r+b")
    return tempfile.TemporaryFile()
