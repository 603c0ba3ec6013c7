"""Inference of the sensor from band numbers or a band count, checked against the pixel values."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from satzoo.rasters.grid import Grid
from satzoo.rasters.sensors import (
    LANDSAT_SENSORS,
    PLANETSCOPE,
    SENTINEL2,
    SENTINEL2_B8A_LAST,
    SUPERDOVE,
    Sensor,
)
from satzoo.utils.band_names import THERMAL_BAND_NAMES, is_landsat_level2_label, parse_band_code

# Returns reflectance [band_count, pixel_count]. It is called only if the labels are not conclusive.
SampleReader = Callable[[], np.ndarray]

METERS_PER_DEGREE = 111_320
PIXEL_SIZE_TOLERANCE = 0.03
_SENTINEL2_60M_BAND_NAMES = ("coastal", "nir09", "cirrus")
# A 60 m band on a 10 m grid has a roughness near 1/6. Imagery at its native resolution has about 0.4.
MAX_UPSAMPLED_ROUGHNESS = 0.28
_SENTINEL2_RGBN_CODES = {"B02", "B03", "B04", "B08"}

# (band, factor, reference bands, margin): mean(band) <= factor * max(mean(reference bands)) + margin.
# These hold for vegetation, soil, water, snow and cloud. Means do not depend on a band's resolution.
_SPECTRAL_BOUNDS = (
    ("coastal", 1.6, ("blue",), 0.03),
    ("blue", 1.8, ("coastal",), 0.03),
    ("blue", 2.0, ("green",), 0.03),
    ("green", 2.5, ("blue",), 0.04),
    ("red", 2.4, ("green",), 0.015),
    ("red", 1.4, ("rededge1",), 0.02),
    ("rededge1", 1.8, ("green", "red"), 0.03),
    ("rededge2", 1.15, ("rededge1", "rededge3"), 0.02),
    ("rededge3", 1.3, ("nir",), 0.02),
    ("nir", 1.3, ("rededge3",), 0.02),
    ("nir", 1.3, ("nir08",), 0.02),
    ("nir08", 1.3, ("nir",), 0.02),
    ("nir09", 3.0, ("nir08",), 0.03),  # Level 2A overcorrects this band over snow.
    ("cirrus", 0.7, ("blue",), 0.01),
    ("cirrus", 1.0, ("nir09",), 0.01),
    ("swir16", 2.2, ("nir",), 0.03),
    ("swir22", 1.3, ("swir16",), 0.02),
)


def infer_sensor_from_labels(
    labels: Sequence[str | None], grid: Grid, read_sample: SampleReader
) -> Sensor | None:
    """Return the sensor whose band numbers `labels` contain, or None if the evidence is not conclusive.

    A sensor is a candidate if it has all the numbers and the pixels do not contradict its band names. Among
    the candidates, the native pixel size decides.
    """
    codes = {code for label in labels if (code := parse_band_code(label))}
    if "B8A" in codes or any("central wavelength" in (label or "") for label in labels):
        return SENTINEL2
    sensors = _find_sensors_with_labels(labels, codes)
    if not sensors:
        return None
    is_level2 = any(map(is_landsat_level2_label, labels))
    if is_level2 and len(sensors) == 1:
        return sensors[0]
    sample = read_sample()
    candidates = [
        sensor
        for sensor in sensors
        if is_plausible_spectrum([*map(sensor.get_band_name, labels)], sample, sensor)
    ]
    if len(sensors) > 1 and not is_level2:
        native_candidates = [sensor for sensor in candidates if _has_native_pixel_size(grid, sensor)]
        # Only on Sentinel-2 are these the visible and near-infrared bands. Exports are often resampled.
        if not native_candidates and SENTINEL2 in candidates and codes >= _SENTINEL2_RGBN_CODES:
            return None if "B01" in codes else SENTINEL2
        candidates = native_candidates
    return candidates[0] if len(candidates) == 1 else None


def resolve_sensor(
    named_sensor: Sensor | None, labels: Sequence[str | None], grid: Grid, read_sample: SampleReader
) -> Sensor | None:
    """Return the sensor of the band numbers in `labels`, given the `named_sensor` of a file or directory.

    A name such as `tile_l9_003.tif` or `naip_comparison/` can match by accident. It is overruled if the
    numbers or pixels contradict it, and identify another sensor.
    """
    if named_sensor is None:
        return infer_sensor_from_labels(labels, grid, read_sample)
    if not named_sensor.band_names:  # The numbers of Landsat MSS resemble those of other sensors.
        return named_sensor
    has_numbers = {*filter(None, map(parse_band_code, labels))} <= named_sensor.band_names.keys()
    if has_numbers and (
        _has_native_pixel_size(grid, named_sensor)
        or is_plausible_spectrum([*map(named_sensor.get_band_name, labels)], read_sample(), named_sensor)
    ):
        return named_sensor
    return infer_sensor_from_labels(labels, grid, read_sample) or named_sensor


def infer_sensor_from_count(
    sensor: Sensor | None, sample: np.ndarray, window_numbers: np.ndarray
) -> Sensor | None:
    """Return the sensor whose conventional order of unnamed bands fits the pixels, or None.

    `sensor` is the one that the file name identifies. Without it, only Sentinel-2's orders are tried.
    `sample` is reflectance [band_count, pixel_count], and `window_numbers` is a window [band_count, H, W].
    """
    for candidate in get_order_candidates(len(sample), sensor):
        order = candidate.get_stack_order(len(sample)) or ()
        if is_plausible_spectrum(order, sample, candidate) and not (
            candidate.name == SENTINEL2.name and _contradicts_band_resolutions(order, window_numbers)
        ):
            return candidate
    return None


def _contradicts_band_resolutions(names: Sequence[str], numbers: np.ndarray) -> bool:
    """Return whether a window [C, H, W] has an upsampled band where the Sentinel-2 order `names` has none.

    This detects a wrong order in desert, snow and cloud, whose spectra are too flat to contradict it.
    """
    if min(numbers.shape[1:]) < 32:
        return False
    roughness = dict(zip(names, map(_compute_roughness, numbers), strict=True))
    limit = min(MAX_UPSAMPLED_ROUGHNESS, 0.8 * roughness["coastal"])
    return any(value < limit for name, value in roughness.items() if name not in _SENTINEL2_60M_BAND_NAMES)


def get_order_candidates(band_count: int, sensor: Sensor | None) -> list[Sensor]:
    """Return the sensors compatible with `sensor` that have a conventional order of `band_count` bands."""
    candidates = [SENTINEL2, SENTINEL2_B8A_LAST] if sensor in (None, SENTINEL2) else [sensor]
    return [candidate for candidate in candidates if candidate and candidate.get_stack_order(band_count)]


def is_plausible_spectrum(names: Sequence[str | None], sample: np.ndarray, sensor: Sensor) -> bool:
    """Return whether reflectance `sample` [band_count, pixel_count] can be the bands `names` of `sensor`."""
    if not sample.size:
        return True
    bands = {name: values for name, values in zip(names, sample, strict=True) if name}
    means = {name: max(float(values.mean(dtype=np.float64)), 0.0) for name, values in bands.items()}
    for name, factor, references, margin in (
        *_SPECTRAL_BOUNDS,
        ("pan", 1.1, sensor.panchromatic_range, 0.01),
    ):
        is_applicable = references and means.keys() >= {name, *references}
        if (
            is_applicable
            and means[name] > factor * max(means[reference] for reference in references) + margin
        ):
            return False
    return not _is_nir_panchromatic(bands)


def _find_sensors_with_labels(labels: Sequence[str | None], codes: set[str]) -> list[Sensor]:
    """Return the sensors that have every band number in `labels`."""
    if level2_labels := [label for label in labels if label and is_landsat_level2_label(label)]:
        # `SR_` marks a reflective band and `ST_` a thermal band.
        return [
            sensor
            for sensor in LANDSAT_SENSORS
            if codes <= sensor.band_names.keys()
            and all(
                (sensor.get_band_name(label) in THERMAL_BAND_NAMES) == label.upper().startswith("ST")
                for label in level2_labels
            )
        ]
    sensors = [sensor for sensor in (SENTINEL2, *LANDSAT_SENSORS) if codes <= sensor.band_names.keys()]
    if "B01" in codes and len(codes) > 1 and "B08" not in codes and SENTINEL2 in sensors:
        sensors.remove(SENTINEL2)  # B1 to B4, for example, is a sequential numbering.
    return sensors + [sensor for sensor in (PLANETSCOPE, SUPERDOVE) if codes == sensor.band_names.keys()]


def _is_nir_panchromatic(bands: Mapping[str, np.ndarray]) -> bool:
    """Return whether `nir` equals the mean of `green` and `red` in a scene too dark to be snow or cloud."""
    if not bands.keys() >= {"green", "red", "nir"}:
        return False
    visible = (bands["green"] + bands["red"]) / 2
    return bool(visible.mean() < 0.3 and (np.abs(bands["nir"] - visible) < 0.02 * visible).mean() > 0.9)


def _compute_roughness(band: np.ndarray) -> float:
    """Return the ratio of the mean absolute differences at lags 1 and 6, or NaN for a constant band."""
    values = band.astype(np.float64)
    with np.errstate(all="ignore"):
        lag1, lag6 = (
            np.abs(values[lag:] - values[:-lag]).mean() + np.abs(values[:, lag:] - values[:, :-lag]).mean()
            for lag in (1, 6)
        )
        return float(lag1 / lag6)


def _has_native_pixel_size(grid: Grid, sensor: Sensor) -> bool:
    if not grid.crs or grid.gcps or not (grid.crs.is_geographic or grid.crs.is_projected):
        return False
    meters_per_unit = METERS_PER_DEGREE if grid.crs.is_geographic else grid.crs.linear_units_factor[1]
    pixel_height = math.hypot(grid.transform.b, grid.transform.e) * meters_per_unit
    return any(math.isclose(pixel_height, size, rel_tol=PIXEL_SIZE_TOLERANCE) for size in sensor.pixel_sizes)
