"""`detect` on thousands of small images, in one process and on a Dask cluster."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.cluster import LoopbackCluster
from benchmarks.config import BenchmarkConfig
from benchmarks.measurement import ResourceUsage, call_in_subprocess, measure_command
from benchmarks.results import Row, create_speedup_row
from benchmarks.scenes import SENTINEL2_SAMPLE

DISTINCT_IMAGE_COUNT = 100
MAX_TIME_RATIO, MIN_SPEEDUP = 1.2, 1.7
MAX_MEMORY_RATIO = 1.05  # The list of paths grows, and the peak varies between runs.


def run_batch_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Compare the command with its checks on decoded pixels, and its memory with that for a tenth."""
    count, images = config.image_count, _create_images(config)
    workload = f"`detect`, {count:,} images of {config.image_size} px"
    checks_seconds = count * call_in_subprocess(_measure_checks_seconds, images, config.models["detector"])
    usage = _measure_detect(config, images, count)
    ratio = usage.seconds / checks_seconds
    yield Row(
        workload,
        f"{usage.seconds:.1f} s",
        f"its checks alone: {checks_seconds:.1f} s",
        f"{ratio:.2f}x the time",
        f"at most {MAX_TIME_RATIO}x",
        ratio <= MAX_TIME_RATIO,
    )
    rerun = _measure_detect(config, images, count)
    yield Row(f"{workload}, repeated", f"{rerun.seconds:.1f} s", f"first run: {usage.seconds:.1f} s")
    small_megabytes = _measure_detect(config, images, count // 10).megabytes
    ratio = usage.megabytes / small_megabytes
    yield Row(
        f"{workload}, peak memory",
        f"{usage.megabytes:,.0f} MB",
        f"{count // 10:,} images: {small_megabytes:,.0f} MB",
        f"{ratio:.2f}x the memory",
        f"at most {MAX_MEMORY_RATIO}x",
        ratio <= MAX_MEMORY_RATIO,
    )


def run_cluster_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Compare two single-core workers with one on a tenth of the images. The time includes the startup."""
    count, images, seconds = config.image_count // 10, _create_images(config), []
    with LoopbackCluster(config.work_directory) as cluster:
        options = ("--overwrite", "--scheduler", cluster.address)
        for worker_count in (1, 2):
            cluster.start_workers(worker_count, pin_cores=True)
            seconds.append(_measure_detect(config, images, count, *options).seconds)
    workload = f"`detect`, {count:,} images of {config.image_size} px, two workers"
    yield create_speedup_row(workload, seconds[1], seconds[0], "one worker", MIN_SPEEDUP, "s")


def _create_images(config: BenchmarkConfig) -> list[Path]:
    paths = [config.work_directory / f"{index}.tif" for index in range(DISTINCT_IMAGE_COUNT)]
    call_in_subprocess(_write_crops, paths, config.image_size)
    return paths


def _write_crops(paths: list[Path], size: int) -> None:
    import numpy as np
    from rasterio.windows import Window

    from satzoo.rasters import open_raster, write_copy

    rng = np.random.default_rng(0)
    with open_raster(SENTINEL2_SAMPLE) as scene:
        for path in paths:
            left, top = (int(rng.integers(length - size + 1)) for length in (scene.width, scene.height))
            write_copy(scene, Window(left, top, size, size), None, path)


def _measure_detect(config: BenchmarkConfig, images: list[Path], count: int, *options: str) -> ResourceUsage:
    """Run `detect` on `count` hard links to `images`, which are opened and decoded as separate files."""
    directory = config.work_directory / f"images_{count}"
    if not directory.exists():
        directory.mkdir()
        for index in range(count):
            os.link(images[index % len(images)], directory / f"{index}.tif")
    arguments = ("detect", directory, "--model", config.models["detector"], "--jsonl", *options)
    return measure_command("satzoo", *arguments, SATZOO_CACHE_DIR=str(config.work_directory / "cache"))


def _measure_checks_seconds(images: list[Path], model: str) -> float:
    """Return the mean time of the default checks on an image that is open, validated and decoded."""
    import numpy as np
    from rasterio.windows import Window

    from satzoo.inference.checks.copy_move import check_copy_move
    from satzoo.inference.detection.learned import check_with_detector
    from satzoo.inference.detection.rendering import estimate_scene_jpeg_quality
    from satzoo.inference.detection.scan import DEFAULT_WINDOW_SIZE
    from satzoo.inference.detection.selection import DetectorSelector
    from satzoo.rasters import Raster, open_raster

    class DecodedRaster(Raster):
        def __init__(self, scene: Raster) -> None:
            self._numbers = scene.read_digital_numbers()
            super().__init__(scene.path, scene.bands, sensor=scene.sensor)
            self.validate_units()

        def read_digital_numbers(
            self, window: Window | None = None, bands: list[int] | None = None
        ) -> np.ndarray:
            numbers = self._numbers[:, *(window or self.grid.full_window).toslices()]
            return numbers.copy() if bands is None else numbers[list(bands)]

    (models,), durations = DetectorSelector(model, None).pairs, []
    for path in [images[0], *images]:  # The first call allocates the model's tensors.
        with DecodedRaster(open_raster(path)) as scene:
            start_time = time.perf_counter()
            check_copy_move(scene)
            check_with_detector(models, scene, [], DEFAULT_WINDOW_SIZE, estimate_scene_jpeg_quality(scene))
            durations.append(time.perf_counter() - start_time)
    return float(np.mean(durations[1:]))
