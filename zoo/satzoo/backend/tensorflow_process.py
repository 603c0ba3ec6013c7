"""Calling TensorFlow-only code, such as export, from a process with another Keras backend.

Keras has one backend per process, so such a call runs in a subprocess.
"""

import logging
import pickle
import tempfile
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import ParamSpec, TypeVar

import cloudpickle
import keras

from satzoo.utils.errors import InputError
from satzoo.utils.processes import start_python_process

P = ParamSpec("P")
T = TypeVar("T")

# The parent's backend has reserved most of the GPU's memory, so the subprocess uses the CPU.
SUBPROCESS_ENVIRONMENT = {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": "-1", "TF_CONFIG": None}
SUBPROCESS_CODE = """
from satzoo.utils.stderr import allow_stderr_suppression, start_backend_quietly
with allow_stderr_suppression():
    start_backend_quietly()
    from satzoo.backend.tensorflow_process import serve_call
    serve_call(sys.argv[1])
"""


def is_tensorflow_backend() -> bool:
    """Return whether Keras runs on TensorFlow in this process."""
    return keras.config.backend() == "tensorflow"


def is_tensorflow_installed() -> bool:
    """Return whether TensorFlow can be imported, without importing it."""
    return is_tensorflow_backend() or find_spec("tensorflow") is not None


def require_tensorflow(operation: str) -> None:
    """Raise InputError if TensorFlow, which `operation` needs, is not installed."""
    if not is_tensorflow_installed():
        raise InputError(
            f"{operation} requires TensorFlow, which is not installed. Run `pip install tensorflow`."
        )


def call_with_tensorflow(function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Return `function(*args, **kwargs)`, called in a process whose Keras backend is TensorFlow.

    `function` must be defined at module level, and its arguments and result must be picklable. Its
    InputError or OSError is raised again in the caller.
    """
    if is_tensorflow_backend():
        return function(*args, **kwargs)
    log_level = logging.getLogger("satzoo").getEffectiveLevel()
    with tempfile.TemporaryDirectory(prefix="satzoo-") as directory:
        message_path = Path(directory, "message.pickle")
        message_path.write_bytes(cloudpickle.dumps((function, args, kwargs, log_level)))
        with start_python_process(SUBPROCESS_CODE, [str(message_path)], SUBPROCESS_ENVIRONMENT) as process:
            exit_status = process.wait()
        if exit_status:
            raise ChildProcessError(f"The TensorFlow subprocess failed with exit status {exit_status}.")
        result, error = pickle.loads(message_path.read_bytes())
    if error is not None:
        raise error
    return result


def serve_call(message_path: str) -> None:
    """In the subprocess, run the call in the file `message_path` and replace it with the result."""
    function, args, kwargs, log_level = pickle.loads(Path(message_path).read_bytes())
    logger = logging.getLogger("satzoo")
    logger.addHandler(logging.StreamHandler())
    logger.setLevel(log_level)
    logger.propagate = False
    outcome: tuple[object, Exception | None]
    try:
        outcome = function(*args, **kwargs), None
    except (InputError, OSError) as error:
        outcome = None, error
    Path(message_path).write_bytes(pickle.dumps(outcome))
