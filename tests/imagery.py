"""Synthetic imagery for tests. It is written with rasterio alone, independently of satzoo's writers."""

import warnings
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning

RGBN = ("red", "green", "blue", "nir")
ORIGIN = (500_000, 5_200_000)
CRS = "EPSG:32633"
DRIVERS = {".png": "PNG", ".jpg": "JPEG", ".jp2": "JP2OpenJPEG"}
RGBN_MEANS = (0.09, 0.11, 0.07, 0.28)
L1C_MEANS = (0.08, 0.07, 0.11, 0.09, 0.14, 0.23, 0.27, 0.28, 0.3, 0.1, 0.02, 0.2, 0.12)
MEANS_BY_BAND_COUNT = {13: L1C_MEANS, 12: L1C_MEANS[:10] + L1C_MEANS[11:]}


def make_reflectance(height, width, bands=4, seed=0):
    """Return textured float32 reflectance [H, W, C] from 0.02 to 0.6, in multiples of 0.0001.

    As in real imagery, power decreases with frequency and the bands are correlated. 12 or 13 bands are in
    Sentinel-2's order. Any other count repeats red, green, blue and nir.
    """
    rng = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width))
    noise = np.fft.rfft2(rng.standard_normal((bands + 1, height, width)))
    fields = np.fft.irfft2(noise / (frequency + 0.03), (height, width)) / 4
    if bands in MEANS_BY_BAND_COUNT:  # In a small image, random band means could contradict the order.
        fields[1:] -= fields[1:].mean(axis=(1, 2), keepdims=True)
    texture = fields[0] + 0.4 * fields[1:]
    means = np.resize(MEANS_BY_BAND_COUNT.get(bands, RGBN_MEANS), bands)
    reflectance = means * np.exp(0.25 * texture.transpose(1, 2, 0))
    return np.ascontiguousarray(reflectance.clip(0.02, 0.6).round(4), np.float32)


def write_scene(
    path,
    reflectance,
    bands="auto",
    dtype="uint16",
    *,
    scale=None,
    offset=0.0,
    nodata=None,
    valid=None,
    **write_options,
):
    """Write `reflectance` [H, W, C] and return the path. `write_options` are passed to `write_numbers`.

    `bands` are the descriptions: by default red, green, blue, nir for three or four bands; None writes none.
    The file states `scale` and `offset` only if they are given. Pixels where `valid` [H, W] is false become
    `nodata`, or are masked if `nodata` is None.
    """
    dtype, band_count = np.dtype(dtype), reflectance.shape[-1]
    if isinstance(bands, str):
        bands = bands.split(",") if bands != "auto" else RGBN[:band_count] if band_count in (3, 4) else None
    actual_scale = scale or (1 if dtype.kind == "f" else 1 / 255 if dtype.itemsize == 1 else 1e-4)
    numbers = (reflectance.astype(float).transpose(2, 0, 1) - offset) / actual_scale
    if dtype.kind != "f":
        numbers = numbers.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max)
    if valid is not None and nodata is not None:
        numbers[:, ~valid] = nodata
    units = (actual_scale, offset) if scale or offset else None
    mask = valid if nodata is None else None
    return write_numbers(
        path, numbers.astype(dtype), bands, units=units, nodata=nodata, mask=mask, **write_options
    )


def write_numbers(
    path, numbers, bands=None, *, units=None, mask=None, color_interpretations=None, tags=None,
    origin=ORIGIN, crs=CRS, resolution=10, **profile,
):  # fmt: skip
    """Write `numbers` [C, H, W] as is. `origin=None` omits the georeference; rasterio gets `profile`."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    count, height, width = numbers.shape
    driver = DRIVERS.get(path.suffix.lower(), "GTiff")
    defaults = {"GTiff": {"photometric": "MINISBLACK"}, "JP2OpenJPEG": {"reversible": True, "quality": 100}}
    profile = {"driver": driver, "dtype": numbers.dtype, **defaults.get(driver, {}), **profile}
    if "gcps" in profile:
        profile["crs"] = crs
    elif origin is not None:
        transform = rasterio.Affine(resolution, 0, origin[0], 0, -resolution, origin[1])
        profile = {"crs": crs, "transform": transform, **profile}
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        rasterio.open(path, "w", count=count, height=height, width=width, **profile) as dataset,
    ):
        if color_interpretations:
            dataset.colorinterp = [rasterio.enums.ColorInterp[color] for color in color_interpretations]
        if bands:
            dataset.descriptions = tuple(bands)
        if units:
            dataset.scales, dataset.offsets = [units[0]] * count, [units[1]] * count
        dataset.update_tags(**tags or {})
        dataset.write(numbers)
        if mask is not None:
            dataset.write_mask(mask)
    return path
