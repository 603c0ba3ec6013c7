"""Training steps with oneDNN capped at AVX2, compared with Keras's own layers and Adam."""

import os
from collections.abc import Iterator
from unittest.mock import patch

from benchmarks.config import BenchmarkConfig
from benchmarks.measurement import call_in_subprocess, start_backend
from benchmarks.results import Row, create_speedup_row
from benchmarks.step_cases import StepCase
from benchmarks.steps import get_cases, measure_satzoo_steps


def run_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    cases = get_cases(config)
    with patch.dict(os.environ, ONEDNN_MAX_CPU_ISA="AVX2"):
        for case, (seconds, precision) in zip(
            cases, call_in_subprocess(measure_satzoo_steps, cases), strict=True
        ):
            workload = f"{case}, {precision}, AVX2"
            yield create_speedup_row(
                workload, seconds, call_in_subprocess(_measure_plain_keras, case), "plain Keras", 1, "s"
            )


def _measure_plain_keras(case: StepCase) -> float:
    """Use oneDNN except at batch size 1, where its AVX2 kernels need minutes per step."""
    os.environ.update(TF_CPU_ALLOCATOR_USE_BFC="false", TF_ENABLE_ONEDNN_OPTS=str(int(case.batch_size > 1)))
    start_backend()
    import keras

    layers = {
        name: getattr(keras.layers, name)
        for name in ("Conv2D", "Conv2DTranspose", "BatchNormalization", "LeakyReLU")
    }
    with (
        patch.multiple("satzoo.backend.layers", **layers),
        patch("satzoo.models.translator.FusedAdam", keras.optimizers.Adam),
    ):
        return measure_satzoo_steps([case])[0][0]
