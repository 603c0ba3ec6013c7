"""Verification of a candidate clone at full resolution.

A clone repeats the sensor noise and the fine texture. Similar roofs or solar panels repeat only their edges,
and a road or a furrow matches itself at any offset along its direction.
"""

from typing import NamedTuple

import cv2
import numpy as np
from rasterio.windows import Window

from satzoo.inference.checks.filters import (
    apply_matrix,
    blur,
    compute_band_pass,
    correlate_locally,
    dilate_mask,
    estimate_misalignment,
    find_enclosing_window,
    find_outline,
    get_corners,
    get_origin_matrix,
    get_pixel_positions,
    normalize_contrast,
    warp,
)
from satzoo.inference.checks.matching import MIN_DISTANCE, Candidate
from satzoo.inference.checks.reading import LuminanceReader
from satzoo.inference.windows import expand_slices, get_relative_slices
from satzoo.rasters import Grid

SEED_RADIUS = 12
GROWTH_MARGINS = (16, 16, 32, 64, 128, 256)  # Around the region so far, in successive iterations.
MIN_GROWTH_RATIO = 1.1
TEXTURE_SIGMAS = (0.7, 1.6)
CONTRAST_SIGMA, CORRELATION_SIGMA = 1.5, 3
NOISE_FLOOR = 0.15  # In quantization steps.
MIN_LOCAL_CORRELATION = 0.6
MIN_AREA = 250  # pixels
MAX_SCALE, MAX_ANISOTROPY = 1.35, 1.1
TAPER_WIDTH, PEAK_RADIUS = 10, 3  # pixels
MAX_FREQUENCY = 0.3  # In cycles per pixel. Interpolation and JPEG alter the higher frequencies.
MAX_EVIDENCE_AREA = 1000  # A large solar farm must not make up in area what it lacks in coherence.
MIN_EVIDENCE_TO_GROW = 2
MIN_REGION_WIDTH = 17  # Narrower parts of a region can follow a single edge.
MAX_CONSTANT_RMS, OUTLINE_WIDTH = 0.01, 6  # In quantization steps, and in pixels.
EVIDENCE_RADIUS, PATCH_RADIUS = 64, 10
MIN_MISMATCH_RATIO, MAX_REPETITION_COUNT = 2, 3

_TexturePair = tuple[np.ndarray, np.ndarray]


class Clone(NamedTuple):
    """A region, and the matrix that maps it to its copy."""

    window: Window
    mask: np.ndarray  # bool, on `window`.
    matrix: np.ndarray
    evidence: float


def verify_candidate(read: LuminanceReader, grid: Grid, candidate: Candidate) -> Clone | None:
    """Refine the matrix and grow the region in turn. Return None if the candidate is no copy at all."""
    position, matrix = candidate
    window = find_enclosing_window(position[None], SEED_RADIUS + 4, grid)
    textures = _normalize_textures(_read_textures(read, grid, window, matrix))
    mask = np.linalg.norm(get_pixel_positions(window) - position, axis=-1) <= SEED_RADIUS
    for iteration, margin in enumerate(GROWTH_MARGINS):
        if (correction := estimate_misalignment(*textures, mask & (textures[1] != 0))) is None:
            return None
        matrix = matrix @ get_origin_matrix(window) @ correction @ np.linalg.inv(get_origin_matrix(window))
        if not _is_similarity(matrix):
            return None
        seed, seed_window = mask, window
        window = find_enclosing_window(find_outline(seed, seed_window), margin, grid)
        textures = _normalize_textures(raw_textures := _read_textures(read, grid, window, matrix))
        mask = _find_region(textures, window, matrix, seed, seed_window)
        if mask.sum() < MIN_AREA:
            return None
        if iteration:
            evidence = _compute_evidence(raw_textures, textures, mask)
            if evidence < MIN_EVIDENCE_TO_GROW or mask.sum() < MIN_GROWTH_RATIO * seed.sum():
                break
    return Clone(window, mask, matrix, evidence)


def _read_textures(read: LuminanceReader, grid: Grid, window: Window, matrix: np.ndarray) -> _TexturePair:
    """Return the fine texture of `window`, and that of its image under `matrix`."""
    first = read(window)
    second = np.full_like(first, np.nan)
    target = find_enclosing_window(apply_matrix(matrix, get_corners(window)), 3, grid)
    if target.width and target.height:
        local_matrix = np.linalg.inv(get_origin_matrix(target)) @ matrix @ get_origin_matrix(window)
        second = warp(read(target), local_matrix, first.shape)
    return compute_band_pass(first, TEXTURE_SIGMAS), compute_band_pass(second, TEXTURE_SIGMAS)


def _normalize_textures(textures: _TexturePair) -> _TexturePair:
    first, second = (normalize_contrast(texture, CONTRAST_SIGMA, NOISE_FLOOR) for texture in textures)
    return first, second


def _is_similarity(matrix: np.ndarray) -> bool:
    largest, smallest = np.linalg.svd(matrix[:2, :2], compute_uv=False)
    return smallest > 1 / MAX_SCALE and largest < min(MAX_SCALE, MAX_ANISOTROPY * smallest)


