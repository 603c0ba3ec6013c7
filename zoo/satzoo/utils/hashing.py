"""Digests that identify jobs and derive seeds. They are stored in manifests, so they must not change."""

import hashlib
from functools import cache
from pathlib import Path


def compute_digest(*parts: object) -> str:
    """Return 16 hexadecimal digits that depend only on the `repr` of `parts`."""
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def compute_file_revision(*paths: Path) -> str:
    """Return a digest of the sizes and modification times of `paths`."""
    return compute_digest([(status.st_size, status.st_mtime_ns) for status in map(Path.stat, paths)])


def compute_file_digest(path: Path) -> str:
    """Return the SHA-256 digest of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def compute_code_digest() -> str:
    """Return a digest of satzoo's source files. Unlike the version, it changes with every edit."""
    return compute_digest(sorted(map(compute_file_digest, Path(__file__).parents[1].rglob("*.py"))))
