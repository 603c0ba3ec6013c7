"""Decoding a binary mask from the files that GIS tools, image editors and forensic datasets produce."""

from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from satzoo.rasters.file import RasterFile
from satzoo.rasters.grid import Grid, GridMismatch, find_overlap_windows, tile_windows, translate_window
from satzoo.utils.errors import InputError

# Fractions of the foreground level.
MAX_BACKGROUND_LEVEL = 1 / 4
NEAR_ZERO_LEVEL = 1 / 16
# A mask is noisy if this fraction of its intermediate pixels are strict local maxima.
MIN_PEAK_FRACTION, MIN_PEAK_COUNT = 0.02, 4
# The largest fraction of a noisy mask that may be far from both the background and the foreground.
MAX_AMBIGUOUS_FRACTION = 0.15
MIN_FLAT_REGION_PIXELS = 64  # A constant region of this size is a label, and not compression noise.
MAX_LABEL_COUNT = 16  # A mostly transparent image with more levels is a photograph.
# In a mask with a white foreground, the most frequent near-zero level is the background, provided that
# at most MAX_STRAY_FRACTION of the pixels are darker.
MIN_WHITE_LEVEL, MAX_STRAY_FRACTION = 128, 0.01

_WINDOW_SIZE = 1024
_MIN_COLOR_DIFFERENCE = 32
# A level is a non-negative float32 cut to its upper 16 bits. This is exact up to 256, and lets one
# histogram of fixed size serve every data type. `_LEVELS` has the level of each finite bin.
_LEVELS = (np.arange(0x7F80, dtype=np.uint32) << 16).view(np.float32).astype(np.float64)


class _MaskPixels(NamedTuple):
    bins: np.ndarray  # [H, W]: indexes into `_LEVELS`, 0 where the pixel is invalid or transparent
    opacity: np.ndarray | None  # [H, W], in the units of the alpha band
    has_color: bool


class _MaskStatistics:
    """Histograms over the bins of `_LEVELS`, accumulated window by window."""

    def __init__(self) -> None:
        self.counts = np.zeros(len(_LEVELS), np.int64)
        self.flat_counts = np.zeros_like(self.counts)  # Pixels that equal their four neighbors.
        self.peak_counts = np.zeros_like(self.counts)  # Pixels that exceed their four neighbors.
        self.transparent_count = 0
        self.has_color = False

    def update(self, pixels: _MaskPixels) -> None:
        bins = pixels.bins
        self.has_color |= pixels.has_color
        if pixels.opacity is not None:
            self.transparent_count += int((pixels.opacity == 0).sum())
        if not bins.any():
            self.counts[0] += bins.size
            return
        center = bins[1:-1, 1:-1]
        neighbors = np.stack([bins[:-2, 1:-1], bins[2:, 1:-1], bins[1:-1, :-2], bins[1:-1, 2:]])
        self.counts += np.bincount(bins.ravel(), minlength=len(_LEVELS))
        self.flat_counts += np.bincount(center[(center == neighbors).all(axis=0)], minlength=len(_LEVELS))
        self.peak_counts += np.bincount(center[(center > neighbors).all(axis=0)], minlength=len(_LEVELS))


class _AmbiguousMask(Exception):
    """The foreground cannot be determined. The message is the cause."""