def _find_region(
    textures: _TexturePair, window: Window, matrix: np.ndarray, seed: np.ndarray, seed_window: Window
) -> np.ndarray:
    """Return the connected region of correlated texture that contains most of the mask `seed`."""
    displacements = cv2.transform(get_pixel_positions(window), (matrix - np.eye(3))[:2])
    is_distant = cv2.magnitude(*cv2.split(displacements)) >= MIN_DISTANCE
    is_correlated = correlate_locally(*textures, CORRELATION_SIGMA, 0.2) > MIN_LOCAL_CORRELATION
    _, labels = cv2.connectedComponents((is_correlated & is_distant).astype(np.uint8), connectivity=4)
    overlap = window.intersection(seed_window)
    is_seed = seed[get_relative_slices(overlap, seed_window)]
    counts = np.bincount(labels[get_relative_slices(overlap, window)][is_seed], minlength=2)
    return (labels == 1 + counts[1:].argmax()) & counts[1:].any()


def _compute_evidence(raw_textures: _TexturePair, textures: _TexturePair, mask: np.ndarray) -> float:
    """Return the coherence around the region's innermost pixel, or 0 if that part is repetitive."""
    depth = _compute_depth(mask & ~_find_constant_areas(raw_textures[0]))
    center = np.unravel_index(depth.argmax(), depth.shape)
    box = expand_slices(tuple(slice(index, index + 1) for index in center), EVIDENCE_RADIUS)
    (raw, raw_copy), (texture, copy) = (
        (first[box], second[box]) for first, second in (raw_textures, textures)
    )
    depth = _compute_depth(depth[box] > 0)
    return _compute_coherence((raw, raw_copy), depth) if _is_unique((texture, copy), depth) else 0.0


def _find_constant_areas(texture: np.ndarray) -> np.ndarray:
    """Return saturated or filled areas with their outlines, which match every similar outline."""
    is_constant = blur(texture * texture, CONTRAST_SIGMA) < MAX_CONSTANT_RMS**2
    return dilate_mask(is_constant, OUTLINE_WIDTH)


def _compute_depth(mask: np.ndarray) -> np.ndarray:
    """Return each pixel's distance from the outline of `mask`, after removing its narrow parts."""
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (MIN_REGION_WIDTH,) * 2)
    opened = cv2.morphologyEx(np.pad(mask, 1).astype(np.uint8), cv2.MORPH_OPEN, disk)
    return cv2.distanceTransform(opened, cv2.DIST_L2, 3)[1:-1, 1:-1]


def _is_unique(textures: _TexturePair, depth: np.ndarray) -> bool:
    """Return whether the region's central patch matches its copy far better than it matches its surroundings.

    In a periodic structure it has an equally good match inside the region, or several nearby.
    """
    if not depth.any():
        return False
    row, column = np.unravel_index(depth.argmax(), depth.shape)
    padded, size = np.pad(textures[0], PATCH_RADIUS), 2 * PATCH_RADIUS + 1
    patch = padded[row : row + size, column : column + size]
    copied_patch = np.pad(textures[1], PATCH_RADIUS)[row : row + size, column : column + size]
    mismatches, copy_mismatch = (
        1 - cv2.matchTemplate(image, patch, cv2.TM_CCORR_NORMED) for image in (padded, copied_patch)
    )
    is_similar = mismatches < MIN_MISMATCH_RATIO * max(copy_mismatch.item(), 1e-3)
    count, labels = cv2.connectedComponents(is_similar.astype(np.uint8))
    is_repetition = is_similar & (labels != labels[row, column])
    return count - 2 < MAX_REPETITION_COUNT and not depth[is_repetition].any()


def _compute_coherence(textures: _TexturePair, depth: np.ndarray) -> float:
    """Return the height of the phase correlation peak above its sidelobes, weighted by the area.

    Phase correlation gives every frequency the same weight. Edges and periodic patterns occupy few
    frequencies and have sidelobes, whereas a copy agrees at all frequencies.
    """
    left, top, width, height = cv2.boundingRect((depth > 0).astype(np.uint8))
    box = np.s_[top : top + height, left : left + width]
    taper = np.sin(np.pi / 2 * np.minimum(depth[box] / TAPER_WIDTH, 1)) ** 2
    first, second = (np.fft.rfft2(texture[box] * taper) for texture in textures)
    is_in_band = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) < MAX_FREQUENCY
    phases = np.sign(first * second.conj()) * is_in_band
    surface = np.fft.irfft2(phases, taper.shape) / np.fft.irfft2(is_in_band, taper.shape)[0, 0]
    sidelobes = np.roll(surface, PEAK_RADIUS, (0, 1))
    sidelobes[: 2 * PEAK_RADIUS + 1, : 2 * PEAK_RADIUS + 1] = 0
    peak, sidelobe = np.arctanh(np.clip([surface[0, 0], sidelobes.max()], 0, 0.99))
    return float(max(peak - 2 * sidelobe, 0) * min(np.square(taper).sum(), MAX_EVIDENCE_AREA) ** 0.25)
