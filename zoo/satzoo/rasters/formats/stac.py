"""STAC items. The assets of a local item are local files, and none of its links is followed."""

import json
import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Self
from urllib.parse import unquote

from satzoo.rasters.file import RasterFile
from satzoo.rasters.formats.archive import Directory
from satzoo.rasters.formats.band_files import open_band_files, select_band_names
from satzoo.rasters.formats.landsat import compute_sun_factor, find_mtl_name, read_mtl
from satzoo.rasters.formats.metadata import AssetMetadata, SceneMetadata, read_metadata, resolve_local_file
from satzoo.rasters.formats.planetscope import read_radiance_metadata
from satzoo.rasters.formats.stack import open_stack
from satzoo.rasters.listing import is_raster_name, parse_band_file, select_finest_band_files
from satzoo.rasters.options import ReadOptions
from satzoo.rasters.raster import Raster
from satzoo.rasters.remote.url import Source, Url
from satzoo.rasters.sensors import LANDSAT_OLI, LANDSAT_SENSORS, SENTINEL2, Sensor, identify_sensor
from satzoo.rasters.units import (
    FIRST_BASELINE_WITH_OFFSET,
    LANDSAT_OFFSET,
    LANDSAT_SCALE,
    SENTINEL2_OFFSET,
    SENTINEL2_SCALE,
    Units,
)
from satzoo.utils.band_names import REFLECTIVE_BAND_NAMES, parse_band_code, parse_band_name
from satzoo.utils.errors import InputError

Json = Mapping[str, Any]

# The level 1 gains of OLI are the same for every band and scene. Those of TM and ETM+ are not.
OLI_LEVEL1_SCALE, OLI_LEVEL1_OFFSET = 2e-5, -0.1
_PREVIEW_ROLES = {"thumbnail", "overview", "visual"}


class StacItem:
    """The raster assets of the parsed STAC item `document`. `source` is its file, or its name in messages."""

    def __init__(self, document: Json, source: Source) -> None:
        self.path = source
        try:
            self.properties: Json = document["properties"]
            cloud_cover = self.properties.get("eo:cloud_cover")
            self.cloud_cover = None if cloud_cover is None else float(cloud_cover)
            assets = {key: asset for key, asset in document["assets"].items() if _is_imagery(asset)}
            self.labels = {key: _get_band_labels(asset) for key, asset in assets.items()}
            self._product_names = " ".join(str(document.get(key, "")) for key in ("id", "collection"))
            self.sensor = self._identify_sensor(assets)
            self.assets = {key: self._parse_asset(asset) for key, asset in assets.items()}
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise _create_invalid_item_error(source) from None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        """Read the item in the JSON file at `path`."""
        with path.open("rb") as file:
            return cls.from_json(read_metadata(file, path), path)

    @classmethod
    def from_json(cls, content: bytes, source: Source) -> Self:
        """Parse the item that was read from `source`."""
        try:
            document = json.loads(content)
        except (ValueError, RecursionError):
            raise _create_invalid_item_error(source) from None
        return cls(document, source)

    def get_scene_metadata(self, suffix: str = "") -> SceneMetadata:
        """Return one asset per band: a downloaded one, else one that ends in `suffix`, else the finest."""
        assets: dict[str, AssetMetadata] = {}
        finest_keys = select_finest_band_files(self.assets).values()

        def get_rank(key: str) -> tuple[bool, ...]:
            return (
                not self._find_download(key),
                not self.assets[key].reference.endswith(suffix),
                key not in finest_keys,
            )

        for key in sorted(self.assets, key=get_rank):
            if len(self.labels[key]) <= 1 and (band_name := self._get_band_name(key)):
                assets.setdefault(band_name, self.assets[key])
        return SceneMetadata(assets, self.cloud_cover, self.sensor)

    def open_local_asset(self, asset: AssetMetadata) -> RasterFile:
        """Open the local file of `asset`: its own path, or a download in the item's directory."""
        assert isinstance(self.path, Path)
        key = next(key for key, candidate in self.assets.items() if candidate is asset)
        reference = asset.reference.removeprefix("file://")
        for name in (reference, unquote(reference)):
            if ":" not in name and (self.path.parent / name).is_file():
                return RasterFile(self.path.parent / name)
        return RasterFile(
            self._find_download(key) or resolve_local_file(reference, self.path.parent, self.path)
        )

    def _identify_sensor(self, assets: Mapping[str, Json]) -> Sensor | None:
        if self._parse_baseline() is not None:
            return SENTINEL2
        band_count = max(map(len, self.labels.values()), default=0)
        descriptions = (
            self._product_names,
            f"{self.properties.get('platform')} {self.properties.get('constellation')}",
            " ".join(_get_file_name(asset["href"]) for asset in assets.values()),
        )
        return next(filter(None, (identify_sensor(text, band_count) for text in descriptions)), None)

    def _get_band_name(self, key: str) -> str | None:
        """A band number in the asset's key or label names a band only if the sensor is known."""
        get_band_name = self.sensor.get_band_name if self.sensor else parse_band_name
        labels = [re.sub(r"(-jp2|_\d+m)$", "", key), *self.labels[key]]
        # Names take precedence over numbers.
        labels.sort(key=lambda label: parse_band_code(label) is not None)
        return next(filter(None, map(get_band_name, labels)), None)

    def _find_download(self, key: str) -> Path | None:
        """Download tools name a file after its URL or after its asset key."""
        if isinstance(self.path, Url):
            return None
        name = PurePosixPath(_get_file_name(self.assets[key].reference))
        paths = (self.path.parent / name, self.path.parent / (PurePosixPath(key).name + name.suffix))
        return next(filter(Path.is_file, paths), None)

    def _parse_asset(self, asset: Json) -> AssetMetadata:
        fields = {
            key.removeprefix("raster:"): value
            for container in (asset, *asset.get("bands", [])[:1], *asset.get("raster:bands", [])[:1])
            for key, value in container.items()
        }
        scale, offset, nodata = fields.get("scale"), fields.get("offset"), fields.get("nodata")
        if (baseline := self._parse_baseline()) is not None:
            scale, nodata = scale or SENTINEL2_SCALE, nodata or 0
            if offset is None:
                offset = SENTINEL2_OFFSET if baseline >= FIRST_BASELINE_WITH_OFFSET else 0
        elif level := self._parse_landsat_level(asset):
            nodata = nodata or 0
            if level == 1:  # The stated scale and offset give radiance.
                scale, offset = self._get_level1_gains()
            elif not scale:
                scale, offset = LANDSAT_SCALE, LANDSAT_OFFSET
        # Earth Search has subtracted the offset from some COGs, and still lists it for them.
        if self.properties.get("earthsearch:boa_offset_applied") and not asset["href"].endswith(".jp2"):
            offset = 0
        # That flag and the listed offset can both be wrong, so the pixels must confirm the offset.
        is_uncertain = self.sensor in (SENTINEL2, None) and (
            baseline is None or baseline >= FIRST_BASELINE_WITH_OFFSET
        )
        units = Units(float(scale), float(offset or 0), "STAC item", False, is_uncertain) if scale else None
        return AssetMetadata(asset["href"], units, None if nodata is None else float(nodata))

    def _parse_baseline(self) -> float | None:
        """Return Sentinel-2's processing baseline. Old items state it only in the product name."""
        if baseline := self.properties.get("s2:processing_baseline"):
            return float(baseline)
        match = re.search(r"S2._MSIL\w+?_N(\d{4})_", str(self.properties))
        return int(match[1]) / 100 if match else None

    def _parse_landsat_level(self, asset: Json) -> int | None:
        if self.sensor not in LANDSAT_SENSORS:
            return None
        correction = self.properties.get("landsat:correction")
        text = f"{_get_file_name(asset['href'])} {self._product_names} {correction}"
        match = re.search(r"L(1)(?:TP|GT|GS)|L(2)S[PR]|c2-?l([12])", text)
        return int(match[match.lastindex or 0]) if match else None

    def _get_level1_gains(self) -> tuple[float | None, float | None]:
        sun_elevation = self.properties.get("view:sun_elevation")
        if self.sensor is not LANDSAT_OLI or sun_elevation is None:
            return None, None
        sun_factor = compute_sun_factor(float(sun_elevation), self.path)
        return OLI_LEVEL1_SCALE / sun_factor, OLI_LEVEL1_OFFSET / sun_factor


