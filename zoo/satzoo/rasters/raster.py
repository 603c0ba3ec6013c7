"""An open scene: named bands on one grid, read by window as reflectance."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple, Self, cast

import numpy as np
from rasterio.windows import Window

from satzoo.rasters.file import RasterFile
from satzoo.rasters.nodata import PixelValidity
from satzoo.rasters.remote.url import Source
from satzoo.rasters.sensors import SENSOR_TAG, Sensor
from satzoo.rasters.unit_check import find_unit_problem, validate_magnitude, validate_units
from satzoo.rasters.units import Units, compute_valid_mask, to_reflectance
from satzoo.utils.band_names import REFLECTIVE_BAND_NAMES, find_band_indexes, parse_band_name
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest

MAX_VALUES_PER_READ = 1 << 30
MAX_SAMPLE_PIXELS = 1 << 15
SAMPLE_WINDOWS_PER_AXIS = 4
SAMPLE_WINDOW_SIZE = 96
# Above this pixel count, a sample of a JPEG 2000, archived or remote scene takes seconds to read.
MAX_SLOW_SAMPLE_PIXELS = 2048 * 2048
MAX_CACHED_FINGERPRINTS = 1 << 20

_RGBN = ("red", "green", "blue", "nir")
# The scenes that passed the unit check. Training opens each tile once per epoch or more.
_validated_fingerprints: set[int] = set()


class Pixels(NamedTuple):
    """The content of a window.

    Attributes:
        reflectance: float32 [H, W, C], with 0 where `valid` is false.
        valid: bool [H, W].
    """

    reflectance: np.ndarray
    valid: np.ndarray


@dataclass(frozen=True)
class Band:
    """One band of a scene.

    Attributes:
        file: The file that stores it.
        index: Its one-based index in `file`, as in GDAL.
        name: Its canonical name, or None if it is unknown.
        label: Its description in an output.
        units: Its scale and offset.
    """

    file: RasterFile
    index: int
    name: str | None
    label: str | None
    units: Units


class Raster:
    """An open scene, as returned by `open_raster`. Like its GDAL handles, it is not thread-safe.

    Args:
        path: The source of the scene.
        bands: The bands, in order.
        cloud_cover: The cloud cover in percent, if the provider's metadata states it.
        sensor: The sensor, if it is known.
        naming_note: Why band numbers or a conventional order were not used to name the bands.

    Example:
        >>> with open_raster("scene.tif") as raster:
        ...     reflectance, valid = raster.read(bands=raster.find_bands(["red", "nir"]))
    """

    def __init__(
        self,
        path: Source,
        bands: Sequence[Band],
        cloud_cover: float | None = None,
        sensor: Sensor | None = None,
        naming_note: str | None = None,
    ) -> None:
        self.path = path
        self.bands = tuple(bands)
        self.cloud_cover, self.sensor, self.naming_note = cloud_cover, sensor, naming_note
        self.files = tuple(dict.fromkeys(band.file for band in bands))
        finest_file = max(self.files, key=lambda file: file.grid.width)
        self.grid, self.dtype, self.nodata = finest_file.grid, finest_file.dtype, finest_file.nodata
        self.height, self.width = self.grid.height, self.grid.width
        self.band_names = tuple(band.name for band in bands)
        self.scales = tuple(band.units.scale for band in bands)
        self.offsets = tuple(band.units.offset for band in bands)
        self.reflective_indexes = tuple(
            index for index, name in enumerate(self.band_names) if name in REFLECTIVE_BAND_NAMES
        )
        self.validity = PixelValidity(self)
        self._needs_unit_check = self._can_contradict_units()

    @property
    def tags(self) -> dict[str, str]:
        """The tags that an output inherits. A scene of several files has none.

        They include `SENSOR_TAG` if the band descriptions do not determine the band names.
        """
        tags: dict[str, str] = self.files[0].dataset.tags() if len(self.files) == 1 else {}
        if self.sensor and any(band.name != parse_band_name(band.label) for band in self.bands):
            tags[SENSOR_TAG] = self.sensor.key
        return tags

    @property
    def revision(self) -> str | None:
        """A digest that changes with the files and with the metadata that names and scales their bands.

        It is None if a server does not identify the version of a file.
        """
        revisions = [file.revision for file in self.files]
        bands = [(band.index, band.name, band.units, band.file.nodata) for band in self.bands]
        return compute_digest(revisions, bands, self.sensor and self.sensor.key) if all(revisions) else None

    def find_bands(self, names: Sequence[str | None]) -> tuple[int, ...]:
        """Look up bands by name.

        Args:
            names: Band names or Sentinel-2 band numbers. None selects the band at the same position.

        Returns:
            The zero-based index of each band.

        Example:
            >>> raster.find_bands(["red", "B8"])
            (0, 3)
        """
        try:
            return find_band_indexes(self.band_names, names, self.path)
        except InputError as error:
            if self.naming_note:
                raise InputError(f"{error} {self.naming_note}") from None
            raise

    def read(self, window: Window | None = None, bands: Sequence[int] | None = None) -> Pixels:
        """Read reflectance. Raise InputError if the pixel values contradict the scale or the offset.

        Args:
            window: A window inside the scene. The default is the entire scene.
            bands: Zero-based band indexes. The default is all bands.

        Returns:
            The reflectance, and the mask of the pixels that are valid in all of `bands`.

        Example:
            >>> reflectance, valid = raster.read(Window(0, 0, 256, 256))
        """
        numbers, selected_bands = self.read_digital_numbers(window, bands), self.select_bands(bands)
        valid = self.compute_valid_mask(numbers, window)
        if self._needs_unit_check and (
            self._is_sample_cheap() or _has_unit_problem(numbers, valid, selected_bands)
        ):
            is_entire_scene = valid.shape == (self.height, self.width)
            self._validate_units(dict(zip(selected_bands, numbers, strict=True)) if is_entire_scene else {})
        reflectance = to_reflectance(numbers, [band.units for band in selected_bands], valid)
        # Beside reflective bands, thermal and quality bands have other units.
        checked = [
            not self.reflective_indexes or band.name in REFLECTIVE_BAND_NAMES for band in selected_bands
        ]
        validate_magnitude(reflectance if all(checked) else reflectance[..., checked], valid, self.path)
        return Pixels(reflectance, valid)

    def validate_units(self) -> None:
        """Raise InputError if a sample of the entire scene contradicts the scale or the offset."""
        if self._needs_unit_check:
            self._validate_units({})

    def read_digital_numbers(
        self, window: Window | None = None, bands: Sequence[int] | None = None
    ) -> np.ndarray:
        """Return the stored values [C, H, W] of `bands` in `window`."""
        window, selected_bands = self._validate_window(window), self.select_bands(bands)
        if window.height * window.width * len(selected_bands) > MAX_VALUES_PER_READ:
            raise InputError(
                f"{self.path} is too large to read at once (limit: {MAX_VALUES_PER_READ:,} values). "
                "Read it in windows, or tile it."
            )
        arrays = [
            file.read([band.index for band in file_bands], window, self.grid)
            for file, file_bands in groupby(selected_bands, key=lambda band: band.file)
        ]
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)

    def sample_digital_numbers(self, bands: Sequence[int] | None = None) -> np.ndarray:
        """Return the stored values [C, pixel_count] of evenly spaced valid pixels that are not all 0."""
        return self._sample(lambda window: self.read_digital_numbers(window, bands))

    def get_sample_windows(self, count_per_axis: int, size: int) -> list[Window]:
        """Return evenly spaced windows of `size` pixels. An axis that they would cover is not divided."""

        def get_ranges(length: int) -> list[tuple[int, int]]:
            if length <= count_per_axis * size:
                return [(0, length)]
            centers = ((2 * index + 1) * length // (2 * count_per_axis) for index in range(count_per_axis))
            return [(center - size // 2, center - size // 2 + size) for center in centers]

        return [
            Window.from_slices(rows, columns)
            for rows in get_ranges(self.height)
            for columns in get_ranges(self.width)
        ]

    def read_mask(self, window: Window | None = None) -> np.ndarray | None:
        """Return a mask [H, W] that is false where alpha or a stored mask is 0, or None without either."""
        masks = [
            file.read_mask(self._validate_window(window), self.grid)
            for file in self.files
            if file.has_mask_or_alpha
        ]
        return np.logical_and.reduce(masks) if masks else None

    def compute_valid_mask(self, numbers: np.ndarray, window: Window | None) -> np.ndarray:
        """Return a mask [H, W] that is true where `numbers`, read from `window`, is valid in all bands."""
        return self.validity.compute_mask(numbers, window)

    def select_bands(self, bands: Sequence[int] | None) -> Sequence[Band]:
        """Return the bands at the zero-based indexes `bands`, or all bands for None."""
        return self.bands if bands is None else [self.bands[index] for index in bands]

    def close(self) -> None:
        """Close all files."""
        for file in self.files:
            file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _validate_units(self, numbers_by_band: Mapping[Band, np.ndarray]) -> None:
        """`numbers_by_band` has the bands [H, W] that are already in memory and need no second read."""
        indexes: Sequence[int] = self.reflective_indexes
        if len(self.files) > 1:  # Each additional file takes as long to decode.
            indexes = [index for index in indexes if self.band_names[index] in _RGBN] or indexes
        bands = self.select_bands(indexes)

        def read_window(window: Window) -> np.ndarray:
            if all(band in numbers_by_band for band in bands):
                return np.stack([numbers_by_band[band][window.toslices()] for band in bands])
            return self.read_digital_numbers(window, indexes)

        fingerprint = _compute_fingerprint(bands)
        if fingerprint not in _validated_fingerprints:
            names, units = [str(band.name) for band in bands], [band.units for band in bands]
            validate_units(self._sample(read_window), names, units, self.path)
            if fingerprint is not None and len(_validated_fingerprints) < MAX_CACHED_FINGERPRINTS:
                _validated_fingerprints.add(fingerprint)
        self._needs_unit_check = False

    def _sample(self, read_window: Callable[[Window], np.ndarray]) -> np.ndarray:
        windows = self.get_sample_windows(SAMPLE_WINDOWS_PER_AXIS, SAMPLE_WINDOW_SIZE)
        max_pixel_count = MAX_SAMPLE_PIXELS // len(windows)
        sample = np.concatenate(
            [_subsample(read_window(window), self.read_mask(window), max_pixel_count) for window in windows],
            axis=1,
        )
        valid = compute_valid_mask(sample, self.nodata) & sample.any(axis=0)
        return sample if valid.all() else sample.compress(valid, axis=1)

    def _can_contradict_units(self) -> bool:
        sources = {self.bands[index].units.source for index in self.reflective_indexes}
        if not sources or (self.dtype == np.uint8 and sources == {"data type"}):
            return False
        # A generator's input was checked, and its output need not be a physical spectrum.
        return "options" in sources or "SATZOO_MODEL" not in self.tags

    def _is_sample_cheap(self) -> bool:
        """Return whether to sample the scene at the first read. Otherwise a window must look wrong first."""
        return self.height * self.width <= MAX_SLOW_SAMPLE_PIXELS or all(
            file.path.suffix.lower() != ".jp2" and file.path.is_file() for file in self.files
        )

    def _validate_window(self, window: Window | None) -> Window:
        """Return `window`, or the full window for None. rasterio silently crops out-of-bounds windows."""
        if window is None:
            return self.grid.full_window
        (top, bottom), (left, right) = window.toranges()
        if not (0 <= top < bottom <= self.height and 0 <= left < right <= self.width):
            raise ValueError(f"{window} is not inside {self.path} ({self.width} x {self.height} pixels).")
        return window


def _compute_fingerprint(bands: Sequence[Band]) -> int | None:
    """Return a hash of the files' revisions and of how they are read, or None if one is not on disk."""
    paths = [file.path for file in dict.fromkeys(band.file for band in bands)]
    if not all(isinstance(path, Path) for path in paths):
        return None
    try:
        revisions = [cast(Path, path).stat() for path in paths]
    except OSError:
        return None
    return hash((
        *((stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns) for stat in revisions),
        *((band.file.path, band.index, band.name, band.units) for band in bands),
    ))  # fmt: skip


def _has_unit_problem(numbers: np.ndarray, valid: np.ndarray, bands: Sequence[Band]) -> bool:
    indexes = [index for index, band in enumerate(bands) if band.name in REFLECTIVE_BAND_NAMES]
    if not indexes:
        return False
    names, units = [str(bands[index].name) for index in indexes], [bands[index].units for index in indexes]
    return find_unit_problem(_subsample(numbers, valid, MAX_SAMPLE_PIXELS)[indexes], names, units) is not None


def _subsample(numbers: np.ndarray, mask: np.ndarray | None, max_pixel_count: int) -> np.ndarray:
    """Return at most `max_pixel_count` pixels [C, pixel_count] of `numbers` [C, H, W] within `mask`."""
    pixels = numbers.reshape(len(numbers), -1)
    step = -(-pixels.shape[1] // max_pixel_count) | 1  # An odd step does not follow the columns of a tile.
    return pixels[:, ::step] if mask is None else pixels[:, ::step].compress(mask.ravel()[::step], axis=1)
