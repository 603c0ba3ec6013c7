"""Export time, and the inference time of loaded exports."""

import time
from collections.abc import Iterator
from functools import partial

from benchmarks.config import BenchmarkConfig
from benchmarks.measurement import call_in_subprocess, measure_min_seconds, start_backend
from benchmarks.results import Row
from benchmarks.scenes import SENTINEL2_SAMPLE

SMALL_SIZE, LARGE_SIZE = 162, 512  # The pixel counts differ by a factor of 10.
MASK_RADIUS = 0.18  # As a fraction of the image size. The mask covers a tenth of the pixels.


def run_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Time one export, and TFLite and SavedModel inference at two image sizes."""
    yield from call_in_subprocess(_measure_exports, config)


def _measure_exports(config: BenchmarkConfig) -> list[Row]:
    start_backend()
    import satzoo

    model, start_time = satzoo.load(config.models["translator"]), time.perf_counter()
    satzoo.export(model, config.work_directory / "exported")
    export = Row("Exporting the translator, with its checks", f"{time.perf_counter() - start_time:.1f} s")
    roles = ("translator", "detector", "igpt", "vit")
    return [export, *(row for role in roles for row in _measure_inference(role, config.models[role]))]


def _measure_inference(role: str, model: str) -> Iterator[Row]:
    import numpy as np
    import tensorflow as tf

    from satzoo.artifacts.predictors import open_predictor
    from satzoo.artifacts.registry import SIGNATURE_KEY, find_model
    from satzoo.rasters import open_raster

    tflite, saved_model = open_predictor(model), tf.saved_model.load(str(find_model(model)))
    with open_raster(SENTINEL2_SAMPLE) as sample:
        image = sample.read(bands=sample.find_bands(tflite.card.bands)).reflectance

    def create_inputs(size: int) -> dict[str, np.ndarray]:
        mask = np.hypot(*np.indices((size, size)) - size / 2) < MASK_RADIUS * size
        splice_inputs = {"mask": mask[None, ..., None].astype(np.float32), "seed": np.zeros(1, np.int32)}
        return {"image": image[None, :size, :size].copy()} | (
            splice_inputs if tflite.card.task == "splice" else {}
        )

    for name, run in (("TFLite", tflite), ("SavedModel", saved_model.signatures[SIGNATURE_KEY])):
        small, large = (
            measure_min_seconds(partial(run, **create_inputs(size)), 1) for size in (SMALL_SIZE, LARGE_SIZE)
        )
        yield Row(
            f"{role}, {name}, {LARGE_SIZE} px",
            f"{large:.3f} s",
            f"{SMALL_SIZE} px: {small:.3f} s",
            f"{large / small:.1f}x the time",
        )
