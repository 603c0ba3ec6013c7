"""Reading the bands of a scene in their own units: reflectance, other quantities and class indices."""

from collections.abc import Sequence

import numpy as np
from rasterio.windows import Window

from satzoo.bands import DECIBEL, LINEAR_BACKSCATTER, UNKNOWN_UNIT, BandSpec, get_band_names, normalize_unit
from satzoo.rasters import Pixels, Raster, ReadOptions, Source, open_raster
from satzoo.rasters.options import PaletteReadOptions
from satzoo.rasters.raster import Band
from satzoo.rasters.unit_check import CONVENTIONAL_FILL_VALUES, MIN_SAMPLE_PIXELS
from satzoo.rasters.units import Units, compute_valid_mask, to_reflectance
from satzoo.utils.band_names import find_band_indexes, parse_band_code
from satzoo.utils.errors import InputError

RADAR_UNITS = (DECIBEL, LINEAR_BACKSCATTER)
MAX_MAGNITUDE = 1e30  # Larger values are undeclared fill, such as the minimum of float32.


class BandReader:
    """Reads `bands` from an open scene.

    Args:
        scene: The scene, from `open_scene`.
        bands: The bands to read, in order.
        is_input: Whether the values go into a model, which accepts only the classes that it knows.
    """

    def __init__(self, scene: Raster, bands: Sequence[BandSpec], is_input: bool = True) -> None:
        self.scene, self.bands, self.is_input = scene, bands, is_input
        self.indexes = find_spec_indexes(scene, bands)
        for band, index in zip(bands, self.indexes, strict=True):
            has_physical_unit = not (band.is_reflectance or band.is_class_map or band.unit == UNKNOWN_UNIT)
            if has_physical_unit and (unit := get_declared_unit(scene.bands[index])) not in (None, band.unit):
                raise InputError(f"{scene.path} has the unit {unit}, but {band} is required. Convert it.")

    def read(self, window: Window) -> Pixels:
        """Return the values [H, W, len(bands)] of `window`, and where all of them are valid."""
        is_reflectance = np.array([band.is_reflectance for band in self.bands])
        if is_reflectance.all():
            return self.scene.read(window, self.indexes)
        values = np.empty((window.height, window.width, len(self.bands)), np.float32)
        valid = np.ones(values.shape[:2], bool)
        if is_reflectance.any():
            reflectance_indexes = np.compress(is_reflectance, self.indexes).tolist()
            values[..., is_reflectance], valid = self.scene.read(window, reflectance_indexes)
        for channel in np.flatnonzero(~is_reflectance).tolist():
            values[..., channel], band_valid = self._read_quantity(window, channel)
            valid &= band_valid
        values[~valid] = 0
        return Pixels(values, valid)

    def _read_quantity(self, window: Window, channel: int) -> tuple[np.ndarray, np.ndarray]:
        scene, band, index = self.scene, self.bands[channel], self.indexes[channel]
        numbers = scene.read_digital_numbers(window, [index])
        valid = compute_valid_mask(numbers, scene.nodata) & ~np.isin(numbers[0], CONVENTIONAL_FILL_VALUES)
        if (stored_mask := scene.read_mask(window)) is not None:
            valid &= stored_mask
        if band.unit in RADAR_UNITS:  # Zero is also a class, or sea level, so only a swath has zero fill.
            valid &= ~scene.validity.find_undeclared_fill(window)
        units = get_stated_units(scene.bands[index]) or Units(1, 0, "data type")
        values = to_reflectance(numbers, [units], valid)[..., 0]
        valid &= np.abs(values) < MAX_MAGNITUDE
        self._validate_values(values[valid], band)
        return values, valid

    def _validate_values(self, values: np.ndarray, band: BandSpec) -> None:
        if band.classes and self.is_input and not (is_known := np.isin(values, band.classes)).all():
            raise InputError(
                f"{self.scene.path} contains the class {values[~is_known][0]:g}, but {band} has "
                f"classes={list(band.classes)}. Reclassify it, declare it as nodata, or train with it."
            )
        if band.unit in RADAR_UNITS and (unit := infer_radar_unit(values)) not in (None, band.unit):
            raise InputError(
                f"{self.scene.path} has {unit} backscatter, but {band} is required. "
                "Convert it: dB = 10 * log10(linear)."
            )


def open_scene(path: str | Source, bands: Sequence[BandSpec], options: ReadOptions) -> Raster:
    """Open the scene at `path`. It may be a palette image if one of `bands` is a class map."""
    has_class_map = any(band.is_class_map for band in bands)
    return open_raster(path, PaletteReadOptions(**vars(options)) if has_class_map else options)


def find_spec_indexes(scene: Raster, bands: Sequence[BandSpec]) -> tuple[int, ...]:
    """Return the index of each of `bands` in `scene`, by name or by description.

    An unlabeled file with the same band count is matched by position. Several reflectance bands are not,
    because providers differ in their order.
    """
    labels = tuple(map(get_band_label, scene.bands))
    are_reflectance = all(band.is_reflectance for band in bands)
    if not any(labels) and len(labels) == len(bands) and (len(bands) == 1 or not are_reflectance):
        return tuple(range(len(bands)))
    label_by_key = {label.lower(): label for label in labels if label}
    names = [name and label_by_key.get(name.lower(), name) for name in get_band_names(bands)]
    if are_reflectance and not {*names} <= {*labels}:
        return scene.find_bands(names)  # Its error explains why band numbers were not recognized.
    return find_band_indexes(labels, names, scene.path)


def get_band_label(band: Band) -> str | None:
    """Return the canonical name of `band`, or else its description unless that is a band number."""
    label = (band.label or "").strip()
    return band.name or (None if label in ("", "-") or parse_band_code(label) else label)


def get_declared_unit(band: Band) -> str | None:
    """Return the GDAL unit type of `band`, if its file has one."""
    return normalize_unit(band.file.dataset.units[band.index - 1])


def get_stated_units(band: Band) -> Units | None:
    """Return the scale and offset in the metadata of `band`. `ReadOptions` applies to reflectance only."""
    units = band.file.get_units(band.index)
    return None if units.is_assumed else units


def infer_radar_unit(values: np.ndarray) -> str | None:
    """Return the unit of the backscatter `values`, or None if they are too few or fit both units."""
    if values.size < MIN_SAMPLE_PIXELS:
        return None
    median = np.median(values)
    if median < -1:
        return DECIBEL
    return LINEAR_BACKSCATTER if values.min() >= 0 and 0 < median < 1 else None
