"""Measures the time and memory of a command or a function.

A child process inherits its parent's peak memory, so heavy work runs in a separate process. That also keeps
the thread pools of TensorFlow and PyTorch apart.
"""

import multiprocessing
import os
import resource
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import click

from satzoo.utils.stderr import allow_stderr_suppression, start_backend_quietly

SCRIPT_DIRECTORY = Path(sys.executable).parent
HAS_TORCH = find_spec("torch") is not None
TORCH_MISSING_TEXT = "not measured: install the `benchmarks` extra"

T = TypeVar("T")


class ResourceUsage(NamedTuple):
    """The wall time, peak memory and stderr of a command."""

    seconds: float
    megabytes: float
    stderr: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.megabytes:,.0f} MB"


def measure_command(program: str, *arguments: object, **environment: str) -> ResourceUsage:
    """Run a script of this Python environment, with `environment` added to its variables."""
    command = [str(argument) for argument in (SCRIPT_DIRECTORY / program, *arguments)]
    with tempfile.TemporaryFile("w+") as stderr_file:
        start_time = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, stderr=stderr_file, env=os.environ | environment
        )
        _, exit_status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start_time
        stderr_file.seek(0)
        stderr = stderr_file.read()
    if exit_status:
        raise click.ClickException(f"{' '.join(command)} failed:\n{stderr}")
    return ResourceUsage(seconds, get_peak_megabytes(usage), stderr)


def get_peak_megabytes(usage: resource.struct_rusage) -> float:
    """Convert `ru_maxrss`, which is in bytes on macOS and in KiB elsewhere."""
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6


def call_in_subprocess(function: Callable[..., T], *arguments: Any) -> T:
    """Return the result of calling `function` in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def measure_min_seconds(function: Callable[[], object], repeat_count: int) -> float:
    """Return the shortest time of `function`. One additional call traces, allocates and fills caches."""
    return min(timeit.repeat(function, number=1, repeat=1 + repeat_count))


def start_backend() -> None:
    """Import the Keras backend without its startup messages."""
    with allow_stderr_suppression():
        start_backend_quietly()
