"""Object removal metrics: an object detector's confidence before and after the removal."""

from collections.abc import Sequence

import numpy as np

from satzoo.metrics.boxes import compute_box_iou

DETECTION_THRESHOLD = 0.4  # The minimum confidence of a detected object.
MIN_IOU = 0.3  # Low, so that a detection of an object's remnant is assigned to that object.

Box = Sequence[float]


def compute_object_confidences(
    object_boxes: Sequence[Box], detections: Sequence[tuple[float, Box]]
) -> np.ndarray:
    """Return, for each object, the highest score among the (score, box) `detections` assigned to it.

    A detection of any class is assigned to the object with which it has the highest IoU.
    """
    confidences = np.zeros(len(object_boxes))
    if len(object_boxes) and detections:
        ious = compute_box_iou(np.array([box for _, box in detections]), np.array(object_boxes))
        scores = np.array([score for score, _ in detections]) * (ious.max(axis=1) >= MIN_IOU)
        np.maximum.at(confidences, ious.argmax(axis=1), scores)
    return confidences


def summarize_detections(
    confidences_before: np.ndarray, confidences_after: np.ndarray
) -> dict[str, float | None]:
    """Return the count still detected, and the mean confidence, of the objects detected beforehand."""
    confidences = confidences_after[confidences_before >= DETECTION_THRESHOLD]
    return {
        "found": int((confidences >= DETECTION_THRESHOLD).sum()),
        "confidence": float(confidences.mean()) if len(confidences) else None,
    }
