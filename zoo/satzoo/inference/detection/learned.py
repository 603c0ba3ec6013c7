"""The learned detector as one of the checks of `detect`."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from rasterio.windows import Window

from satzoo.artifacts.card import Card
from satzoo.inference.checks.names import DETECTOR
from satzoo.inference.checks.outcome import (
    CheckOutcome,
    CheckResult,
    MapLayer,
    create_unscored_outcome,
    format_region_count,
    list_findings,
)
from satzoo.inference.detection.refinement import RefinedMap
from satzoo.inference.detection.rendering import create_detector_reader, needs_rendering
from satzoo.inference.detection.scan import SceneScan, scan_scene
from satzoo.inference.detection.selection import DetectorPair
from satzoo.metrics.calibration import THRESHOLD
from satzoo.rasters import BandWriter, Raster
from satzoo.rasters.resolution import compute_pixel_size_meters, is_pixel_size_in_range

MIN_SCENE_SIZE = 32  # pixels


class DetectorOutcome(NamedTuple):
    """The outcome of the detector check. `card` and `scan` are None if it gives no verdict."""

    outcome: CheckOutcome
    card: Card | None = None
    scan: SceneScan | None = None


def check_with_detector(
    models: DetectorPair,
    scene: Raster,
    writers: Sequence[BandWriter],
    window_size: int,
    jpeg_quality: int | None,
) -> DetectorOutcome:
    """Scan `scene`, and write the refined probability map to each of `writers`."""
    card, grid = models.detector.card, scene.grid
    read = create_detector_reader(card, scene)
    scan = scan_scene(models.detector, read, grid, writers, window_size, jpeg_quality)
    if writers:
        RefinedMap(models, scan, read, grid).write_refined_windows(writers)
    if min(grid.height, grid.width) < MIN_SCENE_SIZE or scan.valid_pixel_count < MIN_SCENE_SIZE**2:
        summary = f"the scene has fewer than {MIN_SCENE_SIZE} x {MIN_SCENE_SIZE} valid pixels."
        return DetectorOutcome(create_unscored_outcome(DETECTOR, summary))
    height, width = (count * scan.block_size for count in scan.evidence.shape)
    layer = MapLayer(Window(0, 0, width, height), scan.score_evidence(scan.evidence))
    findings = list_findings([layer], grid)
    if scan.score < THRESHOLD:
        summary = f"{card.name} found no trace of the forgery methods that it was trained on."
    else:
        extent = "throughout the scene" if scan.extent == "whole" else f"in {format_region_count(findings)}"
        summary = f"{card.name} found traces of synthesis or editing {extent}."
    result = CheckResult(
        name=DETECTOR,
        score=scan.score,
        summary=summary,
        false_alarm_rate=_get_false_alarm_rate(card),
        findings=findings,
    )
    return DetectorOutcome(CheckOutcome(result, [layer]), card, scan)


def list_detector_assumptions(card: Card, scene: Raster) -> list[str]:
    """Return one sentence for each assumption on which the detector's score of `scene` rests."""
    notes = ["The scene was scored as an 8-bit true-color rendering."] if needs_rendering(card, scene) else []
    if card.detection and card.detection.metres:
        low, high = card.detection.metres
        if not compute_pixel_size_meters(scene):
            notes.append(f"The file has no pixel size; the score is valid only for {low:g} to {high:g} m.")
        elif not is_pixel_size_in_range(scene, (low, high)):
            notes.append(f"Its pixel size is outside the detector's training range of {low:g} to {high:g} m.")
    return notes


def _get_false_alarm_rate(card: Card) -> float | None:
    """A card stores its scores under the name that the model had when it was evaluated."""
    rates: dict[str, Any] = next(iter((card.scores or {}).get("false_alarms", {}).values()), {})
    return rates.get("share_of_images", {}).get("value")
