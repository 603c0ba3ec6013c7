"""Forgery detection metrics, with confidence intervals from a cluster bootstrap over locations."""

from collections.abc import Callable, Sequence
from typing import TypedDict

import numpy as np

RESAMPLE_COUNT = 1000
RESAMPLE_BATCH_SIZE = 100

# Maps image weights [resamples, images] to one value per resample, which is NaN where undefined.
Statistic = Callable[[np.ndarray], np.ndarray]


class Estimate(TypedDict):
    """A point estimate and its 95% confidence interval. The bounds are None for a single location."""

    value: float
    low: float | None
    high: float | None


def bootstrap_estimate(statistic: Statistic, location_ids: Sequence[str] | np.ndarray) -> Estimate | None:
    """Return the estimate of `statistic`, or None if it is undefined.

    Images with the same entry in `location_ids` are correlated, so they are resampled together.
    """
    unique_ids, location_indexes = np.unique(location_ids, return_inverse=True)
    if not (location_count := len(unique_ids)):
        return None
    rng, probabilities = np.random.default_rng(0), np.full(location_count, 1 / location_count)
    with np.errstate(invalid="ignore", divide="ignore"):
        if np.isnan(value := float(statistic(np.ones((1, len(location_indexes))))[0])):
            return None
        if location_count == 1:
            return {"value": value, "low": None, "high": None}
        resampled_values = []
        for _ in range(RESAMPLE_COUNT // RESAMPLE_BATCH_SIZE):
            location_weights = rng.multinomial(location_count, probabilities, RESAMPLE_BATCH_SIZE)
            resampled_values.append(statistic(location_weights[:, location_indexes].astype(float)))
    low, high = np.nanpercentile(resampled_values, (2.5, 97.5)).tolist()
    return {"value": value, "low": low, "high": high}


def create_auc_statistic(is_forged: np.ndarray, scores: np.ndarray) -> Statistic:
    """Return the ROC AUC: the probability that a forgery outscores a pristine image, with ties as 0.5."""
    order = np.argsort(scores[~is_forged])
    sorted_pristine_scores = scores[~is_forged][order]
    left_ranks = np.searchsorted(sorted_pristine_scores, scores[is_forged], "left")
    right_ranks = np.searchsorted(sorted_pristine_scores, scores[is_forged], "right")

    def compute_auc(weights: np.ndarray) -> np.ndarray:
        cumulative_weights = np.pad(weights[:, ~is_forged][:, order].cumsum(axis=1), ((0, 0), (1, 0)))
        forged_weights = weights[:, is_forged]
        rank_sums = cumulative_weights[:, left_ranks] + cumulative_weights[:, right_ranks]
        pair_count = forged_weights.sum(axis=1) * cumulative_weights[:, -1]
        return (forged_weights * rank_sums / 2).sum(axis=1) / pair_count

    return compute_auc


def create_ratio_statistic(numerators: np.ndarray, denominators: np.ndarray) -> Statistic:
    """Return the ratio of the weighted sums of two arrays with one value per image."""
    return lambda weights: (weights @ numerators) / (weights @ denominators)


def create_balanced_accuracy_statistic(is_forged: np.ndarray, is_flagged: np.ndarray) -> Statistic:
    """Return the mean of the true positive rate and the true negative rate."""
    true_positive_rate = create_ratio_statistic(is_forged & is_flagged, is_forged)
    true_negative_rate = create_ratio_statistic(~is_forged & ~is_flagged, ~is_forged)
    return lambda weights: (true_positive_rate(weights) + true_negative_rate(weights)) / 2


def compute_roc_curve(is_forged: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the false positive rates, the true positive rates and the descending thresholds."""
    from sklearn.metrics import roc_curve  # Slow to import.

    return roc_curve(is_forged, scores, drop_intermediate=False)


def find_best_threshold(is_forged: np.ndarray, scores: np.ndarray) -> float:
    """Return the threshold with the highest balanced accuracy, midway between two adjacent scores."""
    false_positive_rates, true_positive_rates, thresholds = compute_roc_curve(is_forged, scores)
    # Rounding decides between equally accurate thresholds. Published scores depend on this form of the rates.
    false_positive_rates, true_positive_rates = (
        1 - np.rint((1 - rates) * count) / count
        for rates, count in (
            (false_positive_rates, np.sum(~is_forged)),
            (true_positive_rates, is_forged.sum()),
        )
    )
    best_index = 1 + int(np.argmax((true_positive_rates - false_positive_rates)[1:]))
    return float(thresholds[best_index : best_index + 2].mean())


def compute_confusion_counts(true_mask: np.ndarray, predicted_mask: np.ndarray) -> np.ndarray:
    """Return the counts of true negatives, false positives, false negatives and true positives."""
    return np.bincount((2 * true_mask + predicted_mask).ravel(), minlength=4)


def create_pixel_statistics(confusion_counts: np.ndarray) -> dict[str, Statistic]:
    """Return F1, IoU and MCC over the pooled pixels of `confusion_counts` [images, 4].

    An undefined value is 0, as in scikit-learn.
    """

    def create_statistic(compute_terms: Callable[..., tuple[np.ndarray, np.ndarray]]) -> Statistic:
        return lambda weights: np.nan_to_num(np.divide(*compute_terms(*(weights @ confusion_counts).T)))

    return {
        "pixel_f1": create_statistic(lambda tn, fp, fn, tp: (2 * tp, 2 * tp + fp + fn)),
        "pixel_iou": create_statistic(lambda tn, fp, fn, tp: (tp, tp + fp + fn)),
        "pixel_mcc": create_statistic(
            lambda tn, fp, fn, tp: (tp * tn - fp * fn, np.sqrt((tp + fp) * (tp + fn) * (tn + fp) * (tn + fn)))
        ),
    }


def count_regions(mask: np.ndarray) -> int:
    """Return the number of 8-connected components of `mask`, of any size."""
    from scipy.ndimage import label  # Slow to import.

    return int(label(mask, np.ones((3, 3)))[1])
