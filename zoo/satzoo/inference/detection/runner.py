"""The work of `detect` on one scene: running the checks, and combining them into one result and one map."""

import hashlib
import tempfile
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import astuple, dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from satzoo.artifacts.predictors import ModelLike
from satzoo.inference.checks.copy_move import check_copy_move
from satzoo.inference.checks.names import COPY_MOVE, DETECTOR, REFERENCE
from satzoo.inference.checks.outcome import CheckOutcome, create_unscored_outcome
from satzoo.inference.checks.reference import Reference, ReferenceOutcome
from satzoo.inference.detection.details import SceneDetails, describe_scene
from satzoo.inference.detection.inputs import SceneInput, SceneOpener
from satzoo.inference.detection.learned import DetectorOutcome, check_with_detector, list_detector_assumptions
from satzoo.inference.detection.maps import CombiningWriter, ReducedMap, write_empty_map
from satzoo.inference.detection.ownership import TIFF_TRAILER, JobOutput
from satzoo.inference.detection.polygons import (
    GeoJson,
    Region,
    create_feature,
    extract_regions,
    write_thresholded_map,
)
from satzoo.inference.detection.preview import (
    ScenePreview,
    create_reduced_map,
    render_change_map,
    render_map,
    render_reference,
    render_scene,
)
from satzoo.inference.detection.rendering import estimate_scene_jpeg_quality
from satzoo.inference.detection.result import DetectionResult, Sensitivity, create_unscored_result
from satzoo.inference.detection.selection import DetectorPair, DetectorSelector, UnsupportedSceneError
from satzoo.metrics.calibration import THRESHOLD
from satzoo.rasters import BandWriter, Raster, ReadOptions, Source, require_outside_source, write_single_band
from satzoo.utils.errors import InputError

CHANGE_MAP_SUFFIX = ".change.tif"


@dataclass(frozen=True)
class DetectionOptions:
    """The arguments of `detect` that apply to every scene. They are picklable if the models are names."""

    model: "ModelLike | None"
    outliner: "ModelLike | None"
    opener: SceneOpener
    checks: tuple[str, ...]
    reference: Source | None
    window_size: int
    overwrite: bool
    collect_features: bool
    collect_report: bool


class SceneOutcome(NamedTuple):
    """Everything that `detect` derives from one scene, except its map. All but `preview` are JSON values."""

    result: DetectionResult
    features: Sequence[GeoJson] = ()
    details: SceneDetails | None = None
    preview: ScenePreview | None = None


class _Examination(NamedTuple):
    """The outcomes of the checks on one scene."""

    outcomes: dict[str, CheckOutcome]  # By name, in the order of `DetectionOptions.checks`.
    deciding_names: list[str]  # The checks that determine the score and the map. Empty for no verdict.
    detector: DetectorOutcome | None
    comparison: ReferenceOutcome | None
    jpeg_quality: int | None
    has_map: bool


