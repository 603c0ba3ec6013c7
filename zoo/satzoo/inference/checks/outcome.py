"""What every check returns: a result for the user, and layers for the probability map."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict

import cv2
import numpy as np
from rasterio.windows import Window, intersect

from satzoo.inference.windows import get_relative_slices
from satzoo.metrics.calibration import THRESHOLD
from satzoo.rasters import Grid
from satzoo.rasters.geolocation import compute_lon_lat

MAX_FINDING_COUNT = 100

Relation = Literal["same_acquisition", "other_acquisition", "undetermined", "no_overlap"]


class Area(TypedDict):
    """A part of a scene."""

    box: list[int]  # Left, top, right and bottom, in pixels.
    location: list[float] | None  # The longitude and latitude of the box's center.


class Transform(TypedDict):
    """The map from a region to its copy: a flip from left to right, then a rotation and a scaling."""

    flipped: bool
    rotation_degrees: float  # Counterclockwise.
    scale: float
    shift: list[float]  # The displacement of the region's center along x and y, in pixels.
    matrix: list[list[float]]  # Maps (x, y, 1), with (0, 0) at the center of the top-left pixel.


class Finding(Area):
    """A region that a check flags. Only the copy-move check gives `copy` and `transform`."""

    score: float
    copy: NotRequired[Area]
    transform: NotRequired[Transform]


class CheckResult(TypedDict):
    """One element of a result's `checks`. Only the reference check gives the optional keys."""

    name: str
    score: float | None  # None if the check gives no verdict.
    summary: str  # One sentence.
    false_alarm_rate: float | None  # The measured fraction of pristine images that the check flags.
    findings: list[Finding]
    relation: NotRequired[Relation]
    registration: NotRequired[Literal["georeference", "features"] | None]
    coverage: NotRequired[float]  # The fraction of the scene's valid pixels that the reference covers.
    change_map: NotRequired[str | None]


class MapLayer(NamedTuple):
    """Scores from 0 to 1 on a regular grid of cells that covers `window`."""

    window: Window
    scores: np.ndarray

    def paint(self, values: np.ndarray, window: Window) -> None:
        """Raise `values`, a map of `window`, to at least the scores of this layer. NaN in either wins."""
        if not intersect(window, self.window):
            return
        overlap = window.intersection(self.window)
        indexes = (
            ((np.arange(extent.start, extent.stop) + 0.5) / cell_size).astype(int)
            for extent, cell_size in zip(
                get_relative_slices(overlap, self.window), self.cell_size[::-1], strict=True
            )
        )
        target = values[get_relative_slices(overlap, window)]
        np.maximum(target, self.scores[np.ix_(*indexes)], out=target)

    @property
    def cell_size(self) -> np.ndarray:
        """The width and height of a cell in pixels."""
        return np.divide((self.window.width, self.window.height), self.scores.shape[::-1])


class CheckOutcome(NamedTuple):
    """A check's result, and the regions that it flags."""

    result: CheckResult
    layers: Sequence[MapLayer] = ()


def create_unscored_outcome(name: str, summary: str) -> CheckOutcome:
    """Return the outcome of a check that gives no verdict."""
    return CheckOutcome(
        CheckResult(name=name, score=None, summary=summary, false_alarm_rate=None, findings=[])
    )


def describe_area(box: Sequence[float], grid: Grid) -> Area:
    """Return the area of `box`, which is clipped to `grid`."""
    left, top, right, bottom = np.clip(np.rint(box), 0, (grid.width, grid.height) * 2).astype(int).tolist()
    centers = compute_lon_lat(grid, [((left + right) / 2 / grid.width, (top + bottom) / 2 / grid.height)])
    return Area(
        box=[left, top, right, bottom], location=np.round(centers[0], 6).tolist() if centers else None
    )


def list_findings(layers: Sequence[MapLayer], grid: Grid) -> list[Finding]:
    """Return the connected regions of `layers` whose scores reach the threshold, highest score first."""
    scored_boxes = []
    for layer in layers:
        count, labels, statistics, _ = cv2.connectedComponentsWithStats(
            (layer.scores >= THRESHOLD).astype(np.uint8)
        )
        for label, (left, top, width, height, _) in zip(range(1, count), statistics[1:], strict=True):
            box = np.s_[top : top + height, left : left + width]
            corners = [(left, top), (left + width, top + height)] * layer.cell_size
            score = float(layer.scores[box][labels[box] == label].max())
            scored_boxes.append((score, (corners + layer.window.flatten()[:2]).ravel().tolist()))
    return [
        Finding(score=score, **describe_area(box, grid))
        for score, box in sorted(scored_boxes, reverse=True)[:MAX_FINDING_COUNT]
    ]


def format_region_count(findings: Sequence[Finding], limit: int = MAX_FINDING_COUNT) -> str:
    """Return, for example, "1 region", or "100 or more regions" if the search stopped at `limit`."""
    count = len(findings)
    return "1 region" if count == 1 else f"{count}{' or more' * (count >= limit)} regions"
