"""What the bands of a paired translator hold: reflectance, another quantity, or class indices.

This module imports no numerical library, so model cards can use it.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import Field, field_validator, model_validator

from satzoo.utils.band_names import BandNames, normalize_band_name
from satzoo.utils.config import Settings, validate_settings
from satzoo.utils.errors import InputError

REFLECTANCE = "reflectance"
CLASS_INDEX = "class"
DECIBEL = "dB"
LINEAR_BACKSCATTER = "linear"
UNKNOWN_UNIT = "unknown"
MAX_CLASS_COUNT = 256

_UNIT_BY_SPELLING = {
    **{unit.lower(): unit for unit in (REFLECTANCE, CLASS_INDEX, DECIBEL, LINEAR_BACKSCATTER, UNKNOWN_UNIT)},
    **dict.fromkeys(("meter", "meters", "metre", "metres"), "m"),
    **dict.fromkeys(("decibel", "decibels"), DECIBEL),
    "classes": CLASS_INDEX,
}


def normalize_unit(unit: str | None) -> str | None:
    """Return the canonical spelling of `unit`, or None if it is empty."""
    unit = (unit or "").strip()
    return _UNIT_BY_SPELLING.get(unit.lower(), unit) or None


class BandSpec(Settings):
    """One band of a model's input or output. The string `"NAME"` or `"NAME:UNIT"` is short for it.

    Attributes:
        name: The band's name. None selects it by position.
        unit: `"reflectance"`, `"class"`, `"unknown"`, or a physical unit such as `"dB"` or `"m"`. None
            means reflectance, unless the training data states another unit.
        classes: The values of a class map.
        colors: The RGB color of each class, if the target files have a color table.
        dtype: The data type of the target files. None writes float32, or the smallest type for `classes`.
        scale: The value per digital number, if the target files state one.
        offset: The value added after scaling.
        nodata: The nodata value of the target files.
    """

    name: str | None = None
    unit: str | None = None
    classes: tuple[int, ...] = Field(default=(), max_length=MAX_CLASS_COUNT)
    colors: tuple[tuple[int, int, int], ...] = ()
    dtype: str | None = Field(default=None, pattern=r"^(u?int(8|16|32|64)|float(32|64))$")
    scale: float | None = None
    offset: float = 0
    nodata: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _expand_abbreviations(cls, value: Any) -> Any:
        if value is None or isinstance(value, str):
            name, _, unit = (value or "").partition(":")
            return {"name": name, "unit": unit}
        has_classes = isinstance(value, Mapping) and len(value.get("classes") or ()) > 0
        return {"unit": CLASS_INDEX, **value} if has_classes else value

    @field_validator("name")
    @classmethod
    def _normalize_name(cls, name: str | None) -> str | None:
        name = (name or "").strip()
        return None if name in ("", "-") else normalize_band_name(name) or name

    _normalize_unit = field_validator("unit")(normalize_unit)

    @model_validator(mode="after")
    def _validate_classes(self) -> Self:
        if self.classes and not self.is_class_map:
            raise ValueError(f"`classes` requires unit={CLASS_INDEX}, received unit={self.unit}.")
        if len(self.classes) == 1 or len(set(self.classes)) < len(self.classes):
            raise ValueError(f"`classes` must be two or more distinct values, received {list(self.classes)}.")
        return self

    @property
    def is_reflectance(self) -> bool:
        """Whether the band holds reflectance, which includes the 0 to 1 of an 8-bit image."""
        return self.unit in (None, REFLECTANCE)

    @property
    def is_class_map(self) -> bool:
        """Whether the band holds class indices."""
        return self.unit == CLASS_INDEX

    @property
    def channel_count(self) -> int:
        """The number of channels that represent the band in a network: one per class, or else one."""
        return len(self.classes) or 1

    def __str__(self) -> str:
        name = self.name or "unnamed"
        return name if self.is_reflectance else f"{name}:{self.unit}"


BandLike = str | Mapping[str, Any] | BandSpec | None
BandList = int | Sequence[BandLike]
BandSpecs = tuple[BandSpec, ...]


class BandMapping(Settings):
    """The input and output bands of a paired translator or of its dataset."""

    source: BandSpecs
    target: BandSpecs

    @model_validator(mode="after")
    def _validate_class_target(self) -> Self:
        if len(self.target) > 1 and any(band.is_class_map for band in self.target):
            raise ValueError(
                f"a class map must be the only target band, received {format_bands(self.target)}."
            )
        return self

    @property
    def preserves_bands(self) -> bool:
        """Whether both sides are the same reflectance bands, so that an output is its input, altered."""
        are_reflectance = all(band.is_reflectance for band in (*self.source, *self.target))
        have_same_names = get_band_names(self.source) == get_band_names(self.target)
        return are_reflectance and have_same_names and not any(band.dtype for band in self.target)

    def __str__(self) -> str:
        return f"{format_bands(self.source)} to {format_bands(self.target)}"


def parse_bands(bands: BandList, argument_name: str) -> BandSpecs:
    """Convert a band count or a list of bands. Error messages name `argument_name`."""
    entries = [None] * bands if isinstance(bands, int) else bands
    if not entries or isinstance(entries, str | Mapping):
        raise InputError(
            f"`{argument_name}` must be a positive count or a list of names such as ['red', 'nir']. "
            f"Received: {argument_name}={bands!r}."
        )
    return tuple(validate_settings(BandSpec, entry, f"`{argument_name}`") for entry in entries)


def create_band_mapping(source: BandSpecs, target: BandSpecs) -> BandMapping:
    """Return the mapping from `source` to `target`, or raise InputError if it is not supported."""
    return validate_settings(BandMapping, {"source": source, "target": target}, "`target_bands`")


def merge_bands(model_bands: BandSpecs, data_bands: BandSpecs) -> BandSpecs | None:
    """Return `model_bands` with the properties that only `data_bands` states, or None if they conflict."""
    if len(model_bands) != len(data_bands):
        return None
    merged_bands = []
    for model_band, data_band in zip(model_bands, data_bands, strict=True):
        stated, data_stated = (_get_stated_properties(band) for band in (model_band, data_band))
        has_conflict = any(
            str(stated[key]).lower() != str(data_stated[key]).lower()
            for key in stated.keys() & data_stated.keys() & {"name", "unit"}
        )
        has_known_classes = {*data_band.classes} <= {*model_band.classes}
        if has_conflict or model_band.is_class_map != data_band.is_class_map or not has_known_classes:
            return None
        if model_band.classes != data_band.classes:
            data_stated.pop("colors", None)
        merged_bands.append(BandSpec(**{"unit": data_band.unit, **data_stated, **stated}))
    return tuple(merged_bands)


def get_band_names(bands: Sequence[BandSpec]) -> BandNames:
    """Return the name of each band, or None for an unnamed one."""
    return tuple(band.name for band in bands)


def format_bands(bands: Sequence[BandSpec]) -> str:
    """Return text such as `[red, nir, elevation:m]`."""
    return f"[{', '.join(map(str, bands))}]"


def _get_stated_properties(band: BandSpec) -> dict[str, Any]:
    properties = band.model_dump(
        exclude={"unit"} if band.unit == UNKNOWN_UNIT else None, exclude_defaults=True
    )
    # The storage format is adopted either as a whole or not at all.
    return properties | band.model_dump(include={"scale", "offset", "nodata"}) if band.dtype else properties
