"""Identification of the active Keras backend without importing Keras."""

import json
import os
import sys
from pathlib import Path

from satzoo.utils.errors import InputError

SUPPORTED_BACKENDS = ("tensorflow", "jax")


def get_backend_name() -> str:
    """Return the backend that Keras uses or will use, or raise InputError if it is not supported."""
    if keras := sys.modules.get("keras"):
        name = keras.backend.backend()
    else:
        name = os.environ.get("KERAS_BACKEND") or _read_configured_backend()
    if name not in SUPPORTED_BACKENDS:
        raise InputError(
            f"The Keras backend {name!r} is not supported. "
            f"Set KERAS_BACKEND to {' or '.join(SUPPORTED_BACKENDS)}."
        )
    return str(name)


def _read_configured_backend() -> str:
    """Return the `backend` entry of keras.json, with the same location and default as Keras."""
    home_directory = os.path.expanduser("~")  # noqa: PTH111 (`Path.home` raises if there is none)
    default_directory = Path(home_directory if os.access(home_directory, os.W_OK) else "/tmp", ".keras")
    path = Path(os.environ.get("KERAS_HOME", default_directory), "keras.json")
    try:
        return str(json.loads(path.read_bytes())["backend"])
    except (OSError, ValueError, LookupError, TypeError):
        return "tensorflow"
