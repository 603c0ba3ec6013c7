"""Detection of a wrong scale or offset from pixel values.

Values that no surface has are rejected whatever their source. Values that are merely improbable are rejected
only if no reliable source states the units. The thresholds accept real desert, snow, cloud, haze and sea.
"""

from collections.abc import Mapping, Sequence
from enum import Enum

import numpy as np

from satzoo.rasters.units import (
    FULL_RANGE_SCALE,
    LANDSAT_OFFSET,
    LANDSAT_SCALE,
    SENTINEL2_OFFSET,
    SENTINEL2_SCALE,
    Units,
)
from satzoo.utils.errors import InputError

# Reflectance [pixel_count] of each band name.
Spectra = Mapping[str, np.ndarray]

# Sun glint and radar corner reflectors far exceed 1, but the median of a window does not.
MAX_MEDIAN_MAGNITUDE = 10
MAX_MAGNITUDE = 1000
MIN_SAMPLE_PIXELS = 256
# Atmospheric correction gives slightly negative values in shadow and water.
MIN_REFLECTANCE = -0.03
# With an offset of +0.1 left in the values, only sensor noise is below this reflectance.
OFFSET_FLOOR = 0.095
# A smaller sample can be one hazy field or one shadow, so more of it must indicate an offset.
MIN_PIXELS_FOR_MIXED_COVER = 100 * 100
MIN_PIXELS_FOR_HAZE_VARIATION = 48 * 48
CONVENTIONAL_FILL_VALUES = (-9999, -32768)

_VISIBLE_BAND_NAMES = ("red", "green", "blue")
_OVERCORRECTED_BAND_NAMES = ("coastal", "blue")
# Known encodings, by descending scale. The first group with a plausible member is advised.
_ENCODING_GROUPS = (
    {"reflectance": (1.0, 0.0)},
    {"8-bit values": (1 / 255, 0.0), "percent reflectance": (0.01, 0.0)},
    {
        "reflectance x 10000": (SENTINEL2_SCALE, 0.0),
        "Sentinel-2 values of baseline 04.00 or later": (SENTINEL2_SCALE, SENTINEL2_OFFSET),
    },
    {
        "Landsat Collection 2 level 2 values": (LANDSAT_SCALE, LANDSAT_OFFSET),
        "reflectance x 65535": (FULL_RANGE_SCALE, 0.0),
    },
)


class UnitProblem(Enum):
    """A contradiction between pixel values and their units. The value describes it in error messages."""

    TOO_BRIGHT = "the reflectance is too high for any surface"
    TOO_DARK = "the reflectance is too low for any surface"
    NEGATIVE = "many pixels have negative reflectance"
    UNDECLARED_FILL = "some pixels have a fill value that is not declared as nodata"
    MISSING_OFFSET = "no pixel is below 0.1, even in vegetation, water or shadow"


def validate_magnitude(reflectance: np.ndarray, valid: np.ndarray, source: object) -> None:
    """Raise InputError if a window [H, W, C] is orders of magnitude outside the range of reflectance."""
    extreme = max(float(reflectance.min(initial=0)), float(reflectance.max(initial=0)), key=abs)
    if abs(extreme) <= MAX_MEDIAN_MAGNITUDE:
        return
    if abs(extreme) > MAX_MAGNITUDE or np.median(np.abs(reflectance[valid])) > MAX_MEDIAN_MAGNITUDE:
        raise InputError(
            f"{source} contains values such as {extreme:.6g}, which cannot be reflectance (about 0 to 1). "
            "Pass the provider's --scale and --offset, or set the nodata value if these are fill values."
        )


def validate_units(numbers: np.ndarray, names: Sequence[str], units: Sequence[Units], source: object) -> None:
    """Raise InputError if digital numbers [band_count, pixel_count] contradict `units`.

    The message names the options of each known encoding that fits the values.
    """
    problem = find_unit_problem(numbers, names, units)
    if problem is None:
        return
    scale, offset = units[0].scale, units[0].offset
    low, high = np.percentile(numbers, [1, 99]) * scale + offset
    raise InputError(
        f"{source}: with scale {scale:.6g} and offset {offset:g} (from {units[0].source}), {problem.value}: "
        f"most values are from {low:.3g} to {high:.3g}. {_format_advice(problem, numbers, names, units[0])}"
    )


