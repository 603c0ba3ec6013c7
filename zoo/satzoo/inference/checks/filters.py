"""Filters and alignment for float32 images, in which NaN marks nodata.

A matrix is an homogeneous affine map [3, 3] of (x, y) positions, with pixel centers at integers as in OpenCV.
"""

import cv2
import numpy as np
from numpy.typing import ArrayLike
from rasterio.windows import Window

from satzoo.rasters import Grid

ALIGNMENT_CRITERIA = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 12, 1e-3)


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    """Apply a Gaussian blur whose kernel ends at 2.5 `sigma`. NaN spreads by that radius."""
    size = 2 * int(np.ceil(2.5 * sigma)) + 1
    return cv2.GaussianBlur(image, (size, size), sigma).reshape(image.shape)


def compute_band_pass(image: np.ndarray, sigmas: tuple[float, float]) -> np.ndarray:
    """Return the difference of two Gaussian blurs, with 0 at and near nodata."""
    band = blur(image, sigmas[0]) - blur(image, sigmas[1])
    band[~np.isfinite(band)] = 0
    return band


def normalize_contrast(band: np.ndarray, sigma: float, noise_floor: float) -> np.ndarray:
    """Divide `band` by its local RMS, so that faint texture above `noise_floor` weighs as much as edges."""
    return band / np.sqrt(blur(band * band, sigma) + np.float32(noise_floor**2))


def correlate_locally(first: np.ndarray, second: np.ndarray, sigma: float, noise_floor: float) -> np.ndarray:
    """Return the correlation of two zero-mean images around each pixel. It is 0 where either is flat."""
    first_power, second_power = (blur(band * band, sigma) + noise_floor**2 for band in (first, second))
    return blur(first * second, sigma) / np.sqrt(first_power * second_power)


def dilate_mask(mask: np.ndarray, radius: int) -> np.ndarray:
    """Return the pixels within `radius` of `mask` along both axes."""
    return cv2.dilate(mask.astype(np.uint8), np.ones((2 * radius + 1,) * 2, np.uint8)).astype(bool)


def fill_holes(mask: np.ndarray) -> np.ndarray:
    """Return `mask` as uint8, with the areas that it encloses set to 1."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return cv2.drawContours(np.zeros(mask.shape, np.uint8), contours, -1, (1,), cv2.FILLED)


def find_outline(mask: np.ndarray, window: Window) -> np.ndarray:
    """Return the positions [N, 2] of the outer pixels of a nonempty `mask` on `window`."""
    contours, _ = cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE)
    return np.concatenate(contours)[:, 0] + np.array([window.col_off, window.row_off], float)


def apply_matrix(matrix: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Map `points` [..., 2]."""
    return points @ matrix[:2, :2].T + matrix[:2, 2]


def get_origin_matrix(window: Window, step: ArrayLike = 1) -> np.ndarray:
    """Return the matrix from an image of `window` to the scene. A pixel of the image spans `step` (x, y)."""
    steps = np.broadcast_to(step, 2)
    matrix = np.diag([*steps, 1.0])
    matrix[:2, 2] = (window.col_off, window.row_off) + (steps - 1) / 2
    return matrix


def get_pixel_positions(window: Window) -> np.ndarray:
    """Return the (x, y) of every pixel of `window`, as float32 [H, W, 2]."""
    rows, columns = (np.arange(*extent, dtype=np.float32) for extent in window.toranges())
    return np.dstack(np.meshgrid(columns, rows))


def get_corners(window: Window) -> np.ndarray:
    """Return the positions [4, 2] of the corner pixels of `window`."""
    (top, bottom), (left, right) = window.toranges()
    return np.array([[left, top], [right - 1, top], [right - 1, bottom - 1], [left, bottom - 1]], float)


def find_enclosing_window(points: np.ndarray, margin: int, grid: Grid) -> Window:
    """Return the window of `grid` within `margin` of the bounding box of `points` [N, 2]. It can be empty."""
    size = (grid.width, grid.height)
    left, top = np.floor(points.min(axis=0) - margin).clip(0, size).astype(int).tolist()
    right, bottom = np.ceil(points.max(axis=0) + 1 + margin).clip(0, size).astype(int).tolist()
    return Window(left, top, right - left, bottom - top)


def warp(image: np.ndarray, matrix: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return an image of `shape` whose pixel p is `image` at `matrix` p, or NaN if that is outside."""
    flags, border = cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP, (np.nan,) * 4
    return cv2.warpAffine(image, matrix[:2], shape[1::-1], flags=flags, borderValue=border)


def estimate_misalignment(template: np.ndarray, image: np.ndarray, mask: np.ndarray) -> np.ndarray | None:
    """Return the matrix near the identity that best maps `template` to `image` within `mask`.

    The result is None if the enhanced correlation coefficient does not converge.
    """
    initial, mask = np.eye(2, 3, dtype=np.float32), mask.astype(np.uint8)
    try:
        _, refined = cv2.findTransformECC(
            template, image, initial, cv2.MOTION_AFFINE, ALIGNMENT_CRITERIA, mask, 1
        )
    except cv2.error as error:
        if error.code != cv2.Error.StsNoConv:
            raise
        return None
    return np.vstack([refined, (0, 0, 1)])
