"""The time that training waits for GeoTIFF files, and how its memory grows with the file count."""

import resource
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from benchmarks.config import BenchmarkConfig
from benchmarks.measurement import call_in_subprocess, get_peak_megabytes, start_backend
from benchmarks.results import Row, create_limit_row
from benchmarks.scenes import create_scene, link_pairs

SMALL_PAIR_COUNT, LARGE_PAIR_COUNT = 500, 5000  # Both exceed the limit of the sampler's cache.
STEP_COUNT = 300
MEMORY_TOLERANCE = 1.05  # The peak memory of two identical runs differs by up to this factor.


class TrainingUsage(NamedTuple):
    """Mean times per step, and the peak memory."""

    wait_seconds: float
    step_seconds: float
    cached_step_seconds: float  # On one repeated batch, so that no reader thread competes for the cores.
    megabytes: float


def run_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Train on a small and on a large set of files."""
    tile = create_scene(config.work_directory, 128, "tiled")
    small, large = (
        call_in_subprocess(measure_training, link_pairs(tile, count))
        for count in (SMALL_PAIR_COUNT, LARGE_PAIR_COUNT)
    )
    workload = f"{LARGE_PAIR_COUNT:,} pairs of 128 px, default pix2pix"
    yield create_limit_row(f"Waiting for {workload}", 100 * large.wait_seconds / large.step_seconds, 5, "%")
    yield Row(
        f"A step on {workload}",
        f"{large.step_seconds:.3g} s",
        f"without reading: {large.cached_step_seconds:.3g} s",
        f"{large.step_seconds / large.cached_step_seconds:.2f}x the time",
    )
    growth = large.megabytes / small.megabytes
    yield Row(
        f"Memory with {LARGE_PAIR_COUNT:,} pairs",
        f"{large.megabytes:,.0f} MB",
        f"{SMALL_PAIR_COUNT} pairs: {small.megabytes:,.0f} MB",
        f"{growth:.2f}x the memory",
        f"at most {MEMORY_TOLERANCE}x",
        growth <= MEMORY_TOLERANCE,
    )


def measure_training(directories: tuple[Path, ...]) -> TrainingUsage:
    """Train the default pix2pix on the pairs in `directories`."""
    start_backend()
    import tensorflow as tf

    import satzoo

    batches = iter(satzoo.data.paired_tiles(*directories, size=64, batch_size=4))
    model = satzoo.models.Pix2Pix(4)
    model.compile()
    step = tf.function(model.train_step, autograph=False)
    step(next(batches))
    start_time, wait_seconds = time.perf_counter(), 0.0
    for _ in range(STEP_COUNT):
        request_time = time.perf_counter()
        batch = next(batches)
        wait_seconds += time.perf_counter() - request_time
        step(batch)
    end_time = time.perf_counter()
    for _ in range(STEP_COUNT):
        step(batch)
    cached_seconds, peak = (
        time.perf_counter() - end_time,
        get_peak_megabytes(resource.getrusage(resource.RUSAGE_SELF)),
    )
    return TrainingUsage(
        wait_seconds / STEP_COUNT, (end_time - start_time) / STEP_COUNT, cached_seconds / STEP_COUNT, peak
    )
