"""Refinement of a detector's probability map around candidate regions by a larger model.

The refiner is the model that the `--outliner` option names. It changes maps and polygons, never scene scores.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window, intersect

from satzoo.artifacts.card import Card
from satzoo.artifacts.predictors import Predictor, require_finite
from satzoo.inference.detection.scan import SceneScan, prepare_window_prediction
from satzoo.inference.detection.selection import DetectorPair
from satzoo.inference.windows import WindowReader, expand_window, get_relative_slices
from satzoo.metrics.calibration import THRESHOLD
from satzoo.rasters import BandWriter, Grid, fill_nodata

CANDIDATE_THRESHOLD = 0.05  # A calibrated score, so it is adjusted for the scene's area.
REFINEMENT_MARGIN = 32  # Pixels around a candidate block that are refined.
BLEND_WIDTH = 16  # The outer pixels of that margin, which are blended with the detector's map.
CONTEXT_MARGIN = 32  # Additional pixels that the refiner receives.
MAX_CANDIDATE_SIZE = 320  # In pixels. Refining a larger candidate gains little and needs much memory.
# A pixel's confidence is the maximum probability within CONFIDENCE_RADIUS, raised to CONFIDENCE_EXPONENT.
CONFIDENCE_RADIUS, CONFIDENCE_EXPONENT = 4, 16
# The number of refined candidates is the number classified as forged, clipped to this range.
MIN_REFINEMENT_COUNT, MAX_REFINEMENT_COUNT = 4, 200


class Refinement(NamedTuple):
    """The refiner's output for one candidate region."""

    window: Window
    probability: np.ndarray
    weight: np.ndarray  # 1 where `probability` replaces the detector's map, 0 where it has no effect.
    confidence: np.ndarray  # Scales increases, because the refiner predicts about 0.5 on featureless imagery.


def refine_map(
    refiner: Predictor, card: Card, image: np.ndarray, probability: np.ndarray, evidence: np.ndarray
) -> np.ndarray:
    """Return the map that `detect` writes for an in-memory `image` [H, W, C] without nodata.

    `probability` [H, W] and `evidence` [rows, columns] are the outputs of the calibrated detector of `card`.
    """
    assert card.calibration is not None
    grid = Grid(*image.shape[:2])
    scores = card.calibration.compute_score(evidence, grid.height * grid.width)
    refinements = compute_refinements(
        refiner, scores, card.stride, lambda window: image[window.toslices()], grid
    )
    return apply_refinements(probability, grid.full_window, refinements)


def compute_refinements(
    refiner: Predictor, scores: np.ndarray, block_size: int, read: Callable[[Window], np.ndarray], grid: Grid
) -> list[Refinement]:
    """Run `refiner` on the highest-scoring candidate regions, in descending score order.

    `scores` has one value per block of `block_size` pixels. `read` returns reflectance with nodata filled.
    """
    if not (is_candidate := scores >= CANDIDATE_THRESHOLD).any():
        return []
    from scipy import ndimage  # Deferred: the import is slow.

    labels, _ = ndimage.label(ndimage.maximum_filter(is_candidate, 2 * (REFINEMENT_MARGIN // block_size) + 1))
    bounds_by_label = {
        label: bounds
        for label, bounds in enumerate(ndimage.find_objects(labels), 1)
        if max(labels[bounds].shape) * block_size <= MAX_CANDIDATE_SIZE + 2 * REFINEMENT_MARGIN
    }
    max_scores = {
        label: scores[bounds][labels[bounds] == label].max() for label, bounds in bounds_by_label.items()
    }
    forged_count = sum(score >= THRESHOLD for score in max_scores.values())
    count = np.clip(forged_count, MIN_REFINEMENT_COUNT, MAX_REFINEMENT_COUNT)

    def refine_candidate(label: int) -> Refinement:
        ranges = ((extent.start * block_size, extent.stop * block_size) for extent in bounds_by_label[label])
        window = expand_window(Window.from_slices(*ranges), CONTEXT_MARGIN, grid)
        block_indexes = np.ix_(*(np.arange(*extent) // block_size for extent in window.toranges()))
        inside_fraction = ndimage.uniform_filter(
            labels[block_indexes] == label, 2 * BLEND_WIDTH + 1, np.float32
        )
        probability = _predict_with_flips(refiner, read(window))
        confidence = ndimage.maximum_filter(probability, 2 * CONFIDENCE_RADIUS + 1) ** CONFIDENCE_EXPONENT
        return Refinement(window, probability, (2 * inside_fraction - 1).clip(0, 1), confidence)

    return [
        refine_candidate(label) for label in sorted(max_scores, key=lambda label: -max_scores[label])[:count]
    ]


def _predict_with_flips(refiner: Predictor, image: np.ndarray) -> np.ndarray:
    """Return the mean probability over four flips, whose boundary errors fall on different pixels."""
    maps = [
        np.flip(refiner(image=np.flip(image, axes)[None].copy())["probability"][0, ..., 0], axes)
        for axes in ((), (0,), (1,), (0, 1))
    ]
    mean = np.mean(maps, axis=0)
    require_finite(mean, refiner.card)
    return mean


def apply_refinements(
    probability: np.ndarray, window: Window, refinements: Sequence[Refinement]
) -> np.ndarray:
    """Return `probability`, a detector's map of `window`, blended with `refinements`. NaN is preserved."""
    result = probability.copy()
    for refinement in refinements:
        if intersect(window, refinement.window):
            overlap = window.intersection(refinement.window)
            target, source = (
                get_relative_slices(overlap, window),
                get_relative_slices(overlap, refinement.window),
            )
            change = refinement.weight[source] * (refinement.probability[source] - result[target])
            result[target] += np.where(change > 0, refinement.confidence[source] * change, change)
    return result


@dataclass(frozen=True)
class RefinedMap:
    """The refined probability map of a scanned scene. The refiner runs lazily, on the first access."""

    models: DetectorPair
    scan: SceneScan
    read_scene: WindowReader
    grid: Grid

    def read(self, window: Window) -> np.ndarray:
        """Return the refined probability of `window`. This runs the detector on it again."""
        detector = self.models.detector
        predict_window = prepare_window_prediction(detector.card, self.read_scene, self.grid, window)
        return apply_refinements(predict_window(detector).probability, window, self._refinements)

    def write_refined_windows(self, writers: Sequence[BandWriter]) -> None:
        """Overwrite the refined windows in the layers that `scan_scene` has written."""
        for refinement in self._refinements:
            probability = self.read(refinement.window)
            for writer in writers:
                writer.write(refinement.window, probability)

    @cached_property
    def _refinements(self) -> list[Refinement]:
        if self.models.refiner is None:
            return []
        return compute_refinements(
            self.models.refiner,
            self.scan.score_evidence(self.scan.evidence),
            self.scan.block_size,
            lambda window: fill_nodata(self.read_scene(window)),
            self.grid,
        )
