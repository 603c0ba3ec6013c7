"""Sentinel-2 L1C and L2A products in the SAFE layout.

GDAL's SENTINEL2 driver is not used: it applies no offset, sets no nodata value and reads a missing
band as zeros.
"""

from pathlib import Path, PurePosixPath
from xml.etree.ElementTree import Element

from satzoo.rasters.formats.archive import Directory
from satzoo.rasters.formats.band_files import open_band_files, select_band_names
from satzoo.rasters.formats.metadata import AssetMetadata, SceneMetadata, parse_xml
from satzoo.rasters.gdal import create_corrupt_file_error
from satzoo.rasters.listing import PRODUCT_XML_NAMES, select_finest_band_files
from satzoo.rasters.options import ReadOptions
from satzoo.rasters.raster import Raster
from satzoo.rasters.sensors import SENTINEL2
from satzoo.rasters.units import FIRST_BASELINE_WITH_OFFSET, Units
from satzoo.utils.band_names import L1C_ORDER
from satzoo.utils.errors import InputError

_IMAGE_SUFFIXES = (".jp2", ".tif", ".JP2", ".TIF")
_QUANTIFICATION_TAGS = ("QUANTIFICATION_VALUE", "BOA_QUANTIFICATION_VALUE", "L2A_BOA_QUANTIFICATION_VALUE")
_MAX_GRANULE_COUNT = 3  # An L2A product of one tile may list one granule for each resolution.


def find_product_xml_name(directory: Directory) -> str | None:
    """Return the name of the product XML in `directory`, or None if there is none."""
    return next(filter(directory.has_file, PRODUCT_XML_NAMES), None)


def read_product_xml(directory: Directory, name: str) -> SceneMetadata:
    """Return the file stem and the units of each band, and the cloud cover, from the product XML `name`."""
    path = directory.path / name
    root = parse_xml(directory.read_metadata(name), path)
    references = [(element.text or "").strip() for element in root.iterfind(".//{*}IMAGE_FILE")]
    stem_by_label = select_finest_band_files(
        reference.removesuffix(".jp2").removesuffix(".tif") for reference in references
    )
    stems = {band: stem for label, stem in stem_by_label.items() if (band := SENTINEL2.get_band_name(label))}
    if not stems or len(root.findall(".//{*}Granule/{*}IMAGE_FILE/..")) > _MAX_GRANULE_COUNT:
        raise InputError(
            f"{path} does not list the bands of one tile. Download products from before 2017 again."
        )
    if any(PurePosixPath(stem).is_absolute() or ".." in stem for stem in stems.values()):
        raise InputError(f"{path} lists band files outside the product. Download it again.")
    try:
        units = _parse_units(root)
        cloud_cover = root.findtext(".//{*}Cloud_Coverage_Assessment")
        assets = {band: AssetMetadata(stem, units[band], nodata=0) for band, stem in stems.items()}
        return SceneMetadata(assets, float(cloud_cover) if cloud_cover else None, SENTINEL2)
    except (ValueError, LookupError, ZeroDivisionError):
        raise create_corrupt_file_error(
            path, "its quantification value or offsets are missing or invalid"
        ) from None


def open_product(source: Path, directory: Directory, options: ReadOptions) -> Raster:
    """Open the product whose root is `directory`, on disk or in the archive `source`."""
    xml_name = find_product_xml_name(directory)
    if xml_name is None:
        raise InputError(f"{source} has no {' or '.join(PRODUCT_XML_NAMES)}. Download the complete product.")
    metadata = read_product_xml(directory, xml_name)
    files = []
    for band in select_band_names(metadata.assets, options, source):
        stem = metadata.assets[band].reference
        file_name = next(filter(directory.has_file, (stem + suffix for suffix in _IMAGE_SUFFIXES)), None)
        if file_name is None:
            raise InputError(
                f"{source}: the file of band {band} is missing ({PurePosixPath(stem).name}). "
                "Download the product again, or select the existing bands with --bands."
            )
        files.append((band, directory.open_raster_file(file_name)))
    return open_band_files(source, files, metadata, options, SENTINEL2)


def _parse_units(root: Element) -> dict[str, Units]:
    """Reflectance is (digital number + offset) / quantification value."""
    elements = [(element.tag.rpartition("}")[2], element) for element in root.iter()]
    quantification = float(
        next((element.text or "" for tag, element in elements if tag in _QUANTIFICATION_TAGS), "")
    )
    offsets = {
        L1C_ORDER[int(element.attrib["band_id"])]: float(element.text or "")
        for tag, element in elements
        if tag in ("BOA_ADD_OFFSET", "RADIO_ADD_OFFSET")
    }
    if not offsets and float(root.findtext(".//{*}PROCESSING_BASELINE") or 0) < FIRST_BASELINE_WITH_OFFSET:
        offsets = dict.fromkeys(L1C_ORDER, 0.0)
    return {
        band: Units(1 / quantification, offset / quantification, "product XML")
        for band, offset in offsets.items()
    }
