"""A scene whose bands are all in one file."""

import re
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from satzoo.rasters.band_inference import (
    get_order_candidates,
    infer_sensor_from_count,
    resolve_sensor,
)
from satzoo.rasters.file import RasterFile
from satzoo.rasters.formats.band_files import get_tagged_cloud_cover, resolve_units, sample_reflectance
from satzoo.rasters.formats.metadata import SceneMetadata
from satzoo.rasters.options import BandListMismatch, ReadOptions
from satzoo.rasters.raster import Band, Raster
from satzoo.rasters.remote.url import Source
from satzoo.rasters.sensors import PLANETSCOPE, SENSOR_BY_KEY, SENSOR_TAG, SENTINEL2, Sensor, identify_sensor
from satzoo.utils.band_names import (
    BandNames,
    format_band_names,
    normalize_band_name,
    parse_band_code,
    parse_band_name,
)
from satzoo.utils.errors import InputError

_CENTER_WINDOW_SIZE = 96
_RGB = ("red", "green", "blue")
_SEN12MS_NAME_PATTERN = re.compile(r"ROIs\d+_[a-z]+_s2_(cloudy_)?\d+_p\d+\.tif")


class _Naming(NamedTuple):
    """Band names, the sensor that defines them, and the reason if a numbering or an order was rejected."""

    names: BandNames
    sensor: Sensor | None
    note: str | None = None


def open_stack(
    source: Source, file: RasterFile, metadata: SceneMetadata | None, options: ReadOptions
) -> Raster:
    """Return the scene in `file`, named and scaled by `options`, the file and the provider's `metadata`."""
    if ColorInterp.palette in file.color_interpretations and not options.allows_palette:
        raise InputError(
            f"{file.path} is a palette image: its values are class or color indexes, not brightness. "
            "If it is imagery, expand it with `gdal_translate -expand rgb`."
        )
    user_labels = None if options.bands is None else _assign_alpha_bands(file, options.bands)
    indexes = [index for index in file.dataset.indexes if index not in file.alpha_indexes]
    stated_sensor = (metadata.sensor if metadata else None) or _get_tagged_sensor(file, len(indexes))
    sensor = stated_sensor or identify_sensor(file.path.name, len(indexes))
    if user_labels is None:
        labels = _get_labels(file, indexes)
        names, sensor, note = _infer_band_names(file, indexes, labels, sensor, stated_sensor is not None)
    else:
        labels, note = list(user_labels), None
        sensor = sensor or (SENTINEL2 if any(map(parse_band_code, labels)) else None)
        names = tuple(map(sensor.get_band_name if sensor else normalize_band_name, labels))
    bands = [
        Band(file, index, name, label, resolve_units(file, index, name, metadata, options))
        for index, name, label in zip(indexes, names, labels, strict=True)
    ]
    cloud_cover = metadata.cloud_cover if metadata else None
    return Raster(
        source, bands, get_tagged_cloud_cover(file) if cloud_cover is None else cloud_cover, sensor, note
    )


def _assign_alpha_bands(file: RasterFile, labels: Sequence[str]) -> Sequence[str]:
    """Return the `--bands` labels of the non-alpha bands. A list of all bands defines the alpha bands."""
    if len(labels) == file.dataset.count:
        file.alpha_indexes = [
            index for index, label in enumerate(labels, 1) if index > 1 and label.lower() == "alpha"
        ]
        return [label for index, label in enumerate(labels, 1) if index not in file.alpha_indexes]
    band_count = file.dataset.count - len(file.alpha_indexes)
    if len(labels) != band_count:
        raise BandListMismatch(
            f"{file.path} has {band_count} band(s), but --bands names {len(labels)} ({','.join(labels)}). "
            "Name every band in file order, with - for an unnamed band."
        )
    return labels


def _get_tagged_sensor(file: RasterFile, band_count: int) -> Sensor | None:
    tags = file.dataset.tags()
    # Planet records the atmospheric correction of a surface reflectance image in this tag.
    if '"atmospheric_correction"' in tags.get("TIFFTAG_IMAGEDESCRIPTION", ""):
        return identify_sensor(PLANETSCOPE.name, band_count)
    return SENSOR_BY_KEY.get(tags.get(SENSOR_TAG, ""))


def _get_labels(file: RasterFile, indexes: Sequence[int]) -> list[str | None]:
    """Return the band descriptions. Image data in an RGB file's alpha band is near infrared, as in NAIP."""
    labels = [file.labels[index - 1] for index in indexes]
    if _get_colors(file, indexes) == [*_RGB, "alpha"] and not any(labels):
        return [*_RGB, "nir"]
    return labels


def _get_colors(file: RasterFile, indexes: Sequence[int]) -> list[str]:
    return [file.color_interpretations[index - 1].name for index in indexes]


def _read_center_window(file: RasterFile, indexes: Sequence[int]) -> np.ndarray:
    grid = file.grid
    height, width = min(grid.height, _CENTER_WINDOW_SIZE), min(grid.width, _CENTER_WINDOW_SIZE)
    return file.read(
        indexes, Window((grid.width - width) // 2, (grid.height - height) // 2, width, height), grid
    )


def _infer_band_names(
    file: RasterFile,
    indexes: Sequence[int],
    labels: Sequence[str | None],
    sensor: Sensor | None,
    is_sensor_stated: bool,
) -> _Naming:
    """Name bands by their descriptions, else by a conventional order, else by their color interpretation."""

    @cache
    def read_sample() -> np.ndarray:
        return sample_reflectance([(file, index, file.labels[index - 1]) for index in indexes])

    colors = [color if color in _RGB else None for color in _get_colors(file, indexes)]
    if any(map(parse_band_code, labels)) and not is_sensor_stated:
        sensor = resolve_sensor(sensor, labels, file.grid, read_sample)
        if sensor is None and [*map(normalize_band_name, labels)] == colors:
            sensor = SENTINEL2
        if sensor is None:
            note = (
                f"The band numbers {format_band_names(labels)} differ in meaning between sensors, and "
                "the file name, pixel size and pixel values identify no sensor."
            )
            return _Naming(tuple(map(parse_band_name, labels)), None, note)
    names = tuple(map(sensor.get_band_name if sensor else parse_band_name, labels))
    candidates = get_order_candidates(len(indexes), sensor)
    if not any(names) and candidates:
        is_documented = SENSOR_TAG in file.dataset.tags() or _SEN12MS_NAME_PATTERN.fullmatch(file.path.name)
        if is_documented:
            order_sensor: Sensor | None = candidates[0]
        else:
            order_sensor = infer_sensor_from_count(sensor, read_sample(), _read_center_window(file, indexes))
        if order_sensor is None:
            order = format_band_names(candidates[0].get_stack_order(len(indexes)) or ())
            return _Naming(
                names, None, f"The pixel values contradict the {candidates[0].name} band order ({order})."
            )
        return _Naming(order_sensor.get_stack_order(len(indexes)) or names, order_sensor)
    # GDAL tags any three 8-bit bands as red, green and blue, so colors apply only if no label disagrees.
    pairs = list(zip(names, colors, strict=True))
    if not any(name and name != color and (color or name in colors) for name, color in pairs):
        names = tuple(name or color for name, color in pairs)
    return _Naming(names, sensor)
