import numpy as np
import pytest
from sklearn import metrics as sklearn_metrics

from imagery import make_reflectance
from satzoo.metrics.calibration import Calibration, compute_image_evidence, compute_image_score
from satzoo.metrics.detection import (
    bootstrap_estimate,
    compute_confusion_counts,
    create_auc_statistic,
    create_balanced_accuracy_statistic,
    create_pixel_statistics,
    create_ratio_statistic,
    find_best_threshold,
)
from satzoo.metrics.shortcuts import compute_distinct_value_features, compute_jpeg_grid_features
from satzoo.transforms.degradations import compress_jpeg

CALIBRATION = Calibration(bar=2, growth=1, slope=1, pixels=100)


def test_image_statistics_with_ties_and_weights_match_scikit_learn():
    rng = np.random.default_rng(0)
    is_forged, weights = rng.random(60) < 0.4, rng.integers(0, 4, (1, 60)).astype(float)
    scores = (rng.random(60) + is_forged / 3).round(1)
    assert create_auc_statistic(is_forged, scores)(weights) == pytest.approx(
        sklearn_metrics.roc_auc_score(is_forged, scores, sample_weight=weights[0])
    )
    assert create_balanced_accuracy_statistic(is_forged, scores >= 0.7)(weights) == pytest.approx(
        sklearn_metrics.balanced_accuracy_score(is_forged, scores >= 0.7, sample_weight=weights[0])
    )


def test_find_best_threshold_overlapping_classes_returns_midpoint():
    is_forged = np.array([False, False, False, False, True, True])
    assert find_best_threshold(is_forged, np.array([0.1, 0.2, 0.3, 0.8, 0.5, 0.9])) == pytest.approx(0.4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("positive_fractions", [(0.3, 0.4), (0, 0.4), (0.3, 0), (0, 0), (1, 1)])
def test_pixel_statistics_including_empty_masks_match_scikit_learn(positive_fractions):
    noise = np.random.default_rng(0).random((2, 3, 50))
    true_masks, predicted_masks = noise < np.reshape(positive_fractions, (2, 1, 1))
    statistics = create_pixel_statistics(
        np.array([*map(compute_confusion_counts, true_masks, predicted_masks)])
    )
    actual = [bootstrap_estimate(statistic, [*"abc"])["value"] for statistic in statistics.values()]
    scorers = (sklearn_metrics.f1_score, sklearn_metrics.jaccard_score, sklearn_metrics.matthews_corrcoef)
    assert actual == pytest.approx(
        [scorer(true_masks.ravel(), predicted_masks.ravel()) for scorer in scorers]
    )


def test_bootstrap_estimate_clustered_images_resamples_locations():
    mean = create_ratio_statistic(np.repeat([0, 1], 200), np.ones(400))
    assert bootstrap_estimate(mean, np.repeat(["a", "b"], 200)) == {"value": 0.5, "low": 0, "high": 1}
    assert bootstrap_estimate(mean, np.arange(400))["low"] == pytest.approx(0.5 - 1.96 * 0.025, abs=0.01)
    assert bootstrap_estimate(mean, ["a"] * 400) == {"value": 0.5, "low": None, "high": None}


@pytest.mark.parametrize(
    ("broad_weight", "typical_evidence", "expected"),
    [(0, None, 1 / 3), (1, None, 1 / 3), (12, None, 3 / 4), (0, 2.0, 1 / 2), (12, 2.0, 3 / 4)],
)
def test_image_score_large_image_raises_only_local_threshold(broad_weight, typical_evidence, expected):
    pixel_count = CALIBRATION.pixels * np.e**2  # Raises the local threshold from 2 to 4.
    score = compute_image_score(
        CALIBRATION, 2.0, 0.5, pixel_count, broad_weight, typical_evidence=typical_evidence
    )
    assert score == pytest.approx(expected)


@pytest.mark.parametrize("broad_weight", [0, 4])
def test_image_evidence_at_calibration_size_determines_image_score(broad_weight):
    evidence = np.random.default_rng(0).random((20, 20))
    expected = compute_image_score(CALIBRATION, evidence.max(), evidence.mean(), 100, broad_weight)
    assert CALIBRATION.compute_score(compute_image_evidence(evidence, broad_weight), 100) == pytest.approx(
        expected
    )


def test_distinct_value_features_quantized_image_are_lower():
    pixels = make_reflectance(130, 130, 3).reshape(-1, 3)
    assert (
        compute_distinct_value_features(pixels.round(1))[0] < 2 < compute_distinct_value_features(pixels)[0]
    )


def test_jpeg_grid_features_detect_compression_and_uncompressed_patch():
    image = make_reflectance(130, 130, 3)
    compressed = compress_jpeg(np.rint(image * 255) / 255, 50)
    edited = compressed.copy()
    edited[32:64, 32:66] = image[32:64, 32:66]
    assert compute_jpeg_grid_features(compressed)[0] > 1.2 > compute_jpeg_grid_features(image)[0]
    assert compute_jpeg_grid_features(edited)[1] < compute_jpeg_grid_features(compressed)[1]