def find_unit_problem(
    numbers: np.ndarray, names: Sequence[str], units: Sequence[Units]
) -> UnitProblem | None:
    """Return how reflective digital numbers [band_count, pixel_count] contradict `units`, or None."""
    first_units = units[0]
    if first_units.offset < 0 and not numbers.all():  # 0 is then a fill value, which may be undeclared.
        numbers = numbers.compress(numbers.all(axis=0), axis=1)
    if numbers.shape[1] < MIN_SAMPLE_PIXELS:
        return None
    if numbers.dtype.kind != "u" and np.isin(numbers.min(axis=1), CONVENTIONAL_FILL_VALUES).all():
        return UnitProblem.UNDECLARED_FILL
    spectra = compute_spectra(numbers, names, units)
    if _is_too_bright(spectra, first_units.has_uncertain_scale):
        return UnitProblem.TOO_BRIGHT
    if _is_negative(spectra, first_units):
        return UnitProblem.NEGATIVE
    if _is_too_dark(spectra, first_units):
        return UnitProblem.TOO_DARK
    # An 8-bit image is stretched for display, so its dark level means nothing.
    may_lack_offset = first_units.has_uncertain_offset and first_units.offset == 0 and numbers.itemsize > 1
    return UnitProblem.MISSING_OFFSET if may_lack_offset and has_residual_offset(spectra) else None


def compute_spectra(numbers: np.ndarray, names: Sequence[str], units: Sequence[Units]) -> Spectra:
    """Convert digital numbers [band_count, pixel_count] to the reflectance of each band name."""
    spectra = {}
    for name, band, band_units in zip(names, numbers, units, strict=True):
        spectra[name] = values = band.astype(np.float32)
        values *= band_units.scale
        values += band_units.offset
    return spectra


def has_dark_pixels(spectra: Spectra) -> bool:
    """Return whether any band has values that an offset of +0.1 would exclude."""
    return any(_compute_fraction(values < OFFSET_FLOOR) >= 0.002 for values in spectra.values())


def has_residual_offset(spectra: Spectra) -> bool:
    """Return whether the scene has no dark pixel, although it contains a surface that must be dark."""
    if has_dark_pixels(spectra):
        return False
    pixel_count = next(iter(spectra.values())).size
    has_mixed_cover = pixel_count >= MIN_PIXELS_FOR_MIXED_COVER
    # Clipped shadows accumulate just above the offset, and the cirrus band of a clear sky is close to 0.
    if has_mixed_cover and sum(0.005 < _compute_fraction(band < 0.105) < 1 for band in spectra.values()) >= 3:
        return True
    if "cirrus" in spectra and _compute_fraction(spectra["cirrus"] < 0.11) > 0.5:
        return True
    if not spectra.keys() >= {*_VISIBLE_BAND_NAMES, "nir"}:
        return False
    bands = [spectra[name] + SENTINEL2_OFFSET for name in (*_VISIBLE_BAND_NAMES, "nir")]
    return _has_clear_sky_spectrum(bands, has_mixed_cover) or (
        pixel_count >= MIN_PIXELS_FOR_HAZE_VARIATION and _has_uniform_dark_surface(bands, has_mixed_cover)
    )


def _has_clear_sky_spectrum(bands: Sequence[np.ndarray], has_mixed_cover: bool) -> bool:
    """Return whether red, green, blue and nir `bands` show vegetation or water under a clear sky.

    An offset preserves the differences between bands, whereas haze reduces them and adds most to blue.
    """
    red, green, blue, nir = bands
    is_canopy = (nir > 2 * red) & (nir > 0.12)
    has_rayleigh_blue = (blue > 0.06) & (blue < 0.125) & (blue > green) & (green > red + 0.01)
    has_green_peak = is_canopy & (green > blue + 0.02) & (green > red) & (red > blue)
    # Neutral haze of varying thickness keeps the green peak, but leaves only a minority of it dark.
    is_dark_canopy = has_green_peak & (blue < 0.06)
    is_dark_canopy &= 2 * np.count_nonzero(is_dark_canopy) > np.count_nonzero(has_green_peak)
    # (matching pixels, minimum fraction of a sample with mixed cover, minimum fraction of a smaller one)
    signatures = (
        # Vegetation and water at the top of the atmosphere.
        (has_rayleigh_blue & is_canopy & (blue < green + 0.04) & (red > 0.025), 0.01, 0.25),
        (has_rayleigh_blue & (nir > 0.01) & (nir < 0.06) & (nir < red), 0.01, 0.4),
        # Vegetation and water at the surface, where green exceeds blue.
        (is_dark_canopy, 0.04, 0.3),
        ((nir < 0.04) & (green > nir + 0.015) & (green > blue) & (green < 0.12), 0.01, 0.1),
    )
    return any(
        _compute_fraction(matches) > (mixed_fraction if has_mixed_cover else uniform_fraction)
        for matches, mixed_fraction, uniform_fraction in signatures
    )


