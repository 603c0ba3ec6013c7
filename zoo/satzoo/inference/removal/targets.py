"""The objects to remove, given as boxes, a mask, or annotation classes."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from rasterio.windows import Window

from satzoo.datasets.annotations import Annotation, Annotations, Region, open_region, read_annotations
from satzoo.rasters import Grid, Raster, Source
from satzoo.utils.errors import InputError

Box = str | Sequence[float]

MIN_BACKGROUND_AREA_RATIO = 10  # An annotation can be the background of an object this many times smaller.

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class RemovalTarget:
    """The region to remove and, if it was selected by class, the annotations of the image."""

    region: Region
    labels: Annotations | None = None  # All annotations.
    retained: Annotations | None = None  # The annotations that are not removed.
    protected: Annotations | None = None  # The retained annotations that are neither edited nor copied.

    @classmethod
    def from_annotations(cls, labels: Annotations, selected: Sequence[Annotation]) -> Self:
        """Return the target that removes `selected`, a subset of `labels`."""
        selected_ids = set(map(id, selected))
        retained = tuple(label for label in labels if id(label) not in selected_ids)
        boxes = np.array([label.box for label in selected])
        protected = tuple(label for label in retained if not _is_background(label, boxes))
        return cls(
            region=replace(labels, objects=tuple(selected)),
            labels=labels,
            retained=replace(labels, objects=retained),
            protected=replace(labels, objects=protected),
        )


def _is_background(label: Annotation, boxes: np.ndarray) -> bool:
    """Return whether `label` contains the center of a much smaller box, as a harbor contains a ship."""
    x0, y0, x1, y1 = label.box
    x, y = (boxes[:, :2] + boxes[:, 2:]).T // 2
    is_small = MIN_BACKGROUND_AREA_RATIO * np.prod(boxes[:, 2:] - boxes[:, :2], axis=1) < (x1 - x0) * (
        y1 - y0
    )
    indexes = np.flatnonzero(is_small & (x0 <= x) & (x < x1) & (y0 <= y) & (y < y1))
    return any(label.read(Window(x[index], y[index], 1, 1)).item() for index in indexes)


def create_removal_target(
    scene: Raster,
    boxes: Sequence[Box],
    mask: str | Path | None,
    annotations: str | Path | None,
    classes: str | Sequence[str],
) -> RemovalTarget:
    """Return the target given by exactly one of `boxes`, `mask`, or `annotations` with `classes`."""
    if bool(classes) != (annotations is not None):
        raise InputError("--annotations and --class must be used together.")
    if sum(map(bool, (len(boxes), mask, annotations))) != 1:
        raise InputError(
            "Select the objects with exactly one of --box, --mask, or --annotations with --class."
        )
    if mask is not None:
        return RemovalTarget(open_region(mask, scene.grid))
    if annotations is None:
        return RemovalTarget(_BoxRegion([_parse_box(box, scene.grid) for box in boxes]))
    labels = read_annotations(annotations, str(scene.path), scene.grid)
    selected = select_classes(labels, classes, scene.path)
    if crowd_count := sum(label.is_crowd for label in selected):
        logger.info(
            f"Removing {len(selected) - crowd_count} object(s), and {crowd_count} region(s) of many objects "
            "(iscrowd=1) as a whole."
        )
    return RemovalTarget.from_annotations(labels, selected)


def select_classes(
    labels: Annotations, classes: str | Sequence[str], image_path: Source
) -> tuple[Annotation, ...]:
    """Return the annotations of `classes`. Raise InputError if there are none."""
    class_names = [classes] if isinstance(classes, str) else classes
    if not (objects := labels.of_class(*class_names).objects):
        available = ", ".join(sorted({label.class_name for label in labels})) or "none"
        raise InputError(
            f"{labels.source} has no annotation of --class {' or '.join(class_names)} for {image_path.name}. "
            f"Classes in this image: {available}."
        )
    return objects


class _BoxRegion:
    def __init__(self, boxes: Sequence[np.ndarray]) -> None:
        self._boxes = boxes

    def read(self, window: Window) -> np.ndarray:
        """Return the union of the boxes in `window`."""
        mask = np.zeros((window.height, window.width), bool)
        for box in self._boxes:
            x0, y0, x1, y1 = np.maximum(box - 2 * (window.col_off, window.row_off), 0)
            mask[y0:y1, x0:x1] = True
        return mask


def _parse_box(box: Box, grid: Grid) -> np.ndarray:
    """Return the integer corners of `box`, rounded outward and clipped to `grid`."""
    try:
        x0, y0, x1, y1 = corners = np.array(box.split(",") if isinstance(box, str) else box, float)
    except (TypeError, ValueError):
        raise InputError(f"--box {box} must be four numbers in pixels: X0,Y0,X1,Y1.") from None
    if not (np.isfinite(corners).all() and x0 < x1 and y0 < y1):
        raise InputError(f"--box {box} is empty. Expected finite values with X0 < X1 and Y0 < Y1.")
    if x1 <= 0 or y1 <= 0 or x0 >= grid.width or y0 >= grid.height:
        raise InputError(
            f"--box {box} is outside the image, which is {grid.width} x {grid.height} pixels. "
            "Coordinates are pixels from the top-left corner."
        )
    rounded = np.r_[np.floor(corners[:2]), np.ceil(corners[2:])]
    return rounded.clip(0, 2 * (grid.width, grid.height)).astype(int)
