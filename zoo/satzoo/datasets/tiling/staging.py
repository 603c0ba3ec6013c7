"""Resumable dataset builds. A dataset is written to `.NAME.partial` and published when it is complete."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import filelock
import pydantic

from satzoo.datasets.forged_manifest import ForgedManifest, Sample, is_forged_dataset, read_forged_manifest
from satzoo.datasets.manifest import (
    Manifest,
    Tile,
    is_dataset,
    read_incomplete_manifest,
    read_manifest,
    validate_dataset_complete,
)
from satzoo.datasets.tiling.replacement import replace_dataset
from satzoo.utils.errors import InputError
from satzoo.utils.locking import remove_empty_directory
from satzoo.utils.paths import create_directory

# The entries of a staging root.
_LOCK_NAME = "lock"
_JOURNAL_NAME = "journal.jsonl"
_DATASET_NAME = "dataset"
_CACHE_NAME = "cache"
_JOB_MARKER_PREFIX = "job-"

AnyManifest = TypeVar("AnyManifest", Manifest, ForgedManifest)


class Outcome(pydantic.BaseModel):
    """A journal entry: the files that one work item produced, or the reason why it produced none."""

    key: str
    tiles: list[Tile] = []
    dropped: str | None = None  # The drop reason.
    culprit: str | None = None  # The ID of the scene whose pixels caused the drop.
    sample: Sample | None = None  # Set by `forge` instead of `tiles`.

    def list_files(self) -> list[str]:
        """Return the paths of the files, relative to the dataset directory."""
        return self.sample.list_files() if self.sample else [tile.path for tile in self.tiles]


class StagingArea:
    """The files of an unfinished dataset, and a journal that lets a resumed job skip finished work.

    Attributes:
        directory: The directory in which to write the files of the dataset.
        cache_directory: A directory for intermediate results, created on demand and kept for a resumed job.
    """

    def __init__(self, root: Path, destination: Path, overwrite: bool) -> None:
        self._destination, self._overwrite = destination, overwrite
        self._journal_path = root / _JOURNAL_NAME
        self.directory, self.cache_directory = root / _DATASET_NAME, root / _CACHE_NAME
        self.directory.mkdir(exist_ok=True)
        with self._journal_path.open("a+b") as journal:
            journal.seek(0)
            # A kill can leave the last line incomplete.
            lines = [line for line in journal if line.endswith(b"\n")]
            journal.truncate(sum(map(len, lines)))
        self._outcomes = {outcome.key: outcome for outcome in map(Outcome.model_validate_json, lines)}

    @property
    def has_outcomes(self) -> bool:
        """Whether the journal contains an entry."""
        return self._journal_path.stat().st_size > 0

    def get_outcome(self, key: str) -> Outcome | None:
        """Return the outcome that an earlier run recorded for `key`, if all of its files still exist."""
        outcome = self._outcomes.get(key)
        has_files = outcome and all((self.directory / name).is_file() for name in outcome.list_files())
        return outcome if has_files else None

    def record_outcome(self, outcome: Outcome) -> None:
        """Append `outcome` to the journal. Its files must be complete."""
        with self._journal_path.open("a", encoding="utf-8") as journal:
            journal.write(outcome.model_dump_json() + "\n")

    def clear_cache(self) -> None:
        """Delete `cache_directory`."""
        shutil.rmtree(self.cache_directory, ignore_errors=True)

    def discard_progress(self) -> None:
        """Clear the journal and the cache."""
        self.clear_cache()
        self._journal_path.write_bytes(b"")
        self._outcomes.clear()

    def publish_dataset(self, manifest: Manifest | ForgedManifest) -> None:
        """Move `manifest` and the files that it lists to the destination."""
        file_names = manifest.list_files()
        listed_paths = {self.directory / name for name in file_names}
        for path in sorted(self.directory.rglob("*"), reverse=True):  # Children precede their parents.
            if path.is_dir():
                remove_empty_directory(path)
            elif path not in listed_paths:
                path.unlink()
        manifest.write(self.directory)
        if self._overwrite and _is_occupied(self._destination):
            replace_dataset(self.directory, self._destination, file_names)
        else:
            remove_empty_directory(self._destination)
            try:
                self.directory.rename(self._destination)  # Fails if the destination has any content.
            except OSError:
                _validate_unoccupied(self._destination)
                raise
        self.discard_progress()


def find_completed_dataset(output_directory: Path, job_id: str, overwrite: bool) -> Manifest | None:
    """Return the manifest of `output_directory` if the tiling job `job_id` built it, or None to build it.

    Raises:
        InputError: If `output_directory` has other content that must not be replaced.
    """
    return _find_completed_job(output_directory, job_id, overwrite, is_dataset, read_manifest)


def find_completed_forged_dataset(
    output_directory: Path, job_id: str, overwrite: bool
) -> ForgedManifest | None:
    """The equivalent of `find_completed_dataset` for `forge`."""
    return _find_completed_job(output_directory, job_id, overwrite, is_forged_dataset, read_forged_manifest)


@contextmanager
def open_staging_area(output_directory: Path, job_id: str, overwrite: bool) -> Iterator[StagingArea]:
    """Start or resume the job `job_id`. Until the dataset is published, progress is kept for a rerun."""
    root = _get_staging_root(output_directory)
    create_directory(root)
    try:
        lock = filelock.FileLock(root / _LOCK_NAME).acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"Another satzoo process is building {output_directory}. Wait, or choose another directory."
        ) from None
    with lock:
        staging = StagingArea(root, output_directory.resolve(), overwrite)
        try:
            if not overwrite:  # Another process may have published it since the caller's check.
                _validate_unoccupied(output_directory)
            job_marker = root / f"{_JOB_MARKER_PREFIX}{job_id}"
            if not job_marker.exists():
                if staging.has_outcomes and not overwrite:
                    raise InputError(
                        f"{output_directory} was started with other settings or scenes. "
                        "Repeat that command to finish it, or pass --overwrite to restart."
                    )
                staging.discard_progress()
                _remove_job_markers(root)
                job_marker.touch()
            yield staging
        finally:
            if not staging.has_outcomes and not any(staging.cache_directory.glob("*.json")):
                _clear_staging_root(root)
    remove_empty_directory(root)


def _find_completed_job(
    output_directory: Path,
    job_id: str,
    overwrite: bool,
    has_expected_format: Callable[[Path], bool],
    load_manifest: Callable[[Path], AnyManifest],
) -> AnyManifest | None:
    if not output_directory.exists():
        return None
    if output_directory.resolve().is_mount() or Path.cwd().is_relative_to(output_directory.resolve()):
        raise InputError(
            f"{output_directory} is a mount point or contains the working directory. Choose a subdirectory."
        )
    if not _is_occupied(output_directory) or (overwrite and read_incomplete_manifest(output_directory)):
        return None
    validate_dataset_complete(output_directory)
    if not has_expected_format(output_directory):
        raise InputError(
            f"{output_directory} exists and is not a satzoo dataset of this kind, so it is never replaced. "
            "Choose a new output directory."
        )
    manifest = load_manifest(output_directory)  # Without its file list, the dataset cannot be replaced.
    if overwrite:
        return None
    if manifest.job != job_id or not all(
        (output_directory / name).is_file() for name in manifest.list_files()
    ):
        raise InputError(
            f"{output_directory} contains a different dataset. Choose another directory, or pass --overwrite."
        )
    _remove_published_staging_root(_get_staging_root(output_directory))
    return manifest


def _get_staging_root(output_directory: Path) -> Path:
    destination = output_directory.resolve()
    return destination.with_name(f".{destination.name}.partial")


def _is_occupied(path: Path) -> bool:
    return any(path.iterdir()) if path.is_dir() else path.exists()


def _validate_unoccupied(output_directory: Path) -> None:
    if _is_occupied(output_directory):
        raise InputError(
            f"{output_directory} exists: another process has written to it. Choose another directory."
        ) from None


def _remove_published_staging_root(root: Path) -> None:
    """Remove the staging root of a job that was killed after it had published its dataset."""
    if root.is_dir() and not (root / _DATASET_NAME).exists():
        with suppress(OSError), filelock.FileLock(root / _LOCK_NAME).acquire(blocking=False):
            _clear_staging_root(root)


def _clear_staging_root(root: Path) -> None:
    """Delete the entries that satzoo creates in `root`, and `root` if that leaves it empty."""
    for name in (_DATASET_NAME, _CACHE_NAME):
        shutil.rmtree(root / name, ignore_errors=True)
    _remove_job_markers(root)
    for name in (_JOURNAL_NAME, _LOCK_NAME):
        with suppress(OSError):  # Windows cannot delete the open lock file.
            (root / name).unlink()
    remove_empty_directory(root)


def _remove_job_markers(root: Path) -> None:
    for path in root.glob(f"{_JOB_MARKER_PREFIX}*"):
        path.unlink()
