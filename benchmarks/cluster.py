"""A Dask cluster of real scheduler and worker processes that listen on 127.0.0.1 only."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

START_TIMEOUT_SECONDS = 120
# Dask starts an HTTP server even without a dashboard.
_LOOPBACK_OPTIONS = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")


class LoopbackCluster:
    """A context manager that runs `dask scheduler` in `directory`, with `environment` added."""

    def __init__(self, directory: Path, **environment: str) -> None:
        self.workers: list[subprocess.Popen[bytes]] = []
        self.log_path = directory / "dask.log"
        self._directory, self._environment = directory, environment
        self._scheduler_file = directory / "scheduler.json"

    def __enter__(self) -> Self:
        self.scheduler = self._start_dask("scheduler", "--port=0")
        return self

    def __exit__(self, *_: object) -> None:
        for process in (*self.workers, self.scheduler):
            process.kill()
            process.wait()

    @property
    def address(self) -> str:
        """The scheduler's address, once it has started."""
        wait_until(lambda: self._scheduler_file.exists() and self._scheduler_file.read_text().endswith("}"))
        return json.loads(self._scheduler_file.read_text())["address"]

    def start_workers(self, count: int, pin_cores: bool = False) -> None:
        """Add single-threaded workers until `count` are running. With `pin_cores`, each has its own core."""
        while (index := sum(worker.poll() is None for worker in self.workers)) < count:
            options = ("--nthreads=1", "--no-nanny", f"--local-directory={self._directory}")
            self.workers.append(self._start_dask("worker", *options))
            if pin_cores:
                cores = sorted(os.sched_getaffinity(0))
                os.sched_setaffinity(self.workers[-1].pid, [cores[index % len(cores)]])
        wait_until(lambda: self.log_path.read_text().count("Registered to:") >= len(self.workers))

    def _start_dask(self, command: str, *options: str) -> subprocess.Popen[bytes]:
        arguments = [command, f"--scheduler-file={self._scheduler_file}", *_LOOPBACK_OPTIONS, *options]
        with self.log_path.open("ab") as log:
            return subprocess.Popen(
                [sys.executable, "-m", "dask", *arguments],
                cwd=self._directory,
                env=os.environ | {"OMP_NUM_THREADS": "1"} | self._environment,  # As Dask's nanny sets it.
                stdout=log,
                stderr=log,
            )


def wait_until(condition: Callable[[], object]) -> None:
    """Poll `condition`, and raise TimeoutError if it stays false."""
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError(f"The condition was still false after {START_TIMEOUT_SECONDS} s.")
        time.sleep(0.05)
