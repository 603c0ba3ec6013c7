"""Writing the output of a translator whose bands differ from those of its input."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from satzoo.bands import UNKNOWN_UNIT, BandSpec, get_band_names
from satzoo.rasters.display import RGB
from satzoo.rasters.raster import Raster
from satzoo.rasters.units import Units, get_default_units, to_digital_numbers
from satzoo.rasters.writers.output import create_raster, get_generic_colors
from satzoo.rasters.writers.provenance import Provenance
from satzoo.rasters.writers.scene import require_outside_source
from satzoo.utils.paths import OutputGroup


class TargetWriter:
    """Writes the target bands window by window. Create it with `write_target`.

    Attributes:
        valid_pixel_count: The number of valid pixels written so far.
    """

    def __init__(self, dataset: DatasetWriter, bands: Sequence[BandSpec], is_masked: bool) -> None:
        self._dataset, self._dtype, self._is_masked = dataset, np.dtype(dataset.dtypes[0]), is_masked
        self._units = [_get_units(band, self._dtype) for band in bands]
        self.valid_pixel_count = 0

    def write(self, window: Window, values: np.ndarray, valid: np.ndarray) -> None:
        """Write `values` [H, W, bands], in the bands' units, with nodata where `valid` [H, W] is false."""
        nodata, bands = self._dataset.nodata, np.moveaxis(np.where(valid[..., None], values, 0), -1, 0)
        numbers = np.stack(
            [to_digital_numbers(*pair, self._dtype, nodata) for pair in zip(bands, self._units, strict=True)]
        )
        numbers[:, ~valid] = 0 if nodata is None else nodata
        self._dataset.write(numbers, window=window)
        if self._is_masked:
            self._dataset.write_mask(valid, window=window)
        self.valid_pixel_count += int(valid.sum())

    def write_nodata(self, window: Window) -> None:
        """Fill `window` with nodata."""
        shape = window.height, window.width
        self.write(window, np.zeros((*shape, len(self._units))), np.zeros(shape, bool))


@contextmanager
def write_target(
    source: Raster,
    bands: Sequence[BandSpec],
    path: Path,
    provenance: Provenance,
    *,
    has_invalid_pixels: Callable[[], bool],
    overwrite: bool = False,
    group: OutputGroup | None = None,
) -> Iterator[TargetWriter]:
    """Create a raster of `bands` on the grid of `source`. It is published if the `with` block succeeds.

    Args:
        source: The open input scene.
        bands: The output bands, with their units and storage format.
        path: The output file, with the suffix `.tif`, `.tiff` or `.png`.
        provenance: The provenance to record in the file.
        has_invalid_pixels: Returns whether the caller will write an invalid pixel. It is called only for
            integer bands without a nodata value, which then get a dataset mask.
        overwrite: Whether an existing file is replaced.
        group: If given, the file is published when the block of `group` succeeds.
    """
    require_outside_source(source, path)
    dtype, nodata = _get_dtype(bands[0]), bands[0].nodata
    if nodata is None and dtype.kind == "f":
        nodata = np.nan
    is_masked = nodata is None and has_invalid_pixels()
    is_rgb = get_band_names(bands) == RGB
    with create_raster(
        path,
        source.grid,
        dtype,
        [ColorInterp[name] for name in RGB] if is_rgb else get_generic_colors(len(bands)),
        nodata=nodata,
        tags=provenance.merge_with_tags(source.tags).to_tags(),
        masked=is_masked,
        overwrite=overwrite,
        group=group,
    ) as dataset:
        if not is_rgb:  # The color interpretation names those bands, so a PNG needs no sidecar.
            dataset.descriptions = [band.name or "" for band in bands]
        dataset.units = [
            "" if band.is_reflectance or band.unit == UNKNOWN_UNIT else band.unit for band in bands
        ]
        dataset.scales = [band.scale or 1 for band in bands]
        dataset.offsets = [band.offset for band in bands]
        if bands[0].colors:
            dataset.write_colormap(1, dict(zip(bands[0].classes, bands[0].colors, strict=True)))
        if rpcs := source.files[0].dataset.tags(ns="RPC"):
            dataset.update_tags(ns="RPC", **rpcs)
        yield TargetWriter(dataset, bands, is_masked)


def _get_dtype(band: BandSpec) -> np.dtype:
    if band.dtype or not band.classes:
        return np.dtype(band.dtype or "float32")
    return np.result_type(*map(np.min_scalar_type, band.classes))


def _get_units(band: BandSpec, dtype: np.dtype) -> Units:
    if band.scale is None and band.is_reflectance:
        return get_default_units(dtype)
    return Units(band.scale or 1, band.offset, "model card")
