"""Inter-process locks on short-lived directories. The kernel releases the lock of a killed process."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

LOCK_FILE_NAME = "lock"
_MAX_ATTEMPT_COUNT = 1000
_UNSUPPORTED_ERRNOS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def lock_directory(directory: Path, *, blocking: bool = True) -> Iterator[bool]:
    """Create and lock `directory`. On exit, remove it if it contains only the lock file.

    Yields:
        True, or False if the file system does not support locks.

    Raises:
        OSError: If `blocking` is false and another process or thread holds the lock.
    """
    with ExitStack() as cleanup, _hold_lock(directory / LOCK_FILE_NAME, blocking) as is_locked:
        # This runs after the lock file is closed: until then NFS keeps a directory entry for it.
        cleanup.callback(remove_empty_directory, directory)
        yield is_locked


def remove_empty_directory(directory: Path) -> None:
    """Remove `directory` if it exists and is empty."""
    with suppress(OSError):
        directory.rmdir()


if sys.platform == "win32":
    import filelock

    @contextmanager
    def _hold_lock(path: Path, blocking: bool) -> Iterator[bool]:
        with filelock.FileLock(path).acquire(blocking=blocking):
            yield True

else:
    import fcntl  # Importing filelock would add 0.1 s to the startup of every command.

    @contextmanager
    def _hold_lock(path: Path, blocking: bool) -> Iterator[bool]:
        for _ in range(_MAX_ATTEMPT_COUNT):
            with suppress(FileExistsError):
                path.parent.mkdir()
            with ExitStack() as stack:
                try:
                    lock_file = stack.enter_context(path.open("ab"))
                    is_locked = _acquire_lock(lock_file.fileno(), blocking)
                    if not os.path.samestat(os.fstat(lock_file.fileno()), path.stat()):
                        continue
                except FileNotFoundError:
                    continue  # The previous holder deleted the lock file or its directory.
                stack.callback(path.unlink, missing_ok=True)
                yield is_locked
                return
        raise OSError(errno.EAGAIN, "cannot create a lock file", str(path))

    def _acquire_lock(descriptor: int, blocking: bool) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX if blocking else fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            if error.errno not in _UNSUPPORTED_ERRNOS:
                raise
            return False
        return True
