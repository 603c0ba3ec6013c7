"""The model card, `card.json`: a model's interface, training data and scores."""

import re
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import pydantic

from satzoo.bands import REFLECTANCE, BandMapping, BandSpec, get_band_names
from satzoo.utils.config import parse_versioned_json
from satzoo.utils.types import DataKind, Task

if TYPE_CHECKING:
    from satzoo.metrics.calibration import Calibration

CARD_FILENAME = "card.json"
FORMAT_VERSION = 1
RESEARCH_ONLY_PATTERN = re.compile(
    r"(research|academic)[ -](use |purposes? )?only|only for (research|academic)|non-?commercial|\bBY-NC\b",
    re.IGNORECASE,
)

Quantization = Literal["float16", "int8"]


class Quantized(pydantic.BaseModel):
    """Measurements of the quantized TFLite file against the float32 file."""

    to: Quantization  # The target data type.
    tiles: str  # The count and source of the tiles used for the measurement.
    error: dict[str, float]  # The root mean square error of each output.
    max_error: float
    bytes: int
    float32_bytes: int
    seconds_per_megapixel: float  # Measured on the exporting machine.
    float32_seconds_per_megapixel: float


class ImageryCoverage(pydantic.BaseModel):
    """The imagery that a model is valid for. None means unconstrained."""

    bit_depth: int | None = None  # 8, or 16 for any wider data type.
    metres: tuple[float, float] | None = None  # The minimum and maximum pixel size in meters.


class StoredCalibration(pydantic.BaseModel):
    """The serialized fields of `satzoo.metrics.calibration.Calibration`."""

    bar: float
    growth: float
    slope: float
    pixels: float


class StoredCompressionLevel(pydantic.BaseModel):
    """The serialized fields of `satzoo.metrics.calibration.CompressionLevel`. An unknown recall is None."""

    bar: float
    local_recall: float | None
    whole_recall: float | None


class DetectionInfo(ImageryCoverage):
    """A forgery detector's imagery coverage, training generators and calibration."""

    generators: tuple[str, ...] = ()  # The names that the training dataset gave its generators.
    generator_ids: tuple[str, ...] = ()  # See `satzoo.datasets.generator_ids`.
    calibration: StoredCalibration | None = None
    broad_weight: float = 0  # The weight of the mean evidence in the image score.
    accepts_rendering: bool = False  # Whether it scores deeper imagery as an 8-bit true-color rendering.
    compression_levels: tuple[StoredCompressionLevel, ...] = ()  # One for each of `MIN_JPEG_QUALITIES`.

    @pydantic.model_serializer(mode="wrap")
    def _omit_empty_fields(self, serialize: pydantic.SerializerFunctionWrapHandler) -> dict[str, Any]:
        optional_names = ("generator_ids", "broad_weight", "accepts_rendering", "compression_levels")
        return {name: value for name, value in serialize(self).items() if value or name not in optional_names}


class Card(pydantic.BaseModel):
    """The contents of `card.json`."""

    format_version: int = FORMAT_VERSION
    satzoo_version: str = pydantic.Field(default_factory=lambda: version("satzoo"))
    name: str
    method: str
    task: Task
    data_kind: DataKind
    bands: tuple[str | None, ...]  # A band whose name is None is selected by index.
    units: str = "reflectance (8-bit images: 0 to 1)"
    band_mapping: BandMapping | None = None  # Only if a translator does not preserve its input's bands.
    halo: pydantic.NonNegativeInt  # The receptive field radius in pixels.
    stride: pydantic.PositiveInt  # Window offsets must be multiples of this.
    domains: tuple[str, ...] = ()  # The directory names of domains A and B.
    reverse: bool = False  # Whether the model translates B to A.
    gives_likelihood: bool = False  # Whether the Keras model has `likelihood` and `compute_bits_per_pixel`.
    features: str | None = None  # The kind of feature image that a removal model takes as `image`.
    classes: tuple[str, ...] = ()  # An object detector's class names, in output order.
    detection: DetectionInfo | None = None  # Forgery detectors only.
    coverage: ImageryCoverage | None = None  # Generators only. Absent from the cards of satzoo 0.7.
    training_data: str = "not stated"
    terms: str = "not stated"
    limits: tuple[str, ...] = ()  # Known failure modes.
    steps: int | None = None
    recipe: dict[str, Any] | None = None
    scores: dict[str, Any] | None = None
    parity: dict[str, float] = {}  # Each file's maximum absolute difference from Keras, in reflectance.
    quantized: Quantized | None = None

    @pydantic.computed_field  # type: ignore[prop-decorator]
    @property
    def research_only(self) -> bool:
        """Whether `terms` excludes commercial use. Weights inherit the terms of their training data."""
        return bool(RESEARCH_ONLY_PATTERN.search(self.terms))

    @pydantic.computed_field  # type: ignore[prop-decorator]
    @property
    def target_bands(self) -> tuple[str | None, ...] | None:
        """The names of the output bands, if they are not those of the input."""
        return get_band_names(self.band_mapping.target) if self.band_mapping else None

    @property
    def calibration(self) -> "Calibration | None":
        """The calibration of a forgery detector, or None if there is none."""
        from satzoo.metrics.calibration import Calibration  # `satzoo models` must start without NumPy.

        stored = self.detection and self.detection.calibration
        return Calibration(**stored.model_dump()) if stored else None

    def get_compression_level(self, jpeg_quality: int | None) -> StoredCompressionLevel | None:
        """Return a detector's threshold and sensitivity at `jpeg_quality`, if it has such a table."""
        from satzoo.metrics.calibration import get_compression_index

        levels = self.detection.compression_levels if self.detection else ()
        return levels[get_compression_index(jpeg_quality)] if levels else None

    def get_calibration(self, jpeg_quality: int | None) -> "Calibration":
        """Return the calibration of a calibrated detector for an image that shows `jpeg_quality`."""
        calibration, level = self.calibration, self.get_compression_level(jpeg_quality)
        assert calibration is not None
        return calibration._replace(bar=level.bar) if level else calibration

    @property
    def has_probability_map(self) -> bool:
        """Whether this is a forgery detector with a per-pixel output. An image classifier stores halo=0."""
        return self.task == "detect" and self.halo > 0

    @property
    def source_and_target_domains(self) -> tuple[str, ...]:
        """The domain names in the direction of translation."""
        return self.domains[::-1] if self.reverse else self.domains

    def resolve_band_mapping(self) -> BandMapping:
        """Return `band_mapping`, or else the mapping of the reflectance `bands` to themselves."""
        bands = tuple(BandSpec(name=name, unit=REFLECTANCE) for name in self.bands)
        return self.band_mapping or BandMapping(source=bands, target=bands)


def read_card(version_directory: Path) -> Card:
    """Return the card of the export in `version_directory`."""
    path = version_directory / CARD_FILENAME
    return parse_card(path.read_bytes(), path)


def read_export_coverage(version_directory: Path, card: Card) -> ImageryCoverage | None:
    """Return the `coverage` of the `card.json` in `version_directory`, if it describes the model of `card`.

    It applies to the export's model files that do not store one.
    """
    if card.detection or not (version_directory / CARD_FILENAME).is_file():
        return None
    export_card = read_card(version_directory)
    return (
        export_card.coverage if (export_card.method, export_card.bands) == (card.method, card.bands) else None
    )


def parse_card(text: bytes, source: object) -> Card:
    """Return the card serialized in `text`. Error messages name `source`."""
    return parse_versioned_json(Card, text, FORMAT_VERSION, source)
