"""Checksum trailers, by which a repeated `detect` command recognizes the outputs of its earlier runs.

A trailer has a digest of the job's arguments and of all preceding bytes. It matches neither the output of
another job nor a file that was edited since, so replacing a matching file loses nothing.
"""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from satzoo.batch.paths import format_relative_source
from satzoo.rasters import Source
from satzoo.utils.paths import validate_output_path

DIGEST_LENGTH = 64  # Hexadecimal digits of SHA-256.
READ_SIZE = 1 << 20


class TrailerFormat(NamedTuple):
    """The bytes around the digest, chosen so that the file stays valid in its format."""

    prefix: bytes
    suffix: bytes


TIFF_TRAILER = TrailerFormat(b"\nsatzoo_checksum=", b"\n")  # TIFF readers ignore unreferenced bytes.
HTML_TRAILER = TrailerFormat(b"\n<!-- satzoo_checksum=", b" -->\n")
JSON_TRAILER = TrailerFormat(b', "satzoo_checksum": "', b'"}\n')  # Closes the top-level object.


@dataclass(frozen=True)
class JobOutput:
    """An output file, and the job that writes it."""

    path: Path
    trailer_format: TrailerFormat
    sources: Sequence[Source]
    settings: str  # The models and read options that determine the content.

    def check_replaceable(self, overwrite: bool) -> bool:
        """Return whether publication may replace the file. Raise InputError if it exists and must stay."""
        may_replace = overwrite or self._is_own_output()
        validate_output_path(self.path, may_replace)
        return may_replace

    def append_trailer(self, temporary_path: Path) -> None:
        """Append the trailer to the complete, unpublished output at `temporary_path`."""
        digest = self._compute_digest(temporary_path, temporary_path.stat().st_size)
        with temporary_path.open("ab") as file:
            file.write(self.trailer_format.prefix + digest + self.trailer_format.suffix)

    def _is_own_output(self) -> bool:
        trailer = read_trailer(self.path, self.trailer_format)
        return trailer is not None and trailer.digest == self._compute_digest(self.path, trailer.content_size)

    def _compute_digest(self, path: Path, content_size: int) -> bytes:
        # Relative source paths keep the digest valid if the inputs and outputs are moved together.
        sources = [format_relative_source(source, self.path.parent) for source in self.sources]
        digest = hashlib.sha256(json.dumps([sources, self.settings]).encode())
        with path.open("rb") as file:
            for position in range(0, content_size, READ_SIZE):
                digest.update(file.read(min(READ_SIZE, content_size - position)))
        return digest.hexdigest().encode()


class Trailer(NamedTuple):
    """A parsed trailer."""

    content_size: int  # The number of bytes before the trailer.
    digest: bytes


def read_trailer(path: Path, trailer_format: TrailerFormat) -> Trailer | None:
    """Return the trailer of the file at `path`, or None if there is no such file or it has no trailer."""
    prefix, suffix = trailer_format
    if not path.is_file():
        return None
    try:
        with path.open("rb") as file:
            content_size = file.seek(-(len(prefix) + DIGEST_LENGTH + len(suffix)), os.SEEK_END)
            trailer = file.read()
    except OSError:  # The file is unreadable, or shorter than a trailer.
        return None
    if not (trailer.startswith(prefix) and trailer.endswith(suffix)):
        return None
    return Trailer(content_size, trailer[len(prefix) : -len(suffix)])
