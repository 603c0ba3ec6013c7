"""A JSON-serializable description of one scene, from a bounded sample of its pixels."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from rasterio.windows import Window

from satzoo.rasters.grid import tile_windows
from satzoo.rasters.raster import Raster
from satzoo.rasters.unit_check import MIN_SAMPLE_PIXELS, has_dark_pixels, has_residual_offset
from satzoo.utils.errors import InputError

SUMMARY_WINDOW_SIZE = 256
# A scene with an offset of +0.1 is darker than these somewhere, unless it is all desert, snow or cloud.
MAX_OFFSET_DARK_LEVEL = 0.16
MAX_OFFSET_BLUE_LEVEL = 0.25


def summarize_raster(raster: Raster, windows_per_axis: int = 4) -> dict[str, Any]:
    """Describe `raster`. `problems` lists what makes it unusable, and `notes` probable mistakes."""
    summary = _summarize_header(raster)
    summary.update(valid_share=None, sampled=False, problems=[], notes=_get_naming_notes(raster))
    try:
        raster.validate_units()
        windows = raster.get_sample_windows(windows_per_axis, SUMMARY_WINDOW_SIZE)
        pixels, sample_pixel_count = _read_valid_pixels(raster, windows)
        if not len(pixels) and not _has_valid_pixel(raster):
            summary["problems"].append(f"{raster.path} has no valid pixel: every pixel is nodata or masked.")
    except InputError as error:
        summary["problems"].append(str(error))
        return summary
    summary["valid_share"] = len(pixels) / sample_pixel_count
    summary["sampled"] = sample_pixel_count < raster.height * raster.width
    if len(pixels):
        quantiles = _compute_quantiles(pixels, [0, 0.5, 1]).round(5)
        for band, (minimum, median, maximum) in zip(summary["bands"], quantiles.T.tolist(), strict=True):
            band |= {"minimum": minimum, "median": median, "maximum": maximum}
        summary["notes"] += _get_offset_notes(raster, pixels)
    return summary


def _summarize_header(raster: Raster) -> dict[str, Any]:
    grid, nodata = raster.grid, raster.nodata
    bands = [
        {
            "name": band.name,
            "label": band.label,
            "scale": band.units.scale,
            "offset": band.units.offset,
            "units_from": band.units.source,
            **dict.fromkeys(["minimum", "median", "maximum"]),
        }
        for band in raster.bands
    ]
    return {
        "path": str(raster.path),
        "sensor": raster.sensor.name if raster.sensor else None,
        "width": raster.width,
        "height": raster.height,
        "dtype": raster.dtype.name,
        "crs": grid.crs.to_string() if grid.crs else None,
        "resolution": list(grid.resolution) if grid.georeferenced and not grid.gcps else None,
        "control_points": len(grid.gcps),
        "bands": bands,
        "nodata": nodata if nodata is None or math.isfinite(nodata) else str(nodata),  # JSON has no NaN.
        "masked": any(file.has_mask_or_alpha for file in raster.files),
        "cloud_cover": raster.cloud_cover,
        "generated_by": raster.tags.get("SATZOO_MODEL"),
    }


def _get_naming_notes(raster: Raster) -> list[str]:
    if unnamed_count := raster.band_names.count(None):
        note = f"{unnamed_count} band(s) have no name. If a model selects them by name, pass --bands."
        return [f"{note} {raster.naming_note}" if raster.naming_note else note]
    return []


def _get_offset_notes(raster: Raster, pixels: np.ndarray) -> list[str]:
    """Report a possible missing offset where the evidence is too weak to reject the scene."""
    if raster.dtype != np.uint16 or len(pixels) < MIN_SAMPLE_PIXELS or not raster.reflective_indexes:
        return []
    units = raster.bands[raster.reflective_indexes[0]].units
    spectra = {str(raster.band_names[index]): pixels[:, index] for index in raster.reflective_indexes}
    if (
        units.offset != 0
        or units.source == "options"
        or has_dark_pixels(spectra)
        or "SATZOO_MODEL" in raster.tags
    ):
        return []
    dark_level = min(float(values.min()) for values in spectra.values())
    blue_level = float(spectra["blue"].min()) if "blue" in spectra else dark_level
    may_have_offset = dark_level < MAX_OFFSET_DARK_LEVEL and blue_level < MAX_OFFSET_BLUE_LEVEL
    if (units.is_assumed and may_have_offset) or has_residual_offset(spectra):
        return [
            "No pixel is below 0.1. That is normal for desert, snow and haze. Otherwise the values may "
            "include the offset of Sentinel-2 baseline 04.00 and later, which --offset -0.1 removes."
        ]
    return []


def _read_valid_pixels(raster: Raster, windows: Iterable[Window]) -> tuple[np.ndarray, int]:
    """Return the reflectance [pixel_count, C] of the valid pixels, and the total pixel count of `windows`."""
    contents = [raster.read(window) for window in windows]
    valid_pixels = np.concatenate([reflectance[valid] for reflectance, valid in contents])
    return valid_pixels, sum(valid.size for _, valid in contents)


def _compute_quantiles(pixels: np.ndarray, probabilities: list[float]) -> np.ndarray:
    """Return [len(probabilities), C]. `np.quantile` imports `numpy.ma`, which adds 10% to the run time."""
    ranks, quantile_ranks = np.arange(len(pixels)), np.multiply(probabilities, len(pixels) - 1)
    return np.stack([np.interp(quantile_ranks, ranks, np.sort(band)) for band in pixels.T], axis=1)


def _has_valid_pixel(raster: Raster) -> bool:
    return any(raster.read(window).valid.any() for window in tile_windows(raster.height, raster.width, 1024))
