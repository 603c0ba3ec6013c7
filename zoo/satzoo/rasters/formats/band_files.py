"""A scene with one file per band."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np

from satzoo.rasters.band_inference import resolve_sensor
from satzoo.rasters.file import RasterFile
from satzoo.rasters.formats.archive import Directory
from satzoo.rasters.formats.metadata import AssetMetadata, SceneMetadata
from satzoo.rasters.grid import PIXEL_TOLERANCE, Grid, compute_pixel_mapping
from satzoo.rasters.options import BandListMismatch, ReadOptions
from satzoo.rasters.raster import Band, Raster
from satzoo.rasters.remote.url import Source
from satzoo.rasters.sensors import (
    COPERNICUS_BROWSER_PATTERN,
    ESA_FILENAME_PATTERN,
    SENTINEL2,
    Sensor,
    find_encoding,
    identify_sensor,
)
from satzoo.rasters.units import Units
from satzoo.utils.band_names import (
    L1C_ORDER,
    REFLECTIVE_BAND_NAMES,
    format_band_names,
    normalize_band_name,
    parse_band_code,
    parse_band_name,
)
from satzoo.utils.errors import InputError

_CLOUD_COVER_TAGS = ("CLOUD_COVERAGE_ASSESSMENT", "CLOUDY_PIXEL_PERCENTAGE", "CLOUD_COVER", "CLOUD_COVERAGE")


def select_band_names(
    available: Collection[str], options: ReadOptions, source: Source, sensor: Sensor | None = None
) -> list[str]:
    """Return the bands to read. Band files have names but no order, so `--bands` selects and orders them.

    Thermal bands are no reflectance, and a panchromatic band would double the resolution: both are omitted.
    """
    available_names = [name for name in L1C_ORDER if name in available]
    if options.bands is None:
        return available_names
    get_band_name = sensor.get_band_name if sensor else normalize_band_name
    names = [get_band_name(label.rpartition("=")[2]) or label for label in options.bands]
    if missing_names := [name for name in names if name not in available]:
        raise BandListMismatch(
            f"{source} has no file for band {missing_names[0]!r} of --bands. "
            f"It has {format_band_names(available_names)}."
        )
    return names


def open_labeled_files(
    source: Source,
    directory: Directory,
    name_by_label: Mapping[str, str],
    metadata: SceneMetadata | None,
    options: ReadOptions,
) -> Raster:
    """Open the band files of `directory` whose names contain the band names or numbers `name_by_label`."""
    sensor = (metadata.sensor if metadata else None) or identify_sensor(next(iter(name_by_label.values())))
    user_names = _parse_band_assignments(options)
    if sensor is None:
        sensor = identify_sensor(directory.path.absolute().name)
        if not user_names and any(map(parse_band_code, name_by_label)):
            sensor = _infer_sensor(source, directory, name_by_label, options, sensor)
    file_name_by_band = {}
    for label, file_name in name_by_label.items():
        default_name = sensor.get_band_name(label) if sensor else parse_band_name(label)
        if band_name := user_names.get(parse_band_code(label) or "", default_name):
            file_name_by_band[band_name] = file_name
    band_names = select_band_names(file_name_by_band, options, source, sensor)
    if not band_names:
        raise InputError(
            f"{source} has no file of a known reflective band. Name one with --bands, such as B4=red."
        )
    files = [(name, directory.open_raster_file(file_name_by_band[name])) for name in band_names]
    return open_band_files(source, files, metadata, options, sensor)


def open_band_files(
    source: Source,
    files: Sequence[tuple[str, RasterFile]],
    metadata: SceneMetadata | None,
    options: ReadOptions,
    sensor: Sensor | None,
) -> Raster:
    """Return the scene of `files`, which are pairs of a band name and a single-band file."""
    bands = [create_band(file, name, metadata, options) for name, file in files]
    cloud_cover = metadata.cloud_cover if metadata else get_tagged_cloud_cover(bands[0].file)
    raster = Raster(source, bands, cloud_cover, sensor)
    _validate_band_files(raster, source)
    return raster


def create_band(file: RasterFile, name: str, metadata: SceneMetadata | None, options: ReadOptions) -> Band:
    """Return the band `name` that the single-band `file` stores."""
    if file.dataset.count == 2 and COPERNICUS_BROWSER_PATTERN.search(file.path.name):
        file.alpha_indexes = [2]  # The optional `dataMask` band.
    if (band_count := file.dataset.count - len(file.alpha_indexes)) != 1:
        raise InputError(
            f"{file.path} is named like a single band, but has {band_count}. Open it alone, or rename it."
        )
    # The offset of ESA's digital numbers depends on the processing baseline, which the file does not state.
    is_esa_file = ESA_FILENAME_PATTERN.search(file.path.name) or file.path.suffix.lower() == ".jp2"
    units = resolve_units(file, 1, name, metadata, options)
    if file.dtype == np.uint16 and is_esa_file:
        if units.has_uncertain_offset and file.get_units(1).is_assumed:
            raise InputError(
                f"{file.path} is a Sentinel-2 band file without its product XML or STAC item. Put one in its "
                "directory, or pass --offset: -0.1 for processing baseline 04.00 and later, otherwise 0."
            )
        file.nodata = file.nodata or 0.0
    return Band(file, 1, name, name, units)


def resolve_units(
    file: RasterFile, index: int, name: str | None, metadata: SceneMetadata | None, options: ReadOptions
) -> Units:
    """Return the units of band `index`. Precedence: `options`, the file, `metadata`, the provider's encoding.

    If `file` declares no nodata value, it receives the provider's.
    """
    asset = metadata.assets.get(name or "") if metadata else None
    encoding = find_encoding(file.path.name, file.labels[index - 1], file.dtype)
    # A preview image carries the name of its product, but not its encoding.
    is_preview = file.dtype == np.uint8 and file.color_interpretations[0].name == "red"
    if name not in REFLECTIVE_BAND_NAMES or is_preview:
        return file.get_units(index).apply_options(options)
    if encoding and not (asset and asset.units):
        units = Units(encoding.scale, encoding.offset, encoding.provider) if encoding.scale else None
        asset = AssetMetadata("", units, encoding.nodata)
    if asset:
        file.apply_metadata(asset)
    units = file.get_units(index)
    if encoding and units.is_assumed and options.scale is None:
        raise InputError(
            f"{file.path} is a {encoding.provider} file whose scale differs between scenes. Put its "
            f"{encoding.metadata_file} in the same directory, or pass --scale and --offset."
        )
    return units.apply_options(options)


def sample_reflectance(layers: Sequence[tuple[RasterFile, int, str | None]]) -> np.ndarray:
    """Return approximate reflectance [C, pixel_count] of unnamed (file, band index, label) triples."""
    bands = []
    for file, index, label in layers:
        units, encoding = file.get_units(index), find_encoding(file.path.name, label, file.dtype)
        if units.is_assumed and encoding and encoding.scale:
            units = Units(encoding.scale, encoding.offset, encoding.provider)
        bands.append(Band(file, index, None, label, units))
    raster = Raster(layers[0][0].path, bands)
    _validate_band_files(raster, raster.path.parent if isinstance(raster.path, Path) else raster.path)
    reflectance: np.ndarray = raster.sample_digital_numbers().T * np.array(raster.scales) + raster.offsets
    return reflectance.T


def get_tagged_cloud_cover(file: RasterFile) -> float | None:
    """Return the cloud cover in percent from the tags of `file`, or None if they do not state it."""
    for key, value in file.dataset.tags().items():
        if key.upper() in _CLOUD_COVER_TAGS and re.fullmatch(r"\d+(\.\d*)?", value):
            return float(value)
    return None


def _parse_band_assignments(options: ReadOptions) -> dict[str, str]:
    """Return the band name of each band code that `--bands` assigns as in `B3=red`."""
    assignments = {}
    for entry in options.bands or ():
        number, separator, label = entry.partition("=")
        if separator:
            code, name = parse_band_code(number), parse_band_name(label)
            if not (code and name):
                raise InputError(
                    f"--bands entry {entry!r} must be a band number and a band name, such as B3=red."
                )
            assignments[code] = name
    return assignments


def _infer_sensor(
    source: Source,
    directory: Directory,
    name_by_label: Mapping[str, str],
    options: ReadOptions,
    named_sensor: Sensor | None,
) -> Sensor:
    files = {label: directory.open_raster_file(name) for label, name in name_by_label.items()}
    try:
        grid = max((file.grid for file in files.values()), key=lambda grid: grid.width)
        layers = [(file, 1, label) for label, file in files.items()]
        sensor = resolve_sensor(named_sensor, [*files], grid, lambda: sample_reflectance(layers))
    finally:
        for file in files.values():
            file.close()
    if sensor is None and any(map(parse_band_code, options.bands or ())):
        return SENTINEL2  # Band numbers in --bands are Sentinel-2's by default.
    if sensor is None:
        raise InputError(
            f"{source}: the band numbers {','.join(files)} differ in meaning between sensors, and the "
            "file names, pixel size and pixel values identify no sensor. Name them with --bands, such as "
            "--bands B3=red,B2=green,B1=blue."
        )
    return sensor


def _validate_band_files(raster: Raster, source: Source) -> None:
    for file in raster.files if len(raster.files) > 1 else ():
        if (file.dtype, repr(file.nodata)) != (raster.dtype, repr(raster.nodata)):
            raise InputError(
                f"{file.path} is {file.dtype} with nodata {file.nodata}, but another band of {source} is "
                f"{raster.dtype} with nodata {raster.nodata}. Use one data type and nodata value."
            )
        if not _has_same_footprint(file.grid, raster.grid):
            raise InputError(f"{file.path} does not have the same footprint as the other bands of {source}.")


def _has_same_footprint(band_grid: Grid, scene_grid: Grid) -> bool:
    """The edges of a coarser band may be off by a fraction of its pixel, as in any crop of a scene."""
    if band_grid.crs != scene_grid.crs or band_grid.gcps != scene_grid.gcps:
        return False
    mapping = compute_pixel_mapping(band_grid, scene_grid)
    corners = mapping @ [[0, scene_grid.width, 0], [0, 0, scene_grid.height], [1, 1, 1]]
    error = np.abs(corners[:2] - [[0, band_grid.width, 0], [0, 0, band_grid.height]]).max()
    return bool(error < (1 if mapping[0, 0] < 0.99 else PIXEL_TOLERANCE))