def open_stac_item(
    item: StacItem, options: ReadOptions, open_asset: Callable[[AssetMetadata], RasterFile] | None = None
) -> Raster:
    """Open the scene that `item` describes. By default, its assets must be local files."""
    path, open_asset = item.path, open_asset or item.open_local_asset
    metadata = item.get_scene_metadata()
    if metadata.assets.keys() & {*REFLECTIVE_BAND_NAMES} - {"pan"}:
        band_names = select_band_names(metadata.assets, options, path, item.sensor)
        files = [(name, open_asset(metadata.assets[name])) for name in band_names]
        if isinstance(first_path := files[0][1].path, Path):
            directory = Directory(first_path.parent)
            if mtl_name := find_mtl_name(directory, first_path.name):
                metadata = read_mtl(directory, mtl_name)
        return open_band_files(path, files, metadata, options, item.sensor)
    if len(item.assets) != 1:
        has_numbers = any(map(parse_band_file, item.assets))
        raise InputError(
            f"{path} has band numbers of an unknown sensor. Open the band files' directory, with --bands."
            if has_numbers
            else f"{path} has neither assets that are named bands nor a single image. Open the image itself."
        )
    ((key, asset),) = item.assets.items()
    file = open_asset(asset)
    file.apply_metadata(asset, item.labels[key])
    # Planet's items state the scale of radiance, not of reflectance.
    assets = dict.fromkeys(REFLECTIVE_BAND_NAMES, asset)
    xml_metadata = read_radiance_metadata(file.path) if isinstance(file.path, Path) else None
    metadata = xml_metadata or SceneMetadata(assets, item.cloud_cover, item.sensor)
    return open_stack(path, file, metadata, options)


def _create_invalid_item_error(source: Source) -> InputError:
    return InputError(f"{source} is not a STAC item: expected a JSON object with `properties` and `assets`.")


def _is_imagery(asset: Json) -> bool:
    roles, file_name = {*asset.get("roles", ())}, _get_file_name(asset["href"])
    is_preview = bool(roles & _PREVIEW_ROLES) and "data" not in roles
    return is_raster_name(file_name) and not is_preview and "_udm" not in file_name


def _get_file_name(href: str) -> str:
    return PurePosixPath(unquote(href.partition("?")[0])).name


def _get_band_labels(asset: Json) -> list[str]:
    """Return each band's common name if it is canonical, else its name.

    Three Sentinel-2 bands share the common name `rededge`, and some catalogs call B8A `nir`.
    """
    labels = []
    for band in asset.get("eo:bands") or asset.get("bands") or []:
        name, common_name = str(band.get("name", "")), band.get("common_name") or band.get("eo:common_name")
        labels.append(
            common_name if parse_band_name(common_name) and parse_band_code(name) != "B8A" else name
        )
    return labels
