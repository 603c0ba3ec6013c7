"""The schema of a recipe, which determines a training run, and its loading."""

import os
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic
import yaml
from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from satzoo.rasters import ReadOptions
from satzoo.utils.config import (
    Overrides,
    Settings,
    apply_overrides,
    find_yaml,
    merge_settings,
    read_yaml,
    validate_settings,
)
from satzoo.utils.errors import InputError
from satzoo.utils.types import MAX_GROUP_COUNT, FlipMode

Name = Annotated[str, Field(pattern=r"^\w[\w .+-]*$", max_length=100)]

MAX_PIXELS_PER_BATCH = 1 << 26
PATH_KEYS = (("data", "source"), ("train", "start_from"), ("train", "imagenet_weights"))


class ReadConfig(Settings):
    """`data.read`: the equivalents of --bands, --scale and --offset, for files that lack that metadata."""

    bands: str | list[str] | None = None
    scale: float | None = None
    offset: float | None = None

    @property
    def options(self) -> ReadOptions:
        return ReadOptions(self.bands, self.scale, self.offset)


class DataConfig(Settings):
    """The `data` block: which dataset to use, and how to sample it."""

    source: str
    domains: tuple[Name, Name] | None = None
    direction: str | None = None
    bands: list[str] | None = Field(None, min_length=1)
    target_bands: list[str] | None = Field(None, min_length=1)  # For paired translation.
    crop: int = Field(64, ge=16)
    flips: FlipMode = "horizontal"
    validation_share: float = Field(0.15, ge=0, le=0.5)  # The held-out fraction.
    read: ReadConfig = ReadConfig()
    # The next two keys are for translators with `architecture: residual`.
    groups: list[Name] = Field([], max_length=MAX_GROUP_COUNT)  # Subdirectories of each domain.
    unpaired: float = Field(0, ge=0, lt=1)  # The probability that a row of a paired batch is unpaired.
    # The remaining keys are for forgery detectors.
    generators: list[str] | None = None
    self_made: float = Field(0, ge=0, le=1)  # The probability that a forgery is synthetic.
    handled: float = Field(0, ge=0, le=1)  # The probability that a crop is post-processed.
    pristine: float = Field(0.35, ge=0, lt=1)  # The probability that a crop contains no forgery.
    augmentation: Literal["sensor", "photo"] = "sensor"  # For sensor products, or published RGB images.

    @property
    def reverse(self) -> bool:
        """Whether `direction` is from the second domain to the first."""
        return self.direction is not None and self.direction != "_to_".join(self.domains or ())

    @pydantic.model_validator(mode="after")
    def _validate_direction(self) -> Self:
        directions = ["_to_".join(self.domains), "_to_".join(self.domains[::-1])] if self.domains else []
        if self.direction not in (None, *directions):
            raise ValueError(f"direction {self.direction!r} must be {' or '.join(directions) or 'omitted'}.")
        return self

    @pydantic.model_serializer(mode="wrap")
    def _omit_newer_defaults(self, serialize: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Older releases reject these keys, so they are stored only when they have an effect."""
        defaults: list[tuple[str, Any]] = [
            ("augmentation", "sensor"),
            ("target_bands", None),
            ("groups", []),
            ("unpaired", 0),
        ]
        return {key: value for key, value in serialize(self).items() if (key, value) not in defaults}


class TrainConfig(Settings):
    """The `train` block: the schedule and the initial weights."""

    steps: PositiveInt
    batch_size: PositiveInt = 4
    seed: NonNegativeInt = Field(0, lt=2**31)
    validations: NonNegativeInt = 10
    checkpoint_seconds: PositiveFloat = 20
    start_from: str | None = None  # An export, a `.keras` file or a bundled model's name.
    imagenet_weights: str | None = None  # A directory to use instead of Hugging Face.
    max_seconds: PositiveFloat | None = None  # The time budget of one call.

    @pydantic.field_validator("max_seconds", mode="before")
    @classmethod
    def _reject_boolean(cls, value: Any) -> Any:
        if isinstance(value, bool):
            raise ValueError(f"must be a number, not {value}.")
        return value

    @pydantic.model_serializer(mode="wrap")
    def _omit_unset_time_budget(self, serialize: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        """Releases without `max_seconds` reject the key, so it is stored only when it is set."""
        return {key: value for key, value in serialize(self).items() if key != "max_seconds" or value}


class Recipe(Settings):
    """A complete description of a training run."""

    name: Name
    model: dict[str, Any] = Field({})  # `type`, and keywords of that model's constructor.
    data: DataConfig
    train: TrainConfig
    limits: list[str] = Field([])  # Known failure cases, for the model card.

    @property
    def run_name(self) -> str:
        """The name of the run and its export. It includes a reversed direction, so both can be served."""
        return f"{self.name}_{self.data.direction}" if self.data.reverse else self.name

    @pydantic.model_validator(mode="after")
    def _validate_batch_pixel_count(self) -> Self:
        if self.train.batch_size * self.data.crop**2 > MAX_PIXELS_PER_BATCH:
            raise ValueError(
                f"a batch exceeds {MAX_PIXELS_PER_BATCH:,} pixels. Lower train.batch_size or data.crop."
            )
        return self


def load_recipe(recipe: str | Path, overrides: Overrides = ()) -> Recipe:
    """Load a file or a bundled recipe. `overrides` is `{"train.steps": 10}` or `["train.steps=10"]`."""
    path = find_yaml(recipe, "recipes")
    values = {"name": re.sub(r"[^\w .+-]", "_", path.stem)} | _read_with_parents(path, ())
    return validate_settings(Recipe, _merge_recipes(values, apply_overrides({}, overrides)), recipe)


def format_recipe_yaml(recipe: Recipe) -> str:
    """Return `recipe` as YAML that `load_recipe` reads back."""
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def strip_recipe_paths(recipe: Recipe) -> Recipe:
    """Return `recipe` with each path reduced to its last component, for files that are shared."""
    for block_name, key in PATH_KEYS:
        block = getattr(recipe, block_name)
        if path := getattr(block, key):
            name = Path(os.path.normpath(Path(path).absolute())).name
            recipe = recipe.model_copy(update={block_name: block.model_copy(update={key: name})})
    return recipe


def _read_with_parents(path: Path, child_paths: tuple[Path, ...]) -> dict[str, Any]:
    if path.resolve() in child_paths:
        raise InputError(
            f"{path} extends itself. Rename it, so that it differs from the recipe that it extends."
        )
    values = read_yaml(path)
    _resolve_paths(values, path.parent)
    if (parent_name := values.pop("extends", None)) is None:
        return values
    parent_path = find_yaml(str(parent_name), "recipes", base_directory=path.parent)
    inherited_values = _read_with_parents(parent_path, (*child_paths, path.resolve()))
    inherited_values.pop("name", None)
    return _merge_recipes(inherited_values, values)


def _merge_recipes(values: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """A change of `model.type` drops the inherited keys that the new method lacks."""
    match values.get("model"), changes.get("model"):
        case {"type": old_type, **config}, {"type": str(new_type)} if old_type != new_type:
            from satzoo.models import METHODS  # Imports Keras, which is slow.

            parameters = METHODS[new_type].get_keyword_parameters() if new_type in METHODS else []
            names = [parameter.name for parameter in parameters]
            values = values | {"model": {name: config[name] for name in names if name in config}}
    return merge_settings(values, changes)


def _resolve_paths(values: dict[str, Any], directory: Path) -> None:
    """Resolve the relative paths in `values` against the recipe's `directory`, in place."""
    for block_name, key in PATH_KEYS:
        block = values.get(block_name)
        if not isinstance(block, dict) or block.get(key) is None:
            continue
        value = str(block[key])
        is_bundled_model_name = key == "start_from" and value == Path(value).stem
        if (directory / value).exists() and not is_bundled_model_name:
            block[key] = str(directory / value if key == "source" else (directory / value).absolute())
