"""Atomic output files, temporary directories, and the form in which reports show paths."""

import os
import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import NamedTuple, Self

from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest
from satzoo.utils.locking import lock_directory

TEMPORARY_PREFIX = ".partial-"
_TEMPORARY_NAME = re.compile(rf"{re.escape(TEMPORARY_PREFIX)}[0-9a-f]{{16}}")
_CONTENT_NAME = "content"
_URL_SCHEME = re.compile(r"(https?|s3|gs):(/|$)", re.IGNORECASE)

# After listing N entries, a process skips the cleanup for its next N / 16 writes to that directory.
# The total cost is therefore linear in the number of writes.
_LISTED_ENTRIES_PER_WRITE = 16
_writes_until_cleanup: dict[Path, int] = {}


def create_directory(directory: Path) -> None:
    """Create `directory` and its parents, or raise InputError."""
    if _URL_SCHEME.match(str(directory)):
        raise InputError(f"{directory} is a URL, but outputs must be local. Write them to a directory first.")
    with _translate_write_errors(directory):
        directory.mkdir(parents=True, exist_ok=True)


def validate_output_path(path: Path, overwrite: bool) -> None:
    """Raise InputError if `path` is a directory, or if it exists and `overwrite` is false."""
    if path.is_dir():
        raise InputError(f"{path} is a directory. Pass the path of an output file.")
    if not overwrite and os.path.lexists(path):
        raise _create_exists_error(path)


@contextmanager
def create_temporary_directory(parent: Path) -> Iterator[Path]:
    """Yield an empty hidden directory under `parent`, so that a rename into `parent` is atomic.

    It is locked while in use and removed on exit. If the process is killed, a later call removes it.
    """
    create_directory(parent)
    _clean_directory_if_due(parent)
    root = parent / f"{TEMPORARY_PREFIX}{os.urandom(8).hex()}"
    with ExitStack() as stack:
        with _translate_write_errors(parent):
            stack.enter_context(lock_directory(root))
            stack.callback(shutil.rmtree, root / _CONTENT_NAME, ignore_errors=True)
            (root / _CONTENT_NAME).mkdir()
        yield root / _CONTENT_NAME


def remove_stale_temporaries(directory: Path) -> int:
    """Remove the temporary directories in `directory` that no process has locked.

    Returns:
        The number of entries that `directory` had.
    """
    try:
        entry_names = os.listdir(directory)  # noqa: PTH208 (faster than creating a Path for each entry)
    except OSError:
        return 0
    for name in filter(_TEMPORARY_NAME.fullmatch, entry_names):
        root = directory / name
        if not root.is_symlink():
            # OSError means that the directory is in use or belongs to another user.
            with suppress(OSError), lock_directory(root, blocking=False) as is_locked:
                if is_locked:
                    shutil.rmtree(root / _CONTENT_NAME, ignore_errors=True)
    return len(entry_names)


class _PendingOutput(NamedTuple):
    temporary_path: Path
    path: Path
    overwrite: bool
    sidecar_suffixes: Sequence[str]


class OutputGroup:
    """A context manager that publishes several output files when its block succeeds.

    If one path without `overwrite` has been created in the meantime, no file is published.
    """

    def __init__(self) -> None:
        self._outputs: list[_PendingOutput] = []
        self._stack = ExitStack()

    def add_output(self, path: Path, *, overwrite: bool, sidecar_suffixes: Sequence[str] = ()) -> Path:
        """Return the temporary path to write for `path`. The arguments are those of `write_atomically`."""
        validate_output_path(path, overwrite)
        directory = self._stack.enter_context(create_temporary_directory(path.parent))
        self._outputs.append(_PendingOutput(directory / path.name, path, overwrite, sidecar_suffixes))
        return directory / path.name

    @property
    def temporary_paths(self) -> dict[Path, Path]:
        """The temporary path of each output."""
        return {output.path: output.temporary_path for output in self._outputs}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._stack:
            if error_type is None:
                self._publish_outputs()

    def _publish_outputs(self) -> None:
        new_paths = [output.path for output in self._outputs if not output.overwrite]
        # Acquiring the locks in sorted order prevents a deadlock.
        lock_paths = sorted(set(map(_get_lock_path, new_paths)))
        lock_results = [self._stack.enter_context(lock_directory(lock_path)) for lock_path in lock_paths]
        for path in new_paths:
            validate_output_path(path, overwrite=False)
        for temporary_path, path, overwrite, sidecar_suffixes in self._outputs:
            _publish_sidecars(temporary_path, path, sidecar_suffixes)
            if overwrite:
                temporary_path.replace(path)
            else:
                _publish_new_file(temporary_path, path, is_locked=all(lock_results))


