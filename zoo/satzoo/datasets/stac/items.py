"""Conversion of a STAC item to a Scene. Pixels are downloaded only when the scene is read."""

from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from rasterio import Affine
from rasterio.crs import CRS

from satzoo.datasets.tiling.scenes import Scene, SclBand, sanitize_file_name
from satzoo.rasters import Grid, Raster, ReadOptions
from satzoo.rasters.formats.band_files import create_band
from satzoo.rasters.formats.metadata import SceneMetadata
from satzoo.rasters.formats.stac import StacItem
from satzoo.rasters.gdal import GDAL_ERRORS, MAX_DIMENSION
from satzoo.rasters.remote.file import RemoteFile, RemoteRaster
from satzoo.rasters.remote.range_reader import UrlSigner
from satzoo.rasters.remote.url import Url
from satzoo.utils.errors import InputError
from satzoo.utils.text import redact_secrets

_SCL_ASSET_KEYS = ("scl", "scl_20m")


def create_remote_scene(
    item: dict[str, Any], domain: str, bands: Sequence[str], options: ReadOptions, sign_url: UrlSigner
) -> Scene:
    """Return the scene of `bands` in `item`, or raise InputError if one of them cannot be used."""
    name = sanitize_file_name(redact_secrets(str(item.get("id"))))
    # The parser of local items is reused, so that band names and offsets have the same meaning.
    metadata = StacItem(item, Path(name)).get_scene_metadata()
    for band in bands:
        _validate_band_asset(item, metadata, band, options)
    band_urls = {metadata.assets[band].reference for band in bands}
    assets = item["assets"]
    scl_url = next((asset["href"] for key, asset in assets.items() if key.lower() in _SCL_ASSET_KEYS), None)
    opener = _SceneOpener(name, metadata, bands, scl_url, options, sign_url)
    try:
        band_assets = [asset for asset in assets.values() if asset["href"] in band_urls]
        grids = [_parse_projection(item["properties"] | asset) for asset in band_assets]
        grid = max(grids, key=lambda grid: grid.width)
    except (LookupError, TypeError, ValueError, *GDAL_ERRORS):  # The projection extension is optional.
        with opener.open_raster(expected_grid=None) as raster:
            grid = raster.grid
    return Scene(
        domain,
        name,
        source=name,
        grid=grid,
        cloud_cover=metadata.cloud_cover,
        open_raster=partial(opener.open_raster, grid),
        open_scl=opener.open_scl,
    )


class _CatalogRaster(RemoteRaster):
    def _is_sample_cheap(self) -> bool:
        """Return False, so that the entire scene is sampled only if a window has implausible values."""
        return False


@dataclass(frozen=True)
class _SceneOpener:
    name: str
    metadata: SceneMetadata
    bands: Sequence[str]
    scl_url: str | None
    options: ReadOptions
    sign_url: UrlSigner

    def open_raster(self, expected_grid: Grid | None) -> Raster:
        metadata, bands = self.metadata, []
        with ExitStack() as stack:
            for band_name in dict.fromkeys(self.bands):
                file = stack.enter_context(closing(self._open_asset(metadata.assets[band_name].reference)))
                bands.append(create_band(file, band_name, metadata, self.options))
            raster = _CatalogRaster(Path(self.name), bands, metadata.cloud_cover, metadata.sensor)
            if expected_grid and not (
                raster.grid.full_window == expected_grid.full_window
                and raster.grid.transform.almost_equals(expected_grid.transform)
            ):
                raise InputError(f"{self.name}: its files do not match its proj:shape and proj:transform.")
            stack.pop_all()
        return raster

    def open_scl(self) -> SclBand | None:
        if self.scl_url and _is_http_url(self.scl_url):
            return SclBand(self._open_asset(self.scl_url), 1)
        return None

    def _open_asset(self, href: str) -> RemoteFile:
        """Return a file that only its nodata value masks."""
        file = RemoteFile(Url(href), self.sign_url)
        file.alpha_indexes, file.has_mask = [], False
        return file


def _validate_band_asset(
    item: dict[str, Any], metadata: SceneMetadata, band: str, options: ReadOptions
) -> None:
    if band not in metadata.assets:
        raise InputError(f"the item has no band {band}, only {', '.join(metadata.assets) or 'unnamed bands'}")
    asset = metadata.assets[band]
    if not _is_http_url(asset.reference) or asset.reference.partition("?")[0].lower().endswith(".jp2"):
        raise InputError(f"the asset of band {band} is not a GeoTIFF at an http or https URL")
    is_sentinel = "sentinel" in f"{item.get('collection')} {item['properties'].get('platform')}".lower()
    if is_sentinel and asset.units is None and options.offset is None:
        raise InputError(
            "the item has neither an offset nor a processing baseline. Pass --offset 0 or --offset -0.1"
        )


def _is_http_url(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def _parse_projection(fields: dict[str, Any]) -> Grid:
    """Return the grid that the fields of the STAC projection extension describe."""
    height, width = map(int, fields["proj:shape"])
    transform = Affine(*fields["proj:transform"][:6])
    if not 0 < min(height, width) <= max(height, width) <= MAX_DIMENSION or transform.is_degenerate:
        raise ValueError("proj:shape or proj:transform is invalid.")
    epsg_code = fields.get("proj:epsg") or str(fields["proj:code"]).removeprefix("EPSG:")
    return Grid(height, width, CRS.from_epsg(int(epsg_code)), transform)
