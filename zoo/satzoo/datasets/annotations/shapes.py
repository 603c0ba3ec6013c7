"""Polygon and run-length representations of an object. Pixel (0, 0) spans the coordinates 0 to 1."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from rasterio import Affine, features
from rasterio.windows import Window

Box = tuple[int, int, int, int]  # x0, y0, x1, y1, with x1 and y1 exclusive
Polygon = list[np.ndarray]  # the exterior ring and then the holes, each as [N, 2] of x and y

MAX_COORDINATE = 1e9  # GDAL rasterizes with 32-bit integers.


@dataclass(frozen=True, eq=False)
class PolygonShape:
    """The pixels whose center is inside any of `polygons`."""

    polygons: list[Polygon]

    def get_points(self) -> np.ndarray:
        """Return [N, 2] points (x, y) whose bounding box is that of the shape under any rotation."""
        return np.concatenate([polygon[0] for polygon in self.polygons])

    def get_bounds(self) -> Box:
        """Return the smallest integer box that contains the shape."""
        points = self.get_points()
        (x0, y0), (x1, y1) = points.min(axis=0), points.max(axis=0)
        return math.floor(x0), math.floor(y0), math.ceil(x1), math.ceil(y1)

    def read(self, window: Window) -> np.ndarray:
        """Rasterize the shape in `window` as bool [H, W]."""
        geometries = [
            {"type": "Polygon", "coordinates": [[*ring.tolist(), ring[0].tolist()] for ring in polygon]}
            for polygon in self.polygons
        ]
        transform = Affine.translation(window.col_off, window.row_off)
        return (
            features.rasterize(geometries, (window.height, window.width), transform=transform, dtype="uint8")
            > 0
        )


@dataclass(frozen=True, eq=False)
class RunLengthShape:
    """A mask as runs of pixel indexes in column-major order, as in COCO."""

    boundaries: np.ndarray  # start, stop, start, stop, ...
    image_height: int

    @classmethod
    def from_pixels(cls, rows: np.ndarray, columns: np.ndarray, image_height: int) -> Self:
        """Encode the distinct pixels at `rows` and `columns`."""
        indexes = columns.astype(np.int64) * image_height + rows
        return cls(np.setxor1d(indexes, indexes + 1, assume_unique=True), image_height)

    def get_points(self) -> np.ndarray:
        """Return the [N, 2] corners (x, y) of all runs, or of the bounds if a run spans several columns."""
        left, top = np.divmod(self.boundaries[0::2], self.image_height)
        bottom = top + self.boundaries[1::2] - self.boundaries[0::2]
        right = left + 1
        if (bottom > self.image_height).any():
            left, top, right, bottom = np.array(self.get_bounds())[:, None]
        return np.concatenate([np.stack([x, y], axis=1) for x in (left, right) for y in (top, bottom)])

    def get_bounds(self) -> Box:
        """Return the smallest integer box that contains the shape."""
        left, top = np.divmod(self.boundaries[0::2], self.image_height)
        right, bottom = np.divmod(self.boundaries[1::2] - 1, self.image_height)
        if (left != right).any():  # A run that spans several columns includes the first and the last row.
            return int(left.min()), 0, int(right.max()) + 1, self.image_height
        return int(left.min()), int(top.min()), int(right.max()) + 1, int(bottom.max()) + 1

    def read(self, window: Window) -> np.ndarray:
        """Decode the shape in `window` as bool [H, W]."""
        rows, columns = np.ogrid[window.toslices()]
        return np.searchsorted(self.boundaries, columns * self.image_height + rows, side="right") % 2 == 1


Shape = PolygonShape | RunLengthShape


def parse_ring(points: object) -> np.ndarray:
    """Return `points` as float64 [N, 2] without z values. Raise ValueError if they are not a valid ring."""
    ring = np.asarray(points, dtype=np.float64)
    if ring.ndim != 2 or ring.shape[0] < 3 or ring.shape[1] < 2:
        raise ValueError("a polygon requires three or more points of x and y")
    if not (np.abs(ring[:, :2]) < MAX_COORDINATE).all():
        raise ValueError(f"coordinates must be finite and below {MAX_COORDINATE:,.0f}")
    return ring[:, :2]
