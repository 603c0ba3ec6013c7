"""Object detection metrics. A box is (x0, y0, x1, y1)."""

import numpy as np
from numpy.typing import ArrayLike

MIN_IOU = 0.5


def compute_box_iou(first_boxes: ArrayLike, second_boxes: ArrayLike) -> np.ndarray:
    """Return the intersection over union [N, M] of `first_boxes` [N, 4] and `second_boxes` [M, 4]."""
    intersection = _compute_intersection_areas(first_boxes, second_boxes)
    union = _compute_areas(first_boxes)[:, None] + _compute_areas(second_boxes) - intersection
    return np.divide(intersection, union, out=np.zeros_like(intersection), where=union > 0)


class BoxMatcher:
    """Accumulates the detections of one class over many images.

    Detections are matched in order of descending score, and a ground-truth box matches at most one.
    """

    def __init__(self) -> None:
        self.object_count = 0
        self._scores: list[float] = []
        self._is_true_positive: list[bool] = []

    def add_image(
        self, scores: np.ndarray, boxes: ArrayLike, true_boxes: ArrayLike, crowd_boxes: ArrayLike = ()
    ) -> None:
        """Match the detections of one image to its `true_boxes`.

        As in the COCO evaluation, `crowd_boxes` are not objects, and an unmatched detection is ignored if one
        of them covers at least `MIN_IOU` of its area.
        """
        ious = compute_box_iou(boxes, true_boxes)
        crowd_areas = _compute_intersection_areas(boxes, crowd_boxes).max(axis=1, initial=0)
        is_in_crowd = (crowd_areas > 0) & (crowd_areas >= MIN_IOU * _compute_areas(boxes))
        self.object_count += ious.shape[1]
        for index in np.argsort(np.negative(scores), kind="stable"):
            is_match = bool(ious[index].max(initial=-1) >= MIN_IOU)
            if is_match:
                ious[:, ious[index].argmax()] = -1
            elif is_in_crowd[index]:
                continue
            self._scores.append(float(scores[index]))
            self._is_true_positive.append(is_match)

    def compute_average_precision(self) -> float | None:
        """Return the all-point interpolated average precision (Pascal VOC 2010), or None without objects."""
        if not self.object_count:
            return None
        # Equal scores share one rank, so the result does not depend on the order of the images.
        _, ranks = np.unique(-np.array(self._scores), return_inverse=True)
        true_positive_counts = np.bincount(ranks, np.array(self._is_true_positive, bool))
        precision = np.cumsum(true_positive_counts) / np.cumsum(np.bincount(ranks))
        interpolated_precision = np.maximum.accumulate(precision[::-1])[::-1]
        return float(true_positive_counts @ interpolated_precision / self.object_count)

    def compute_precision_and_recall(self, threshold: float) -> tuple[float | None, float | None]:
        """Return both metrics for the detections with a score >= `threshold`. An undefined one is None."""
        is_true_positive = np.array(self._is_true_positive, bool)[np.array(self._scores) >= threshold]
        true_positive_count = int(is_true_positive.sum())
        precision = true_positive_count / len(is_true_positive) if len(is_true_positive) else None
        recall = true_positive_count / self.object_count if self.object_count else None
        return precision, recall


def _to_box_array(boxes: ArrayLike) -> np.ndarray:
    return np.asarray(boxes, float).reshape(-1, 4)


def _compute_areas(boxes: ArrayLike) -> np.ndarray:
    corners = _to_box_array(boxes)
    return (corners[:, 2:] - corners[:, :2]).prod(axis=-1)


def _compute_intersection_areas(first_boxes: ArrayLike, second_boxes: ArrayLike) -> np.ndarray:
    first, second = _to_box_array(first_boxes)[:, None], _to_box_array(second_boxes)[None]
    sizes = np.minimum(first[..., 2:], second[..., 2:]) - np.maximum(first[..., :2], second[..., :2])
    return sizes.clip(0).prod(axis=-1)
