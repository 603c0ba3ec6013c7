"""Canonical band names. This module imports no raster library, so models can use it."""

import re
from collections.abc import Sequence

from satzoo.utils.errors import InputError

# Ordered by the zero-based band IDs of a Sentinel-2 product. The values are Earth Search's asset keys.
SENTINEL2_BANDS = {
    "B01": "coastal",
    "B02": "blue",
    "B03": "green",
    "B04": "red",
    "B05": "rededge1",
    "B06": "rededge2",
    "B07": "rededge3",
    "B08": "nir",
    "B8A": "nir08",
    "B09": "nir09",
    "B10": "cirrus",
    "B11": "swir16",
    "B12": "swir22",
}
L1C_ORDER = tuple(SENTINEL2_BANDS.values())
L2A_ORDER = tuple(name for name in L1C_ORDER if name != "cirrus")
WAVELENGTHS_NM = dict(
    zip(L1C_ORDER, (443, 490, 560, 665, 705, 740, 783, 842, 865, 945, 1375, 1610, 2190), strict=True)
)
REFLECTIVE_BAND_NAMES = (*L1C_ORDER, "green05", "yellow", "pan")
THERMAL_BAND_NAMES = ("lwir", "lwir11", "lwir12")
BAND_NAMES = (*REFLECTIVE_BAND_NAMES, *THERMAL_BAND_NAMES)

_NAME_BY_SPELLING = {
    **{name: name for name in BAND_NAMES},
    "coastalblue": "coastal",
    "coastalaerosol": "coastal",
    "greeni": "green05",
    "nearinfrared": "nir",
    "panchromatic": "pan",
    "swir1": "swir16",
    "swir2": "swir22",
}
# GDAL's Sentinel-2 driver writes "B4, central wavelength 665 nm". Earth Engine writes "SR_B4" and "ST_B10".
_BAND_CODE_PATTERN = re.compile(r"(?:S[RT])?B0?(8A|[1-9]\d?)(?:,CENTRALWAVELENGTH.*)?")

BandNames = tuple[str | None, ...]


def parse_band_code(label: str | None) -> str | None:
    """Return the band number in `label` as a code such as `B04` or `B8A`, or None if it has no number."""
    match = _BAND_CODE_PATTERN.fullmatch(_remove_separators(label).upper())
    return f"B{match[1]:0>2}" if match else None


def parse_band_name(label: str | None) -> str | None:
    """Return the canonical name that `label` spells. A band number returns None: it depends on the sensor."""
    return _NAME_BY_SPELLING.get(_remove_separators(label).lower())


def normalize_band_name(label: str | None) -> str | None:
    """Return the canonical name of a band that a user or a model requests.

    Args:
        label: A band name or a Sentinel-2 band number, in any letter case.

    Returns:
        The canonical name, or None if `label` identifies no band.

    Example:
        >>> normalize_band_name("B8"), normalize_band_name("Near-Infrared")
        ('nir', 'nir')
    """
    code = None if is_landsat_level2_label(label) else parse_band_code(label)
    return parse_band_name(label) or SENTINEL2_BANDS.get(code or "")


def is_landsat_level2_label(label: str | None) -> bool:
    """Return whether `label` is a Landsat level 2 band number, such as `SR_B4` or `ST_B10`."""
    return parse_band_code(label) is not None and _remove_separators(label).upper().startswith("S")


def find_band_indexes(names: BandNames, requested: Sequence[str | None], source: object) -> tuple[int, ...]:
    """Return the index in `names` of each requested band. A request of None is matched by position."""
    requested_names = [normalize_band_name(label) or label for label in requested]
    if not all(requested_names) and len(names) != len(requested):
        raise InputError(
            f"{source} has {len(names)} band(s), but {len(requested)} unnamed bands are required, matched by "
            "position. Use a file with the same bands in the same order; --bands cannot select a subset."
        )
    if missing_names := [name for name in requested_names if name and name not in names]:
        actual = format_band_names(names) if any(names) else f"{len(names)} unnamed band(s)"
        expected = format_band_names(requested_names)
        advice = (
            f"Name the bands in file order with --bands, such as --bands {expected}."
            if len(names) >= len(requested)
            else f"{len(requested)} bands are required ({expected}); --bands can only name existing bands."
        )
        raise InputError(
            f"{source} has no band named {' or '.join(missing_names)}: it has {actual}. {advice}"
        )
    for name in filter(None, requested_names):
        if names.count(name) > 1:
            raise InputError(
                f"{source} has several bands named {name}. Name them in file order with --bands."
            )
    return tuple(names.index(name) if name else index for index, name in enumerate(requested_names))


def format_band_names(names: Sequence[str | None]) -> str:
    """Join `names` with commas, with `unnamed` for None."""
    return ",".join(name or "unnamed" for name in names)


def _remove_separators(label: str | None) -> str:
    return re.sub(r"[\s_-]", "", label or "")
