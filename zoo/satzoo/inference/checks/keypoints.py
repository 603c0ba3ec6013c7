"""Dense keypoints with rotation-invariant descriptors.

A keypoint is any local extremum of a band-pass image, however faint. Sensor noise has extrema too, so fields,
forest and water get as many keypoints as towns: about one per 25 pixels.
"""

import math
from typing import NamedTuple

import cv2
import numpy as np
from rasterio.windows import Window

from satzoo.inference.checks.filters import compute_band_pass, normalize_contrast
from satzoo.inference.checks.reading import LuminanceReader
from satzoo.inference.windows import expand_window, get_relative_slices
from satzoo.rasters import Grid, tile_windows

MAX_KEYPOINT_COUNT = 400_000
TILE_SIZE, TILE_MARGIN = 512, 32
EXTREMUM_SIGMAS, DESCRIPTOR_SIGMAS = (1.3, 2.4), (0.9, 2.4)
CONTRAST_SIGMA = 3
NOISE_FLOOR = 0.1  # In quantization steps.
MIN_RESPONSE = 0.03  # In quantization steps. Flat and saturated areas have less.
SAMPLE_COUNT_BY_RADIUS = {2: 6, 4: 10, 6: 14, 8: 16, 10: 18}
SCALES = (1, 1.18)  # A descriptor tolerates 10%, and each pair of keypoints is compared in both directions.

# Positions are complex numbers x + iy, so that a product rotates and scales.
_PATTERN = np.concatenate(
    [
        radius * np.exp(2j * np.pi * np.arange(count) / count)
        for radius, count in SAMPLE_COUNT_BY_RADIUS.items()
    ]
).astype(np.complex64)
_ORIENTATION_WEIGHTS = (_PATTERN / np.abs(_PATTERN) * np.exp(-(np.abs(_PATTERN / 8) ** 2))).astype(
    np.complex64
)
# The permutation of a descriptor that gives the descriptor of the mirrored image.
MIRROR_INDEXES = np.abs(_PATTERN[:, None] - _PATTERN.conj()).argmin(axis=1)


class Keypoints(NamedTuple):
    """N keypoints, each described at every one of SCALES."""

    positions: np.ndarray  # complex [N]
    frames: np.ndarray  # complex [N, scales]: the orientation, with the scale as its magnitude.
    descriptors: np.ndarray  # float32 [N, scales, 64] of unit length.


def compute_keypoint_spacing(grid: Grid) -> int:
    """Return the size of the neighborhood in which a keypoint is the extremum. It bounds their count."""
    return max(3, math.ceil(math.sqrt(2 * grid.height * grid.width / MAX_KEYPOINT_COUNT)) | 1)


def extract_keypoints(read: LuminanceReader, grid: Grid) -> Keypoints:
    """Return the keypoints of a scene, which is read tile by tile."""
    tiles = [_extract_tile(read, grid, window) for window in tile_windows(grid.height, grid.width, TILE_SIZE)]
    return Keypoints(*map(np.concatenate, zip(*tiles, strict=True)))


def _extract_tile(read: LuminanceReader, grid: Grid, window: Window) -> Keypoints:
    context = expand_window(window, TILE_MARGIN, grid)
    luminance, slices = read(context), get_relative_slices(window, context)
    response = compute_band_pass(luminance, EXTREMUM_SIGMAS)
    kernel = np.ones((compute_keypoint_spacing(grid),) * 2, np.uint8)
    is_extremum = (response == cv2.dilate(response, kernel)) & (response > MIN_RESPONSE)
    is_extremum |= (response == cv2.erode(response, kernel)) & (response < -MIN_RESPONSE)
    rows, columns = np.nonzero(is_extremum[slices])
    # Periodic synthetic patterns have ties, and so more extrema than any natural image.
    step = 1 + len(rows) * max(len(kernel) ** 2, 48) // (3 * TILE_SIZE**2)
    rows, columns = rows[::step] + slices[0].start, columns[::step] + slices[1].start
    positions = _locate_extrema(response, rows, columns)
    texture = normalize_contrast(compute_band_pass(luminance, DESCRIPTOR_SIGMAS), CONTRAST_SIGMA, NOISE_FLOOR)
    frames, descriptors = zip(*(_describe(texture, positions, scale) for scale in SCALES), strict=True)
    origin = complex(context.col_off, context.row_off)
    return Keypoints(positions + origin, np.stack(frames, axis=1), np.stack(descriptors, axis=1))


def _locate_extrema(response: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Return subpixel positions, from a parabola along each axis."""
    padded = np.pad(response, 1, "reflect")

    def compute_offset(row_step: int, column_step: int) -> np.ndarray:
        before, center, after = (
            padded[rows + 1 + sign * row_step, columns + 1 + sign * column_step] for sign in (-1, 0, 1)
        )
        return (before - after) / (2 * (before - 2 * center + after) + 1e-12)

    return (columns + compute_offset(0, 1) + 1j * (rows + compute_offset(1, 0))).astype(np.complex64)


def _describe(texture: np.ndarray, positions: np.ndarray, scale: float) -> tuple[np.ndarray, np.ndarray]:
    """Return the frames, which point along the first angular harmonic, and the samples in those frames."""

    def sample_pattern(frames: np.ndarray | float) -> np.ndarray:
        points = (positions[:, None] + frames * _PATTERN).view(np.float32)
        if not len(points):
            return points[:, ::2]
        return cv2.remap(texture, points.reshape(len(points), -1, 2), None, cv2.INTER_LINEAR)

    frames = (scale * np.exp(1j * np.angle(sample_pattern(scale) @ _ORIENTATION_WEIGHTS))).astype(
        np.complex64
    )
    descriptors = sample_pattern(frames[:, None])
    return frames, descriptors / (np.linalg.norm(descriptors, axis=1, keepdims=True) + 1e-6)
