"""Size-limited reading of the XML, JSON and text files that describe imagery."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO, NamedTuple
from xml.etree import ElementTree

from satzoo.rasters.sensors import Sensor
from satzoo.rasters.units import Units
from satzoo.utils.errors import InputError
from satzoo.utils.text import redact_secrets

MAX_METADATA_BYTES = 16 << 20


class AssetMetadata(NamedTuple):
    """What a provider's metadata states about one file. `reference` is a path or URL that may not exist."""

    reference: str
    units: Units | None
    nodata: float | None


class SceneMetadata(NamedTuple):
    """The content of a product XML, MTL file or STAC item.

    Attributes:
        assets: The file of each band name.
        cloud_cover: The cloud cover in percent, if it is stated.
        sensor: The sensor, if it is stated.
    """

    assets: Mapping[str, AssetMetadata]
    cloud_cover: float | None
    sensor: Sensor | None = None


def read_metadata(file: IO[bytes], source: object) -> bytes:
    """Return the content of `file`, or raise InputError if it exceeds `MAX_METADATA_BYTES`."""
    content = file.read(MAX_METADATA_BYTES + 1)
    if len(content) > MAX_METADATA_BYTES:
        raise InputError(f"{source} exceeds {MAX_METADATA_BYTES >> 20} MiB, the limit for imagery metadata.")
    return content


def parse_xml(content: bytes, source: object) -> ElementTree.Element:
    """Return the root element of `content`. A DOCTYPE is rejected, because it can define entities."""
    if b"<!DOCTYPE" in content:
        raise InputError(f"{source} has a DOCTYPE, which imagery metadata never needs. Remove it.")
    try:
        return ElementTree.fromstring(content)
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise InputError(f"{source} is truncated or corrupt XML ({error}). Download it again.") from None


def read_xml(path: Path) -> ElementTree.Element:
    """Return the root element of the XML file at `path`."""
    with path.open("rb") as file:
        return parse_xml(read_metadata(file, path), path)


def resolve_local_file(reference: str, directory: Path, source: Path) -> Path:
    """Resolve `reference`, from the VRT or STAC item `source`, to a local file relative to `directory`."""
    if re.match(r"\s*([/\\]vsi|\w{2,}:|<|[/\\]{2})", reference):
        raise InputError(
            f"{source} refers to {redact_secrets(reference):.120}, which is not a local file, and "
            "satzoo follows no links. Download the files into the same directory."
        )
    if not (directory / reference).is_file():
        raise InputError(f"{source} refers to {directory / reference}, which is missing. Restore that file.")
    return directory / reference