def _has_uniform_dark_surface(bands: Sequence[np.ndarray], has_mixed_cover: bool) -> bool:
    """Return whether red, green, blue and nir `bands` show vegetation or water with a constant dark level.

    Haze also brightens dark surfaces, but unevenly. An offset keeps the darkest blue values together.
    """
    red, green, blue, nir = bands
    sorted_blue = np.sort(blue)
    darkest_blue = sorted_blue[blue.size // 200]
    if sorted_blue[blue.size // 4] - darkest_blue > 0.02:
        return False
    if _compute_fraction((nir < 0.04) & (green - nir > 0.015) & (green < 0.12)) > 0.1:  # Water.
        return True
    # Without the offset, blue would be too bright for surface reflectance and too dark for top of atmosphere.
    if np.sort(red)[red.size // 200] + 0.012 < darkest_blue < 0.045:
        return False
    return _compute_fraction((nir > 3 * red) & (nir > 0.15)) > (0.15 if has_mixed_cover else 0.75)


def _is_too_bright(spectra: Spectra, has_uncertain_scale: bool) -> bool:
    """Sunlit snow and cloud reach about 1.7, but only with a flat spectrum."""
    limit, max_fraction = (1.8, 0.1) if has_uncertain_scale else (2.0, 0.25)
    # Level 2A overcorrects the water vapor band over snow.
    if any(
        _compute_fraction(values > limit) > max_fraction
        for name, values in spectra.items()
        if name != "nir09"
    ):
        return True
    visible_bands = [spectra[name] for name in _VISIBLE_BAND_NAMES if name in spectra]
    if "nir" not in spectra or not visible_bands or spectra["nir"].max() <= 1:
        return False
    nir, darkest_visible = spectra["nir"], np.minimum.reduce(visible_bands)
    is_impossible = (nir > 1) & (darkest_visible < 0.45 * nir)
    if has_uncertain_scale:
        is_impossible |= (nir > 1.2) & (darkest_visible < 0.85 * nir)
    return _compute_fraction(is_impossible) > 0.2


def _is_negative(spectra: Spectra, units: Units) -> bool:
    if units.source == "options" and units.offset >= 0 and not units.has_uncertain_offset:
        return False  # The user has confirmed that the stored values are negative.
    # Landsat's level 2 correction overshoots further than Sentinel-2's, and its larger offset allows that.
    minimum = MIN_REFLECTANCE * max(1.0, units.offset / SENTINEL2_OFFSET)
    if units.source in ("product XML", "MTL file"):
        minimum *= 2
    # Haze removal overshoots most in blue, so more of that band must be negative. Landsat's is not checked.
    has_reliable_blue = "blue" in spectra and units.offset >= SENTINEL2_OFFSET
    if has_reliable_blue and _compute_fraction(spectra["blue"] < minimum * 2 / 3) > 0.25:
        return True
    return any(
        _compute_fraction(values < minimum) > 0.03
        for name, values in spectra.items()
        if name not in _OVERCORRECTED_BAND_NAMES
    )


def _is_too_dark(spectra: Spectra, units: Units) -> bool:
    maxima = [
        float(values.max()) for name, values in spectra.items() if name in (*_VISIBLE_BAND_NAMES, "nir")
    ]
    if len(maxima) < len(_VISIBLE_BAND_NAMES):
        return False
    if 0 < max(maxima) < 0.002:
        return True
    # 8-bit values in a wider type approach 255 in every band. Dark water has no such contrast.
    return (
        units.has_uncertain_scale
        and units.scale == SENTINEL2_SCALE
        and max(maxima) < 255.5 * SENTINEL2_SCALE
        and all(np.ptp(values) > 128 * SENTINEL2_SCALE for values in spectra.values())
    )


def _format_advice(problem: UnitProblem, numbers: np.ndarray, names: Sequence[str], units: Units) -> str:
    if problem is UnitProblem.UNDECLARED_FILL:
        return f"Set the file's nodata value, as with `rio edit-info --nodata {numbers.min():g}`."
    if problem is UnitProblem.MISSING_OFFSET:
        return (
            "Pass --offset -0.1 for Sentinel-2 values of baseline 04.00 or later, or --offset 0 if the "
            "scene is this bright."
        )
    for encodings in _ENCODING_GROUPS:
        suggestions = []
        for description, (scale, offset) in encodings.items():
            has_same_scale = bool(np.isclose(scale, units.scale, rtol=1e-3, atol=0))
            if has_same_scale and (problem is not UnitProblem.NEGATIVE or offset <= units.offset):
                continue
            candidate = Units(scale, offset, "encoding", has_uncertain_scale=True, has_uncertain_offset=True)
            if find_unit_problem(numbers, names, [candidate] * len(names)) is None:
                options = [] if has_same_scale else [f"--scale {scale:.6g}"]
                options += [] if offset == units.offset else [f"--offset {offset:g}"]
                suggestions.append(f"{' '.join(options)} for {description}")
        if suggestions:
            return f"Pass {', or '.join(suggestions)}."
    return (
        "Pass the provider's --scale and --offset, or set the file's nodata value if these are fill values."
    )


def _compute_fraction(mask: np.ndarray) -> float:
    return np.count_nonzero(mask) / mask.size
