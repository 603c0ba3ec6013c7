"""`detect` as a job of the batch runner."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from satzoo.artifacts.fingerprint import compute_predictor_digest
from satzoo.batch.runner import OpenScene, SceneResult
from satzoo.inference.detection.inputs import SceneInput
from satzoo.inference.detection.result import create_unscored_result
from satzoo.inference.detection.runner import (
    DetectionOptions,
    DetectionRunner,
    SceneOutcome,
    get_change_map_path,
    get_preview_score,
)
from satzoo.rasters import Source
from satzoo.utils.hashing import compute_digest


class DetectionScene(NamedTuple):
    """A scene of a batch, and the score from which the report needs its preview."""

    scene_input: SceneInput
    min_preview_score: float = -1

    @property
    def path(self) -> Source:
        """The scene's path or URL."""
        return self.scene_input.path

    @property
    def output_paths(self) -> list[Path]:
        """The maps that the scene can have."""
        map_path = self.scene_input.map_path
        return [map_path, get_change_map_path(map_path)] if map_path else []

    @property
    def key(self) -> str:
        """A digest of the paths, as the result shows them, and of the directory that they are relative to."""
        return compute_digest(self.scene_input, Path.cwd())


class DetectionProcessor:
    """The `SceneProcessor` of `detect`. It journals all of a `SceneOutcome` but the preview."""

    def __init__(self, options: DetectionOptions) -> None:
        self.runner = runner = DetectionRunner(options)
        revisions = [compute_predictor_digest(model) for pair in runner.pairs for model in pair if model]
        if runner.reference:
            with runner.reference.open() as reference:
                revisions.append(reference.revision)
        settings = runner.serialize_settings(options.opener.candidate_options)
        flags = options.window_size, options.collect_features, options.collect_report
        self.digest = compute_digest(revisions, settings, flags) if all(revisions) else None

    @contextmanager
    def open_scene(self, scene: DetectionScene) -> Iterator[OpenScene]:
        """Open `scene` once, for both its revision and its checks."""
        options = self.runner.options
        raster, read_options = options.opener.open_scene(scene.path)

        def process(_replaceable_digests: object) -> SceneResult:  # A map has its own checksum.
            *value, preview = self.runner.detect_scene(
                scene.scene_input, raster, read_options, scene.min_preview_score
            )
            return SceneResult(value, attachment=preview)

        def can_reuse(value: Any) -> bool:
            """Return False if the report needs the preview."""
            score = get_preview_score(SceneOutcome(*value).result)
            return not options.collect_report or score is None or score < scene.min_preview_score

        with raster:
            yield OpenScene(raster.revision, process, can_reuse)


def create_outcome(scene_input: SceneInput, scene_result: SceneResult) -> SceneOutcome:
    """Return the outcome that a `DetectionProcessor` produced, or that of its error."""
    if scene_result.error:
        return SceneOutcome(create_unscored_result(scene_input.path, scene_result.error, is_error=True))
    return SceneOutcome(*scene_result.value)._replace(preview=scene_result.attachment)
