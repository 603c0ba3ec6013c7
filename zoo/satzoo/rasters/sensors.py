"""The table of sensors, and the documented encodings of their products."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache

import numpy as np

from satzoo.rasters.units import FULL_RANGE_SCALE, LANDSAT_OFFSET, LANDSAT_SCALE, SENTINEL2_SCALE
from satzoo.utils.band_names import L1C_ORDER, L2A_ORDER, SENTINEL2_BANDS, parse_band_code, parse_band_name

# Records the sensor in an output whose band descriptions are numbers or are absent.
SENSOR_TAG = "SATZOO_SENSOR"
ESA_FILENAME_PATTERN = re.compile(r"T\d\d[A-Z]{3}_\d{8}T\d{6}(?=_B)", re.IGNORECASE)
# The date range and the collection with which Copernicus Browser starts each file name.
COPERNICUS_BROWSER_PATTERN = re.compile(
    r"\d{4}-\d\d-\d\d.\d\d.\d\d_(Sentinel-2|Landsat)|(Sentinel-2|Landsat).*_\(Raw\)", re.IGNORECASE
)


@dataclass(frozen=True, eq=False)
class Sensor:
    """The band layout of one sensor.

    Attributes:
        key: The value of `SENSOR_TAG`.
        name: The name in messages.
        name_pattern: A regular expression for file names, product IDs and platform names of this sensor.
        band_names: The canonical name of each band code.
        pixel_sizes: The native pixel sizes in meters.
        stack_orders: The conventional orders of unnamed bands, one for each band count.
        aliases: Canonical names of the provider's labels, where they differ from the general spelling.
        panchromatic_range: The bands that the panchromatic band overlaps.
    """

    key: str
    name: str
    name_pattern: str
    band_names: Mapping[str, str]
    pixel_sizes: tuple[float, ...] = ()
    stack_orders: tuple[tuple[str, ...], ...] = ()
    aliases: Mapping[str, str] = field(default_factory=dict)
    panchromatic_range: tuple[str, ...] = ()

    def get_band_name(self, label: str | None) -> str | None:
        """Return the canonical name of the band that this sensor's products label `label`."""
        alias = self.aliases.get(re.sub(r"[\s_-]", "", label or "").lower())
        return alias or parse_band_name(label) or self.band_names.get(parse_band_code(label) or "")

    def get_stack_order(self, band_count: int) -> tuple[str, ...] | None:
        """Return the conventional order of `band_count` unnamed bands, or None if there is none."""
        return next((order for order in self.stack_orders if len(order) == band_count), None)


def _number_bands(*names: str) -> dict[str, str]:
    return {f"B{number:02}": name for number, name in enumerate(names, 1)}


def _move_nir08_last(order: tuple[str, ...]) -> tuple[str, ...]:
    return (*(name for name in order if name != "nir08"), "nir08")


_BGRN = ("blue", "green", "red", "nir")
_OLI_ORDER = ("coastal", *_BGRN, "swir16", "swir22", "pan", "cirrus", "lwir11", "lwir12")
_TM_ORDER = (*_BGRN, "swir16", "lwir", "swir22", "pan")
_SUPERDOVE_ORDER = ("coastal", "blue", "green05", "green", "yellow", "red", "rededge1", "nir")
# STAC catalogs call Landsat's only near-infrared band `nir08`.
_LANDSAT_ALIASES = {"nir08": "nir", "nirnarrow": "nir"}

