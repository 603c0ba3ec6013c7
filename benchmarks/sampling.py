"""iGPT's cached sampler against an uncached one, with the paper's network on one context-sized block."""

from collections.abc import Iterator

from benchmarks.config import BenchmarkConfig
from benchmarks.measurement import call_in_subprocess, measure_min_seconds, start_backend
from benchmarks.results import Row, create_speedup_row

PIXEL_STRIDE = 11  # The uncached sampler is timed on every 11th pixel of the block.


def run_benchmark(_: BenchmarkConfig) -> Iterator[Row]:
    """Compare the sampling times per pixel."""
    cached, uncached = call_in_subprocess(_measure_seconds_per_pixel)
    yield create_speedup_row(
        "iGPT of the paper's size, per pixel", 1e3 * cached, 1e3 * uncached, "uncached", 100, "ms"
    )


def _measure_seconds_per_pixel() -> tuple[float, float]:
    start_backend()
    import numpy as np
    import tensorflow as tf

    from benchmarks.uncached_sampler import UncachedSampler
    from satzoo.artifacts.predictors import open_keras_predictor
    from satzoo.ops.local_statistics import compand_reflectance
    from satzoo.training.factory import create_initialized_model, resolve_model_config
    from satzoo.training.recipe import load_recipe

    model = create_initialized_model(
        resolve_model_config(load_recipe("igpt_splice_paper", {})), ("red", "green", "blue")
    )
    size = model.context
    image = np.random.default_rng(0).uniform(0, 0.3, (1, size, size, 3)).astype(np.float32)
    mask = np.ones_like(image[..., :1])
    mask[:, 0] = 0
    positions = np.flatnonzero(mask)
    cached, uncached = (
        open_keras_predictor(model),
        UncachedSampler(model, compand_reflectance(tf.constant(image)), mask),
    )
    timed_positions = positions[PIXEL_STRIDE // 2 :: PIXEL_STRIDE]
    return (
        measure_min_seconds(lambda: cached(image=image, mask=mask, seed=np.zeros(1, np.int32)), 3)
        / len(positions),
        measure_min_seconds(lambda: uncached.sample(timed_positions), 1) / len(timed_positions),
    )
