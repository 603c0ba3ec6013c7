"""Conversion of a forgery detector's evidence to an image score whose decision threshold is 0.5.

Evidence is a non-negative value per block of pixels. Functions with an `ops` parameter accept `numpy`, or
`keras.ops` inside a model, so that training, exports and scene scanning use one definition.
"""

from typing import Any, NamedTuple

import numpy as np

THRESHOLD = 0.5
TARGET_FALSE_POSITIVE_RATE = 0.01  # On the pristine images that the calibration is fitted on.
TAIL_FRACTION = 0.1
MIN_GROWTH = 0.5  # A few hundred pristine images underestimate the maximum evidence in a full scene.
CANDIDATE_SLOPES = np.geomspace(0.25, 4, 41)
EPSILON = 1e-8
MIN_BLOCK_COUNT = 15 * 15
UNKNOWN_RECALL = -1  # Not NaN, which a checkpoint takes for divergence.
MIN_JPEG_QUALITIES = (100, 85, 0)  # The lower bounds of the compression levels. 100 means no visible JPEG.


class Calibration(NamedTuple):
    """A log-logistic map from evidence to a score from 0 to 1. Model cards store these field names."""

    bar: float  # The evidence threshold: the value that scores 0.5 in an image of up to `pixels` pixels.
    growth: float  # The increase of the threshold per unit of log(pixel_count / pixels).
    slope: float
    pixels: float  # The pixel count of the calibration images.

    def compute_score(self, evidence: Any, pixel_count: Any, ops: Any = np) -> Any:
        """Return the score of each `evidence` value in an image with `pixel_count` valid pixels."""
        threshold = self.bar + self.growth * ops.log(ops.maximum(pixel_count / self.pixels, 1.0))
        return 1 / (1 + ops.exp(self.slope * ops.log(threshold / (evidence + EPSILON))))


class CompressionLevel(NamedTuple):
    """A detector's threshold and sensitivity at one range of JPEG qualities. Cards store the field names."""

    bar: float  # Replaces `Calibration.bar`.
    local_recall: float  # The fraction of the validation split's local edits that reach `bar`.
    whole_recall: float  # The same for its wholly synthetic images.


def get_compression_index(jpeg_quality: int | None) -> int:
    """Return the index of the compression level of an image that shows `jpeg_quality`, or no JPEG."""
    return next(index for index, bound in enumerate(MIN_JPEG_QUALITIES) if (jpeg_quality or 100) >= bound)


def compute_mean_evidence(evidence_sum: Any, block_count: Any, ops: Any = np) -> Any:
    """Return the mean evidence per block.

    A small image counts as zero-padded to `MIN_BLOCK_COUNT` blocks, or one peak would dominate its mean.
    """
    return evidence_sum / ops.maximum(block_count, float(MIN_BLOCK_COUNT))


def compute_image_score(
    calibration: Calibration,
    max_evidence: Any,
    mean_evidence: Any,
    pixel_count: Any,
    broad_weight: float,
    *,
    typical_evidence: Any = None,
    ops: Any = np,
) -> Any:
    """Return the image score: the higher of the local score and the global score.

    The local score is that of `max_evidence`, with a threshold that increases with `pixel_count`. The global
    score is that of `broad_weight * mean_evidence`, or of `typical_evidence` (the median of the maxima of a
    large scene's tiles) if that is higher. Its threshold is constant, because an increase would hide a large
    scene that is entirely forged.
    """
    local_score = calibration.compute_score(max_evidence, pixel_count, ops)
    if not broad_weight and typical_evidence is None:
        return local_score
    global_evidence = broad_weight * mean_evidence
    if typical_evidence is not None:
        global_evidence = ops.maximum(global_evidence, typical_evidence)
    return ops.maximum(local_score, calibration.compute_score(global_evidence, 0.0, ops))


def compute_image_evidence(evidence: np.ndarray, broad_weight: float) -> float:
    """Return the value that determines `compute_image_score` for an image of the calibration size."""
    return max(evidence.max(), broad_weight * compute_mean_evidence(evidence.sum(), evidence.size))


def fit_threshold(pristine_evidence: np.ndarray, false_positive_rate: float) -> float:
    """Return the evidence that `false_positive_rate` of the pristine images exceed."""
    quantile = np.quantile(pristine_evidence, 1 - false_positive_rate, method="higher")
    return 1.001 * float(quantile) + 2 * EPSILON  # The image at the quantile must score below 0.5.


def fit_calibration(
    pristine_evidence: np.ndarray, forged_evidence: np.ndarray, pixel_count: float
) -> Calibration:
    """Fit a calibration to the `compute_image_evidence` values of images of about `pixel_count` pixels.

    Only the slope, which changes no decision, depends on `forged_evidence`.

    If pristine evidence has an exponential tail, its maximum increases by the tail's mean excess per unit of
    log area. The threshold increases at that rate, so the false positive rate is independent of scene size.
    """
    tail_start = np.quantile(pristine_evidence, 1 - TAIL_FRACTION, method="higher")
    growth = max(MIN_GROWTH, float(np.mean(pristine_evidence[pristine_evidence >= tail_start] - tail_start)))
    threshold = fit_threshold(pristine_evidence, TARGET_FALSE_POSITIVE_RATE)

    def compute_loss(candidate: Calibration) -> float:
        pristine_scores = candidate.compute_score(pristine_evidence.astype(float), pixel_count)
        if not len(forged_evidence):
            return abs(float(np.median(pristine_scores)) - TAIL_FRACTION)
        forged_scores = candidate.compute_score(forged_evidence.astype(float), pixel_count)
        return -float(np.log(1 - pristine_scores + EPSILON).mean() + np.log(forged_scores + EPSILON).mean())

    candidates = [Calibration(threshold, growth, float(slope), pixel_count) for slope in CANDIDATE_SLOPES]
    return min(candidates, key=compute_loss)
