"""Selection of splice regions among the largest watershed segments, as in Abady et al."""

import logging
import math

import numpy as np
from scipy import ndimage
from skimage.segmentation import watershed

from satzoo.inference.overlay import PatchOverlay
from satzoo.inference.windows import WindowReader
from satzoo.metrics.land_cover import compute_gradient_magnitude
from satzoo.rasters import Grid, Pixels, fill_nodata, tile_windows

SEGMENTATION_WINDOW_SIZE = 512  # Only the windows that are assigned a region are segmented.

logger = logging.getLogger(__name__)


def select_regions(read: WindowReader, grid: Grid, count: int, area: int, seed: int) -> PatchOverlay:
    """Return the mask of up to `count` non-adjacent regions of about `area` valid pixels each."""
    rng, regions, remaining_count = np.random.default_rng(seed), PatchOverlay(), count
    windows = list(tile_windows(grid.height, grid.width, max(SEGMENTATION_WINDOW_SIZE, 2 * math.isqrt(area))))
    window_areas = np.array([window.height * window.width for window in windows])
    unvisited_area = window_areas.sum()
    for index in rng.choice(len(windows), len(windows), replace=False, p=window_areas / unvisited_area):
        quota = math.ceil(remaining_count * window_areas[index] / unvisited_area)
        unvisited_area -= window_areas[index]
        if quota and (pixels := read(windows[index])).valid.any():
            mask, selected_count = _select_segments(_segment_image(pixels, area, rng), quota, area, rng)
            regions.add_patch(windows[index], mask)
            remaining_count -= selected_count
    if 0 < remaining_count < count:
        logger.warning(
            f"Only {count - remaining_count} of {count} regions of about {area:,} pixels fit the scene."
        )
    return regions


def _segment_image(pixels: Pixels, area: int, rng: np.random.Generator) -> np.ndarray:
    """Return segment labels, 0 at nodata. The markers are the gradient minima of randomly offset blocks."""
    gradient = ndimage.gaussian_filter(compute_gradient_magnitude(fill_nodata(pixels)), 1)
    block_size = max(2, math.isqrt(area * 3 // 4))
    rows, columns = (np.indices(gradient.shape) + rng.integers(block_size, size=(2, 1, 1))) // block_size
    block_labels = (1 + rows * (columns.max() + 1) + columns) * pixels.valid
    minima = ndimage.minimum_position(gradient, block_labels, np.unique(block_labels[pixels.valid]))
    markers = np.zeros(gradient.shape, np.int32)
    for label, position in enumerate(minima, 1):
        markers[position] = label
    return watershed(gradient, markers, mask=pixels.valid)


def _select_segments(
    labels: np.ndarray, count: int, area: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Return the mask and count of non-adjacent segments, drawn from the largest of 0.25 to 1.5 x `area`."""
    areas = np.bincount(labels.ravel())
    candidates = [
        label
        for label in np.argsort(-areas, kind="stable")
        if label and area / 4 <= areas[label] <= 1.5 * area
    ]
    mask, selected_count = np.zeros(labels.shape, bool), 0
    for label in [*rng.permutation(candidates[: 3 * count]), *candidates[3 * count :]]:
        segment = labels == label
        if not mask[ndimage.binary_dilation(segment, np.ones((3, 3)))].any():
            mask, selected_count = mask | segment, selected_count + 1
        if selected_count == count:
            break
    return mask, selected_count
