"""Determines the bands of each side of a paired dataset from its files and from the user's arguments."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp

from satzoo.bands import (
    CLASS_INDEX,
    DECIBEL,
    LINEAR_BACKSCATTER,
    MAX_CLASS_COUNT,
    REFLECTANCE,
    UNKNOWN_UNIT,
    BandMapping,
    BandSpec,
    BandSpecs,
    create_band_mapping,
    get_band_names,
)
from satzoo.datasets.band_reader import (
    BandReader,
    find_spec_indexes,
    get_band_label,
    get_declared_unit,
    get_stated_units,
    open_scene,
)
from satzoo.rasters import Raster, ReadOptions, open_raster, tile_windows
from satzoo.rasters.options import BandListMismatch, PaletteReadOptions
from satzoo.rasters.raster import Band
from satzoo.utils.band_names import REFLECTIVE_BAND_NAMES
from satzoo.utils.errors import InputError
from satzoo.utils.progress import track_progress

RADAR_LABELS = ("vv", "vh", "hh", "hv")
UNIT_BY_LABEL = {
    **dict.fromkeys(("elevation", "height", "dem", "dsm", "dtm"), "m"),
    **dict.fromkeys(("class", "classes", "cover", "landcover", "land_cover", "label", "labels"), CLASS_INDEX),
}
MAX_INFERRED_CLASS_COUNT = 32  # An integer band with more distinct values is a class map only if declared.
MIN_IMAGERY_BAND_COUNT = 3
REFLECTANCE_RANGE = (-0.5, 2)
SCAN_WINDOW_SIZE = 1024


def resolve_side_options(paths: Sequence[Path], options: ReadOptions) -> tuple[ReadOptions, ...]:
    """Return the options for each of a pair's `paths`. A band list applies only to the files that it fits."""
    if options.bands is None:
        return (options,) * len(paths)
    side_options, errors = [], []
    for path in paths:
        try:
            open_raster(path, PaletteReadOptions(**vars(options))).close()
            side_options.append(options)
        except BandListMismatch as error:
            side_options.append(replace(options, bands=None))
            errors.append(error)
    if len(errors) == len(paths):
        raise errors[0]
    return tuple(side_options)


def discover_band_mapping(
    path_pairs: Sequence[Sequence[Path]],
    options: Sequence[ReadOptions],
    bands: BandSpecs | None,
    target_bands: BandSpecs | None,
) -> BandMapping:
    """Return the bands of both sides with their units, and the target's storage format.

    Args:
        path_pairs: The source and target path of each pair. Only a class map is read beyond the first pair.
        options: The read options of the source and of the target.
        bands: The requested source bands. The default is all bands of the first source, except for
            `target_bands` if the same file is the target.
        target_bands: The requested target bands. The default is the source's if the first target holds just
            those, or has all of `bands`. Otherwise it is all bands of that target.
    """
    source_paths, target_paths = zip(*path_pairs, strict=True)
    source_options, target_options = (PaletteReadOptions(**vars(side)) for side in options)
    with (
        open_raster(source_paths[0], source_options) as source,
        open_raster(target_paths[0], target_options) as target,
    ):
        if bands is None and target_bands and source_paths[0] == target_paths[0]:
            bands = _list_other_bands(source, target_bands)
        source_side = _Side(source, source_paths, source_options, bands)
        if target_bands is None and source_side.is_matched_by(target):
            target_bands = source_side.requested
        target_side = _Side(target, target_paths, target_options, target_bands)
        are_alike = source_side.requested == target_side.requested and (
            source_side.has_reflective_band or source.dtype == target.dtype
        )
        source_specs, target_specs = (side.describe_bands(are_alike) for side in (source_side, target_side))
        mapping = create_band_mapping(source_specs, target_specs)
        if are_alike and mapping.preserves_bands:
            return mapping
        return create_band_mapping(source_specs, tuple(map(_add_storage, target_specs, target_side.bands)))


