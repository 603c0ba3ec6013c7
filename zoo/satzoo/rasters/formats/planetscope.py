"""The metadata XML file that converts a PlanetScope radiance image to reflectance."""

import re
from pathlib import Path

from satzoo.rasters.formats.metadata import AssetMetadata, SceneMetadata, read_xml
from satzoo.rasters.gdal import create_corrupt_file_error
from satzoo.rasters.sensors import PLANETSCOPE, SUPERDOVE
from satzoo.rasters.units import Units

# Surface reflectance images have `_SR` in their name. The coefficients do not apply to them.
_RADIANCE_STEM_PATTERN = re.compile(r"(?P<product>.*_AnalyticMS(_8b)?)(?P<clip>_clip)?")


def read_radiance_metadata(image_path: Path) -> SceneMetadata | None:
    """Return the units from the XML file of a radiance image, or None if there is no such image or file."""
    match = _RADIANCE_STEM_PATTERN.fullmatch(image_path.stem)
    if not match:
        return None
    xml_path = image_path.with_name(f"{match['product']}_metadata{match['clip'] or ''}.xml")
    if not xml_path.is_file():
        return None
    elements = read_xml(xml_path).findall(".//{*}bandSpecificMetadata")
    sensor = SUPERDOVE if len(elements) == len(SUPERDOVE.band_names) else PLANETSCOPE
    assets = {}
    try:
        for element in elements:
            band_name = sensor.band_names[f"B{int(element.findtext('{*}bandNumber', '')):02}"]
            scale = float(element.findtext("{*}reflectanceCoefficient", ""))
            assets[band_name] = AssetMetadata(image_path.name, Units(scale, 0.0, "product XML"), 0)
    except (ValueError, LookupError):
        raise create_corrupt_file_error(
            xml_path, "its reflectance coefficients are missing or invalid"
        ) from None
    return SceneMetadata(assets, None, sensor)
