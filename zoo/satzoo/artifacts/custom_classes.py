"""Finding the user-defined classes that a `.keras` file requires."""

import ast
import importlib
import importlib.util
import json
import zipfile
from collections.abc import Mapping
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any, NamedTuple

import keras

from satzoo.utils.errors import InputError

REGISTRATION_DECORATOR = "register_keras_serializable"


class ClassReference(NamedTuple):
    """A class as a `.keras` file records it."""

    module: str
    name: str


def find_unregistered_classes(path: Path) -> list[ClassReference]:
    """Return the user-defined classes of the file at `path` that this process has not registered."""
    return [
        reference
        for key, reference in _read_references(path).items()
        if reference.name != "function" and keras.saving.get_registered_object(key) is None
    ]


def list_custom_objects(path: Path) -> dict[str, Any]:
    """Return the user's registered classes and functions that the file at `path` requires, by their keys."""
    registered_objects = keras.saving.get_custom_objects()
    return {key: registered_objects[key] for key in _read_references(path) if key in registered_objects}


def register_custom_objects(custom_objects: Mapping[str, Any]) -> None:
    """Register the result of `list_custom_objects` from another process."""
    keras.saving.get_custom_objects().update(custom_objects)
    for key, value in custom_objects.items():
        if ">" in key:  # Saving needs the inverse mapping too, which only the decorator sets.
            keras.saving.register_keras_serializable(*key.split(">", 1))(value)


def require_registered_classes(path: Path) -> None:
    """Raise InputError if the file at `path` requires a class that this process has not registered."""
    for module, name in find_unregistered_classes(path):
        location = "in an importable module" if module == "__main__" else f"in the module {module}"
        raise InputError(
            f"{path} requires the class {module}.{name}, which is not registered. Define it {location} with "
            f"@keras.saving.{REGISTRATION_DECORATOR}() before saving, and import that module before loading. "
            "For `satzoo verify`, add its directory to PYTHONPATH."
        )


def import_registered_classes(path: Path) -> None:
    """Import the modules on `sys.path` that register the classes of the file at `path`.

    The file must not be able to run arbitrary code. A module is therefore imported only if its source
    registers a class of the recorded name, and if it is outside the file's directory.
    """
    for module, name in find_unregistered_classes(path):
        source_path = _find_module_source(module)
        if source_path is None or source_path.is_relative_to(path.parent.resolve()):
            continue
        try:
            if _registers_class(source_path, name):
                importlib.import_module(module)
        except (ImportError, SyntaxError) as error:
            raise InputError(
                f"{path} requires the class {module}.{name}, but importing {source_path} failed: {error}."
            ) from error


def _read_references(path: Path) -> dict[str, ClassReference]:
    """Return the objects in the file at `path` that are not from Keras or satzoo, by registered name."""
    references = {}

    def collect_reference(entry: dict[str, Any]) -> dict[str, Any]:
        module, name = entry.get("module"), entry.get("class_name")
        key = entry.get("config" if name == "function" else "registered_name")
        is_builtin = str(module).partition(".")[0] in ("keras", "satzoo")
        if isinstance(key, str) and isinstance(name, str) and not is_builtin:
            references[key] = ClassReference(str(module or "__main__"), name)
        return entry

    try:
        with zipfile.ZipFile(path) as archive:
            json.loads(archive.read("config.json"), object_hook=collect_reference)
    except (OSError, zipfile.BadZipFile, KeyError, ValueError):
        return {}  # Loading reports a corrupt file.
    return references


def _find_module_source(module: str) -> Path | None:
    """Return the source file of `module`, without importing it or its parent packages."""
    package, *submodules = module.split(".")
    if package == "__main__" or not all(part.isidentifier() for part in (package, *submodules)):
        return None
    spec = importlib.util.find_spec(package)
    for submodule in submodules:
        spec = spec and PathFinder.find_spec(submodule, list(spec.submodule_search_locations or ()))
    return Path(spec.origin).resolve() if spec and spec.origin and spec.origin.endswith(".py") else None


def _registers_class(source_path: Path, class_name: str) -> bool:
    source = source_path.read_bytes()
    return REGISTRATION_DECORATOR.encode() in source and any(
        isinstance(node, ast.ClassDef) and node.name == class_name for node in ast.walk(ast.parse(source))
    )
