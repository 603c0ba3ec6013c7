"""The processor and its convolution throughput, which bounds the speed of a training step."""

import os
import platform
import re
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version

from benchmarks.config import BenchmarkConfig
from benchmarks.measurement import HAS_TORCH, call_in_subprocess, measure_min_seconds, start_backend
from benchmarks.results import Row
from satzoo.utils.cpu import CPU_INFO_PATH

SIZE, CHANNEL_COUNT = 64, 256
GIGAFLOP = 2 * 3 * 3 * (SIZE * CHANNEL_COUNT) ** 2 / 1e9


def run_benchmark(_: BenchmarkConfig) -> Iterator[Row]:
    """Report the processor, the library versions and the convolution throughput."""
    name = re.search(r"model name\s*: (.*)", CPU_INFO_PATH.read_text()) if CPU_INFO_PATH.exists() else None
    yield Row("Processor", f"{name[1] if name else platform.machine()}, {os.cpu_count()} cores")
    yield Row(
        "Versions", f"TensorFlow {version('tensorflow')}", f"PyTorch {version('torch')}" if HAS_TORCH else ""
    )
    tensorflow_rate, torch_rate = measure_convolution_rates()
    yield Row(
        f"One 3 x 3 convolution, {SIZE} x {SIZE} x {CHANNEL_COUNT}, float32",
        f"TensorFlow: {tensorflow_rate:.0f} GFLOP/s",
        f"PyTorch: {torch_rate:.0f} GFLOP/s" if torch_rate else "",
    )


@cache
def measure_convolution_rates() -> tuple[float, float]:
    """Return the GFLOP/s of TensorFlow and of PyTorch, or 0 if PyTorch is not installed."""
    return GIGAFLOP / call_in_subprocess(_time_tensorflow_convolution), GIGAFLOP / call_in_subprocess(
        _time_torch_convolution
    ) if HAS_TORCH else 0


def _time_tensorflow_convolution() -> float:
    start_backend()
    import tensorflow as tf

    images, kernel = (
        tf.random.normal((1, SIZE, SIZE, CHANNEL_COUNT)),
        tf.random.normal((3, 3, CHANNEL_COUNT, CHANNEL_COUNT)),
    )
    return measure_min_seconds(lambda: tf.nn.conv2d(images, kernel, 1, "SAME"), 5)


def _time_torch_convolution() -> float:
    import torch

    images, kernel = (
        torch.randn(1, CHANNEL_COUNT, SIZE, SIZE),
        torch.randn(CHANNEL_COUNT, CHANNEL_COUNT, 3, 3),
    )
    return measure_min_seconds(lambda: torch.nn.functional.conv2d(images, kernel, padding=1), 5)
