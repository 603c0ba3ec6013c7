"""Checks that a scene has the bit depth and pixel size that a model's card covers."""

from collections.abc import Iterable

from satzoo.artifacts.card import Card, ImageryCoverage, read_card
from satzoo.artifacts.registry import BUNDLED_MODELS, find_model
from satzoo.rasters import Raster
from satzoo.rasters.resolution import (
    compute_pixel_size_meters,
    format_pixel_size,
    get_bit_depth,
    is_pixel_size_in_range,
)
from satzoo.utils.errors import InputError

# A generator covers its training pixel sizes, extended by this factor in both directions.
PIXEL_SIZE_TOLERANCE = 1.5
# A detector of renderings takes a picture at any scale. Coarser rasters are composites of many acquisitions.
PICTURE_COVERAGE = ImageryCoverage(metres=(0.001, 1000))


def measure_coverage(scenes: Iterable[Raster]) -> ImageryCoverage:
    """Return the coverage of a generator trained on `scenes`. This reads metadata only.

    `bit_depth` is None if the scenes differ in it, and `metres` is None if none is georeferenced.
    """
    bit_depths, pixel_sizes = set(), []
    for scene in scenes:
        bit_depths.add(get_bit_depth(scene))
        if pixel_size := compute_pixel_size_meters(scene):
            pixel_sizes.append(pixel_size)
    pixel_size_range = None
    if pixel_sizes:
        low, high = min(pixel_sizes) / PIXEL_SIZE_TOLERANCE, max(pixel_sizes) * PIXEL_SIZE_TOLERANCE
        pixel_size_range = float(f"{low:.3g}"), float(f"{high:.3g}")
    return ImageryCoverage(
        bit_depth=bit_depths.pop() if len(bit_depths) == 1 else None, metres=pixel_size_range
    )


def describe_coverage_mismatch(card: Card, scene: Raster, zoom: float = 1) -> str | None:
    """Return why `card` does not cover `scene`, as a clause that follows the model's name, or None.

    A property that the card or the scene does not specify is not checked. `zoom` is the factor by which
    the scene is upsampled before the model receives it.
    """
    coverage = card.detection or card.coverage or _find_bundled_coverage(card)
    if coverage is None:
        return None
    if card.detection and card.detection.accepts_rendering:
        coverage = PICTURE_COVERAGE
    mismatches = []
    if coverage.bit_depth and coverage.bit_depth != get_bit_depth(scene):
        mismatches.append((f"{coverage.bit_depth}-bit imagery", f"dtype {scene.dtype}"))
    if coverage.metres:
        low, high = coverage.metres
        if pixel_size := _describe_uncovered_pixel_size(scene, low * zoom, high * zoom):
            rescaling = "" if zoom == 1 else f" before rescaling by {zoom:.3g}"
            mismatches.append((f"pixel sizes of {low:g} to {high:g} m", pixel_size + rescaling))
    if not mismatches:
        return None
    expected, actual = (" and ".join(descriptions) for descriptions in zip(*mismatches, strict=True))
    return f"covers {expected}, but the scene has {actual}"


def validate_coverage(
    card: Card, scene: Raster, override: str = "--ignore-coverage", *, zoom: float = 1
) -> None:
    """Raise InputError if `card` does not cover `scene`. The message names the option `override`."""
    if mismatch := describe_coverage_mismatch(card, scene, zoom):
        sensor = f" ({scene.sensor.name})" if scene.sensor else ""
        raise InputError(
            f"{scene.path}{sensor}: {card.name} {mismatch}. Use a model trained on such imagery, "
            f"or pass {override} to proceed."
        )


def _find_bundled_coverage(card: Card) -> ImageryCoverage | None:
    """Return the coverage of the bundled model with `card`. Only its `card.json` stores it, not a copy."""
    if card.name not in BUNDLED_MODELS:
        return None
    bundled_card = read_card(find_model(card.name))
    return bundled_card.coverage if bundled_card.model_copy(update={"coverage": None}) == card else None


def _describe_uncovered_pixel_size(scene: Raster, low: float, high: float) -> str | None:
    """Return a description of the scene's pixel size if it is outside [`low`, `high`] meters."""
    if compute_pixel_size_meters(scene):
        return None if is_pixel_size_in_range(scene, (low, high)) else f"{format_pixel_size(scene)} pixels"
    # Without a georeference, the sensor gives the size. An 8-bit image can be a rendering at any scale.
    sensor = scene.sensor if get_bit_depth(scene) > 8 else None
    if not sensor or not sensor.pixel_sizes or any(low <= size <= high for size in sensor.pixel_sizes):
        return None
    sizes = " or ".join(f"{size:g}" for size in sensor.pixel_sizes)
    return f"the {sizes} m pixels of {sensor.name}"