class _Side:
    """The source or the target files of a dataset. `scene` is the first of `paths`."""

    def __init__(
        self, scene: Raster, paths: Sequence[Path], options: ReadOptions, requested: BandSpecs | None
    ) -> None:
        self.scene, self.paths, self.options = scene, paths, options
        self.has_explicit_bands = requested is not None
        self.requested = requested or tuple(BandSpec(name=name) for name in scene.band_names)
        self.indexes = find_spec_indexes(scene, self.requested)
        self.bands = scene.select_bands(self.indexes)
        self.has_reflective_band = any(band.name in REFLECTIVE_BAND_NAMES for band in self.requested)

    def is_matched_by(self, other: Raster) -> bool:
        """Return whether the default bands of the scene `other` are those of this side."""
        names = get_band_names(self.requested)
        if not all(names):
            return len(other.bands) == len(names) and (
                other.dtype == self.scene.dtype or other.band_names == names
            )
        has_bands = {*names} <= {*map(get_band_label, other.bands)}
        return has_bands and (self.has_explicit_bands or len(other.bands) == len(names))

    def describe_bands(self, is_like_counterpart: bool) -> BandSpecs:
        """Return the requested bands with their units and classes."""
        # The quality and thermal bands of an optical stack are translated along with its reflectance.
        is_optical_pair = is_like_counterpart and self.has_reflective_band
        return tuple(
            spec.model_copy(update={"unit": REFLECTANCE})
            if is_optical_pair and spec.is_reflectance
            else self._describe_band(spec, index, is_like_counterpart)
            for spec, index in zip(self.requested, self.indexes, strict=True)
        )

    def _describe_band(self, spec: BandSpec, index: int, is_like_counterpart: bool) -> BandSpec:
        band = self.scene.bands[index]
        name, classes = spec.name or get_band_label(band), spec.classes
        unit = spec.unit or self._find_stated_unit(name, index)
        if unit == CLASS_INDEX and not classes:
            if not (classes := self._scan_classes(spec, MAX_CLASS_COUNT, index)):
                raise InputError(
                    f"{self.scene.path}: a class map must have 2 to {MAX_CLASS_COUNT} distinct integers. "
                    f"If it is a quantity, give its unit, such as {name or 'height'}:m."
                )
        elif unit is None and len(self.scene.bands) == 1 and self.scene.dtype.kind != "f":
            classes = (
                () if get_stated_units(band) else self._scan_classes(spec, MAX_INFERRED_CLASS_COUNT, index)
            )
        if classes:
            return BandSpec(name=name, classes=classes)
        if unit is None and self._resembles_reflectance(name, index, is_like_counterpart):
            unit, name = REFLECTANCE, spec.name
        return BandSpec(name=name, unit=unit or UNKNOWN_UNIT)

    def _find_stated_unit(self, name: str | None, index: int) -> str | None:
        band, label = self.scene.bands[index], (name or "").lower()
        if name in REFLECTIVE_BAND_NAMES:
            return REFLECTANCE
        if _has_palette(band):
            return CLASS_INDEX
        if declared_unit := get_declared_unit(band):
            return declared_unit
        if label in RADAR_LABELS:
            values = self._sample_values(index)
            return DECIBEL if values.size and np.median(values) < 0 else LINEAR_BACKSCATTER
        return UNIT_BY_LABEL.get(label)

    def _resembles_reflectance(self, name: str | None, index: int, is_like_counterpart: bool) -> bool:
        """Decide for a band without a stated unit. Wrong units of imagery are reported when it is read."""
        scene = self.scene
        has_imagery_band_count = len(scene.bands) >= MIN_IMAGERY_BAND_COUNT
        if is_like_counterpart and has_imagery_band_count:
            return True
        if name:
            return False
        if scene.dtype.kind != "f" and not get_stated_units(scene.bands[index]):
            return scene.dtype == np.uint8 or has_imagery_band_count or is_like_counterpart
        values = self._sample_values(index)
        low, high = np.percentile(values, [1, 99]) if values.size else (0, 0)
        return bool(REFLECTANCE_RANGE[0] <= low and high <= REFLECTANCE_RANGE[1])

    def _sample_values(self, index: int) -> np.ndarray:
        units = get_stated_units(self.scene.bands[index])
        numbers = self.scene.sample_digital_numbers([index])[0]
        return numbers * units.scale + units.offset if units else numbers

    def _scan_classes(self, spec: BandSpec, max_count: int, index: int) -> tuple[int, ...]:
        """Return the distinct values of a band in all files, if they are 2 to `max_count` integers."""
        # An unnamed band is found by its position among all bands.
        names = [spec.name] if spec.name else [None] * len(self.scene.bands)
        bands, values = [BandSpec(name=name, unit=CLASS_INDEX) for name in names], np.zeros(0)
        for path in track_progress("Listing classes", self.paths):
            with open_scene(path, bands, self.options) as scene:
                reader = BandReader(scene, bands)
                for image, valid in map(
                    reader.read, tile_windows(scene.height, scene.width, SCAN_WINDOW_SIZE)
                ):
                    values = np.union1d(values, image[valid, 0 if spec.name else index])
                    if len(values) > max_count or (values % 1).any():
                        return ()
        return tuple(map(int, values)) if len(values) > 1 else ()


def _list_other_bands(scene: Raster, target_bands: BandSpecs) -> BandSpecs:
    """Return the bands of `scene` except `target_bands`, which would leak into the source."""
    target_indexes = find_spec_indexes(scene, target_bands)
    labels = [get_band_label(band) for index, band in enumerate(scene.bands) if index not in target_indexes]
    if not (labels and all(labels)):
        raise InputError(
            f"{scene.path} is both source and target, so its source bands must be named in `bands`."
        )
    return tuple(BandSpec(name=label) for label in labels)


def _add_storage(spec: BandSpec, band: Band) -> BandSpec:
    """Return `spec` with the data type, scale, offset, nodata value and color table of `band`."""
    units = band.units if spec.is_reflectance else get_stated_units(band)
    nodata, storage = band.file.nodata, dict[str, object](dtype=band.file.dtype.name)
    if units and not units.is_assumed:
        storage |= {"scale": units.scale, "offset": units.offset}
    if nodata is not None and np.isfinite(nodata) and nodata not in spec.classes:
        storage["nodata"] = nodata
    if _has_palette(band):
        color_table = band.file.dataset.colormap(band.index)
        storage["colors"] = tuple(color_table.get(value, (0, 0, 0))[:3] for value in spec.classes)
    return spec.model_copy(update=storage)


def _has_palette(band: Band) -> bool:
    return bool(band.file.color_interpretations[band.index - 1] == ColorInterp.palette)
