"""Dispatch from a path or URL to the reader of its format."""

import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path, PurePosixPath

import numpy as np

from satzoo.rasters.band_inference import infer_sensor_from_labels
from satzoo.rasters.file import RasterFile
from satzoo.rasters.formats.archive import ArchiveDirectory, Directory, list_members
from satzoo.rasters.formats.band_files import open_band_files, open_labeled_files, select_band_names
from satzoo.rasters.formats.landsat import PRODUCT_ID_PATTERN, find_mtl_name, find_sole_mtl_name, read_mtl
from satzoo.rasters.formats.metadata import SceneMetadata
from satzoo.rasters.formats.planetscope import read_radiance_metadata
from satzoo.rasters.formats.sentinel2 import find_product_xml_name, open_product, read_product_xml
from satzoo.rasters.formats.stac import StacItem, open_stac_item
from satzoo.rasters.formats.stack import open_stack
from satzoo.rasters.listing import (
    MTL_NAME_PATTERN,
    PRODUCT_XML_NAMES,
    STAC_SUFFIXES,
    find_band_files,
    is_archive_name,
    is_product_directory,
    is_source,
    parse_band_file,
    require_rasters,
    select_product_files,
)
from satzoo.rasters.options import FROM_METADATA, ReadOptions
from satzoo.rasters.raster import Raster
from satzoo.rasters.remote.url import Source, Url, parse_source
from satzoo.rasters.sensors import ESA_FILENAME_PATTERN, SENTINEL2, identify_sensor
from satzoo.utils.band_names import REFLECTIVE_BAND_NAMES, parse_band_code, parse_band_name
from satzoo.utils.errors import InputError


def open_raster(path: str | Source, options: ReadOptions = FROM_METADATA) -> Raster:
    """Open one scene.

    Args:
        path: An image, a directory or archive of band files, a Sentinel-2 product (directory, zip or XML), a
            Landsat product (directory, tar or MTL file) or a STAC item. A string can also be the
            `https://` or `s3://` URL of an image or a STAC item.
        options: Band names and units that override the metadata.

    Returns:
        The open raster. Use it as a context manager to close its files.

    Example:
        >>> with open_raster("LC08_L2SP_204023_20200927_20201006_02_T1.tar") as raster:
        ...     reflectance, valid = raster.read(bands=raster.find_bands(["red", "nir"]))
    """
    path = parse_source(path)
    if isinstance(path, Url):
        from satzoo.rasters.remote.sources import open_remote_raster  # Deferred: requests imports slowly.

        return open_remote_raster(path, options)
    if path.is_dir():
        return _open_directory(path, options)
    if path.is_file():
        if path.name in PRODUCT_XML_NAMES:
            return open_product(path.parent, Directory(path.parent), options)
        if match := MTL_NAME_PATTERN.fullmatch(path.name):
            return _open_mtl(path, match["product_id"], options)
        if is_archive_name(path.name):
            return _open_archive(path, options)
        if path.suffix.lower() in STAC_SUFFIXES:
            return open_stac_item(StacItem.from_file(path), options)
    return _open_image(path, options)


def is_scene_collection(source: Source) -> bool:
    """Return whether `source` is an S3 prefix, or a directory that is not itself one scene."""
    return source.is_dir() and (isinstance(source, Url) or not is_source(source))


def list_source_scenes(
    source: Source, *, exclude: Callable[[Source], object] | None = None, include_unsupported: bool = False
) -> dict[Source, Path]:
    """Return the scenes in a directory or under an S3 prefix, each with its path relative to `source`.

    Any other `source` is one scene, whose relative path is its name. The keywords are those of
    `require_rasters`.
    """
    if isinstance(source, Url):
        from satzoo.rasters.remote.sources import list_remote_rasters  # Deferred: requests imports slowly.

        return list_remote_rasters(source, exclude) if source.is_dir() else {source: Path(source.name)}
    paths = [source]
    if source.is_dir():
        paths = require_rasters(source, exclude=exclude, include_unsupported=include_unsupported)
    return {
        path: Path(source.absolute().name) if path == source else path.relative_to(source) for path in paths
    }


