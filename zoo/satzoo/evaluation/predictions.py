"""Running a forgery detector over labeled samples, and the per-image results that the metrics need."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from satzoo.datasets.forged import ForgedDataset
from satzoo.datasets.forged_manifest import PRISTINE_TILE_SIZE, Sample
from satzoo.evaluation.adapters import DetectorAdapter
from satzoo.metrics.calibration import THRESHOLD
from satzoo.metrics.detection import compute_confusion_counts, count_regions
from satzoo.rasters import fill_nodata, tile_windows
from satzoo.transforms.degradations import quantize_like
from satzoo.utils.progress import track_progress


@dataclass(frozen=True)
class PredictionTable:
    """Arrays with one row per image or tile."""

    location_ids: np.ndarray
    is_forged: np.ndarray
    scores: np.ndarray
    confusion_counts: np.ndarray  # [N, 4] pixel counts. All zero without a predicted map or a true mask.
    false_region_counts: np.ndarray  # Connected components predicted in a pristine image.

    @property
    def pixel_counts(self) -> np.ndarray:
        """The number of scored pixels in each row."""
        return self.confusion_counts.sum(axis=1)

    @property
    def false_positive_counts(self) -> np.ndarray:
        """The number of false positive pixels in each row."""
        return self.confusion_counts[:, 1]


def predict_samples(
    adapter: DetectorAdapter, dataset: ForgedDataset, samples: Sequence[Sample], tiled: bool = False
) -> PredictionTable | None:
    """Return one row per sample or, if `tiled`, per complete tile of a sample. Return None for no rows."""
    rows = []
    for sample in track_progress(f"Scoring {adapter.name}", samples):
        pixels, true_mask = dataset.read(sample, adapter.bands), dataset.read_mask(sample)
        image = fill_nodata(pixels)
        for slices in _list_complete_tiles(*image.shape[:2]) if tiled else [np.s_[:, :]]:
            score, probability, _ = adapter.predict_refined(sample, image[slices])
            confusion_counts, region_count, valid = np.zeros(4, int), 0, pixels.valid[slices]
            if probability is not None and true_mask is not None:
                predicted_mask = (probability >= THRESHOLD) & valid
                confusion_counts = compute_confusion_counts(true_mask[slices][valid], predicted_mask[valid])
                region_count = 0 if sample.is_forged else count_regions(predicted_mask)
            rows.append((sample.place, sample.is_forged, score, confusion_counts, region_count))
    return PredictionTable(*map(np.array, zip(*rows, strict=True))) if rows else None


def predict_degraded_scores(
    degrade: Callable[[np.ndarray, float], np.ndarray],
    levels: Sequence[float],
    adapter: DetectorAdapter,
    dataset: ForgedDataset,
    samples: Sequence[Sample],
) -> np.ndarray:
    """Return the scores [levels, samples] of `degrade(image, level)`, quantized like the original file."""
    rows = []
    for sample in track_progress(f"Degrading for {adapter.name}", samples):
        image = fill_nodata(dataset.read(sample, adapter.bands))
        degraded_images = (quantize_like(degrade(image, level), reference=image) for level in levels)
        rows.append([adapter.predict(sample, degraded).score for degraded in degraded_images])
    return np.transpose(rows)


def _list_complete_tiles(height: int, width: int) -> list[tuple[slice, slice]]:
    windows = tile_windows(height, width, PRISTINE_TILE_SIZE)
    return [window.toslices() for window in windows if window.width == window.height == PRISTINE_TILE_SIZE]
