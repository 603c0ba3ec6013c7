"""Registration of a scene with a reference image, by georeference or by SIFT features."""

import math
from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import cv2
import numpy as np
from rasterio import warp
from rasterio.windows import Window

from satzoo.inference.checks.filters import apply_matrix, blur, get_origin_matrix, normalize_contrast
from satzoo.inference.checks.reading import read_reduced, select_compared_bands
from satzoo.inference.windows import expand_window, get_relative_slices
from satzoo.rasters import Grid, Raster, tile_windows
from satzoo.rasters.gdal import GDAL_ERRORS
from satzoo.rasters.geolocation import get_affine_transform, is_geolocated, transform_points

MAX_SCENE_PIXELS, MAX_REFERENCE_PIXELS = 1024**2, 4096**2  # Larger images are reduced first.
TILE_SIZE, TILE_MARGIN = 1024, 32  # SIFT needs about 250 bytes per pixel.
MAX_FEATURES_PER_TILE = 8000
MAX_DISTANCE_RATIO = 0.85
MAX_ERROR = 2.5  # In pixels of the coarser image.
MIN_INLIER_COUNT = 8
MAX_SCALE = 32
CONTROL_POINTS_PER_AXIS = 17


class Registration(NamedTuple):
    """A map from pixel positions [N, 2] in a scene to those in the reference."""

    method: Literal["georeference", "features"]
    map_points: Callable[[np.ndarray], np.ndarray]

    def compute_scale(self, grid: Grid) -> float:
        """Return the size of a pixel of the scene in pixels of the reference, or NaN if it is unknown."""
        center = np.array([grid.width, grid.height]) / 2
        origin, *neighbors = self.map_points(center + np.array([(0, 0), (1, 0), (0, 1)]))
        return float(np.linalg.norm(neighbors - origin, axis=1).prod() ** 0.5)

    def map_grid(self, matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """Return the positions [H, W, 2] in the reference of an image that `matrix` maps to the scene."""
        knots = [np.linspace(0, length, CONTROL_POINTS_PER_AXIS) for length in shape[:2]]
        points = apply_matrix(matrix, np.dstack(np.meshgrid(knots[1], knots[0])))
        mapped = self.map_points(points.reshape(-1, 2)).reshape(points.shape)
        row_weights, column_weights = (
            np.maximum(1 - np.abs(np.arange(length)[:, None] - axis_knots) / axis_knots[1], 0)
            for length, axis_knots in zip(shape[:2], knots, strict=True)
        )
        return np.dstack([row_weights @ mapped[..., axis] @ column_weights.T for axis in (0, 1)])


class Features(NamedTuple):
    """The SIFT features of a scene."""

    positions: np.ndarray  # [N, 2], in pixels of the scene.
    descriptors: np.ndarray  # [N, 128]
    factor: int  # The reduction at which they were extracted.


def register_by_georeference(grid: Grid, reference_grid: Grid) -> Registration | None:
    """Return the registration that the two georeferences imply, or None unless both grids have one."""
    if not (is_geolocated(grid) and is_geolocated(reference_grid)):
        return None

    def map_points(points: np.ndarray) -> np.ndarray:
        coordinates = transform_points(points + 0.5, get_affine_transform(grid))
        try:
            coordinates = np.column_stack(warp.transform(grid.crs, reference_grid.crs, *coordinates.T))
        except GDAL_ERRORS:  # The scene is outside the domain of the reference's CRS.
            return np.full_like(points, np.nan)
        coordinates[~np.isfinite(coordinates)] = np.nan
        return transform_points(coordinates, ~get_affine_transform(reference_grid)) - 0.5

    return Registration("georeference", map_points)


def register_by_features(scene: Raster, reference: Features) -> Registration | None:
    """Locate `scene`, or else its mirror image, among the `reference` features. Return None on failure."""
    for is_flipped in (False, True):
        matrix = _estimate_matrix(
            extract_features(scene, MAX_SCENE_PIXELS, is_flipped), reference, is_flipped
        )
        if matrix is not None:
            return Registration("features", partial(apply_matrix, matrix))
    return None


def extract_features(scene: Raster, max_pixel_count: int, is_flipped: bool = False) -> Features:
    """Return the features of `scene` or of its mirror image, with their positions in `scene`."""
    factor = math.ceil(math.sqrt(scene.height * scene.width / max_pixel_count))
    image = read_reduced(scene, select_compared_bands(scene)[:3], scene.grid.full_window, factor).mean(
        axis=-1
    )
    image, grid = np.ascontiguousarray(image[:, ::-1] if is_flipped else image), Grid(*image.shape)
    tiles = [_extract_tile(image, grid, tile) for tile in tile_windows(grid.height, grid.width, TILE_SIZE)]
    positions, descriptors = map(np.concatenate, zip(*tiles, strict=True))
    if is_flipped:
        positions[:, 0] = grid.width - 1 - positions[:, 0]
    return Features(apply_matrix(get_origin_matrix(grid.full_window, factor), positions), descriptors, factor)


def _extract_tile(image: np.ndarray, grid: Grid, tile: Window) -> tuple[np.ndarray, np.ndarray]:
    """Normalize the local contrast first, which removes most of the effect of a tone curve."""
    context = expand_window(tile, TILE_MARGIN, grid)
    values = image[context.toslices()]
    detail = np.nan_to_num(values - blur(values, 6))
    normalized = normalize_contrast(detail, 8, 0.1 * np.abs(detail).mean() + 1e-12)
    mask = np.zeros(values.shape, np.uint8)
    mask[get_relative_slices(tile, context)] = 1
    sift = cv2.SIFT.create(MAX_FEATURES_PER_TILE, enable_precise_upscale=True)
    keypoints, descriptors = sift.detectAndCompute(
        (128 + 40 * normalized).clip(0, 255).astype(np.uint8), mask
    )
    positions = np.reshape([keypoint.pt for keypoint in keypoints], (-1, 2)) + context.flatten()[:2]
    return positions, descriptors if keypoints else np.zeros((0, 128), np.float32)


def _estimate_matrix(features: Features, reference: Features, is_flipped: bool) -> np.ndarray | None:
    """Fit a similarity transform by RANSAC, then an affine one to the matches that are near it."""
    if min(len(features.positions), len(reference.positions)) < MIN_INLIER_COUNT:
        return None
    pairs = cv2.BFMatcher().knnMatch(features.descriptors, reference.descriptors, 2)
    matches = [best for best, second in pairs if best.distance < MAX_DISTANCE_RATIO * second.distance]
    # Many matches with one point of the reference would support a degenerate matrix.
    source_by_target = {tuple(reference.positions[match.trainIdx]): match.queryIdx for match in matches}
    if len(source_by_target) < MIN_INLIER_COUNT:
        return None
    sources, targets = features.positions[list(source_by_target.values())], np.array(list(source_by_target))
    mirror = np.array([-1 if is_flipped else 1, 1])
    similarity, is_inlier = cv2.estimateAffinePartial2D(
        sources * mirror, targets, ransacReprojThreshold=MAX_ERROR * reference.factor, maxIters=20_000
    )
    if similarity is None or is_inlier.sum() < MIN_INLIER_COUNT:
        return None
    if not 1 / MAX_SCALE < np.hypot(*similarity[0, :2]) < MAX_SCALE:
        return None
    affine, is_affine_inlier = cv2.estimateAffine2D(
        sources, targets, ransacReprojThreshold=MAX_ERROR * reference.factor
    )
    is_affine_better = affine is not None and is_affine_inlier.sum() > 1.2 * is_inlier.sum()
    return np.vstack([affine if is_affine_better else similarity * (*mirror, 1), (0, 0, 1)])
