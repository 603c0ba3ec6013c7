"""The copy-move check: regions of a scene that are copies of each other."""

import math
from collections.abc import Iterable
from itertools import islice

import numpy as np

from satzoo.inference.checks.filters import (
    apply_matrix,
    fill_holes,
    find_enclosing_window,
    find_outline,
    get_origin_matrix,
    warp,
)
from satzoo.inference.checks.keypoints import compute_keypoint_spacing, extract_keypoints
from satzoo.inference.checks.matching import Candidate, iterate_candidates
from satzoo.inference.checks.names import COPY_MOVE
from satzoo.inference.checks.outcome import (
    CheckOutcome,
    CheckResult,
    Finding,
    MapLayer,
    Transform,
    create_unscored_outcome,
    describe_area,
    format_region_count,
)
from satzoo.inference.checks.reading import LuminanceReader, create_luminance_reader
from satzoo.inference.checks.verification import Clone, verify_candidate
from satzoo.metrics.calibration import THRESHOLD, Calibration
from satzoo.rasters import Grid, Raster

# The threshold lies above the evidence of the repetitive structures in the training imagery.
CALIBRATION = Calibration(bar=5, growth=0.25, slope=4, pixels=256**2)
FALSE_ALARM_RATE = 0.0  # From `python -m benchmarks false-alarms`.
MIN_CLONE_SIZE = 32  # pixels
MAX_CLONE_COUNT = 20
MIN_CANDIDATE_COUNT, MAX_CANDIDATE_COUNT, PIXELS_PER_CANDIDATE = 10, 200, 10_000
POSITION_TOLERANCE = 6  # pixels


def check_copy_move(scene: Raster) -> CheckOutcome:
    """Search `scene` for clones. Its score is that of the best candidate."""
    grid, read = scene.grid, create_luminance_reader(scene)
    keypoints = extract_keypoints(read, grid)
    if min(grid.height, grid.width) < MIN_CLONE_SIZE or not len(keypoints.positions):
        return create_unscored_outcome(
            COPY_MOVE, f"The scene has no {MIN_CLONE_SIZE} px of texture to search for clones."
        )
    clones = _find_clones(read, grid, iterate_candidates(keypoints))
    scores = [_score_clone(clone, grid) for clone in clones]
    flagged = [(clone, score) for clone, score in zip(clones, scores, strict=True) if score >= THRESHOLD]
    flagged.sort(key=lambda pair: -pair[1])
    findings = [_describe_clone(clone, score, grid) for clone, score in flagged]
    result = CheckResult(
        name=COPY_MOVE,
        score=max(scores, default=0.0),
        summary=_summarize(findings, grid),
        false_alarm_rate=FALSE_ALARM_RATE,
        findings=findings,
    )
    return CheckOutcome(result, [layer for pair in flagged for layer in _create_layers(*pair, grid)])


def format_transform(transform: Transform) -> str:
    """Return the steps of `transform` in words, such as "flipped and shifted by 120 px"."""
    degrees, scale = round(transform["rotation_degrees"]), round(transform["scale"], 2)
    steps = [
        "flipped" * transform["flipped"],
        f"rotated by {degrees}°" * bool(degrees),
        f"scaled by {scale:g}" * (scale != 1),
    ]
    shift = f"shifted by {math.hypot(*transform['shift']):.0f} px"
    return f"{', '.join(filter(None, steps))} and {shift}" if any(steps) else shift


def _find_clones(read: LuminanceReader, grid: Grid, candidates: Iterable[Candidate]) -> list[Clone]:
    """Verify the best candidates, except those that an earlier clone explains."""
    count = min(MIN_CANDIDATE_COUNT + grid.height * grid.width // PIXELS_PER_CANDIDATE, MAX_CANDIDATE_COUNT)
    clones: list[Clone] = []
    new_candidates = (
        candidate for candidate in candidates if not any(_is_explained(candidate, clone) for clone in clones)
    )
    flagged_count = 0
    for candidate in islice(new_candidates, count):
        if clone := verify_candidate(read, grid, candidate):
            clones.append(clone)
            flagged_count += _score_clone(clone, grid) >= THRESHOLD
        if flagged_count == MAX_CLONE_COUNT:
            break
    return clones


def _score_clone(clone: Clone, grid: Grid) -> float:
    return float(CALIBRATION.compute_score(clone.evidence, grid.height * grid.width))


def _is_explained(candidate: Candidate, clone: Clone) -> bool:
    """Return whether `candidate` is in the window of `clone`, and has its map in either direction."""
    left, top, width, height = clone.window.flatten()
    ends = np.array([candidate.position, apply_matrix(candidate.matrix, candidate.position)])
    return any(
        0 <= source[0] - left < width
        and 0 <= source[1] - top < height
        and math.dist(apply_matrix(clone.matrix, source), target) < POSITION_TOLERANCE
        for source, target in (ends, ends[::-1])
    )


def _get_box(points: np.ndarray) -> list[float]:
    return [*points.min(axis=0), *(points.max(axis=0) + 1)]


def _describe_clone(clone: Clone, score: float, grid: Grid) -> Finding:
    points, linear = find_outline(clone.mask, clone.window), clone.matrix[:2, :2]
    copied_points, determinant = apply_matrix(clone.matrix, points), np.linalg.det(linear)
    (a, b), (c, d) = linear * (np.sign(determinant), 1)
    transform = Transform(
        flipped=bool(determinant < 0),
        rotation_degrees=round(math.degrees(math.atan2(b - c, a + d)), 1),
        scale=round(math.sqrt(abs(determinant)), 3),
        shift=(copied_points - points).mean(axis=0).round(1).tolist(),
        matrix=clone.matrix[:2].round(6).tolist(),
    )
    copy = describe_area(_get_box(copied_points), grid)
    return Finding(score=score, **describe_area(_get_box(points), grid), copy=copy, transform=transform)


def _create_layers(clone: Clone, score: float, grid: Grid) -> list[MapLayer]:
    """Return the region and its copy. Flat areas inside them correlate weakly, so holes are filled."""
    mask = fill_holes(clone.mask).astype(np.float32)
    points = apply_matrix(clone.matrix, find_outline(clone.mask, clone.window))
    target = find_enclosing_window(points, 1, grid)
    matrix = np.linalg.inv(clone.matrix @ get_origin_matrix(clone.window)) @ get_origin_matrix(target)
    copied_mask = warp(mask, matrix, (target.height, target.width)) > 0.5
    return [MapLayer(clone.window, mask.astype(bool) * score), MapLayer(target, copied_mask * score)]


def _summarize(findings: list[Finding], grid: Grid) -> str:
    if not findings:
        min_size = max(MIN_CLONE_SIZE, 4 * compute_keypoint_spacing(grid))
        return f"No region of {min_size} px or more was found to be a copy of another."
    count, transform = (
        format_region_count(findings, MAX_CLONE_COUNT),
        format_transform(findings[0]["transform"]),
    )
    if len(findings) == 1:
        return f"{count} has a copy that matches down to the fine texture, {transform}."
    return f"{count} have copies that match down to the fine texture; the clearest is {transform}."
