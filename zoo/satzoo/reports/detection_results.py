"""The HTML report of `detect`: one offline file that documents its inputs, its method and its findings."""

import hashlib
import heapq
import os
import time
from collections import Counter
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from satzoo.artifacts.card import Card
from satzoo.inference.checks.copy_move import format_transform
from satzoo.inference.detection.details import SceneDetails, describe_scene
from satzoo.inference.detection.inputs import SceneInput
from satzoo.inference.detection.preview import ScenePreview
from satzoo.inference.detection.result import (
    DetectionResult,
    format_sensitivity,
    format_verdict,
    get_status_label,
)
from satzoo.inference.detection.runner import DetectionRunner, SceneOutcome, get_preview_score
from satzoo.reports.templates import render_template
from satzoo.utils.paths import strip_directories, write_text
from satzoo.utils.text import escape_control_characters

MAX_PREVIEW_COUNT = 40


class _Section(NamedTuple):
    """The part of the report on one scene."""

    name: str
    verdict: str
    result: DetectionResult
    details: SceneDetails | None

    @property
    def rank(self) -> tuple[float, str]:
        """The sort key: descending score, then name."""
        score = get_preview_score(self.result)
        return 1 if score is None else -score, self.name


class DetectionReport:
    """Collects the outcomes of `runner` in any order, and keeps the previews with the highest scores."""

    def __init__(self, runner: DetectionRunner) -> None:
        self._runner = runner
        self._sections: list[_Section] = []
        self._previews: dict[tuple[float, str], ScenePreview] = {}  # By `_Section.rank`.

    @property
    def min_preview_score(self) -> float:
        """The score below which a scene's preview would be discarded."""
        return -max(self._previews)[0] if len(self._previews) == MAX_PREVIEW_COUNT else -1

    def add_scene(self, scene_input: SceneInput, outcome: SceneOutcome) -> None:
        """Add the section on one scene."""
        paths = (scene_input.path, scene_input.map_path, self._runner.options.reference)
        verdict = strip_directories(
            format_verdict(outcome.result), *(path for path in paths if isinstance(path, Path))
        )
        section = _Section(scene_input.report_name, verdict, outcome.result, outcome.details)
        self._sections.append(section)
        if outcome.preview:
            self._previews[section.rank] = outcome.preview
            self._previews = dict(heapq.nsmallest(MAX_PREVIEW_COUNT, self._previews.items()))

    def write_html(self, path: Path) -> None:
        """Write the report to the new file `path`. SOURCE_DATE_EPOCH replaces the current time."""
        sections = sorted(self._sections, key=lambda section: section.rank)
        created = datetime.fromtimestamp(float(os.environ.get("SOURCE_DATE_EPOCH") or time.time()), UTC)
        html = render_template(
            "detection.html",
            {
                "text": escape_control_characters,
                "transform": format_transform,
                "sensitivity": format_sensitivity,
                "status": get_status_label,
                "card_digest": _compute_card_digest,
            },
            version=version("satzoo"),
            created=f"{created:%Y-%m-%d %H:%M:%S} UTC",
            options=self._describe_options(),
            cards=self._list_used_cards(),
            reference=self._describe_reference(),
            status_counts=Counter(get_status_label(section.result) for section in sections),
            sections=sections,
            previews=self._previews,
        )
        write_text(path, html, overwrite=False)

    def _describe_options(self) -> dict[str, Any]:
        options, defaults = self._runner.options, self._runner.options.opener.candidate_options[-1]
        band_lists = [",".join(listed.bands) for listed in options.opener.candidate_options if listed.bands]
        pairs = self._runner.pairs
        refiner_name = next((pair.refiner.card.name for pair in pairs if pair.refiner), "none")
        return {
            "--checks": ",".join(options.checks),
            "--model": None if options.model is None else pairs[0].detector.card.name,
            "--outliner": options.outliner if options.outliner == "auto" else refiner_name,
            "--reference": options.reference and options.reference.name,
            "--bands": " ".join(band_lists) or None,
            "--scale": defaults.scale,
            "--offset": defaults.offset,
        }

    def _list_used_cards(self) -> list[Card]:
        names = {section.result["model"] for section in self._sections}
        pairs = (pair for pair in self._runner.pairs if pair.detector.card.name in names)
        return [model.card for pair in pairs for model in pair if model]

    def _describe_reference(self) -> SceneDetails | None:
        if self._runner.reference is None:
            return None
        with self._runner.reference.open() as reference:
            return describe_scene(reference)


def _compute_card_digest(card: Card) -> str:
    return hashlib.sha256(card.model_dump_json().encode()).hexdigest()