@contextmanager
def write_atomically(
    path: Path,
    *,
    overwrite: bool = True,
    sidecar_suffixes: Sequence[str] = (),
    group: OutputGroup | None = None,
) -> Iterator[Path]:
    """Yield a temporary path that is renamed to `path` if the block succeeds.

    Args:
        path: The output file.
        overwrite: If false, raise InputError if `path` exists on entry or on exit. Of several concurrent
            writers, exactly one then succeeds.
        sidecar_suffixes: Suffixes, such as `.aux.xml`, of files that are published together with `path`.
            An existing sidecar for which the block wrote no replacement is deleted, because it would
            override the metadata of the new file.
        group: If given, the file is published when the block of `group` succeeds.
    """
    with nullcontext(group) if group else OutputGroup() as active_group:
        yield active_group.add_output(path, overwrite=overwrite, sidecar_suffixes=sidecar_suffixes)


def write_text(path: Path, text: str, *, overwrite: bool = True, group: OutputGroup | None = None) -> None:
    """Write `text` to `path` as UTF-8, with the guarantees of `write_atomically`."""
    with write_atomically(path, overwrite=overwrite, group=group) as temporary_path:
        # A file name that is not valid UTF-8 contains surrogates, which cannot be encoded.
        temporary_path.write_text(text, encoding="utf-8", errors="backslashreplace")


def format_report_path(path: str | Path, base_directory: str | Path | None = None) -> str:
    """Return `path` without absolute directories, which can reveal user and project names.

    A relative path is returned unchanged. An absolute path is made relative to `base_directory` if it is
    inside that directory, and is otherwise reduced to its last component.
    """
    absolute_path = Path(path)
    if not absolute_path.is_absolute():
        return str(path)
    if base_directory is not None and (base := Path(base_directory).absolute()) in absolute_path.parents:
        return absolute_path.relative_to(base).as_posix()
    return absolute_path.name


def strip_directories(text: str, *paths: str | Path) -> str:
    """Return `text`, such as an error message, without the absolute parent directories of `paths`."""
    parents = {variant.parent for path in paths for variant in (Path(path).absolute(), Path(path).resolve())}
    for parent in sorted(parents, key=lambda parent: len(parent.parts), reverse=True):
        if parent.name:  # Removing the root would remove every separator.
            text = text.replace(f"{parent}{os.sep}", "")
    return text


def _clean_directory_if_due(directory: Path) -> None:
    key = directory.absolute()
    write_count = _writes_until_cleanup.pop(key, 0)
    if write_count:
        _writes_until_cleanup[key] = write_count - 1
    elif write_count := remove_stale_temporaries(directory) // _LISTED_ENTRIES_PER_WRITE:
        _writes_until_cleanup[key] = write_count


def _get_lock_path(path: Path) -> Path:
    """Return the lock directory of `path`, which ignores case as some file systems do."""
    return path.parent.resolve() / f"{TEMPORARY_PREFIX}{compute_digest(path.name.casefold())}"


def _publish_sidecars(temporary_path: Path, path: Path, suffixes: Sequence[str]) -> None:
    for suffix in suffixes:
        source, target = Path(f"{temporary_path}{suffix}"), Path(f"{path}{suffix}")
        if source.exists():
            source.replace(target)
        else:
            target.unlink(missing_ok=True)


def _publish_new_file(source: Path, target: Path, is_locked: bool) -> None:
    """Give `source` the name `target`, or raise InputError if that name exists."""
    try:
        try:
            os.link(source, target)  # Unlike a rename, this also protects a file of another program.
        except FileExistsError:
            raise
        except OSError:  # FAT, exFAT and many network file systems have no hard links.
            if not is_locked:
                target.touch(exist_ok=False)
            source.replace(target)
    except FileExistsError:
        raise _create_exists_error(target) from None


def _create_exists_error(path: Path) -> InputError:
    return InputError(f"{path} exists. Choose another output path, or pass --overwrite.")


@contextmanager
def _translate_write_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        cause = "a file has that name" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(
            f"The directory {directory} cannot be written to: {cause}. Choose another output path."
        ) from None
