"""A run's directory, `runs/NAME/`, and the rules for resuming it."""

import json
import logging
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import filelock

from satzoo.models import METHODS
from satzoo.training.checkpoint import CHECKPOINT_FILENAME, STATE_KEY, RunState, read_run_state
from satzoo.training.recipe import Recipe, format_recipe_yaml
from satzoo.utils.config import read_yaml
from satzoo.utils.errors import InputError
from satzoo.utils.paths import create_directory, remove_stale_temporaries, write_text

# A run resumes from its checkpoint if only these keys have changed.
MUTABLE_KEYS = (
    "train.steps",
    "train.validations",
    "train.checkpoint_seconds",
    "train.max_seconds",
    "model.learning_rate",
    "model.generator_ids",  # It follows from the data, which is compared by digest.
    "data.source",
    "limits",
)
REPORT_MARKER = b'<meta name="generator" content="satzoo"'

logger = logging.getLogger(__name__)


class RunLockedError(InputError):
    """Another process holds the lock of a run directory."""


class RunDirectory:
    """The four files that satzoo writes for a run. It never modifies any other file in `path`."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.checkpoint_path = path / CHECKPOINT_FILENAME
        self.recipe_path = path / "recipe.yaml"
        self.metrics_path = path / "metrics.json"
        self.report_path = path / "report.html"

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Create and lock the directory for the block, or raise RunLockedError."""
        create_directory(self.path)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise RunLockedError(
                f"{self.path} is in use by another process. Wait for it to finish."
            ) from None
        with lock:
            remove_stale_temporaries(self.path)
            yield

    def read_step(self) -> int:
        """Return the step of the checkpoint, or 0 if there is none."""
        return read_run_state(self.checkpoint_path).step if self.checkpoint_path.exists() else 0

    def start_or_resume(self, initial_state: RunState, overwrite: bool) -> RunState:
        """Return the checkpoint's state if it is of the same run, or else `initial_state`.

        If steps remain, write the recipe and delete the outdated metrics and report.
        """
        self.validate_ownership()
        state = initial_state
        if self.checkpoint_path.exists() and not overwrite:
            state = read_run_state(self.checkpoint_path)
            if difference := _describe_difference(state, initial_state):
                raise InputError(
                    f"{self.path} holds a different run ({difference}). "
                    "Keep both with --set name=NEW, or replace it with --overwrite."
                )
            state.recipe, state.coverage = initial_state.recipe, initial_state.coverage
        if not state.is_complete:
            self.report_path.unlink(missing_ok=True)
            self.metrics_path.unlink(missing_ok=True)
            if state.step:
                logger.info(f"Resuming from step {state.step}.")
            else:
                self.checkpoint_path.unlink(missing_ok=True)
            write_text(self.recipe_path, format_recipe_yaml(state.recipe))
        return state

    def validate_ownership(self) -> None:
        """Raise InputError if a file that a run would replace or delete was not written by satzoo."""
        has_recipe, has_metrics = _is_resolved_recipe(self.recipe_path), _is_run_metrics(self.metrics_path)
        is_owned_by_path = {
            self.recipe_path: has_recipe,
            self.metrics_path: has_metrics,
            self.checkpoint_path: _is_checkpoint(self.checkpoint_path, if_corrupt=has_recipe),
            self.report_path: _is_report(self.report_path, has_metrics),
        }
        for path, is_owned in is_owned_by_path.items():
            if path.exists() and not is_owned:
                raise InputError(
                    f"{path} was not written by satzoo, and the run would replace it. "
                    "Move the file, or use another directory with --set name=NEW or --out."
                )

    def read_metrics(self) -> dict[str, Any] | None:
        """Return the contents of metrics.json, or None until the run has been evaluated and exported."""
        return json.loads(self.metrics_path.read_bytes()) if _is_run_metrics(self.metrics_path) else None

    def write_metrics(self, metrics: dict[str, Any]) -> None:
        """Write metrics.json, which marks the run as finished."""
        write_text(self.metrics_path, json.dumps(metrics, indent=2))


@contextmanager
def claim_run(path: Path) -> Iterator[RunDirectory]:
    """Lock `path` or, while another process trains there, the first unlocked of `NAME~2`, `NAME~3`, ..."""
    with ExitStack() as stack:
        for number in count(1):
            run = RunDirectory(path if number == 1 else path.with_name(f"{path.name}~{number}"))
            with suppress(RunLockedError):
                stack.enter_context(run.acquire_lock())
                break
        if run.path != path:
            logger.warning(f"{path} is in use by another process, so this run is written to {run.path}.")
        yield run


def serialize_run_identity(state: RunState) -> str:
    """Return what all workers of a run must have in common. The path of the data may differ."""
    return state.model_dump_json(include={"recipe", "data_digest"}, exclude={"recipe": {"data": {"source"}}})


def _is_resolved_recipe(path: Path) -> bool:
    """Unlike a handwritten recipe, a resolved one is self-contained and lists the defaults."""
    try:
        values = read_yaml(path)
        return {"name", "model", "data"} <= values.keys() <= Recipe.model_fields.keys() and (
            {"seed", "validations", "checkpoint_seconds"} <= values["train"].keys()
        )
    except (InputError, OSError, KeyError, AttributeError):
        return False


def _is_run_metrics(path: Path) -> bool:
    try:
        return {"steps", "scores", "exports", "history"} <= json.loads(path.read_bytes()).keys()
    except (OSError, ValueError, AttributeError):
        return False


def _is_checkpoint(path: Path, if_corrupt: bool) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return f"{STATE_KEY}.npy" in archive.namelist()
    except zipfile.BadZipFile:
        return if_corrupt
    except OSError:
        return False


def _is_report(path: Path, has_metrics: bool) -> bool:
    """Reports up to satzoo 0.7 have no marker, but lie beside the metrics and contain the recipe."""
    try:
        page = path.read_bytes()
    except OSError:
        return False
    return REPORT_MARKER in page or (has_metrics and b"checkpoint_seconds:" in page)


def _describe_difference(saved_state: RunState, requested_state: RunState) -> str | None:
    if saved_state.data_digest != requested_state.data_digest:
        return "its data differs"
    if saved_state.step > requested_state.recipe.train.steps:
        return f"it is at step {saved_state.step}, beyond train.steps={requested_state.recipe.train.steps}"
    saved, requested = (
        dict(_flatten_keys(state.recipe.model_dump(mode="json"))) for state in (saved_state, requested_state)
    )
    for parameter in METHODS[saved_state.recipe.model["type"]].get_keyword_parameters():
        # A keyword that is newer than the checkpoint had its default value. JSON stores tuples as lists.
        if (key := f"model.{parameter.name}") in requested:
            default = parameter.default
            saved.setdefault(key, list(default) if isinstance(default, tuple) else default)
    for key in saved | requested:
        if key not in MUTABLE_KEYS and saved.get(key) != requested.get(key):
            return f"{key} was {saved.get(key, 'unset')}, not {requested.get(key, 'unset')}"
    if saved_state.band_mapping != requested_state.band_mapping:
        return "its bands or classes differ"
    return None


def _flatten_keys(values: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _flatten_keys(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
