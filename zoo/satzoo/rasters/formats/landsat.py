"""The MTL metadata file of Landsat 4 to 9 products, in its text, JSON and XML forms."""

import json
import math
import re
from collections.abc import Mapping

from satzoo.rasters.formats.archive import Directory
from satzoo.rasters.formats.metadata import AssetMetadata, SceneMetadata, parse_xml
from satzoo.rasters.gdal import create_corrupt_file_error
from satzoo.rasters.listing import MTL_NAME_PATTERN
from satzoo.rasters.sensors import LANDSAT_SENSORS, identify_sensor
from satzoo.rasters.units import Units
from satzoo.utils.errors import InputError

PRODUCT_ID_PATTERN = re.compile(r"L[COTE]0\d_L[12][A-Z]{2}_\d{6}_\d{8}_\d{8}_\d\d_[A-Z][A-Z\d]")

# The fields of each group.
MtlGroups = Mapping[str, Mapping[str, str]]


def find_mtl_name(directory: Directory, raster_name: str) -> str | None:
    """Return the name of the MTL file of the product ID in `raster_name`, if `directory` has that file."""
    match = PRODUCT_ID_PATTERN.search(raster_name)
    names = [f"{match[0]}_MTL.{extension}" for extension in ("txt", "json", "xml")] if match else []
    return next(filter(directory.has_file, names), None)


def find_sole_mtl_name(directory: Directory) -> str | None:
    """Return the name of an MTL file if all MTL files in `directory` describe one product."""
    name_by_id = {
        match["product_id"]: name for name in directory.names if (match := MTL_NAME_PATTERN.fullmatch(name))
    }
    return next(iter(name_by_id.values())) if len(name_by_id) == 1 else None


def read_mtl(directory: Directory, name: str) -> SceneMetadata:
    """Return the units of the reflective bands, the cloud cover and the sensor from the MTL file `name`."""
    path = directory.path / name
    content = directory.read_metadata(name)
    try:
        groups = _parse_groups(content, name)
        scene_fields = {key: value for fields in groups.values() for key, value in fields.items()}
        sensor = identify_sensor(scene_fields.get("LANDSAT_PRODUCT_ID") or name)
        if sensor is None or sensor not in LANDSAT_SENSORS:
            raise InputError(
                f"{path} describes no TM, ETM+ or OLI product. Stack the bands and pass --bands."
            )
        # A level 2 product also lists the gains of its level 1 source.
        gains = groups.get("LEVEL2_SURFACE_REFLECTANCE_PARAMETERS")
        divisor = 1.0 if gains else compute_sun_factor(float(scene_fields["SUN_ELEVATION"]), path)
        gains = gains or scene_fields
        assets = {}
        for code, band_name in sensor.band_names.items():
            number = int(code.removeprefix("B"))
            if scale := gains.get(f"REFLECTANCE_MULT_BAND_{number}"):
                offset = float(gains[f"REFLECTANCE_ADD_BAND_{number}"])
                assets[band_name] = AssetMetadata(
                    "", Units(float(scale) / divisor, offset / divisor, "MTL file"), 0
                )
        cloud_cover = float(scene_fields.get("CLOUD_COVER", -1))  # -1 means that it was not computed.
        if not assets or not all(asset.units and 0 < asset.units.scale < 1 for asset in assets.values()):
            raise ValueError("invalid gains")
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise create_corrupt_file_error(
            path, "its reflectance gains or sun elevation are missing or invalid"
        ) from None
    return SceneMetadata(assets, cloud_cover if cloud_cover >= 0 else None, sensor)


def compute_sun_factor(sun_elevation: float, source: object) -> float:
    """Return the sine of `sun_elevation` in degrees: level 1 reflectance gains are divided by it."""
    if not 0 < sun_elevation <= 90:
        raise InputError(
            f"{source} states a sun elevation of {sun_elevation:g} degrees, so it has no reflectance."
        )
    return math.sin(math.radians(sun_elevation))


def _parse_groups(content: bytes, name: str) -> MtlGroups:
    if name.lower().endswith(".json"):
        return dict(json.loads(content)["LANDSAT_METADATA_FILE"])
    if name.lower().endswith(".xml"):
        return {
            group.tag: {field.tag: field.text or "" for field in group} for group in parse_xml(content, name)
        }
    groups: dict[str, dict[str, str]] = {}
    fields: dict[str, str] = {}
    for line in content.decode().splitlines():
        key, _, value = (part.strip().strip('"') for part in line.partition("="))
        if key == "GROUP":
            fields = groups.setdefault(value, {})
        else:
            fields[key] = value
    return groups
