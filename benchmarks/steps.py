"""The time of one training step at the reference size, in satzoo and in PyTorch."""

import time
from collections.abc import Iterator
from itertools import pairwise

from benchmarks import gpu_steps
from benchmarks.config import BenchmarkConfig
from benchmarks.machine import measure_convolution_rates
from benchmarks.measurement import (
    HAS_TORCH,
    TORCH_MISSING_TEXT,
    call_in_subprocess,
    measure_min_seconds,
    start_backend,
)
from benchmarks.results import Row, create_speedup_row
from benchmarks.step_cases import BAND_COUNT, StepCase, create_reference_model

CPU_CASES = (
    StepCase("pix2pix", batch_size=1, step_count=12, min_speedups=(2.5, 1)),
    StepCase("pix2pix", batch_size=4, step_count=6, min_speedups=(2.5, 1)),
    StepCase("cyclegan", batch_size=1, step_count=4, min_speedups=(3, 2)),
    StepCase("pix2pixhd", batch_size=1, step_count=6, min_speedups=(2.5, None)),
)


def get_cases(config: BenchmarkConfig) -> list[StepCase]:
    """Return the CPU cases, with three times the steps if `config.thorough` is set."""
    return [case._replace(step_count=case.step_count * (3 if config.thorough else 1)) for case in CPU_CASES]


def run_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Run the GPU cases if the Keras backend has a GPU, and otherwise the CPU cases."""
    if call_in_subprocess(_has_gpu):
        yield from gpu_steps.run_benchmark(config)
        return
    cases = get_cases(config)
    results = call_in_subprocess(measure_satzoo_steps, cases)
    baselines = call_in_subprocess(_measure_torch_steps, cases) if HAS_TORCH else [None] * len(cases)
    for case, (seconds, precision), baseline in zip(cases, results, baselines, strict=True):
        workload = f"{case}, {precision}"
        if baseline is None:
            yield Row(workload, f"{seconds:.3g} s", TORCH_MISSING_TEXT)
            continue
        gigaflop, torch_times = baseline
        for (name, torch_seconds), min_speedup in zip(torch_times.items(), case.min_speedups, strict=True):
            yield create_speedup_row(workload, seconds, torch_seconds, name, min_speedup, "s")
        min_seconds = gigaflop / max(measure_convolution_rates())
        name = f"{gigaflop:,.0f} GFLOP at the convolution rate"
        yield create_speedup_row(workload, seconds, min_seconds, name, None, "s")


def measure_satzoo_steps(cases: list[StepCase]) -> list[tuple[float, str]]:
    """Return the shortest step of `model.fit` in seconds, and the dtype policy, for every case."""
    start_backend()
    import keras
    import tensorflow as tf

    def measure_case(case: StepCase) -> tuple[float, str]:
        model, end_times = create_reference_model(case.method, case.size), []
        pair = tuple(tf.random.uniform((case.batch_size, case.size, case.size, BAND_COUNT)) for _ in range(2))
        timer = keras.callbacks.LambdaCallback(
            on_train_batch_end=lambda batch, logs: end_times.append(time.perf_counter())
        )
        model.compile()
        model.fit(
            tf.data.Dataset.from_tensors(pair).repeat(1 + case.step_count), callbacks=[timer], verbose=0
        )
        return min(end - start for start, end in pairwise(end_times)), model.inner_dtype_policy

    return [measure_case(case) for case in cases]


def _measure_torch_steps(cases: list[StepCase]) -> list[tuple[float, dict[str, float]]]:
    """Return the GFLOP of a step, and its seconds by PyTorch configuration, for every case."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    from benchmarks.torch_steps import GANS, create_random_pair

    def count_gigaflop(case: StepCase) -> float:
        with torch.device("meta"):
            gan, pair = GANS[case.method](BAND_COUNT, tuned=False), create_random_pair(case)
        with FlopCounterMode(display=False) as counter:
            gan.train_step(*pair)
        return counter.get_total_flops() / 1e9

    def measure_case(case: StepCase, tuned: bool) -> tuple[str, float]:
        gan, pair = GANS[case.method](BAND_COUNT, tuned), create_random_pair(case)
        precision = "bfloat16" if gan.uses_bfloat16 else "float32, as this CPU has no bfloat16"
        name = f"PyTorch tuned ({precision})" if tuned else "PyTorch default"
        return name, measure_min_seconds(lambda: gan.train_step(*pair), case.step_count)

    return [
        (count_gigaflop(case), dict(measure_case(case, tuned) for tuned in (False, True))) for case in cases
    ]


def _has_gpu() -> bool:
    start_backend()
    from satzoo.backend import devices

    return not devices.trains_on_cpu()
