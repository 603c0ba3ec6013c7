"""Metrics for predicted bands that are not reflectance: physical quantities and class maps."""

from collections.abc import Sequence

import numpy as np


class QuantityMetrics:
    """Accumulates errors over the valid pixels of many images, for bands that have one unit."""

    def __init__(self) -> None:
        self._pixel_count = 0
        self._sums: np.ndarray | float = 0.0

    def add_image(self, generated: np.ndarray, real: np.ndarray, valid: np.ndarray) -> None:
        """Add the pixels of `generated` and `real` [H, W, C] where `valid` [H, W] is true."""
        values = real[valid].astype(np.float64)
        errors = generated[valid] - values
        self._sums += np.sum([errors, np.abs(errors), errors**2, values, values**2], axis=1)
        self._pixel_count += len(values)

    def compute_scores(self) -> dict[str, float | None]:
        """Return `mae`, `rmse` and `bias` in the bands' unit, and `r2` unless the target is constant."""
        bias, mae, mse, mean, mean_square = np.divide(self._sums, self._pixel_count)
        variance = np.mean(mean_square - mean**2)
        return {
            "mae": float(mae.mean()),
            "rmse": float(np.sqrt(mse.mean())),
            "bias": float(bias.mean()),
            "r2": float(1 - mse.mean() / variance) if variance > 1e-12 * mean_square.mean() else None,
        }


class ClassMapMetrics:
    """Accumulates the agreement of class maps. A true value outside `classes` counts as an error."""

    def __init__(self, classes: Sequence[int]) -> None:
        self._classes, self._pixel_count = classes, 0
        self._intersections, self._unions = np.zeros((2, len(classes)), int)

    def add_image(self, generated: np.ndarray, real: np.ndarray, valid: np.ndarray) -> None:
        """Add the pixels of `generated` and `real` [H, W, 1] where `valid` [H, W] is true."""
        is_predicted, is_true = (image[valid] == self._classes for image in (generated, real))
        self._intersections += (is_predicted & is_true).sum(axis=0)
        self._unions += (is_predicted | is_true).sum(axis=0)
        self._pixel_count += len(is_true)

    def compute_scores(self) -> dict[str, float | None]:
        """Return `accuracy`, `mean_iou` and each class's IoU, which is None if neither map has the class."""
        ious = {
            f"iou_{value}": float(intersection / union) if union else None
            for value, intersection, union in zip(
                self._classes, self._intersections, self._unions, strict=True
            )
        }
        return {
            "accuracy": float(self._intersections.sum() / self._pixel_count),
            "mean_iou": float(np.mean([iou for iou in ious.values() if iou is not None])),
            **ious,
        }
