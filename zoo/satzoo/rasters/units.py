"""Conversion between digital numbers (stored pixel values) and reflectance."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from satzoo.rasters.options import ReadOptions

SENTINEL2_SCALE = 1e-4
SENTINEL2_OFFSET = -0.1
FIRST_BASELINE_WITH_OFFSET = 4.0
LANDSAT_SCALE = 2.75e-5
LANDSAT_OFFSET = -0.2
FULL_RANGE_SCALE = 1 / 65535


class Units(NamedTuple):
    """The encoding of a band: reflectance = digital number * `scale` + `offset`.

    Attributes:
        scale: Reflectance per digital number.
        offset: Reflectance added after scaling.
        source: Where the values come from, such as `file`, `options` or `data type`.
        has_uncertain_scale: Whether no reliable source states `scale`, so that the pixels must confirm it.
        has_uncertain_offset: The same for `offset`.
    """

    scale: float
    offset: float
    source: str
    has_uncertain_scale: bool = False
    has_uncertain_offset: bool = False

    @property
    def is_assumed(self) -> bool:
        """Whether these are the default units of the data type."""
        return self.source == "data type"

    def apply_options(self, options: ReadOptions) -> "Units":
        """Return these units with `options.scale` and `options.offset` substituted where they are set."""
        if options.scale is None and options.offset is None:
            return self
        return Units(
            options.scale or self.scale,
            self.offset if options.offset is None else options.offset,
            "options",
            self.has_uncertain_scale and options.scale is None,
            self.has_uncertain_offset and options.offset is None,
        )


def get_default_units(dtype: np.dtype) -> Units:
    """Return the units of a file without metadata: 1 for floats, 1/255 for 8 bits, otherwise 1/10000."""
    scale = 1.0 if dtype.kind == "f" else 1 / 255 if dtype.itemsize == 1 else SENTINEL2_SCALE
    return Units(scale, 0.0, "data type", has_uncertain_scale=True, has_uncertain_offset=True)


def compute_valid_mask(numbers: np.ndarray, nodata: float | None) -> np.ndarray:
    """Return a mask [H, W] that is true where all bands of `numbers` [C, H, W] are finite and not nodata."""
    valid = np.ones(numbers.shape[1:], bool)
    for band in numbers:
        if band.dtype.kind == "f":
            valid &= np.isfinite(band)
        if nodata is not None:
            valid &= band != nodata
    return valid


def to_reflectance(numbers: np.ndarray, units: Sequence[Units], valid: np.ndarray) -> np.ndarray:
    """Convert digital numbers [C, H, W] to float32 reflectance [H, W, C], with 0 where `valid` is false."""
    reflectance = np.empty((*valid.shape, len(units)), np.float32)
    invalid = None if valid.all() else ~valid
    with np.errstate(over="ignore", invalid="ignore"):  # Nodata is often the minimum of the data type.
        for index, (band, band_units) in enumerate(zip(numbers, units, strict=True)):
            values = band.astype(np.float32)
            values *= band_units.scale
            values += band_units.offset
            if invalid is not None:
                values[invalid] = 0
            reflectance[..., index] = values
    return reflectance


def to_digital_numbers(
    reflectance: np.ndarray, units: Units, dtype: np.dtype, nodata: float | None
) -> np.ndarray:
    """Convert `reflectance` to the nearest values of `dtype` that differ from `nodata`."""
    # float32 resolves 0.01 of a 16-bit digital number. Wider types need float64.
    unrounded: np.ndarray = reflectance.astype(np.float32 if dtype.itemsize <= 2 else np.float64)
    unrounded -= units.offset
    unrounded /= units.scale
    if dtype.kind == "f":
        minimum, maximum = float(np.finfo(dtype).min), float(np.finfo(dtype).max)
        numbers = unrounded.clip(minimum, maximum).astype(dtype)
    else:
        minimum, maximum = max(np.iinfo(dtype).min, -(2**53)), min(np.iinfo(dtype).max, 2**53)
        numbers = np.rint(unrounded).clip(minimum, maximum).astype(dtype)
    if nodata is not None and (is_nodata := numbers == nodata).any():
        # GDAL also treats floats within a few units in the last place of `nodata` as nodata.
        step = max(abs(nodata) * 1e-6, 1e-9) if dtype.kind == "f" else 1
        rounds_up = ((unrounded[is_nodata] >= nodata) | (nodata == minimum)) & (nodata != maximum)
        numbers[is_nodata] = np.where(rounds_up, nodata + step, nodata - step)
    return numbers