class DetectionRunner:
    """Opens the models and the reference once, and then processes scenes independently of each other."""

    def __init__(self, options: DetectionOptions) -> None:
        self.options = options
        has_detector = DETECTOR in options.checks
        self._selector = DetectorSelector(options.model, options.outliner) if has_detector else None
        self.pairs = self._selector.pairs if self._selector else []
        self.reference = Reference(options.reference) if options.reference else None
        cards = [model.card.model_dump_json() for pair in self.pairs for model in pair if model]
        self._model_digest = hashlib.sha256("".join(cards).encode()).hexdigest()

    def serialize_settings(self, options: Sequence[ReadOptions]) -> str:
        """Return a string that identifies the checks and the read `options`, for `JobOutput.settings`."""
        reference_revision = self.reference and self.reference.revision
        return repr([self._model_digest, self.options.checks, reference_revision, [*map(astuple, options)]])

    def require_outside_scenes(self, outputs: Sequence[Path], inputs: Sequence[SceneInput]) -> None:
        """Raise InputError if an output is a file of the reference or of a scene, such as a VRT's source."""
        if self.reference:
            map_paths = [scene_input.map_path for scene_input in inputs if scene_input.map_path]
            with self.reference.open() as reference:
                for output in [*outputs, *map_paths, *map(get_change_map_path, map_paths)]:
                    require_outside_source(reference, output)
        existing_outputs = [output for output in outputs if output.exists()]
        local_inputs = (scene_input for scene_input in inputs if isinstance(scene_input.path, Path))
        for scene_input in local_inputs if existing_outputs else ():
            try:
                scene, _ = self.options.opener.open_scene(scene_input.path)
            except (InputError, OSError):  # The batch reports it.
                continue
            with scene:
                for output in existing_outputs:
                    require_outside_source(scene, output)

    def detect_scene(
        self, scene_input: SceneInput, scene: Raster, read_options: ReadOptions, min_preview_score: float
    ) -> SceneOutcome:
        """Check the open `scene` and write its map. Raise InputError or OSError if either fails.

        For a report, a scene gets a preview if its `get_preview_score` is at least `min_preview_score`.
        """
        options = self.options
        with ExitStack() as stack:
            mask_path = None
            if options.collect_features or options.collect_report:
                mask_path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "mask.tif")
            reduced_map = create_reduced_map(scene.grid) if options.collect_report else None
            examination = self._examine(scene_input, scene, read_options, mask_path, reduced_map)
            result = self._create_result(scene_input, scene, read_options, examination)
            layers_by_check = {name: examination.outcomes[name].layers for name in examination.deciding_names}
            regions = extract_regions(mask_path, layers_by_check) if mask_path and layers_by_check else []
            features = [
                create_feature(region, scene.grid, scene_input.report_name)
                for region in regions
                if options.collect_features
            ]
            if reduced_map is None:
                return SceneOutcome(result, features)
            preview, preview_score = None, get_preview_score(result)
            if preview_score is not None and preview_score >= min_preview_score:
                preview = self._render_preview(scene, examination.comparison, reduced_map, regions)
            return SceneOutcome(result, features, describe_scene(scene, regions), preview)

    def _examine(
        self,
        scene_input: SceneInput,
        scene: Raster,
        read_options: ReadOptions,
        mask_path: Path | None,
        reduced_map: ReducedMap | None,
    ) -> _Examination:
        """Run the detector last, so that the map can include the other checks while it is written."""
        models, outcomes = self._select_models(scene)
        comparison = self.reference.check_scene(scene) if self.reference else None
        if comparison:
            outcomes[REFERENCE] = comparison.outcome
        if COPY_MOVE in self.options.checks:
            outcomes[COPY_MOVE] = check_copy_move(scene)
        has_conclusive_reference = bool(comparison and comparison.is_conclusive)
        deciding_names = _select_deciding_checks(outcomes, has_conclusive_reference)
        layers = [layer for name in deciding_names for layer in outcomes[name].layers]
        has_map = bool(models or deciding_names)
        detector, jpeg_quality = None, estimate_scene_jpeg_quality(scene)
        write_map = partial(self._write_map, scene_input, scene, read_options)
        with ExitStack() as stack:
            writers: list[BandWriter] = [reduced_map] if reduced_map else []
            if mask_path:
                writers.append(stack.enter_context(write_thresholded_map(scene.grid, mask_path)))
            if scene_input.map_path and has_map:
                writers.append(stack.enter_context(write_map(scene_input.map_path)))
            if scene_input.map_path and comparison and comparison.change_layers:
                change_path = get_change_map_path(scene_input.map_path)
                change_writer = stack.enter_context(write_map(change_path))
                write_empty_map(scene, CombiningWriter([change_writer], comparison.change_layers))
                comparison.outcome.result["change_map"] = str(change_path)
            detector_weight = 0 if has_conclusive_reference else 1
            writers = [CombiningWriter(writers, layers, detector_weight)] if writers else []
            if models:
                detector = check_with_detector(models, scene, writers, self.options.window_size, jpeg_quality)
                outcomes[DETECTOR] = detector.outcome
            elif writers and has_map:
                write_empty_map(scene, writers[0])
        outcomes = {name: outcomes[name] for name in self.options.checks}
        deciding_names = _select_deciding_checks(outcomes, has_conclusive_reference)
        return _Examination(outcomes, deciding_names, detector, comparison, jpeg_quality, has_map)

    def _select_models(self, scene: Raster) -> tuple[DetectorPair | None, dict[str, CheckOutcome]]:
        """Return the detector that covers `scene`, or else the outcome that says why none does."""
        try:
            return self._selector.select_pair(scene) if self._selector else None, {}
        except UnsupportedSceneError as error:
            return None, {DETECTOR: create_unscored_outcome(DETECTOR, str(error))}

    def _write_map(
        self, scene_input: SceneInput, scene: Raster, read_options: ReadOptions, path: Path
    ) -> AbstractContextManager[BandWriter]:
        require_outside_source(scene, path)
        output = JobOutput(path, TIFF_TRAILER, [scene_input.path], self.serialize_settings([read_options]))
        output.check_replaceable(self.options.overwrite)

        def finalize_map(temporary_path: Path) -> None:
            # The task of a killed client can publish the same map meanwhile, which is no conflict.
            output.check_replaceable(self.options.overwrite)
            output.append_trailer(temporary_path)

        return write_single_band(
            scene.grid, path, np.float32, nodata=np.nan, overwrite=True, finalize=finalize_map
        )

    def _create_result(
        self, scene_input: SceneInput, scene: Raster, read_options: ReadOptions, examination: _Examination
    ) -> DetectionResult:
        outcomes, deciding_names, detector, _, jpeg_quality, has_map = examination
        checks = [outcome.result for outcome in outcomes.values()]
        map_name = str(scene_input.map_path) if scene_input.map_path and has_map else None
        if not deciding_names:
            result = create_unscored_result(scene_input.path, checks[0]["summary"])
            result.update({"map": map_name, "checks": checks})
            return result
        card, scan = (detector.card, detector.scan) if detector else (None, None)
        score = max(outcomes[name].result["score"] or 0 for name in deciding_names)
        notes = list_detector_assumptions(card, scene) if card and DETECTOR in deciding_names else []
        if self.options.opener.has_band_lists and read_options.bands is None:
            notes.append(
                f"No --bands list fits its {len(scene.bands)} bands, so the file's own names were used."
            )
        if overruled := [check["name"] for check in checks if score < THRESHOLD <= (check["score"] or 0)]:
            notes.append(f"The reference has the same content, which overrules {' and '.join(overruled)}.")
        extent = scan.extent if scan and scan.score >= THRESHOLD and DETECTOR in deciding_names else "local"
        level = card and card.get_compression_level(jpeg_quality)
        return DetectionResult(
            path=str(scene_input.path),
            score=score,
            forged=score >= THRESHOLD,
            extent=extent if score >= THRESHOLD else None,
            jpeg_quality=jpeg_quality,
            sensitivity=Sensitivity(local=level.local_recall, whole=level.whole_recall) if level else None,
            reason=None,
            error=None,
            note=" ".join(notes) or None,
            model=card.name if card else None,
            map=map_name,
            checks=checks,
        )

    def _render_preview(
        self,
        scene: Raster,
        comparison: ReferenceOutcome | None,
        reduced_map: ReducedMap,
        regions: list[Region],
    ) -> ScenePreview:
        preview = ScenePreview(render_scene(scene, regions), [], [render_map(reduced_map, scene.grid)], [])
        if self.reference and comparison and comparison.registration:
            with self.reference.open() as reference:
                preview.reference.extend(
                    render_reference(reference, comparison.registration, scene.grid, regions)
                )
            if comparison.change_layers:
                preview.change_map.append(render_change_map(scene, comparison.change_layers))
        return preview


def get_preview_score(result: DetectionResult) -> float | None:
    """Return the score by which a report selects its previews, or None if there is nothing to show."""
    has_overlap = any(check.get("registration") for check in result["checks"])
    return 0 if result["score"] is None and has_overlap else result["score"]


def get_change_map_path(map_path: Path) -> Path:
    """Return the path of the change map that accompanies the map at `map_path`."""
    return map_path.with_suffix(CHANGE_MAP_SUFFIX)


def _select_deciding_checks(outcomes: dict[str, CheckOutcome], has_conclusive_reference: bool) -> list[str]:
    """Return the names of the checks whose maximum is the scene's score.

    A conclusive reference shows exactly what was edited, so it overrules the other checks.
    The absence of clones alone is no verdict on a scene that the detector does not cover.
    """
    if has_conclusive_reference:
        return [REFERENCE]
    scores = {
        name: score for name, outcome in outcomes.items() if (score := outcome.result["score"]) is not None
    }
    lacks_detector = DETECTOR in outcomes and list(scores) == [COPY_MOVE]
    return [] if lacks_detector and scores[COPY_MOVE] < THRESHOLD else list(scores)