class MaskReader:
    """A binary mask on the grid of a scene. Create it with `open_mask`, and close it after use."""

    def __init__(self, file: RasterFile, scene_window: Window) -> None:
        self._file, self._scene_window = file, scene_window
        self._palette: np.ndarray | None = None
        self._alpha_only = False
        # Beside positive values, negative ones are background or fill. Alone, -1 is a Boolean true.
        self._ignores_negative = file.dtype.kind != "u" and any(
            ((channels > 0) & (numbers != file.nodata)).any()
            for numbers, channels in map(self._read_channels, self._list_windows())
        )
        if ColorInterp.palette in file.color_interpretations:
            self._palette = self._read_palette()
        self._threshold = self._choose_threshold()

    def read(self, window: Window | None = None) -> np.ndarray:
        """Read the mask.

        Args:
            window: A window of the scene. The default is the whole scene.

        Returns:
            bool [H, W], true in the foreground.

        Example:
            >>> foreground = mask.read(Window(0, 0, 256, 256))
        """
        file_window = self._scene_window if window is None else translate_window(window, self._scene_window)
        return (self._threshold < _LEVELS)[self._read_pixels(file_window).bins]

    def close(self) -> None:
        """Close the file."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _choose_threshold(self) -> float:
        """Return the threshold for the color bands or, if they contain no mask, for the alpha band."""
        statistics = self._compute_statistics()
        is_black = not statistics.counts[1:].any()
        if 2 * statistics.transparent_count >= statistics.counts.sum():
            # Black strokes, or a cutout of a photograph, on a transparent background.
            if is_black or np.count_nonzero(statistics.counts) > MAX_LABEL_COUNT:
                self._alpha_only = True
                return _compute_threshold(self._compute_statistics(), is_lossy=False)
        # In a georeferenced file, the alpha band is the footprint of the scene.
        elif is_black and statistics.transparent_count and not self._file.grid.georeferenced:
            raise _AmbiguousMask("it is black, and the foreground can be either part of its alpha band")
        return _compute_threshold(statistics, self._is_lossy)

    @property
    def _is_lossy(self) -> bool:
        dataset = self._file.dataset
        structure = dataset.tags(ns="IMAGE_STRUCTURE")
        is_jpeg = dataset.driver == "JPEG" or "JPEG" in structure.get("COMPRESSION", "").split()
        return is_jpeg or structure.get("COMPRESSION_REVERSIBILITY") == "LOSSY"

    def _list_windows(self) -> list[Window]:
        return list(tile_windows(self._file.grid.height, self._file.grid.width, _WINDOW_SIZE))

    def _compute_statistics(self) -> _MaskStatistics:
        statistics = _MaskStatistics()
        for window in self._list_windows():
            statistics.update(self._read_pixels(window))
        return statistics

    def _read_palette(self) -> np.ndarray:
        """Return (level, opacity) [2, N] for each palette index.

        The level is the brightness if the colors in use are gray or include black. Otherwise they encode
        classes, and the level is the index.
        """
        file = self._file
        colors = np.zeros((np.iinfo(file.dtype).max + 1, 4), np.float32)
        for index, color in file.dataset.colormap(1).items():
            colors[index] = color
        counts = sum(
            np.bincount(file.read([1], window, file.grid).ravel(), minlength=len(colors))
            for window in self._list_windows()
        )
        used_colors = colors[np.flatnonzero(counts), :3]
        brightness = used_colors.max(axis=1)
        is_gray = (used_colors.min(axis=1) == brightness).all()
        has_equal_colors = len(used_colors) > 1 and not np.ptp(brightness)
        is_brightness = (is_gray or brightness.min() <= 255 * NEAR_ZERO_LEVEL) and not has_equal_colors
        levels = colors[:, :3].max(axis=1) if is_brightness else np.arange(len(colors), dtype=np.float32)
        return np.stack([levels, colors[:, 3]])

    def _read_channels(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        """Return the stored values [C, H, W] without alpha, and the same as finite float32 values."""
        file = self._file
        indexes = [index for index in file.dataset.indexes if index not in file.alpha_indexes]
        numbers = file.read(indexes, window, file.grid)
        with np.errstate(over="ignore"):  # A float64 nodata value can exceed the range of float32.
            channels = numbers.astype(np.float32)
        channels[~np.isfinite(channels)] = 0
        return numbers, channels

    def _read_pixels(self, window: Window) -> _MaskPixels:
        file = self._file
        numbers, channels = self._read_channels(window)
        opacity = file.read(file.alpha_indexes[:1], window, file.grid)[0] if file.alpha_indexes else None
        has_color = False
        if self._palette is not None:
            levels, opacity = self._palette[:, numbers[0]]
        else:
            channels = np.abs(channels.clip(min=0) if self._ignores_negative else channels)
            levels = channels.max(axis=0)
            if len(channels) > 1:
                tolerance = _MIN_COLOR_DIFFERENCE if len(channels) == 3 else 0
                has_color = bool((levels - channels.min(axis=0) > tolerance).any())
        if self._alpha_only and opacity is not None:
            levels, has_color = opacity.astype(np.float32), False
        elif opacity is not None:
            levels = np.where(opacity > 0, levels, np.float32(0))
        if file.nodata is not None:
            levels[(numbers == file.nodata).all(axis=0)] = 0
        if file.has_mask:
            levels[~file.read_mask(window, file.grid)] = 0
        if has_color and len(numbers) != 3:
            raise _AmbiguousMask(f"it has {len(numbers)} bands that differ")
        bins = np.minimum(np.ascontiguousarray(levels).view(np.uint32) >> 16, len(_LEVELS) - 1)
        return _MaskPixels(bins.astype(np.uint16), opacity, has_color)


def open_mask(path: str | Path, grid: Grid) -> MaskReader:
    """Open a binary mask for a scene.

    The foreground is the nonzero pixels of a grayscale, RGB or palette image, or the opaque pixels of an
    image that is mostly transparent. A background slightly above 0 and compression noise are removed.
    The EXIF orientation is applied.

    Args:
        path: The mask file. It must cover `grid` with aligned pixels or, if either has no georeference,
            have the same size.
        grid: The grid of the scene.

    Returns:
        A `MaskReader`, which is a context manager.

    Raises:
        InputError: If the file does not match `grid`, or its foreground is ambiguous.

    Example:
        >>> with open_raster("scene.tif") as scene, open_mask("mask.png", scene.grid) as mask:
        ...     foreground = mask.read()
    """
    file = RasterFile(Path(path))
    file.alpha_indexes = file.tagged_alpha_indexes  # A mask has no near-infrared band.
    try:
        return MaskReader(file, _find_scene_window(file, grid))
    except _AmbiguousMask as cause:
        file.close()
        raise InputError(
            f"The mask {path} is ambiguous: {cause}. "
            "Save it as a grayscale PNG with 0 for the background and 255 for the foreground."
        ) from None
    except InputError:
        file.close()
        raise


def _find_scene_window(file: RasterFile, scene_grid: Grid) -> Window:
    """Return the window of the mask `file` that corresponds to `scene_grid`."""
    grids = [scene_grid, file.grid]
    if not all(grid.georeferenced for grid in grids):
        grids = [Grid(grid.height, grid.width) for grid in grids]
    try:
        covered_window, scene_window = find_overlap_windows(*grids)
        if covered_window != scene_grid.full_window:
            raise GridMismatch("it covers only part of the image")
    except GridMismatch as cause:
        raise GridMismatch(
            f"The mask {file.path} does not match the image: {cause}. Save it on the grid of the image."
        ) from None
    return scene_window


def _compute_threshold(statistics: _MaskStatistics, is_lossy: bool) -> float:
    """Return the level above which a pixel is foreground."""
    counts = statistics.counts
    levels = _LEVELS[counts > 0]
    minimum, maximum = levels[0], levels[-1]
    if statistics.has_color and minimum > MAX_BACKGROUND_LEVEL * maximum:
        raise _AmbiguousMask("it is a color image without a black background")
    if maximum - minimum <= NEAR_ZERO_LEVEL * maximum:  # All background or all foreground.
        return 0.0
    if len(levels) == 2:
        return minimum
    # Class labels and feathered edges have almost no local maxima. JPEG ringing has many, also after a
    # conversion to a lossless format.
    is_intermediate = (minimum < _LEVELS) & (maximum > _LEVELS)
    peak_count = statistics.peak_counts[is_intermediate].sum()
    if is_lossy or peak_count >= max(MIN_PEAK_COUNT, MIN_PEAK_FRACTION * counts[is_intermediate].sum()):
        return _compute_midpoint_threshold(statistics, (minimum + maximum) / 2)
    if minimum > NEAR_ZERO_LEVEL * maximum:
        raise _AmbiguousMask(f"it has {len(levels)} values from {minimum:g} to {maximum:g}, and none is 0")
    if minimum == 0 and maximum < MIN_WHITE_LEVEL:  # Class or instance labels.
        return 0.0
    background = _LEVELS[np.where(NEAR_ZERO_LEVEL * maximum >= _LEVELS, counts, 0).argmax()]
    if counts[background > _LEVELS].sum() > MAX_STRAY_FRACTION * counts.sum():
        raise _AmbiguousMask(f"both {minimum:g} and {background:g} can be its background")
    return background


def _compute_midpoint_threshold(statistics: _MaskStatistics, split_level: float) -> float:
    """Return the midpoint of the median levels below and above `split_level`, if the mask is bimodal."""
    counts = statistics.counts
    background = _compute_median_level(np.where(split_level >= _LEVELS, counts, 0))
    foreground = _compute_median_level(np.where(split_level < _LEVELS, counts, 0))
    midpoint = (background + foreground) / 2
    is_ambiguous = np.abs(_LEVELS - midpoint) < (foreground - background) / 4
    if (
        background > MAX_BACKGROUND_LEVEL * foreground
        or counts[is_ambiguous].sum() > MAX_AMBIGUOUS_FRACTION * counts.sum()
        or statistics.flat_counts[is_ambiguous].sum() >= MIN_FLAT_REGION_PIXELS
    ):
        raise _AmbiguousMask("its values do not separate into one background and one foreground level")
    return midpoint


def _compute_median_level(counts: np.ndarray) -> float:
    return float(_LEVELS[np.searchsorted(counts.cumsum(), counts.sum() / 2)])
