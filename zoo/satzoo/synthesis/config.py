"""The YAML configuration of `forge`.

`manifest.job` hashes the `repr` of `ForgeSettings`. Renaming a class or a field, or adding a field that
appears in the `repr`, makes a rerun reject the datasets of earlier releases. Further fields therefore have
`repr=False`, and `list_extra_values` gives those that differ from their defaults.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from satzoo.datasets.tiling.config import Splits, validate_directory_name
from satzoo.utils.config import Overrides, Settings, apply_overrides, find_yaml, read_yaml, validate_settings
from satzoo.utils.errors import InputError

MethodName = Literal[
    "translate",
    "splice",
    "remove",
    "autoencode",
    "resynthesize",
    "copy_move",
    "paste",
    "insert",
    "blur",
    "inpaint",
    "heal",
    "real_pixels",
    "custom",
]
WHOLE_IMAGE_METHODS = ("translate", "autoencode", "resynthesize", "custom")
LEARNED_METHODS = ("translate", "splice", "remove", "custom")
CONTROL_METHOD = "real_pixels"
CUSTOM_METHOD = "custom"
RESERVED_GENERATOR_NAMES = frozenset({"real", "tiles", "places", "all"})  # keys of the result tables
MAX_IMAGE_COUNT = 200_000


def _validate_range(bounds: tuple[float, float]) -> tuple[float, float]:
    if not 0 < bounds[0] <= bounds[1]:
        raise ValueError(f"expected [minimum, maximum] with 0 < minimum <= maximum, received {list(bounds)}.")
    return bounds


# Both types also accept a single value.
PositiveRange = Annotated[
    tuple[float, float],
    BeforeValidator(lambda value: (value, value) if isinstance(value, int | float) else value),
    AfterValidator(_validate_range),
]
StringList = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class GeneratorSettings(Settings):
    """One entry of `generators`: a forgery method and, for a learned method, its model."""

    method: MethodName
    model: str | None = None
    whole: bool = False  # Replace the entire image instead of a masked region.
    train_weight: int = Field(1, ge=1, le=100)  # Oversamples a hard-to-detect method in the train split.
    weights: str | None = Field(
        None, repr=False
    )  # A directory with the autoencoder, instead of Hugging Face.

    @model_validator(mode="before")
    @classmethod
    def _add_default_method(cls, values: Any) -> Any:
        return (
            {"method": CUSTOM_METHOD, **values} if isinstance(values, dict) and "model" in values else values
        )

    @model_validator(mode="after")
    def _validate_method_options(self) -> Self:
        if self.method in LEARNED_METHODS and self.model is None:
            raise ValueError(f"method={self.method} requires `model`.")
        if self.method not in LEARNED_METHODS and self.model is not None:
            raise ValueError(f"method={self.method} does not use a model. Remove model={self.model}.")
        if self.weights is not None and self.method != "autoencode":
            raise ValueError(f"`weights` requires method=autoencode, received method={self.method}.")
        if self.whole and self.method not in WHOLE_IMAGE_METHODS:
            raise ValueError(
                f"whole=true requires one of {', '.join(WHOLE_IMAGE_METHODS)}, received method={self.method}."
            )
        return self


class Counts(Settings):
    """The image counts of one split."""

    forged: int = Field(default=0, ge=0, le=MAX_IMAGE_COUNT)
    pristine: int = Field(default=0, ge=0, le=MAX_IMAGE_COUNT)


class Images(Settings):
    """The image counts of all splits."""

    train: Counts = Counts()
    validation: Counts = Counts()
    test: Counts = Counts()


class Masks(Settings):
    """The region of a local forgery: a watershed segment, or an annotated object if `objects` is true."""

    objects: bool = False
    classes: StringList = Field(default_factory=list)  # An empty list selects all classes.
    share: PositiveRange = (0.03, 0.25)  # mask area as a fraction of the image area
    feather: int = Field(default=2, ge=0, le=16)  # blend width in pixels, inside the mask


class Postprocessing(Settings):
    """Steps that pristine and forged images pass through after the edit, in the order of these fields."""

    probability: float = Field(default=1, ge=0, le=1)  # of each step, except `true_color`
    true_color: bool = False  # Render red, green and blue as an 8-bit picture.
    reproject: bool = False
    resize: PositiveRange | None = None  # scale factor
    tone: bool = False
    # One of the configured codecs is chosen for each image.
    jpeg: PositiveRange | None = None  # quality
    webp: PositiveRange | None = None  # quality
    jpeg2000: PositiveRange | None = None  # compression ratio

    @model_validator(mode="after")
    def _validate_limits(self) -> Self:
        for name, minimum, maximum in (
            ("resize", 0.25, 4),
            ("jpeg", 1, 100),
            ("webp", 1, 100),
            ("jpeg2000", 1, 200),
        ):
            if (bounds := getattr(self, name)) and not minimum <= bounds[0] <= bounds[1] <= maximum:
                raise ValueError(f"{name} must be between {minimum} and {maximum}, received {list(bounds)}.")
        return self


class ForgeSettings(Settings):
    """The validated contents of a `forge` configuration file."""

    description: str | None = None
    terms: str | None = None  # license terms
    source: StringList = Field(min_length=1)
    bands: list[str] | None = Field(None, min_length=1)
    metres: PositiveRange | None = None  # accepted source pixel sizes, in meters
    rescale: PositiveRange = (1, 1)
    rescaled_share: float = Field(1, ge=0, le=1)  # probability that a scene is rescaled
    size: int = Field(120, ge=32, le=1024)
    seed: int = Field(0, ge=0)
    splits: Splits = Splits(train=0.65, validation=0.15, test=0.2)
    place_km: float = Field(50, ge=0)  # maximum distance between linked scenes of one location
    same_place: StringList = Field(default_factory=list)  # file name patterns, one location per pattern
    domains: dict[str, StringList] = Field(default_factory=dict)  # directory names by model domain
    masks: Masks = Masks()
    images: Images
    tiles_per_scene: int = Field(64, ge=0)
    generators: dict[Annotated[str, AfterValidator(validate_directory_name)], GeneratorSettings]
    render_sources: bool = Field(
        False, repr=False
    )  # Read deeper scenes as 8-bit true color, before the edit.
    balance_domains: bool = Field(False, repr=False)  # Weight directories, not files, by sqrt(area).
    postprocessing: Postprocessing | None = Field(None, repr=False)

    def list_extra_values(self) -> list[tuple[str, object]]:
        """Return the fields that the `repr` omits and that differ from their defaults."""
        fields = ((name, field) for name, field in type(self).model_fields.items() if not field.repr)
        return [(name, getattr(self, name)) for name, field in fields if getattr(self, name) != field.default]

    @model_validator(mode="after")
    def _validate_consistency(self) -> Self:
        methods = {generator.method for generator in self.generators.values()}
        if not methods - {CONTROL_METHOD}:
            raise ValueError(
                f"`generators` requires a method other than {CONTROL_METHOD}, such as {{method: copy_move}}."
            )
        if reserved_names := RESERVED_GENERATOR_NAMES & set(self.generators):
            raise ValueError(f"the generator name {min(reserved_names)!r} is reserved. Rename the generator.")
        if "remove" in methods and not self.masks.objects:
            raise ValueError("method=remove requires annotated objects. Set masks.objects=true.")
        if not any(counts.forged for _, counts in self.images):
            raise ValueError("the forged image count is 0 in every split. Set images.train.forged.")
        if self.masks.share[1] > 0.5:
            raise ValueError(f"masks.share must be at most 0.5, received {list(self.masks.share)}.")
        if self.rescale[0] < 0.25 or self.rescale[1] > 4:
            raise ValueError(f"rescale must be between 0.25 and 4, received {list(self.rescale)}.")
        return self


def read_forge_settings(
    config: str | Path, overrides: Overrides, generators: Mapping[str, Any] | None = None
) -> ForgeSettings:
    """Read a YAML file or a bundled configuration and apply `overrides`. Null generators are dropped.

    Each of `generators`, the functions and models of `satzoo.forge`, becomes the `model` of the entry with
    its name, which keeps only its `whole` and `train_weight`.
    """
    path = find_yaml(config, "data", is_forge_config=True)
    values = apply_overrides(_resolve_paths(read_yaml(path), path.parent), overrides)
    if isinstance(entries := values.get("generators") or {}, dict):
        values["generators"] = {name: entry for name, entry in entries.items() if entry is not None} | {
            name: _create_custom_entry(name, generator, entries.get(name))
            for name, generator in (generators or {}).items()
        }
    return validate_settings(ForgeSettings, values, config)


def _create_custom_entry(name: str, generator: Any, entry: Any) -> dict[str, Any]:
    if not callable(generator):
        raise InputError(
            f"generators[{name!r}] must be a function of (image, mask, seed) or a Keras model. "
            f"Received: {type(generator).__name__}. For a file, set generators.{name}.model."
        )
    options = entry if isinstance(entry, dict) else {}
    return {key: options[key] for key in ("whole", "train_weight") if key in options} | {"model": name}


def _resolve_paths(values: dict[str, Any], base_directory: Path) -> dict[str, Any]:
    """Return `values` with existing source and model paths resolved against `base_directory`.

    A model name without a slash or a suffix refers to a bundled model and is not resolved.
    """

    def resolve_path(value: Any) -> Any:
        exists = isinstance(value, str) and (base_directory / value).exists()
        return str((base_directory / value).absolute()) if exists else value

    def resolve_model(entry: Any) -> Any:
        if isinstance(entry, dict) and "weights" in entry:
            entry = entry | {"weights": resolve_path(entry["weights"])}
        model = entry.get("model") if isinstance(entry, dict) else None
        is_path = isinstance(model, str) and ("/" in model or Path(model).suffix)
        return entry | {"model": resolve_path(model)} if is_path else entry

    resolved = dict(values)
    if source := values.get("source"):
        resolved["source"] = (
            [*map(resolve_path, source)] if isinstance(source, list) else resolve_path(source)
        )
    if isinstance(generators := values.get("generators"), dict):
        resolved["generators"] = {name: resolve_model(entry) for name, entry in generators.items()}
    return resolved
