"""The reference check: what a trusted image of the same area does not explain."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from itertools import pairwise, product
from typing import NamedTuple

import cv2
import numpy as np
from rasterio.windows import Window

from satzoo.inference.checks.comparison import align_images, compare_images, find_margins, remove_border
from satzoo.inference.checks.filters import blur, fill_holes
from satzoo.inference.checks.names import REFERENCE
from satzoo.inference.checks.outcome import (
    CheckOutcome,
    CheckResult,
    MapLayer,
    Relation,
    create_unscored_outcome,
    format_region_count,
    list_findings,
)
from satzoo.inference.checks.reading import (
    estimate_quantization_step,
    get_resize_matrix,
    resample_scene,
    resample_window,
    select_compared_bands,
)
from satzoo.inference.checks.registration import (
    MAX_REFERENCE_PIXELS,
    Features,
    Registration,
    extract_features,
    register_by_features,
    register_by_georeference,
)
from satzoo.metrics.calibration import THRESHOLD, Calibration
from satzoo.rasters import Grid, Raster, Source, open_raster

# The threshold lies above the evidence of the unedited pictures that were made from the training imagery.
CALIBRATION = Calibration(bar=2.6, growth=0.1, slope=4, pixels=256**2)
FALSE_ALARM_RATE = 0.0  # From `python -m benchmarks reference`.
TILE_SIZE = 1024  # This and all following sizes are in pixels of the coarser image.
MIN_OVERLAP_SIZE = 24
ALIGNMENT_COUNT = 3
EVIDENCE_SIGMA = 6
REGION_LOG_RATIO, REGION_LOG_RANGE, REGION_RADIUS = 1.5, 1.8, 10
# Two versions of one acquisition agree this well in at least AGREEING_FRACTION of their textured area.
MIN_CORRELATION, MAX_COARSE_ERROR, AGREEING_FRACTION = 0.8, 0.015, 0.4
MIN_SAMPLE_COUNT = 10
MAX_REPLACED_CORRELATION, MIN_REPLACED_SAMPLE_COUNT = 0.5, 1000
CHANGE_SCALE = 0.75  # The residual that scores 0.5 in a change map, relative to the picture's contrast.
# A reference overrules the other checks if it has this coverage and this fraction of the scene's resolution.
MIN_CONCLUSIVE_COVERAGE, MIN_CONCLUSIVE_SCALE = 0.98, 0.5

_SUMMARY_BY_RELATION = {
    "same_acquisition": "The reference is the same acquisition; apart from tone and compression,",
    "other_acquisition": "The reference is another acquisition, so it decides no verdict;",
    "undetermined": "The reference decides no verdict, because the scene has too little texture;",
}


class ReferenceOutcome(NamedTuple):
    """The outcome of the reference check, and its by-products."""

    outcome: CheckOutcome
    registration: Registration | None = None  # None without overlap.
    change_layers: Sequence[MapLayer] = ()  # Unless it is the same acquisition.
    is_conclusive: bool = False  # Whether it is the original of the whole scene, in sufficient detail.


class _Tile(NamedTuple):
    """The comparison of one window of a scene."""

    score: float
    forgery: MapLayer | None
    change: MapLayer
    is_agreeing: np.ndarray  # A sample of the textured pixels.
    is_shared: np.ndarray  # Whether the reference has texture at each of them.


class Reference:
    """A trusted image. It is registered with any number of scenes, and its features are extracted once."""

    def __init__(self, path: Source) -> None:
        self.path = path
        with self.open() as reference:
            self.revision = reference.revision or str(path)

    def open(self) -> Raster:
        """Open the file. Its values are compared as they are stored, so it needs no read options."""
        return open_raster(self.path)

    def check_scene(self, scene: Raster) -> ReferenceOutcome:
        """Register `scene` with the reference and compare them."""
        with self.open() as reference:
            if registration := register_by_georeference(scene.grid, reference.grid):
                return _compare_scene(scene, reference, registration)
            if registration := register_by_features(scene, self._features):
                return _compare_scene(scene, reference, registration)
        return _create_no_overlap_outcome(
            "The picture was not found in the reference: they do not overlap, or look too different to be "
            "registered without a georeference."
        )

    @cached_property
    def _features(self) -> Features:
        with self.open() as reference:
            return extract_features(reference, MAX_REFERENCE_PIXELS)


def _create_no_overlap_outcome(summary: str) -> ReferenceOutcome:
    outcome = create_unscored_outcome(REFERENCE, summary)
    outcome.result.update({"relation": "no_overlap", "registration": None, "coverage": 0, "change_map": None})
    return ReferenceOutcome(outcome)


def _compare_scene(scene: Raster, reference: Raster, registration: Registration) -> ReferenceOutcome:
    grid, scale = scene.grid, min(1, registration.compute_scale(scene.grid))
    bands = select_compared_bands(scene)
    step = np.float32(estimate_quantization_step(scene, bands))
    read_reference = partial(resample_scene, reference, select_compared_bands(reference))
    tiles, uncovered_layers, valid_count, covered_count = [], [], 0, 0
    for window in _split_evenly(grid, TILE_SIZE / scale):
        shape = (max(1, round(window.height * scale)), max(1, round(window.width * scale)))
        picture = resample_window(scene, bands, window, shape) / step
        if scene.dtype == np.uint8:
            picture[find_margins(picture)] = np.nan
        image = _read_aligned(read_reference, registration, picture, get_resize_matrix(window, shape))
        valid_count += int(np.isfinite(picture[..., 0]).sum())
        is_covered = np.isfinite(picture[..., 0] + image[..., 0])
        if remove_border(is_covered).sum() < MIN_OVERLAP_SIZE**2:
            uncovered_layers.append(MapLayer(window, np.full((1, 1), np.nan)))
            continue
        covered_count += int(is_covered.sum())
        tiles.append(_compare_tile(picture, image, is_covered, window, grid.height * grid.width * scale**2))
    if not tiles:
        return _create_no_overlap_outcome(
            f"The scene and the reference do not overlap by {MIN_OVERLAP_SIZE} x {MIN_OVERLAP_SIZE} valid "
            "pixels of the coarser one."
        )
    return _combine_tiles(tiles, uncovered_layers, grid, registration, covered_count / valid_count, scale)


def _split_evenly(grid: Grid, max_size: float) -> Iterator[Window]:
    """Yield windows of equal size, because a narrow remainder has too few pixels to fit the tones."""
    edges = (
        np.linspace(0, length, math.ceil(length / max_size) + 1).astype(int).tolist()
        for length in (grid.height, grid.width)
    )
    return (Window.from_slices(*ranges) for ranges in product(*map(pairwise, edges)))


def _read_aligned(
    read: Callable[[np.ndarray], np.ndarray],
    registration: Registration,
    picture: np.ndarray,
    matrix: np.ndarray,
) -> np.ndarray:
    """Return the reference on the grid of `picture`, which `matrix` maps to the scene."""
    image = read(registration.map_grid(matrix, picture.shape))
    for _ in range(ALIGNMENT_COUNT):
        if min(picture.shape[:2]) < MIN_OVERLAP_SIZE or np.isnan(image).all():
            break
        correction = align_images(picture, image)
        if np.abs((correction - np.eye(3)) * (*picture.shape[1::-1], 1)).max() < 0.02:
            break
        matrix = matrix @ correction
        image = read(registration.map_grid(matrix, picture.shape))
    return image


def _compare_tile(
    picture: np.ndarray, image: np.ndarray, is_covered: np.ndarray, window: Window, pixel_count: float
) -> _Tile:
    valid = remove_border(is_covered)
    log_ratio, change, correlations, coarse_errors, is_shared = compare_images(picture, image, valid)
    scores = CALIBRATION.compute_score(blur(log_ratio, EVIDENCE_SIGMA), pixel_count)
    if len(correlations) >= MIN_REPLACED_SAMPLE_COUNT and np.median(correlations) < MAX_REPLACED_CORRELATION:
        score, forgery = 1.0, valid  # The tile is mostly replaced, so the fitted noise is that of the edit.
    else:
        score, forgery = float(scores.max()), _outline_regions(log_ratio, scores)
    change_scores = np.where(is_covered, change**2 / (change**2 + CHANGE_SCALE**2), np.nan)
    return _Tile(
        score,
        MapLayer(window, forgery.astype(np.float16)) if score >= THRESHOLD else None,
        MapLayer(window, change_scores.astype(np.float16)),
        (correlations >= MIN_CORRELATION) & (coarse_errors <= MAX_COARSE_ERROR),
        is_shared,
    )


def _outline_regions(log_ratio: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the regions that reach the threshold, each filled with its maximum score.

    The local windows spread a strong edit, so the outline follows the level of its surroundings.
    """
    disk = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * REGION_RADIUS + 1,) * 2)
    level = cv2.dilate(blur(log_ratio, EVIDENCE_SIGMA), disk)
    mask = log_ratio > np.maximum(REGION_LOG_RATIO, level - REGION_LOG_RANGE)
    count, labels = cv2.connectedComponents(
        fill_holes(cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_CLOSE, disk))
    )
    indexes, maxima = labels.astype(int), np.zeros(count)
    np.maximum.at(maxima, indexes[indexes > 0], scores[indexes > 0])
    return np.where(maxima >= THRESHOLD, maxima, 0)[indexes]


