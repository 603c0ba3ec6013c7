"""Python subprocesses that never outlive their parent.

They are new interpreters: a fork is unsafe beside the threads of JAX, TensorFlow and GDAL, and
`multiprocessing`'s spawn method would run the user's script again.
"""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

EXIT_TIMEOUT_SECONDS = 5
PARENT_POLL_SECONDS = 0.5

_PRELUDE = """
import sys
from satzoo.utils.processes import exit_with_parent
exit_with_parent({parent_id})
"""


@contextmanager
def start_python_process(
    code: str,
    arguments: Sequence[str] = (),
    environment: Mapping[str, str | None] | None = None,
    file_descriptors: Sequence[int] = (),
) -> Iterator[subprocess.Popen[bytes]]:
    """Run `code` in a new interpreter with this one's import path, and terminate it when the block ends.

    Args:
        code: Python source. `sys` is already imported.
        arguments: The values of `sys.argv[1:]`.
        environment: Changes to `os.environ`. A value of None removes the variable.
        file_descriptors: The descriptors that the subprocess inherits.
    """
    import_path = os.pathsep.join(entry or os.curdir for entry in map(str, sys.path))
    variables = {**os.environ, "PYTHONPATH": import_path, **(environment or {})}
    process = subprocess.Popen(
        [sys.executable, "-P", "-c", _PRELUDE.format(parent_id=os.getpid()) + code, *arguments],
        env={name: value for name, value in variables.items() if value is not None},
        stdin=subprocess.DEVNULL,
        pass_fds=file_descriptors,
        start_new_session=True,  # Ctrl-C reaches the parent only, which then terminates the subprocess.
    )
    try:
        yield process
    finally:
        process.terminate()
        with suppress(subprocess.TimeoutExpired):
            process.wait(EXIT_TIMEOUT_SECONDS)
        process.kill()
        process.wait()


def exit_with_parent(parent_id: int) -> None:
    """In a subprocess, exit on SIGTERM or when process `parent_id` has terminated, even by SIGKILL."""

    def watch_parent() -> None:
        while os.getppid() == parent_id:
            time.sleep(PARENT_POLL_SECONDS)
        signal.raise_signal(signal.SIGTERM)
        time.sleep(EXIT_TIMEOUT_SECONDS)
        os._exit(1)

    # SystemExit lets context managers remove their temporary files.
    signal.signal(signal.SIGTERM, lambda signal_number, _: sys.exit(128 + signal_number))
    if os.name == "posix":  # Elsewhere, the parent's ID does not change when it terminates.
        threading.Thread(target=watch_parent, daemon=True).start()
