"""Lookup and publication of exports in the `NAME/VERSION/` layout that TF Serving requires."""

import errno
from itertools import count
from pathlib import Path

from satzoo.artifacts.card import CARD_FILENAME
from satzoo.utils.config import format_suggestion
from satzoo.utils.errors import InputError
from satzoo.utils.resources import get_resource_directory

TFLITE_FILENAME = "model.tflite"
KERAS_FILENAME = "model.keras"
SIGNATURE_KEY = "serving_default"

# An explicit list, because a source checkout publishes the user's models to the same directory.
BUNDLED_MODELS: tuple[str, ...] = (
    "summer_to_winter",
    "winter_to_summer",
    "vegetation_to_barren",
    "barren_to_vegetation",
    "igpt",
    "vit",
    "remover",
    "detector_rgbn",
    "outliner_rgbn",
    "detector_rgb",
    "objects_aerial",
)
BUNDLED_VERSION = "1"


def find_model(model: str | Path) -> Path:
    """Return the `.tflite` file, `.keras` file or version directory that `model` refers to.

    A string without a separator or suffix always names a bundled model. A directory of versions resolves to
    the latest one.
    """
    path = Path(model)
    if isinstance(model, str) and model == path.name and not path.suffix:
        path = _find_bundled_model(model)
    if (path.is_file() and path.suffix.lower() in (".tflite", ".keras")) or (path / CARD_FILENAME).is_file():
        return path
    if versions := _list_versions(path):
        return find_model(path / str(max(versions)))
    cause = "is not a satzoo model" if path.exists() else "does not exist"
    raise InputError(f"{path} {cause}. Pass a directory such as exported/NAME, or its {TFLITE_FILENAME}.")


def find_keras_file(model: str | Path) -> Path | None:
    """Return the `.keras` file of the export that `model` refers to, or None if the export has none."""
    path = find_model(model)
    if path.is_dir():
        path /= KERAS_FILENAME
    elif path.suffix.lower() == ".tflite":
        path = path.with_name(KERAS_FILENAME)
    return path if path.is_file() else None


def find_model_directories(directory: Path) -> list[Path]:
    """Return `[directory]` if it contains export versions, else its subdirectories that do."""
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Pass a directory of exports, such as exported.")
    if _has_exports(directory):
        return [directory]
    if model_directories := sorted(filter(_has_exports, directory.iterdir())):
        return model_directories
    raise InputError(
        f"{directory} contains no NAME/VERSION/{CARD_FILENAME}. Pass a directory such as exported."
    )


def get_quantized_filename(quantization: str) -> str:
    """Return the name of the TFLite file with weights of type `quantization`."""
    return f"model_{quantization}.tflite"


def publish_version(staged_directory: Path, model_directory: Path) -> Path:
    """Rename `staged_directory` to the next unused version in `model_directory`, and return the new path.

    Concurrent processes get distinct versions.
    """
    versions = count(max(_list_versions(model_directory), default=0) + 1)
    while True:
        try:
            return staged_directory.rename(model_directory / str(next(versions)))
        except OSError as error:
            if error.errno not in (errno.EEXIST, errno.ENOTEMPTY, errno.ENOTDIR):
                raise


def _has_exports(directory: Path) -> bool:
    return any((directory / str(version) / CARD_FILENAME).is_file() for version in _list_versions(directory))


def _list_versions(directory: Path) -> list[int]:
    children = directory.iterdir() if directory.is_dir() else ()
    return [int(child.name) for child in children if child.name.isdecimal() and child.is_dir()]


def _find_bundled_model(name: str) -> Path:
    if name in BUNDLED_MODELS:
        return get_resource_directory("exported") / name / BUNDLED_VERSION
    local_path = next((path for path in (f"./{name}", f"exported/{name}") if Path(path).is_dir()), None)
    if local_path:
        raise InputError(
            f"No bundled model is named {name!r}. For a local model, pass its path: {local_path}."
        )
    raise InputError(f"No bundled model is named {name!r}. {format_suggestion(name, BUNDLED_MODELS)}")
