"""Windowed prediction with a forgery detector, and the scene-level score.

"Evidence" is the detector's output of that name: one smoothed, non-negative logit per block of pixels.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from rasterio.windows import Window

from satzoo.artifacts.card import Card
from satzoo.artifacts.predictors import Predictor, require_finite
from satzoo.inference.windows import (
    WindowReader,
    expand_window,
    fill_context_nodata,
    get_relative_slices,
    list_scene_windows,
    map_with_prefetch,
)
from satzoo.metrics.calibration import THRESHOLD, Calibration, compute_image_score, compute_mean_evidence
from satzoo.rasters import BandWriter, Grid
from satzoo.rasters.grid import reduce_blocks
from satzoo.utils.progress import track_progress

DEFAULT_WINDOW_SIZE = 1024
EVEN_ODDS_EVIDENCE = math.log(2)  # The softplus of a logit of 0.
MIN_TILE_COUNT = 9  # The median over fewer calibration-sized tiles is not used.


class WindowPrediction(NamedTuple):
    """A detector's outputs for one window."""

    probability: np.ndarray  # Per pixel; NaN at nodata.
    evidence: np.ndarray  # Per block.


@dataclass(frozen=True)
class SceneScan:
    """A detector's evidence for a whole scene, and the scores derived from it."""

    evidence: np.ndarray  # Per block; 0 where more than half of the block is nodata.
    block_size: int
    valid_pixel_count: int
    valid_fraction: float
    calibration: Calibration
    mean_evidence_weight: float

    def score_evidence(self, evidence: np.ndarray) -> np.ndarray:
        """Return the scores of `evidence`, with the threshold adjusted for the valid area of this scene."""
        return self.calibration.compute_score(evidence.astype(float), self.valid_pixel_count)

    @cached_property
    def score(self) -> float:
        """The scene's score in [0, 1], from its maximum, mean and median-tile evidence."""
        block_count = self.evidence.size * self.valid_fraction
        return float(
            compute_image_score(
                self.calibration,
                float(self.evidence.max()),
                compute_mean_evidence(self.evidence.sum(dtype=float), block_count),
                self.valid_pixel_count,
                self.mean_evidence_weight,
                typical_evidence=self._compute_median_tile_evidence(),
            )
        )

    @property
    def extent(self) -> Literal["local", "whole"]:
        """The extent of a flagged forgery: "whole" if no region stands out, or if most blocks are forged."""
        forged_block_count = np.count_nonzero(self.evidence > EVEN_ODDS_EVIDENCE)
        is_mostly_forged = forged_block_count > self.evidence.size * self.valid_fraction / 2
        has_local_peak = self.score_evidence(self.evidence.max()) >= THRESHOLD
        return "local" if has_local_peak and not is_mostly_forged else "whole"

    def _compute_median_tile_evidence(self) -> float:
        """Return the median of the maxima of calibration-sized tiles, or 0 if too few tiles have evidence."""
        blocks_per_tile = max(1, round(math.sqrt(self.calibration.pixels) / self.block_size))
        maxima = reduce_blocks(np.max, self.evidence, blocks_per_tile)
        covered_pixel_count = np.count_nonzero(maxima) * self.calibration.pixels
        if maxima.size < MIN_TILE_COUNT or covered_pixel_count < self.valid_pixel_count / 2:
            return 0
        return float(np.median(maxima[maxima > 0]))


def scan_scene(
    predictor: Predictor,
    read: WindowReader,
    grid: Grid,
    writers: Sequence[BandWriter],
    window_size: int = DEFAULT_WINDOW_SIZE,
    jpeg_quality: int | None = None,
) -> SceneScan:
    """Run a calibrated detector on every window, and write the probability map to each of `writers`.

    `jpeg_quality` is the compression that the scene shows, which selects the threshold.
    """
    card, valid_pixel_count = predictor.card, 0
    assert card.detection is not None
    block_size, windows = card.stride, list_scene_windows(grid, predictor, window_size)
    evidence = np.zeros((-(-grid.height // block_size), -(-grid.width // block_size)), np.float32)
    tasks = (prepare_window_prediction(card, read, grid, window) for window in windows)
    with closing(map_with_prefetch(tasks, [predictor])) as predictions:
        for window in track_progress("Scanning", windows) if len(windows) > 1 else windows:
            probability, evidence[get_block_slices(window.toslices(), block_size)] = next(predictions)
            valid_pixel_count += int(np.isfinite(probability).sum())
            for writer in writers:
                writer.write(window, probability)
    valid_fraction = valid_pixel_count / (grid.height * grid.width)
    calibration, mean_weight = card.get_calibration(jpeg_quality), card.detection.broad_weight
    return SceneScan(evidence, block_size, valid_pixel_count, valid_fraction, calibration, mean_weight)


def prepare_window_prediction(
    card: Card, read: WindowReader, grid: Grid, window: Window
) -> Callable[[Predictor], WindowPrediction]:
    """Read `window` with its halo, and return a function that runs a detector on it without further I/O."""
    context = expand_window(window, card.halo, grid)
    pixels, slices = read(context), get_relative_slices(window, context)
    valid = pixels.valid[slices]
    valid_fraction = 1 if valid.all() else reduce_blocks(np.mean, valid, card.stride)
    if not valid.any():
        return lambda _: WindowPrediction(
            np.full(valid.shape, np.nan, np.float32), np.zeros_like(valid_fraction)
        )
    image = fill_context_nodata(pixels, read, grid, context, card.halo)

    def predict_window(predictor: Predictor) -> WindowPrediction:
        outputs = predictor(image=image[None])
        evidence = outputs["evidence"][0, ..., 0][get_block_slices(slices, card.stride)]
        require_finite(evidence, card)
        probability = np.where(valid, outputs["probability"][0, ..., 0][slices], np.nan)
        return WindowPrediction(probability, evidence * (valid_fraction >= 0.5))

    return predict_window


def get_block_slices(pixel_slices: Sequence[slice], block_size: int) -> tuple[slice, ...]:
    """Return the slices of the blocks that intersect `pixel_slices`."""
    return tuple(slice(extent.start // block_size, -(-extent.stop // block_size)) for extent in pixel_slices)
