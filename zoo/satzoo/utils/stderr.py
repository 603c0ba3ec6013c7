"""Suppression of the log output of TensorFlow, TFLite and JAX."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from satzoo.utils.errors import InputError
from satzoo.utils.keras_backend import get_backend_name

_STDERR_DESCRIPTOR = 2


class _Redirection:
    """The process-wide redirection of stderr, reference-counted because threads may overlap."""

    def __init__(self) -> None:
        self.is_allowed = False
        self._lock = threading.Lock()
        self._reference_count = 0
        self._saved_descriptor = -1

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                sys.stderr.flush()
                self._saved_descriptor = os.dup(_STDERR_DESCRIPTOR)
                with Path(os.devnull).open("wb") as null_device:
                    os.dup2(null_device.fileno(), _STDERR_DESCRIPTOR)
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                sys.stderr.flush()
                os.dup2(self._saved_descriptor, _STDERR_DESCRIPTOR)
                os.close(self._saved_descriptor)


_redirection = _Redirection()


@contextmanager
def allow_stderr_suppression() -> Iterator[None]:
    """Enable `suppress_stderr`. Only code that owns the process, such as the CLI, may call this."""
    was_allowed, _redirection.is_allowed = _redirection.is_allowed, True
    try:
        yield
    finally:
        _redirection.is_allowed = was_allowed


@contextmanager
def suppress_stderr() -> Iterator[None]:
    """Discard stderr if `allow_stderr_suppression` is active, and otherwise do nothing.

    Some C++ log messages ignore every log level, so this redirects the file descriptor.
    """
    if _redirection.is_allowed:
        with _redirection:
            yield
    else:
        yield


def start_backend_quietly() -> None:
    """Import the active Keras backend without its startup log. With JAX, TensorFlow is not imported.

    Raises:
        InputError: If the backend is not supported or not installed.
    """
    if get_backend_name() == "tensorflow":
        start_tensorflow_quietly()
    elif _prepare_quiet_import("jax"):
        with suppress_stderr():
            import_module("jax")


def start_tensorflow_quietly() -> None:
    """Import TensorFlow without its startup log, whichever Keras backend is active.

    Set TF_CPP_MIN_LOG_LEVEL=0 to see the log, which explains for example why a GPU is not used.
    """
    if _prepare_quiet_import("tensorflow"):
        with suppress_stderr():
            tf = import_module("tensorflow")
            tf.get_logger().setLevel("ERROR")
            if "TF_CONFIG" not in os.environ:  # A worker must join its cluster before any operation.
                tf.zeros(())  # The first operation initializes the devices, which logs too.


def _prepare_quiet_import(package: str) -> bool:
    """Set the default C++ log level, and return whether `package` remains to be imported quietly."""
    if sys.modules.get(package):
        return False
    if find_spec(package) is None:
        raise InputError(
            f"This command needs {package}, which is not installed. Run `pip install {package}`."
        )
    return os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