SENTINEL2 = Sensor(
    "sentinel-2",
    "Sentinel-2",
    r"S2[A-D]?[_.-]|T\d\d[A-Z]{3}_\d{8}T\d{6}|Sentinel[-_ ]?2|HLS[._]?S30",
    SENTINEL2_BANDS,
    pixel_sizes=(10, 20, 60),
    stack_orders=(L1C_ORDER, L2A_ORDER),
)
# EuroSAT, and any stack of band files in alphabetical order.
SENTINEL2_B8A_LAST = replace(
    SENTINEL2, key="sentinel-2-b8a-last", stack_orders=tuple(map(_move_nir08_last, SENTINEL2.stack_orders))
)
LANDSAT_OLI = Sensor(
    "landsat-oli",
    "Landsat 8/9 OLI",
    r"L[CO]0[89](?!\d)|L[CO][89]\d{13}|L[89]_|Landsat[-_ ]?[89](?!\d)|HLS[._]?L30",
    _number_bands(*_OLI_ORDER),
    pixel_sizes=(15, 30),
    stack_orders=(_OLI_ORDER, _OLI_ORDER[:7]),
    aliases=_LANDSAT_ALIASES,
    panchromatic_range=("green", "red"),
)
LANDSAT_TM = Sensor(  # Also ETM+, which adds the panchromatic band.
    "landsat-tm",
    "Landsat 4-7 TM/ETM+",
    r"L[TE]0[457](?!\d)|L[TE][457]\d{13}|Landsat[-_ ]?[457](?!\d)",
    _number_bands(*_TM_ORDER),
    pixel_sizes=(15, 30),
    stack_orders=(_TM_ORDER[:7], (*_BGRN, "swir16", "swir22")),
    aliases=_LANDSAT_ALIASES,
    panchromatic_range=("green", "red", "nir"),
)
# MSS band numbers differ between missions. The empty table prevents reading them as another sensor's.
LANDSAT_MSS = Sensor("landsat-mss", "Landsat MSS", r"LM0[1-5]_", {})
PLANETSCOPE = Sensor(
    "planetscope",
    "PlanetScope",
    r"AnalyticMS|BGRN_|Planet[-_ ]?Scope|PSScene",
    _number_bands(*_BGRN),
    pixel_sizes=(3, 3.125),
    stack_orders=(_BGRN,),
)
SUPERDOVE = Sensor(  # PlanetScope with eight bands.
    "planetscope-8b",
    "PlanetScope SuperDove",
    PLANETSCOPE.name_pattern + "|SuperDove",
    _number_bands(*_SUPERDOVE_ORDER),
    pixel_sizes=PLANETSCOPE.pixel_sizes,
    stack_orders=(_SUPERDOVE_ORDER,),
    aliases={"rededge": "rededge1", "greenii": "green"},
)
NAIP = Sensor(
    "naip",
    "NAIP",
    r"m_\d{7}_[ns][ew]_\d\d_|NAIP",
    _number_bands("red", "green", "blue", "nir"),
    stack_orders=(("red", "green", "blue", "nir"),),
    aliases={"r": "red", "g": "green", "b": "blue", "n": "nir"},  # Earth Engine's labels.
)
SENSORS = (SENTINEL2, LANDSAT_OLI, LANDSAT_TM, LANDSAT_MSS, PLANETSCOPE, SUPERDOVE, NAIP)
SENSOR_BY_KEY = {sensor.key: sensor for sensor in (*SENSORS, SENTINEL2_B8A_LAST)}
LANDSAT_SENSORS = (LANDSAT_OLI, LANDSAT_TM)


def identify_sensor(text: str, band_count: int = 0) -> Sensor | None:
    """Return the sensor that a file name, product ID or platform name identifies.

    `band_count` distinguishes the two PlanetScope layouts. The result is None if `text` matches no sensor or
    several.
    """
    excluded_sensor = PLANETSCOPE if band_count == len(_SUPERDOVE_ORDER) else SUPERDOVE
    matches = [
        sensor
        for sensor in SENSORS
        if sensor is not excluded_sensor
        and re.search(rf"(?<![a-z0-9])({sensor.name_pattern})", text, re.IGNORECASE)
    ]
    return matches[0] if len(matches) == 1 else None


@dataclass(frozen=True)
class Encoding:
    """How a provider stores reflectance in files that have no scale or offset metadata.

    Attributes:
        provider: The source of the units, as `satzoo data info` reports it.
        name_pattern: A regular expression for the file name or the band description.
        dtypes: The provider's data types. A file of another type has been converted since.
        scale: The scale, or None if it differs between scenes and `metadata_file` states it.
        offset: The offset.
        nodata: The provider's nodata value.
        metadata_file: A description of the file that states the scale of one scene.
    """

    provider: str
    name_pattern: str
    dtypes: tuple[str, ...]
    scale: float | None
    offset: float = 0.0
    nodata: float | None = 0.0
    metadata_file: str = ""


_UINT16_OR_WIDER = ("uint16", "int32", "uint32")
ENCODINGS = (
    Encoding("Copernicus", COPERNICUS_BROWSER_PATTERN.pattern, ("uint16",), FULL_RANGE_SCALE, nodata=None),
    Encoding(
        "Landsat L2", r"L[COTE]0\d_L2S[PR]_|(?<![a-z])SR_B\d", _UINT16_OR_WIDER, LANDSAT_SCALE, LANDSAT_OFFSET
    ),
    Encoding(
        "Landsat L1",
        r"L[COTE]0\d_L1(TP|GT|GS)_",
        ("uint8", *_UINT16_OR_WIDER),
        None,
        metadata_file="MTL file",
    ),
    Encoding("HLS", r"HLS[._]?[LS]30", ("int16",), SENTINEL2_SCALE, nodata=-9999.0),
    Encoding("PlanetScope", r"(AnalyticMS|BGRN)(_8b)?_(SR|.*toar)", ("uint16",), SENTINEL2_SCALE),
    Encoding(
        "PlanetScope", r"_AnalyticMS|_BGRN_Analytic", ("uint16",), None, metadata_file="metadata XML file"
    ),
)


def find_encoding(file_name: str, label: str | None, dtype: np.dtype) -> Encoding | None:
    """Return the first encoding that matches a band's file name or description, and its data type."""
    indexes = _match_encodings(file_name) + _match_encodings(label or "")
    return next(
        (ENCODINGS[index] for index in sorted(indexes) if dtype.name in ENCODINGS[index].dtypes), None
    )


@lru_cache(maxsize=256)  # The bands of a file share its name, and the files of a dataset share their labels.
def _match_encodings(text: str) -> tuple[int, ...]:
    """Return the indexes of the `ENCODINGS` whose pattern occurs in `text`."""
    return tuple(
        index
        for index, encoding in enumerate(ENCODINGS)
        if re.search(encoding.name_pattern, text, re.IGNORECASE)
    )