def _open_image(path: Path, options: ReadOptions) -> Raster:
    file, directory = RasterFile(path), Directory(path.parent)
    parsed_name = parse_band_file(path.stem)
    sensor = identify_sensor(path.name) if parsed_name else None
    # Without a provider's prefix, `tile_b2.tif` is more probably a tile than a band.
    if parsed_name and (not parsed_name.scene or sensor) and file.dataset.count == 1:
        metadata = _find_metadata(directory, path.name, options)
        sensor = (metadata.sensor if metadata else None) or sensor
        if sensor is None and parse_band_code(parsed_name.label):
            # One band has no spectrum to check.
            sensor = infer_sensor_from_labels([parsed_name.label], file.grid, lambda: np.empty((1, 0)))
        band_name = (sensor.get_band_name if sensor else parse_band_name)(parsed_name.label)
        if band_name and band_name in REFLECTIVE_BAND_NAMES:
            select_band_names([band_name], options, path, sensor)
            return open_band_files(path, [(band_name, file)], metadata, options, sensor)
    mtl_name = find_mtl_name(directory, path.name)
    return open_stack(
        path, file, read_mtl(directory, mtl_name) if mtl_name else read_radiance_metadata(path), options
    )


def _open_directory(path: Path, options: ReadOptions) -> Raster:
    directory = Directory(path)
    if is_product_directory(path, directory.names):
        return open_product(path, directory, options)
    if name_by_label := find_band_files(directory.names):
        return _open_band_directory(path, directory, name_by_label, options)
    raise InputError(
        f"{path} is a directory, but not one scene: expected a .SAFE product or one file per band "
        "(B02.tif, B03.tif, ...). Pass the path of one image."
    )


def _open_mtl(path: Path, product_id: str, options: ReadOptions) -> Raster:
    directory = Directory(path.parent)
    name_by_label = find_band_files(select_product_files(directory.names, product_id))
    if not name_by_label:
        raise InputError(f"{path} has no band files {product_id}_*.TIF in its directory. Download them.")
    return open_labeled_files(path, directory, name_by_label, read_mtl(directory, path.name), options)


def _open_archive(path: Path, options: ReadOptions) -> Raster:
    members = list_members(path)
    xml_members = [member for member in members if PurePosixPath(member).name in PRODUCT_XML_NAMES]
    prefixes = {re.sub(r"[^/]*$", "", member) for member in xml_members or members}
    directories = [ArchiveDirectory(path, members, prefix) for prefix in prefixes]
    if not xml_members:
        directories = [directory for directory in directories if find_band_files(directory.names)]
    if len(directories) != 1:
        raise InputError(
            f"{path} contains {len(directories)} products or sets of band files, not one. Extract it."
        )
    (directory,) = directories
    if xml_members:
        return open_product(path, directory, options)
    return _open_band_directory(path, directory, find_band_files(directory.names), options)


def _open_band_directory(
    source: Path, directory: Directory, name_by_label: dict[str, str], options: ReadOptions
) -> Raster:
    metadata = _find_metadata(directory, next(iter(name_by_label.values())), options)
    return open_labeled_files(source, directory, name_by_label, metadata, options)


def _find_metadata(directory: Directory, file_name: str, options: ReadOptions) -> SceneMetadata | None:
    """Return the MTL file, product XML or STAC item that was delivered with the band file `file_name`."""
    has_product_id = PRODUCT_ID_PATTERN.search(file_name)
    if mtl_name := find_mtl_name(directory, file_name) if has_product_id else find_sole_mtl_name(directory):
        return read_mtl(directory, mtl_name)
    if isinstance(directory, ArchiveDirectory):
        return None
    return _find_product_xml(directory, file_name, options) or _find_stac_item(directory, file_name)


def _find_product_xml(directory: Directory, file_name: str, options: ReadOptions) -> SceneMetadata | None:
    ancestors = directory.path.absolute().parents[:3]
    for root in [
        directory,
        *(Directory(ancestor.parent) for ancestor in ancestors if ancestor.name == "GRANULE"),
    ]:
        if xml_name := find_product_xml_name(root):
            metadata = read_product_xml(root, xml_name)
            scene_id = ESA_FILENAME_PATTERN.search(file_name)
            if not scene_id or any(scene_id[0] in asset.reference for asset in metadata.assets.values()):
                return metadata
            if options.offset is None:
                raise InputError(
                    f"{root.path / xml_name} does not list {file_name}, so its offset may be wrong. "
                    "Replace it, or pass --offset: -0.1 for processing baseline 04.00 and later, else 0."
                )
            return SceneMetadata({}, None, SENTINEL2)
    return None


def _find_stac_item(directory: Directory, file_name: str) -> SceneMetadata | None:
    items = []
    for name in directory.names:
        if name.lower().endswith(STAC_SUFFIXES):
            with suppress(InputError):  # Providers also deliver other JSON files.
                items.append(
                    StacItem.from_file(directory.path / name).get_scene_metadata(Path(file_name).suffix)
                )
    if len(items) > 1:
        items = [
            item for item in items if any(file_name in asset.reference for asset in item.assets.values())
        ]
    return items[0] if len(items) == 1 else None
