"""Training steps on a GPU: the step of `satzoo train` against default and tuned PyTorch.

Compilation takes far longer than the timed steps. All implementations at one batch size therefore compile in
parallel processes, and are then timed one at a time.
"""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from itertools import repeat
from pathlib import Path
from typing import Any

from benchmarks.config import BenchmarkConfig
from benchmarks.measurement import HAS_TORCH, TORCH_MISSING_TEXT, start_backend
from benchmarks.results import Row, create_limit_row, create_speedup_row
from benchmarks.scenes import create_scene, link_pairs
from benchmarks.step_cases import PAPER_RECIPES, StepCase, create_reference_model

STEP_COUNT_BY_BATCH_SIZE = {1: 150, 16: 30}
MIN_SPEEDUPS = (2, 1)
MAX_WAIT_PERCENT = 10
WARMUP_STEP_COUNT = 5
PAIR_COUNT, TILE_SIZE = 2000, 256
LOADER_WARMUP_STEP_COUNT = 80  # More than the loader prefetches, so that its queue cannot hide slow reads.


def run_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Compare the mean step times, and measure how much reading GeoTIFF files slows satzoo's step."""
    directories = link_pairs(create_scene(config.work_directory, TILE_SIZE, "striped"), PAIR_COUNT)
    for batch_size, step_count in STEP_COUNT_BY_BATCH_SIZE.items():
        step_count *= 3 if config.thorough else 1
        cases = [StepCase(method, batch_size, step_count, MIN_SPEEDUPS) for method in PAPER_RECIPES]
        yield from _compare_cases(cases, directories)


def _compare_cases(cases: list[StepCase], directories: tuple[Path, ...]) -> Iterator[Row]:
    with ExitStack() as stack:

        def start_process() -> ProcessPoolExecutor:
            return stack.enter_context(ProcessPoolExecutor(1, multiprocessing.get_context("spawn")))

        processes = {case: (start_process(), start_process(), start_process()) for case in cases}
        compilations = [processes[case][0].submit(_compile_satzoo, case, directories) for case in cases]
        if HAS_TORCH:
            compilations += [processes[case][2].submit(_compile_torch, case, True) for case in cases]
        for compilation in compilations:
            compilation.result()
        for case, (satzoo_process, *torch_processes) in processes.items():
            seconds, loading_seconds, precision = satzoo_process.submit(
                _time_satzoo, case, directories
            ).result()
            satzoo_process.shutdown()
            workload = f"{case}, {precision}"
            if not HAS_TORCH:
                yield Row(workload, f"{1e3 * seconds:.3g} ms", TORCH_MISSING_TEXT)
            for tuned in (True, False) if HAS_TORCH else ():
                torch_seconds = torch_processes[tuned].submit(_time_torch, case, tuned).result()
                torch_processes[tuned].shutdown()
                name, min_speedup = f"PyTorch {'tuned' if tuned else 'default'}", case.min_speedups[tuned]
                yield create_speedup_row(
                    workload, 1e3 * seconds, 1e3 * torch_seconds, name, min_speedup, "ms"
                )
            wait_percent = 100 * max(0, 1 - seconds / loading_seconds)
            yield create_limit_row(f"{case}: time lost to reading", wait_percent, MAX_WAIT_PERCENT, "%")


@cache
def _create_runner(case: StepCase, directories: tuple[Path, ...]) -> tuple[Any, Any]:
    """Return the step runner and the batch source, which stay in this process for `_time_satzoo`."""
    # Several processes share the GPU.
    os.environ.update(XLA_PYTHON_CLIENT_PREALLOCATE="false", TF_FORCE_GPU_ALLOW_GROWTH="true")
    start_backend()
    from satzoo.data.scenes import SceneDataModule
    from satzoo.datasets.layouts import open_paired_dataset
    from satzoo.training.distribution import create_single_device_context

    module = SceneDataModule(
        [open_paired_dataset(*directories)],
        None,
        crop_size=case.size,
        batch_size=case.batch_size,
        flips="horizontal",
        seed=0,
    )
    model = create_reference_model(case.method, case.size)
    model.compile()
    runner = create_single_device_context().create_step_runner(model, [2e-4] * len(model.optimizers))
    return runner, module.create_train_source()


def _compile_satzoo(case: StepCase, directories: tuple[Path, ...]) -> None:
    runner, source = _create_runner(case, directories)
    _time_runner(runner, repeat(runner.transfer_batch(source.first_batch)), WARMUP_STEP_COUNT)


def _time_satzoo(case: StepCase, directories: tuple[Path, ...]) -> tuple[float, float, str]:
    """Return the seconds per step on one repeated batch and on batches from files, and the dtype policy."""
    from satzoo.data.loader import BatchLoader, choose_process_count

    runner, source = _create_runner(case, directories)
    seconds = _time_runner(runner, repeat(runner.transfer_batch(source.first_batch)), case.step_count)
    with BatchLoader(source, choose_process_count(uses_accelerator=True)) as loader:
        batches = loader.prefetch_batches(range(1 << 30), runner.transfer_batch)
        _time_runner(runner, batches, LOADER_WARMUP_STEP_COUNT)
        loading_seconds = _time_runner(runner, batches, case.step_count)
    return seconds, loading_seconds, runner.model.inner_dtype_policy


def _time_runner(runner: Any, batches: Iterator[Any], step_count: int) -> float:
    def run_step() -> Any:
        return runner.run_train_step(next(batches), 1.0)

    return _measure_mean_seconds(run_step, lambda losses: float(losses["loss"]), step_count)


@cache
def _create_torch_step(case: StepCase, tuned: bool) -> Callable[[], None]:
    import torch

    from benchmarks.step_cases import BAND_COUNT
    from benchmarks.torch_steps import GANS, create_random_pair

    with torch.device("cuda"):
        return partial(GANS[case.method](BAND_COUNT, tuned).train_step, *create_random_pair(case))


def _compile_torch(case: StepCase, tuned: bool) -> None:
    import torch

    for _ in range(WARMUP_STEP_COUNT):
        _create_torch_step(case, tuned)()
    torch.cuda.empty_cache()


def _time_torch(case: StepCase, tuned: bool) -> float:
    import torch

    _compile_torch(case, tuned)
    return _measure_mean_seconds(
        _create_torch_step(case, tuned), lambda _: torch.cuda.synchronize(), case.step_count
    )


def _measure_mean_seconds(
    run_step: Callable[[], Any], synchronize: Callable[[Any], object], step_count: int
) -> float:
    """Return the mean time of asynchronous steps. `synchronize` blocks until a step's result is ready."""
    synchronize(run_step())
    start_time = time.perf_counter()
    results = [run_step() for _ in range(step_count)]
    synchronize(results[-1])
    return (time.perf_counter() - start_time) / step_count
