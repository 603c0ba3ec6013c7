"""Pairing of the scenes of two domains by their footprints."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from rasterio.windows import Window

from satzoo.datasets.tiling.scenes import Scene
from satzoo.rasters import Grid, GridMismatch, find_overlap_windows
from satzoo.rasters.geolocation import OUTLINE, compute_lon_lat
from satzoo.rasters.grid import translate_window


class SceneWindow(NamedTuple):
    """A window in the pixel coordinates of a scene."""

    scene: Scene
    window: Window

    @property
    def grid(self) -> Grid:
        """The pixel grid of the window."""
        return self.scene.grid.crop(self.window)

    def crop(self, relative_window: Window) -> "SceneWindow":
        """Return the part of this window at `relative_window`."""
        return SceneWindow(self.scene, translate_window(relative_window, self.window))


# Windows with the same footprint: one for each domain of a paired dataset, and otherwise a single one.
AlignedWindows = tuple[SceneWindow, ...]


class Pairing(NamedTuple):
    """The result of `pair_scenes`."""

    overlaps: list[AlignedWindows]
    skipped: dict[str, str]  # The reason for each scene without an overlap, by scene ID.
    has_grid_mismatch: bool  # Whether a candidate pair was rejected because its grids are not aligned.


def pair_scenes(first_scenes: list[Scene], second_scenes: list[Scene]) -> Pairing:
    """Find every overlap of two pixel-aligned scenes, in the order of `first_scenes`."""
    overlaps: list[AlignedWindows] = []
    mismatches: dict[Scene, str] = {}
    for first, second in _iter_candidate_pairs(first_scenes, second_scenes):
        try:
            first_window, second_window = find_overlap_windows(first.grid, second.grid)
            overlaps.append((SceneWindow(first, first_window), SceneWindow(second, second_window)))
        except GridMismatch as error:
            mismatches[first] = f"cannot be paired with {second}: {error}"
            mismatches[second] = f"cannot be paired with {first}: {error}"
    paired_scenes = {scene for overlap in overlaps for scene, _ in overlap}
    skipped = {
        str(scene): mismatches.get(scene, "no scene of the other domain overlaps it")
        for scene in (*first_scenes, *second_scenes)
        if scene not in paired_scenes
    }
    return Pairing(overlaps, skipped, has_grid_mismatch=bool(mismatches))


def _iter_candidate_pairs(
    first_scenes: list[Scene], second_scenes: list[Scene]
) -> Iterator[tuple[Scene, Scene]]:
    """Yield the pairs with intersecting bounding boxes or, for scenes without a location, equal names."""
    if len(first_scenes) == len(second_scenes) == 1:
        yield first_scenes[0], second_scenes[0]
        return
    extents = np.array([_compute_extent(scene.grid) for scene in second_scenes]).reshape(-1, 4)
    index_by_name = {scene.name.casefold(): index for index, scene in enumerate(second_scenes)}
    for scene in first_scenes:
        extent = _compute_extent(scene.grid)
        center_distances = np.abs((extents[:, :2] - extent[:2] + 180) % 360 - 180)
        indexes = np.flatnonzero((center_distances < extents[:, 2:] + extent[2:]).all(axis=1)).tolist()
        # Among several dates of one location, the scene with the same name is the intended pair.
        if (same_name_index := index_by_name.get(scene.name.casefold())) is not None:
            indexes.insert(0, same_name_index)
        for index in dict.fromkeys(indexes):
            yield scene, second_scenes[index]


def _compute_extent(grid: Grid) -> np.ndarray:
    """Return [center longitude, center latitude, half width, half height] in degrees, or NaN if unknown."""
    points = np.array(compute_lon_lat(grid, OUTLINE) or [(np.nan, np.nan)])
    minimum, maximum = points.min(axis=0), points.max(axis=0)
    return np.concatenate([(minimum + maximum) / 2, (maximum - minimum) / 2])
