"""Training time to a target error on summer to winter, for the default pix2pix and the reference model."""

import math
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median_high
from typing import Any, NamedTuple

from benchmarks.config import BenchmarkConfig
from benchmarks.measurement import HAS_TORCH, TORCH_MISSING_TEXT, call_in_subprocess, start_backend
from benchmarks.results import Row, create_speedup_row

MIN_SPEEDUP = 10
MAX_SECONDS = 15  # satzoo's time limit.
EVALUATION_INTERVAL_SECONDS = 0.1
SEEDS = (0, 1, 2)
SEASONS = ("summer", "winter")
REFERENCE_CROP_SIZE = 256


class TrainingResult(NamedTuple):
    """The training time, and the lowest error within it."""

    seconds: float
    error: float


class TrainingTimer:
    """Accumulates training time. It is paused while the error on the test pairs is computed."""

    def __init__(self, predict: Callable, seasons: Path, target_error: float, max_seconds: float) -> None:
        self._predict, self._target_error, self._max_seconds = predict, target_error, max_seconds
        self._test_pairs = read_pairs(seasons / "test")
        self.result, self._resume_time = TrainingResult(0, math.inf), time.perf_counter()

    def should_stop(self) -> bool:
        """Return whether the target error or the time limit is reached. Call it after every step."""
        if (elapsed := time.perf_counter() - self._resume_time) >= EVALUATION_INTERVAL_SECONDS:
            errors = [
                abs(self._predict(summer) - winter)[valid] for summer, winter, valid in self._test_pairs
            ]
            error = float(sum(array.sum() for array in errors) / sum(array.size for array in errors))
            self.result = TrainingResult(self.result.seconds + elapsed, min(self.result.error, error))
            self._resume_time = time.perf_counter()
        return self.result.error <= self._target_error or self.result.seconds >= self._max_seconds


def run_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Compare the median training times over `SEEDS`."""

    def compute_median_result(train: Callable[..., TrainingResult], max_seconds: float) -> TrainingResult:
        return median_high(
            call_in_subprocess(train, config.seasons_directory, config.target_error, max_seconds, seed)
            for seed in SEEDS
        )

    workload = f"Training to an error of {config.target_error:g}"
    if config.seasons_directory is None:
        yield Row(workload, "not measured: pass --seasons")
        return
    satzoo_result = compute_median_result(train_satzoo, MAX_SECONDS)
    if satzoo_result.error > config.target_error:
        yield Row(workload, f"only {satzoo_result.error:.3f} after {satzoo_result.seconds:.0f} s", met=False)
    elif not HAS_TORCH:
        yield Row(workload, f"{satzoo_result.seconds:.3g} s", TORCH_MISSING_TEXT)
    else:
        torch_result = compute_median_result(train_reference, 2 * MIN_SPEEDUP * satzoo_result.seconds)
        row = create_speedup_row(
            workload,
            satzoo_result.seconds,
            torch_result.seconds,
            f"PyTorch default, at {torch_result.error:.3f}",
            MIN_SPEEDUP,
            "s",
        )
        yield row._replace(ratio=f"over {row.ratio}") if torch_result.error > config.target_error else row


def train_satzoo(seasons: Path, target_error: float, max_seconds: float, seed: int) -> TrainingResult:
    """Train the default pix2pix. The time includes tracing."""
    start_backend()
    import keras

    import satzoo

    def update_stop_flag(batch: int, logs: dict) -> None:
        model.stop_training = timer.should_stop()

    keras.utils.set_random_seed(seed)
    directories = (seasons / "train" / name for name in SEASONS)
    tiles = satzoo.data.paired_tiles(*directories, size=64, batch_size=4, seed=seed)
    model = satzoo.models.Pix2Pix(tiles.band_names)
    model.compile()
    timer = TrainingTimer(lambda image: model(image[None])[0].numpy(), seasons, target_error, max_seconds)
    stopper = keras.callbacks.LambdaCallback(on_train_batch_end=update_stop_flag)
    model.fit(tiles, steps_per_epoch=10**6, callbacks=[stopper], verbose=0)
    return timer.result


def train_reference(seasons: Path, target_error: float, max_seconds: float, seed: int) -> TrainingResult:
    """Train the reference pix2pix in PyTorch."""
    import numpy as np
    import torch

    from benchmarks.torch_steps import Pix2Pix

    def to_tensor(reflectance: np.ndarray) -> torch.Tensor:
        margins = [(0, -size % REFERENCE_CROP_SIZE) for size in reflectance.shape[:2]]
        padded = np.pad(2 * reflectance - 1, [*margins, (0, 0)], "symmetric")
        return torch.from_numpy(padded).permute(2, 0, 1)[None]

    def run_step() -> None:
        pair = pairs[rng.integers(len(pairs))][:2]
        top, left = (rng.integers(max(size - REFERENCE_CROP_SIZE, 0) + 1) for size in pair[0].shape[:2])
        crop, mirror = (
            np.s_[top : top + REFERENCE_CROP_SIZE, left : left + REFERENCE_CROP_SIZE],
            rng.choice((1, -1)),
        )
        gan.train_step(*(to_tensor(image[crop][:, ::mirror]) for image in pair))

    @torch.no_grad()
    def predict(image: np.ndarray) -> np.ndarray:
        """Predict in training mode, as the reference implementation does."""
        generated = gan.generators(to_tensor(image))[0].permute(1, 2, 0).numpy()
        return (generated[: image.shape[0], : image.shape[1]] + 1) / 2

    torch.manual_seed(seed)
    pairs, rng = read_pairs(seasons / "train"), np.random.default_rng(seed)
    gan = Pix2Pix(pairs[0][0].shape[-1], tuned=False)
    timer = TrainingTimer(predict, seasons, target_error, max_seconds)
    while not timer.should_stop():
        run_step()
    return timer.result


def read_pairs(directory: Path) -> list[tuple[Any, Any, Any]]:
    """Return the summer image, the winter image and the validity mask of every pair."""
    from satzoo.datasets.layouts import open_paired_dataset
    from satzoo.rasters import FROM_METADATA, fill_nodata

    dataset, pairs = open_paired_dataset(*(directory / name for name in SEASONS), None, FROM_METADATA), []
    for item in dataset.items:
        with dataset.open_item(item) as reader:
            pixels = reader.read(reader.grid.full_window)
        stacked, bands = fill_nodata(pixels), len(dataset.bands)
        pairs.append((stacked[..., :bands], stacked[..., bands:], pixels.valid))
    return pairs
