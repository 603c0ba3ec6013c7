"""A directory of probability maps that a third-party detector predicted: file matching and decoding."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp

from satzoo.artifacts.registry import find_model
from satzoo.datasets.forged_manifest import Sample
from satzoo.rasters import open_mask
from satzoo.rasters.file import RasterFile
from satzoo.rasters.listing import is_raster_name
from satzoo.utils.errors import InputError

# In order of preference, after the image's exact name. Annotation tools add those of the second pattern.
SUFFIX_PATTERNS = (
    re.compile(r"[_.-](pred|predicted|prediction|prob|probability|map|heatmap|out|output)$"),
    re.compile(r"[_.-](mask|gt)$"),
)
MAX_PIXEL_COUNT = 2**26
MAX_CHANNEL_DIFFERENCE = 0.05  # Relative to the data range. JPEG adds chroma noise to a grayscale image.


class StoredMaps:
    """One raster or `.npy` file per image, matched by file name and parent directories."""

    def __init__(self, directory: Path, paths: Sequence[Path]) -> None:
        self.directory, self._paths = directory, paths
        self._sample_by_path: dict[Path, str] = {}
        self._range_by_dtype: dict[np.dtype, int] = {}
        # (suffix rank, path) pairs, keyed by the lowercase image name that they can match.
        self._candidates: dict[str, list[tuple[int, Path]]] = defaultdict(list)
        for path in paths:
            stem = path.stem.lower()
            self._candidates[stem].append((0, path))
            for suffix_rank, pattern in enumerate(SUFFIX_PATTERNS, 1):
                if pattern.search(stem):
                    self._candidates[pattern.sub("", stem)].append((suffix_rank, path))

    def find_path(self, sample: Sample) -> Path | None:
        """Return the map of `sample`, or None.

        All subdirectories of a map must occur in `sample.path`. The map with the most of them is preferred.
        """
        image_path = Path(sample.path)
        image_directories = {name.lower() for name in image_path.parent.parts}
        paths_by_rank = defaultdict(list)
        for suffix_rank, path in self._candidates.get(image_path.stem.lower(), ()):
            directories = [name.lower() for name in path.relative_to(self.directory).parent.parts]
            if image_directories.issuperset(directories):
                is_other_case = not path.stem.startswith(image_path.stem)
                paths_by_rank[-len(directories), suffix_rank, is_other_case].append(path)
        if not paths_by_rank:
            return None
        best_path, *tied_paths = paths_by_rank[min(paths_by_rank)]
        if tied_paths:
            raise InputError(f"Both {best_path} and {tied_paths[0]} match {sample.path}. Remove one of them.")
        return best_path

    def read_map(self, sample: Sample) -> np.ndarray:
        """Return the float32 probability map of `sample` or, from a `.npy` file, its image score."""
        if (path := self.find_path(sample)) is None:
            raise InputError(
                f"{self.directory} has no map for {sample.path}. Save one under that path or name."
            )
        if (first_sample := self._sample_by_path.setdefault(path, sample.path)) != sample.path:
            raise InputError(
                f"{path} matches both {first_sample} and {sample.path}. Save each map under its image's path."
            )
        values = _read_values(path)
        if values.dtype.kind not in "iu":
            return values.astype(np.float32)
        if values.dtype not in self._range_by_dtype:
            self._range_by_dtype[values.dtype] = self._infer_integer_range(values.dtype)
        return values.astype(np.float32) * np.float32(1 / self._range_by_dtype[values.dtype])

    def _infer_integer_range(self, dtype: np.dtype) -> int:
        """Return the value that means probability 1. One map is insufficient: its values may all be low."""
        maximum = 0
        for path in self._paths:
            with suppress(InputError):  # `read_map` raises it if a sample uses this file.
                if (values := _read_values(path)).dtype == dtype:
                    maximum = max(maximum, int(values.max(initial=0)))
            if maximum > 1 and dtype == np.uint8:
                break
        if maximum <= 1:
            return 1
        if dtype == np.uint8 or maximum == 255:
            return 255
        if dtype == np.uint16 and maximum >= 2**15:
            return 2**16 - 1
        raise InputError(
            f"The {dtype} maps in {self.directory} have an ambiguous scale: the maximum is {maximum}. "
            "Save them as floats from 0 to 1, as 8-bit images, or with a scale in their metadata."
        )


def find_stored_maps(model: str | Path) -> StoredMaps | None:
    """Return the maps in the directory `model`, or None if it has none.

    A model takes precedence, so that a bare name always means the bundled model.
    """
    try:
        find_model(model)
    except InputError:
        directory = Path(model)
        paths = [path for path in directory.rglob("*") if is_raster_name(path.name) or _is_array_file(path)]
        return StoredMaps(directory, sorted(paths)) if paths else None
    return None


def _is_array_file(path: Path) -> bool:
    return path.suffix.lower() == ".npy" and not path.name.startswith(".")


def _read_values(path: Path) -> np.ndarray:
    """Return a map in its stored data type, or as floats if the file declares a scale."""
    if not _is_array_file(path):
        with closing(RasterFile(path)) as file:
            return _read_raster_values(file)
    try:
        values = np.load(path)
    except (ValueError, EOFError):
        values = None
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        raise InputError(f"{path} is not a numeric array. Save it with numpy.save.")
    return values.squeeze()


def _read_raster_values(file: RasterFile) -> np.ndarray:
    channels, is_valid = _read_channels(file)
    if len(channels) == 2:  # Class probabilities, of which the second is the forged class.
        channels = channels[1:]
    data_range = 1 if channels.dtype.kind == "f" else np.iinfo(channels.dtype).max
    if np.ptp(channels, axis=0).max() > MAX_CHANNEL_DIFFERENCE * data_range:
        return _decode_color_mask(file, channels)
    values, units = np.sort(channels, axis=0)[len(channels) // 2], file.get_units(1)
    return values if units.is_assumed else np.where(is_valid, values * units.scale + units.offset, 0)


def _read_channels(file: RasterFile) -> tuple[np.ndarray, np.ndarray]:
    """Return the color channels [C, H, W], which are 0 at invalid pixels, and the validity mask."""
    grid = file.grid
    if grid.height * grid.width > MAX_PIXEL_COUNT:
        raise InputError(
            f"{file.path} has over {MAX_PIXEL_COUNT:,} pixels. Save it at the size of its image."
        )
    file.alpha_indexes = file.tagged_alpha_indexes  # A map has no near-infrared band.
    indexes = [index for index in file.dataset.indexes if index not in file.alpha_indexes]
    channels = file.read(indexes, grid.full_window, grid)
    is_valid = ~(np.isnan(channels) | (channels == file.nodata)).all(axis=0)
    if file.has_mask_or_alpha:
        is_valid &= file.read_mask(grid.full_window, grid)
    if ColorInterp.palette in file.color_interpretations:
        palette = np.zeros((np.iinfo(file.dtype).max + 1, 4), np.uint8)
        for index, color in file.dataset.colormap(1).items():
            palette[index] = color
        channels = palette.T[:3, channels[0]]
    return np.where(is_valid, channels, 0), is_valid


def _decode_color_mask(file: RasterFile, channels: np.ndarray) -> np.ndarray:
    """Return the binary mask of a two-color image. An image with more colors may be a heatmap."""
    if len(np.unique(channels.reshape(len(channels), -1).T, axis=0)) > 2:
        raise InputError(
            f"{file.path} is a color image, not a probability map. Save maps in grayscale or as .npy."
        )
    with open_mask(str(file.path), file.grid) as mask:
        return mask.read()
