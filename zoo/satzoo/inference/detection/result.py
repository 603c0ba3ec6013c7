"""The result of `detect` for one scene."""

from typing import Literal, TypedDict

from satzoo.inference.checks.names import COPY_MOVE, DETECTOR, REFERENCE
from satzoo.inference.checks.outcome import CheckResult
from satzoo.rasters import Source

EXTENT_LABELS = {"local": "locally edited", "whole": "wholly synthetic", None: None}


class Sensitivity(TypedDict):
    """The fractions of its validation forgeries that a detector flags at a scene's compression, if known."""

    local: float | None
    whole: float | None


class DetectionResult(TypedDict):
    """One element of the list that `detect` returns and `--json` prints."""

    path: str
    score: float | None  # In [0, 1]. `score` and `forged` are None exactly if `reason` is set.
    forged: bool | None
    extent: Literal["local", "whole"] | None  # Of the forgery. None unless `forged` is true.
    jpeg_quality: int | None  # The compression that the pixels show, if any. It hides evidence.
    sensitivity: Sensitivity | None
    reason: str | None  # Why the scene has no score.
    error: str | None  # Equals `reason` if processing failed. None if no detector applies to the scene.
    note: str | None  # Assumptions that could not be checked.
    model: str | None  # The learned detector, if one scored the scene.
    map: str | None  # The probability map that this call wrote.
    checks: list[CheckResult]


def create_unscored_result(path: Source, reason: str, *, is_error: bool = False) -> DetectionResult:
    """Return the result of a scene that has no score because of `reason`."""
    error = reason if is_error else None
    return DetectionResult(
        path=str(path),
        score=None,
        forged=None,
        extent=None,
        jpeg_quality=None,
        sensitivity=None,
        reason=reason,
        error=error,
        note=None,
        model=None,
        map=None,
        checks=[],
    )


def get_status_label(result: DetectionResult) -> str:
    """Return "forged", "no forgery found", "no verdict" or "error"."""
    if result["error"]:
        return "error"
    return {True: "forged", False: "no forgery found", None: "no verdict"}[result["forged"]]


def format_verdict(result: DetectionResult) -> str:
    """Return the status label followed by the score and its source, or by the reason for no score."""
    if result["reason"]:
        return f"{get_status_label(result)}: {result['reason']}"
    # The check with the scene's score determined it.
    name = next(check["name"] for check in result["checks"] if check["score"] == result["score"])
    source = result["model"] if name == DETECTOR else name
    details = [f"score {result['score']:.3f}", source, EXTENT_LABELS[result["extent"]]]
    if result["jpeg_quality"]:
        details.append(f"JPEG quality {result['jpeg_quality']}")
    return f"{get_status_label(result)} ({', '.join(filter(None, details))})"


def format_sensitivity(sensitivity: Sensitivity | None) -> str:
    """Return a sentence with the known values of `sensitivity`, or an empty string."""
    recalls = (
        {"local edits": sensitivity["local"], "synthetic images": sensitivity["whole"]} if sensitivity else {}
    )
    parts = [f"{recall:.0%} of {kind}" for kind, recall in recalls.items() if recall is not None]
    sentence = f"At this compression the detector finds {' and '.join(parts)} by methods that it knows."
    return sentence if parts else ""


def format_result(result: DetectionResult) -> str:
    """Return one line with the verdict, any clones, the comparison with the reference, and the note."""
    summaries = [
        check["summary"]
        for check in result["checks"]
        if check["name"] == REFERENCE or (check["name"] == COPY_MOVE and check["findings"])
        if check["summary"] != result["reason"]
    ]
    sensitivity = "" if result["forged"] else format_sensitivity(result["sensitivity"])
    return " ".join(filter(None, [format_verdict(result), *summaries, sensitivity, result["note"]]))
