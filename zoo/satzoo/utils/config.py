"""Loading, overriding and validation of settings, for recipes and dataset definitions."""

import difflib
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self, TypeVar

import pydantic

from satzoo.utils.errors import InputError
from satzoo.utils.resources import ResourceKind, get_resource_directory
from satzoo.utils.text import redact_secrets
from satzoo.utils.yaml_parser import parse_yaml

MAX_YAML_BYTES = 1 << 20
FORGE_PREFIX = "forge_"  # Distinguishes bundled `forge` configs from dataset definitions in one directory.

Overrides = Mapping[str, Any] | Iterable[str]
Schema = TypeVar("Schema", bound=pydantic.BaseModel)


class Settings(pydantic.BaseModel):
    """Base class of immutable settings. An unknown key is an error that suggests the closest valid key."""

    model_config = pydantic.ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @pydantic.model_validator(mode="wrap")
    @classmethod
    def _validate_keys(cls, values: Any, handler: pydantic.ModelWrapValidatorHandler[Self]) -> Self:
        for key in values if isinstance(values, Mapping) else ():
            if key not in cls.model_fields:
                raise ValueError(f"unknown key {key!r}. {format_suggestion(str(key), cls.model_fields)}")
            if isinstance(values[key], bool) and cls.model_fields[key].annotation in (int, float):
                raise ValueError(f"{key} must be a number, not {values[key]}.")
        return handler(values)


def format_suggestion(invalid_value: str, choices: Iterable[str]) -> str:
    """Return a sentence that names the choice closest to `invalid_value`, or else all `choices`."""
    choices = sorted(choices)
    matches = difflib.get_close_matches(invalid_value.lower(), choices, n=1)
    return f"Did you mean {matches[0]!r}?" if matches else f"Choose from: {', '.join(choices)}."


def validate_settings(schema: type[Schema], values: Any, source: object) -> Schema:
    """Return `values` as a `schema`, or raise an InputError that names `source` and the first invalid key."""
    try:
        return schema.model_validate(values)
    except pydantic.ValidationError as error:
        details = error.errors()[0]
        cause = details["msg"].removeprefix("Value error, ")
        if details["type"] not in ("value_error", "missing"):
            cause += f", not {redact_secrets(repr(details['input'])):.60}."
        key = ".".join(map(str, details["loc"]))
        raise InputError(": ".join(filter(None, [str(source), key, cause]))) from None


def parse_versioned_json(schema: type[Schema], text: str | bytes, max_version: int, source: object) -> Schema:
    """Parse JSON that satzoo stored, whose `format_version` must not exceed `max_version`."""
    try:
        values = json.loads(text)
        is_newer = values["format_version"] > max_version
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{source} is corrupt, or was not written by satzoo.") from None
    if is_newer:
        raise InputError(
            f"{source} is from a newer satzoo (format_version={values['format_version']}). Upgrade satzoo."
        )
    return validate_settings(schema, values, source)


def apply_overrides(values: dict[str, Any], overrides: Overrides) -> dict[str, Any]:
    """Return `values` with `overrides`, given as `{"train.steps": 10}` or `["train.steps=10"]`."""
    for dotted_key, value in parse_overrides(overrides).items():
        for key in reversed(dotted_key.split(".")):
            value = {key: value}
        values = merge_settings(values, value)
    return values


def parse_overrides(overrides: Overrides) -> dict[str, Any]:
    """Return `overrides` by dotted key. The value of each `KEY=VALUE` string is parsed as YAML."""
    if isinstance(overrides, Mapping):
        return dict(overrides)
    values = {}
    for assignment in overrides:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise InputError(f"--set {assignment}: expected KEY=VALUE, such as seed=1.")
        values[key.strip()] = parse_yaml(value, f"--set {assignment}")
    return values


def merge_settings(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `base` updated with `changes`. Nested dictionaries are merged recursively."""
    return base | {
        key: merge_settings(base[key], value)
        if isinstance(value, dict) and isinstance(base.get(key), dict)
        else value
        for key, value in changes.items()
    }


def list_bundled_yaml(kind: ResourceKind, is_forge_config: bool = False) -> dict[str, Path]:
    """Return the bundled YAML files by name: either the `forge` configs or all others."""
    paths = get_resource_directory(kind).glob("*.yaml")
    return {path.stem: path for path in paths if path.stem.startswith(FORGE_PREFIX) == is_forge_config}


def find_yaml(
    name_or_path: str | Path, kind: ResourceKind, base_directory: Path = Path(), is_forge_config: bool = False
) -> Path:
    """Return `base_directory / name_or_path` if it is a file, else the bundled file of that name."""
    path = base_directory / name_or_path
    if path.is_file():
        return path
    bundled_paths = list_bundled_yaml(kind, is_forge_config)
    name = str(name_or_path).removesuffix(".yaml").removeprefix(f"{kind}/")
    if name in bundled_paths:
        return bundled_paths[name]
    raise InputError(
        f"{name_or_path}: no such file or bundled name. {format_suggestion(path.stem, bundled_paths)}"
    )


def read_yaml(path: Path) -> dict[str, Any]:
    """Return the top-level mapping of the YAML file at `path`."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise InputError(f"{path} exceeds {MAX_YAML_BYTES >> 20} MiB, too large for a settings file.")
    values = parse_yaml(path.read_bytes(), path)
    if not isinstance(values, dict):
        raise InputError(f"{path} contains no settings: expected lines of `key: value`.")
    return values