def _combine_tiles(
    tiles: Sequence[_Tile],
    uncovered_layers: Sequence[MapLayer],
    grid: Grid,
    registration: Registration,
    coverage: float,
    scale: float,
) -> ReferenceOutcome:
    relation = _classify_relation(tiles)
    is_original = relation == "same_acquisition"
    layers = (
        [tile.forgery for tile in tiles if tile.forgery] if is_original else [tile.change for tile in tiles]
    )
    findings = list_findings(layers, grid)
    extent = (
        "" if coverage >= MIN_CONCLUSIVE_COVERAGE else f" in the {coverage:.0%} of the scene that it covers"
    )
    differences = f"it differs in {format_region_count(findings)}" if findings else "it shows no difference"
    result = CheckResult(
        name=REFERENCE,
        score=max(tile.score for tile in tiles) if is_original else None,
        summary=f"{_SUMMARY_BY_RELATION[relation]} {differences}{extent}.",
        false_alarm_rate=FALSE_ALARM_RATE if is_original else None,
        findings=findings,
        relation=relation,
        registration=registration.method,
        coverage=round(coverage, 3),
        change_map=None,
    )
    if not is_original:
        return ReferenceOutcome(CheckOutcome(result), registration, [*layers, *uncovered_layers])
    is_conclusive = coverage >= MIN_CONCLUSIVE_COVERAGE and scale >= MIN_CONCLUSIVE_SCALE
    return ReferenceOutcome(CheckOutcome(result, layers), registration, is_conclusive=is_conclusive)


def _classify_relation(tiles: Sequence[_Tile]) -> Relation:
    """Prefer the texture that both images have. On flat ground, an insertion can be most of the texture."""
    is_agreeing = np.concatenate([tile.is_agreeing for tile in tiles])
    is_shared = np.concatenate([tile.is_shared for tile in tiles])
    if is_shared.sum() >= MIN_SAMPLE_COUNT:
        is_agreeing = is_agreeing[is_shared]
    if len(is_agreeing) < MIN_SAMPLE_COUNT:
        return "undetermined"
    return "same_acquisition" if is_agreeing.mean() >= AGREEING_FRACTION else "other_acquisition"
