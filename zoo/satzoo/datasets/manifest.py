"""`manifest.json` of a tiled dataset: its tiles, its provenance and its settings."""

from collections import Counter
from pathlib import Path
from statistics import fmean
from typing import Any, Literal, TypeVar

import pydantic
import pydantic_core

from satzoo.datasets.splits.spatial_hash import SPLITS
from satzoo.utils.errors import InputError

MANIFEST_FILE_NAME = "manifest.json"
_FORMAT_PROBE_LENGTH = 4096


class Tile(pydantic.BaseModel):
    """One file of a tiled dataset."""

    path: str  # SPLIT/DOMAIN/NAME.tif
    scene: str
    column: int  # The offset of the tile in its scene, in pixels.
    row: int
    cover_share: float | None = None  # The fraction of pixels in the land-cover class of the domain.

    @property
    def split(self) -> str:
        """The first component of `path`."""
        return self.path.split("/")[0]

    @property
    def domain(self) -> str:
        """The second component of `path`."""
        return self.path.split("/")[1]


class ManifestHeader(pydantic.BaseModel):
    """The leading fields of a manifest. Reading only these avoids validating up to 300,000 tiles."""

    format: Literal["satzoo-dataset"] = "satzoo-dataset"
    version: Literal[1] = 1
    description: str
    terms: str | None  # The attribution and license.


class Manifest(ManifestHeader):
    """The description of a dataset that `satzoo.tile` or `satzoo.fetch` built."""

    job: str  # A digest of the settings and inputs, which identifies the output of an identical command.
    settings: dict[str, Any]
    land_cover_labels: str | None  # The source of the training labels of the land-cover filter.
    dropped: dict[str, int]  # The number of dropped tiles, by reason.
    skipped: dict[str, str]  # The reason for skipping a scene, by scene ID.
    tiles: list[Tile]

    def write(self, directory: Path) -> None:
        """Write `manifest.json` in `directory`."""
        (directory / MANIFEST_FILE_NAME).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def list_files(self) -> list[str]:
        """Return the path of every tile, relative to the dataset directory."""
        return [tile.path for tile in self.tiles]

    def count_tiles(self) -> dict[str, dict[str, int]]:
        """Return the number of tiles by domain and split."""
        return count_tiles(self.tiles)

    def summarize_land_cover(self) -> dict[str, dict[str, float]]:
        """Return the mean, minimum and maximum `cover_share` of the tiles of each land-cover class."""
        fractions_by_class: dict[str, list[float]] = {}
        for tile in self.tiles:
            if tile.cover_share is not None:
                fractions_by_class.setdefault(tile.domain, []).append(tile.cover_share)
        return {
            class_name: {"mean": fmean(fractions), "minimum": min(fractions), "maximum": max(fractions)}
            for class_name, fractions in sorted(fractions_by_class.items())
        }

    def get_summary(self) -> dict[str, Any]:
        """Return the metadata, with tile counts instead of the tile list."""
        metadata = self.model_dump(exclude={"format", "version", "job", "tiles"})
        return metadata | {"tiles": self.count_tiles(), "land_cover": self.summarize_land_cover()}


class IncompleteManifest(pydantic.BaseModel):
    """The content of `manifest.json` while `--overwrite` replaces a dataset in place."""

    format: Literal["satzoo-incomplete"] = "satzoo-incomplete"
    files: list[str]  # The files of the old and the new dataset, any of which may be missing.

    def list_files(self) -> list[str]:
        """Return the path of every file that satzoo may have written, relative to the dataset directory."""
        return self.files


Schema = TypeVar("Schema", bound=pydantic.BaseModel)


def count_tiles(tiles: list[Tile]) -> dict[str, dict[str, int]]:
    """Return the number of `tiles` by domain and split."""
    counts = Counter((tile.domain, tile.split) for tile in tiles)
    return {domain: {split: counts[domain, split] for split in SPLITS} for domain, _ in sorted(counts)}


def read_manifest(directory: Path) -> Manifest:
    """Return the manifest of the tiled dataset in `directory`."""
    return _parse_manifest(Manifest, directory)


def read_incomplete_manifest(directory: Path) -> IncompleteManifest | None:
    """Return the manifest of a partially replaced dataset, or None if `directory` is not one."""
    is_incomplete = is_dataset(directory, "satzoo-incomplete")
    return _parse_manifest(IncompleteManifest, directory) if is_incomplete else None


def is_dataset(directory: Path, format_name: str = "satzoo-dataset") -> bool:
    """Return whether `directory` has a manifest of `format_name`. Other programs use the same file name."""
    path = directory / MANIFEST_FILE_NAME
    if not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        prefix = file.read(_FORMAT_PROBE_LENGTH)
    try:
        fields = pydantic_core.from_json(prefix, allow_partial=True)
    except ValueError:
        return False
    return isinstance(fields, dict) and fields.get("format") == format_name


def validate_dataset_complete(directory: Path) -> None:
    """Raise InputError if `--overwrite` has not finished replacing the dataset in `directory`."""
    if is_dataset(directory, "satzoo-incomplete"):
        raise InputError(
            f"{directory} is incomplete, because its replacement was interrupted. "
            "Repeat that command with --overwrite."
        )


def read_dataset_provenance(directory: Path) -> tuple[str, str | None] | None:
    """Return the one-line description and the terms of a tiled dataset, or None for another directory."""
    validate_dataset_complete(directory)
    if not is_dataset(directory):
        return None
    header = _parse_manifest(ManifestHeader, directory)
    return " ".join(header.description.split()), header.terms


def _parse_manifest(schema: type[Schema], directory: Path) -> Schema:
    path = directory / MANIFEST_FILE_NAME
    try:
        return schema.model_validate_json(path.read_text(encoding="utf-8-sig"))
    except ValueError:
        raise InputError(
            f"{path} is corrupt or from another version of satzoo. Build the dataset in a new directory."
        ) from None
