"""The journal of a batch: one record per finished scene, by which a repeated command skips it.

A record is only a cache. It is used if the scene and the outputs still match it, so losing one costs time.
"""

import json
import logging
import os
import shutil
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

OUTPUT_JOURNAL_NAME = ".satzoo"
MAX_CACHE_AGE_SECONDS = 30 * 24 * 3600

logger = logging.getLogger(__name__)


class Record(NamedTuple):
    """A finished scene."""

    revision: str | None  # Of the inputs and of satzoo. None never matches.
    output_digests: list[str | None]  # None for an output that was not written.
    value: Any  # The JSON-serializable result.


class Journal:
    """The records of one job in `directory`, each in its own file. Several processes can share it."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._is_writable = True

    def read_record(self, key: str) -> Record | None:
        """Return the record of `key`, or None if it is missing or a kill left it incomplete."""
        try:
            return Record(*json.loads((self._directory / f"{key}.json").read_bytes()))
        except (OSError, ValueError, TypeError):
            return None

    def write_record(self, key: str, record: Record) -> None:
        """Store `record`. If the directory is not writable, the batch continues without a journal."""
        self._write_file(f"{key}.json", json.dumps(record))

    @contextmanager
    def restart(self, batch_key: str, keys: Iterable[str]) -> Iterator[None]:
        """Delete the records of `keys`, unless this continues an interrupted restart of the same batch."""
        marker_path = self._directory / f"restart-{batch_key}"
        if not marker_path.exists():
            for key in keys:
                with suppress(FileNotFoundError, NotADirectoryError):
                    (self._directory / f"{key}.json").unlink()
            self._write_file(marker_path.name, "")
        yield
        with suppress(OSError):
            marker_path.unlink()

    def _write_file(self, name: str, text: str) -> None:
        try:
            self._directory.mkdir(parents=True, exist_ok=True)
            (self._directory / name).write_text(text, encoding="ascii")
        except OSError as error:
            if self._is_writable:
                logger.warning(
                    f"The journal {self._directory} cannot be written to ({error.strerror}), so a repeated "
                    "command will process every scene again."
                )
            self._is_writable = False


def open_cached_journal(job_digest: str) -> Journal:
    """Return a journal in the user's cache directory, and delete those that were not used for 30 days."""
    # `Path.home` raises an error for a user without a home directory, as in some containers.
    cache_home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    root = Path(os.environ.get("SATZOO_CACHE_DIR") or Path(cache_home, "satzoo"), "journals")
    with suppress(OSError):
        root.mkdir(mode=0o700, parents=True, exist_ok=True)  # Results can be confidential.
        for directory in root.iterdir():
            if directory.name == job_digest:
                os.utime(directory)
            elif time.time() - directory.stat().st_mtime > MAX_CACHE_AGE_SECONDS:
                shutil.rmtree(directory, ignore_errors=True)
    return Journal(root / job_digest)
