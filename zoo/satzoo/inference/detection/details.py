"""What a report states about an input apart from its scores: its files, its geometry and its metadata."""

import hashlib
import io
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path
from typing import IO, TypedDict
from xml.etree import ElementTree

import numpy as np
from PIL import ExifTags, Image, IptcImagePlugin

from satzoo.inference.checks.outcome import Area, describe_area
from satzoo.inference.detection.polygons import Region
from satzoo.rasters import Raster, Source, Url
from satzoo.rasters.file import RasterFile
from satzoo.rasters.geolocation import compute_lon_lat
from satzoo.rasters.resolution import format_pixel_size
from satzoo.rasters.writers.provenance import PROVENANCE_TAGS
from satzoo.utils.band_names import format_band_names

MAX_REGION_COUNT = 50
MAX_METADATA_COUNT, MAX_METADATA_LENGTH = 40, 300
CORNERS = [(0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0)]

_GDAL_TAGS = (
    *PROVENANCE_TAGS,
    *(f"TIFFTAG_{name}" for name in ("SOFTWARE", "DATETIME", "ARTIST", "COPYRIGHT", "IMAGEDESCRIPTION")),
    *("Software", "Author", "Comment", "COMMENT", "parameters"),  # Stable Diffusion tools write the last.
)
_EXIF_TAGS = ("Software", "Make", "Model", "DateTime", "Artist", "Copyright")
_XMP_PROPERTIES = (
    *("DigitalSourceType", "CreatorTool", "softwareAgent", "CreateDate", "ModifyDate"),
    *("creator", "rights", "Credit", "Source"),
)
_IPTC_DATASETS = {55: "DateCreated", 65: "OriginatingProgram", 80: "By-line", 110: "Credit", 115: "Source"}
_IPTC_APPLICATION_RECORD = 2
_PILLOW_ERRORS = (OSError, SyntaxError, ValueError, struct.error, Image.DecompressionBombError)


class FileDetails(TypedDict):
    """One file that a scene is read from."""

    name: str
    byte_count: int
    sha256: str


class RegionDetails(Area):
    """One polygon of the map."""

    score: float
    area: int
    checks: list[str]


class SceneDetails(TypedDict):
    """The description of a scene or a reference. All values are JSON types."""

    files: list[FileDetails]
    width: int
    height: int
    bands: str
    data_type: str
    sensor: str | None
    pixel_size: str
    crs: str | None
    footprint: list[list[float]]  # The longitude and latitude of the corners, clockwise from the top left.
    metadata: list[list[str]]  # Pairs of a name and a value.
    regions: list[RegionDetails]  # Those with the highest scores.
    region_count: int


def describe_scene(scene: Raster, regions: Sequence[Region] = ()) -> SceneDetails:
    """Return the details of `scene`. This reads every byte of its files."""
    grid = scene.grid
    metadata = dict.fromkeys(
        (name, text[:MAX_METADATA_LENGTH])
        for file in scene.files
        for name, value in _iterate_metadata(file)
        if (text := value.strip("\0 \t\r\n"))
    )
    return SceneDetails(
        files=list(_describe_files(scene)),
        width=scene.width,
        height=scene.height,
        bands=format_band_names(scene.band_names),
        data_type=scene.dtype.name,
        sensor=scene.sensor.name if scene.sensor else None,
        pixel_size=format_pixel_size(scene),
        crs=grid.crs.to_string() if grid.crs else None,
        footprint=[[round((x + 180) % 360 - 180, 6), round(y, 6)] for x, y in compute_lon_lat(grid, CORNERS)],
        metadata=[*map(list, metadata)][:MAX_METADATA_COUNT],
        regions=[
            RegionDetails(
                **describe_area(np.concatenate([rings[0].min(axis=0), rings[0].max(axis=0)]).tolist(), grid),
                score=score,
                area=area,
                checks=checks,
            )
            for rings, area, score, checks in regions[:MAX_REGION_COUNT]
        ],
        region_count=len(regions),
    )


def _describe_files(scene: Raster) -> Iterator[FileDetails]:
    """An archive counts as one file. A VRT or a STAC item is listed with the files that it refers to."""
    openers: dict[Source, Callable[[], AbstractContextManager[IO[bytes]]]] = {
        path: partial(io.FileIO, path)
        for path in [scene.path, *(path for file in scene.files for path in file.paths)]
        if isinstance(path, Path) and path.is_file()
    }
    openers |= {file.path: file.open_bytes for file in scene.files if isinstance(file.path, Url)}
    for path, open_bytes in openers.items():
        with open_bytes() as stream:
            digest = hashlib.file_digest(stream, "sha256")  # type: ignore[call-overload]
            yield FileDetails(name=path.name, byte_count=stream.tell(), sha256=digest.hexdigest())


def _iterate_metadata(file: RasterFile) -> Iterator[tuple[str, str]]:
    """Yield what the file says about its origin. Malformed metadata is skipped, as viewers skip it."""
    tags = file.dataset.tags()
    yield from ((name, tags[name]) for name in _GDAL_TAGS if name in tags)
    with suppress(ElementTree.ParseError, UnicodeDecodeError):
        for packet in file.dataset.tags(ns="xml:XMP").values():
            yield from _iterate_xmp_properties(packet)
    if file.dataset.driver in ("JPEG", "PNG", "WEBP"):
        with (
            file.open_bytes() as stream,
            suppress(*_PILLOW_ERRORS),
        ):
            yield from _iterate_picture_metadata(Image.open(stream, formats=[file.dataset.driver]))


def _iterate_xmp_properties(packet: str) -> Iterator[tuple[str, str]]:
    """A property is an attribute or an element, in any namespace."""
    for element in ElementTree.fromstring(packet[packet.find("<") : packet.rfind(">") + 1]).iter():
        for qualified_name, value in [(element.tag, " ".join(element.itertext())), *element.attrib.items()]:
            if (name := qualified_name.rpartition("}")[2]) in _XMP_PROPERTIES:
                yield f"XMP {name}", " ".join(value.split())


def _iterate_picture_metadata(image: Image.Image) -> Iterator[tuple[str, str]]:
    if any(name == "APP11" and b"c2pa" in content for name, content in getattr(image, "applist", ())):
        yield "C2PA manifest", "present, not verified"
    for (record, dataset), values in (IptcImagePlugin.getiptcinfo(image) or {}).items():  # type: ignore[arg-type]
        if record == _IPTC_APPLICATION_RECORD and dataset in _IPTC_DATASETS and values:
            text = b", ".join(values) if isinstance(values, list) else values
            yield f"IPTC {_IPTC_DATASETS[dataset]}", text.decode(errors="replace")
    exif = Image.Exif()
    exif.load(image.info.get("exif", b""))
    yield from ((f"EXIF {name}", str(exif.get(ExifTags.Base[name], ""))) for name in _EXIF_TAGS)
