"""Dataset settings: how scenes are tiled and, for `fetch`, which scenes to search for.

`Manifest.job` hashes the `repr` of these settings. Renaming a class, or renaming or reordering a field,
makes a repeated command reject the dataset that it built before.
"""

from datetime import date
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, Field, PlainSerializer, model_validator

from satzoo.utils.config import Settings, find_yaml, read_yaml, validate_settings
from satzoo.utils.paths import format_report_path
from satzoo.utils.text import redact_secrets, redact_url

LAND_COVER_CLASSES = ("vegetation", "barren")
MAX_TILE_SIZE = 4096
MAX_NAME_LENGTH = 100


def validate_directory_name(name: str) -> str:
    """Return `name`, or raise ValueError if it is not a portable directory name."""
    if not name.replace("_", "").replace("-", "").replace(" ", "").isalnum() or len(name) > MAX_NAME_LENGTH:
        raise ValueError(
            f"{redact_secrets(name)!r:.60} is not a valid directory name. "
            f"Use at most {MAX_NAME_LENGTH} letters, digits, - and _."
        )
    return name


def _validate_bounding_box(box: tuple[float, float, float, float]) -> tuple[float, float, float, float]:
    west, south, east, north = box
    if not (-180 <= west < east <= 180 and -90 <= south < north <= 90):
        raise ValueError(
            f"{list(box)} is not west, south, east, north in degrees. Split a box at the antimeridian."
        )
    return box


def _validate_date_range(dates: tuple[date, date]) -> tuple[date, date]:
    if dates[0] > dates[1]:
        raise ValueError(f"the start date {dates[0]} is after the end date {dates[1]}. Swap them.")
    return dates


def _validate_url(url: str) -> str:
    if not url.startswith(("http://", "https://")):
        # The value is not quoted: without a scheme, its password would not be redacted.
        raise ValueError("the URL must start with http:// or https://.")
    return url


BoundingBox = Annotated[tuple[float, float, float, float], AfterValidator(_validate_bounding_box)]
Percent = Annotated[float, Field(ge=0, le=100)]

# The JSON form of the settings is stored in the manifest, so it omits secrets and absolute directories.
Url = Annotated[str, AfterValidator(_validate_url), PlainSerializer(redact_url, when_used="json")]
LabelPath = Annotated[Path, PlainSerializer(lambda path: format_report_path(path), when_used="json")]


class Splits(Settings):
    """The weight of each split. The weights apply to geographic area, not to tile counts."""

    train: float = Field(0, ge=0)
    validation: float = Field(0, ge=0)
    test: float = Field(0, ge=0)

    @model_validator(mode="after")
    def _validate_total_weight(self) -> Self:
        if not self.train + self.validation + self.test:
            raise ValueError("at least one split must have a weight above 0.")
        return self


class LandCover(Settings):
    """Settings of the land-cover filter."""

    min_share: float = Field(0.6, gt=0.5, le=1)  # The minimum fraction of a tile's pixels in one class.
    labels: LabelPath | None = None  # If None, the filter is trained on the SCL band of the scenes.


class Tiling(Settings):
    """The settings that `tile` and `fetch` share."""

    description: str | None = None
    terms: str | None = None
    bands: list[str] | None = Field(None, min_length=1)
    size: int = Field(512, ge=8, le=MAX_TILE_SIZE)
    paired: bool = False
    count: int | None = Field(None, ge=1)  # The maximum number of tiles per domain.
    max_cloud: Percent | None = None
    max_nodata: Percent = 0
    land_cover: LandCover | None = None
    splits: Splits = Splits(train=0.8, validation=0.1, test=0.1)
    area_km: float | None = Field(None, ge=0.001, le=5000)  # The cell size of the spatial hash.
    seed: int = 0

    @model_validator(mode="after")
    def _validate_land_cover_unpaired(self) -> Self:
        if self.paired and self.land_cover:
            raise ValueError("`land_cover` produces unpaired domains, so `paired` must be false.")
        return self

    def get_output_domains(self, source_domain: str) -> tuple[str, ...]:
        """Return the domains that can receive tiles of `source_domain`.

        The land-cover filter distributes a source domain over its classes, unless it is named after one.
        """
        if self.land_cover and source_domain not in LAND_COVER_CLASSES:
            return LAND_COVER_CLASSES
        return (source_domain,)


class Catalogue(Settings):
    """A STAC API and one of its collections."""

    url: Url
    collection: str
    token_url: Url | None = None  # Responds with {"token": QUERY}. QUERY is appended to each asset URL.


class Domain(Settings):
    """The date range of one domain, and the search areas that replace those of the definition."""

    dates: Annotated[tuple[date, date], AfterValidator(_validate_date_range)]
    areas: dict[str, BoundingBox] = Field(default_factory=dict)


class Definition(Tiling):
    """A dataset definition for `fetch`: the tiling settings and the catalog searches."""

    catalogue: Catalogue
    bands: list[str] = Field(min_length=1)
    domains: dict[Annotated[str, AfterValidator(validate_directory_name)], Domain] = Field(min_length=1)
    areas: dict[str, BoundingBox] = Field(default_factory=dict)

    @model_validator(mode="after")
    def _validate_domains(self) -> Self:
        if self.paired and len(self.domains) != 2:
            raise ValueError(f"`paired` requires two domains, not {len(self.domains)}.")
        for domain in self.domains:
            if not self.get_search_areas(domain):
                raise ValueError(f"{domain} has no `areas`. Set them in the domain or at the top level.")
        return self

    def get_search_areas(self, domain: str) -> list[BoundingBox]:
        """Return the bounding boxes in which to search for scenes of `domain`."""
        return list((self.domains[domain].areas or self.areas).values())


def read_definition(name_or_path: str | Path) -> tuple[Definition, Path]:
    """Return the definition in a YAML file or of a bundled name, and the path of its file."""
    path = find_yaml(name_or_path, "data")
    return validate_settings(Definition, read_yaml(path), path), path
