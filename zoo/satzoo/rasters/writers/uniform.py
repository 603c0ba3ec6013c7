"""Writing dataset images whose file properties do not reveal their class."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from satzoo.rasters.grid import Grid
from satzoo.rasters.units import SENTINEL2_OFFSET, SENTINEL2_SCALE, Units, to_digital_numbers
from satzoo.rasters.writers.output import BLOCK_SIZE, create_raster, get_generic_colors
from satzoo.rasters.writers.provenance import Provenance

HEADER_BYTES = 8192
HEADER_BYTES_PER_BAND = 512


@dataclass(frozen=True)
class UniformWriter:
    """Writes square GeoTIFFs with the same data type, scale, offset and file size.

    They are uncompressed, because smooth forgeries would compress to smaller files.
    """

    bands: Sequence[str | None]
    dtype: np.dtype  # uint8 or uint16

    @property
    def units(self) -> Units:
        """The scale and offset of every band."""
        if self.dtype == np.uint8:
            return Units(1 / 255, 0.0, "dataset")
        return Units(SENTINEL2_SCALE, SENTINEL2_OFFSET, "dataset")

    def write(self, path: Path, reflectance: np.ndarray, grid: Grid, provenance: Provenance | None) -> None:
        """Write `reflectance` [H, W, C] to `path`, replacing an existing file."""
        band_count, units = len(self.bands), self.units
        with create_raster(
            path,
            grid,
            self.dtype,
            get_generic_colors(band_count),
            tags=provenance.to_tags() if provenance else None,
            compressed=False,
            overwrite=True,
            finalize=lambda staged_path: self._pad_file(staged_path, grid),
        ) as dataset:
            dataset.descriptions = self.bands
            dataset.scales, dataset.offsets = [units.scale] * band_count, [units.offset] * band_count
            dataset.write(to_digital_numbers(reflectance, units, self.dtype, None).transpose(2, 0, 1))

    def _pad_file(self, path: Path, grid: Grid) -> None:
        """Append zeros, which TIFF readers ignore, so that the file size does not depend on the tags."""
        alignment = 16 if grid.width <= BLOCK_SIZE else BLOCK_SIZE
        band_bytes = (-(-grid.width // alignment) * alignment) ** 2 * self.dtype.itemsize
        padded_size = HEADER_BYTES + (band_bytes + HEADER_BYTES_PER_BAND) * len(self.bands)
        os.truncate(path, max(path.stat().st_size, padded_size))
