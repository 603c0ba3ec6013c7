"""Random crops of scenes and of scene pairs."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.windows import Window

from satzoo.data.samplers.cache import ByteLimitedCache
from satzoo.datasets.scene_dataset import SceneDataset, SceneReader
from satzoo.rasters import Pixels, fill_nodata
from satzoo.utils.errors import InputError
from satzoo.utils.types import FlipMode

CACHE_BYTES = 256 << 20
MAX_PARTIALLY_CACHED_ITEMS = 128
MAX_IDLE_READERS = 16
MAX_ATTEMPTS_WITHOUT_NODATA = 20
MAX_ATTEMPTS = 2000
MIN_VALID_FRACTION = 0.5
SIZE_PROBE_COUNT = 20


class CropSampler(ABC):
    """Rejection sampling of square crops with few nodata pixels. All items are equally likely."""

    def __init__(self, source: Path, item_count: int, crop_size: int, flips: FlipMode) -> None:
        self.source, self.item_count, self.crop_size, self.flips = source, item_count, crop_size, flips
        self._unusable_indices: set[int] = set()

    def sample_crop(self, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """Return one example: float32 arrays of shape [crop_size, crop_size, channels]."""
        return self._split_channels(apply_random_flips(self._sample_valid_crop(rng), self.flips, rng))

    @abstractmethod
    def _read_random_window(self, index: int, rng: np.random.Generator) -> Pixels | None:
        """Return a crop of item `index`, or None, without using `rng`, if the item can never give one."""

    @abstractmethod
    def _split_channels(self, crop: np.ndarray) -> Sequence[np.ndarray]:
        """Split the stacked channels of `crop` into the arrays of an example."""

    def _sample_valid_crop(self, rng: np.random.Generator) -> np.ndarray:
        """Return a crop without nodata or, after several attempts, the most valid one with nodata filled."""
        best_crop, best_fraction = None, MIN_VALID_FRACTION
        for attempt in range(MAX_ATTEMPTS):
            crop = self._sample_candidate(rng)
            if crop and (valid_fraction := crop.valid.mean()) >= best_fraction:
                best_crop, best_fraction = crop, valid_fraction
            if best_crop and (best_fraction == 1 or attempt >= MAX_ATTEMPTS_WITHOUT_NODATA):
                return fill_nodata(best_crop)
        are_all_unusable = len(self._unusable_indices) == self.item_count
        cause = "are smaller than" if are_all_unusable else "have too few valid pixels for"
        raise InputError(
            f"The scenes in {self.source} {cause} a crop of {self.crop_size} px. "
            "Lower data.crop (`size` in Python), or check the files with `satzoo data info`."
        )

    def _sample_candidate(self, rng: np.random.Generator) -> Pixels | None:
        index = int(rng.integers(self.item_count))
        if index in self._unusable_indices:
            return None
        if (crop := self._read_random_window(index, rng)) is None:
            self._unusable_indices.add(index)
        return crop

    def _sample_window(self, shape: tuple[int, ...], rng: np.random.Generator) -> Window:
        # Offsets beyond the border are clamped. Uniform offsets would rarely cover an edge or a corner.
        size = self.crop_size
        row, column = (min(max(int(rng.integers(1 - size, length)), 0), length - size) for length in shape)
        return Window(column, row, size, size)

    def _crop_randomly(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        slices = self._sample_window(pixels.valid.shape, rng).toslices()
        return Pixels(pixels.reflectance[slices], pixels.valid[slices])


class SceneSampler(CropSampler):
    """Samples one crop per scene of an item, all from the same window. It is thread-safe."""

    def __init__(self, dataset: SceneDataset, crop_size: int, flips: FlipMode) -> None:
        super().__init__(dataset.directory, len(dataset.items), crop_size, flips)
        self.dataset = dataset
        self._cache = ByteLimitedCache[Pixels](CACHE_BYTES)
        self._idle_readers: list[tuple[int, SceneReader]] = []  # From least to most recently used.
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.dataset, self.crop_size, self.flips)

    def _split_channels(self, crop: np.ndarray) -> Sequence[np.ndarray]:
        return np.split(crop, [len(bands) for bands in self.dataset.band_sets[:-1]], axis=-1)

    def _read_random_window(self, index: int, rng: np.random.Generator) -> Pixels | None:
        if pixels := self._cache.get(index):
            return self._crop_randomly(pixels, rng)
        with self._acquire_reader(index) as reader:
            shape = reader.grid.height, reader.grid.width
            if min(shape) < self.crop_size or not self.dataset.includes_item(reader.grid, reader.name):
                return None
            channel_count = sum(map(len, self.dataset.band_sets))
            byte_count = np.float32().itemsize * shape[0] * shape[1] * channel_count
            if not self._should_cache(byte_count):
                return reader.read(self._sample_window(shape, rng))
            pixels = reader.read(reader.grid.full_window)
        self._cache.put(index, pixels, byte_count)
        return self._crop_randomly(pixels, rng)

    def _should_cache(self, byte_count: int) -> bool:
        """In a large dataset, reading a whole item is worthwhile only if about all items fit."""
        return self._cache.has_capacity(byte_count) and (
            self.item_count <= MAX_PARTIALLY_CACHED_ITEMS
            or byte_count * self.item_count <= self._cache.max_bytes
        )

    @contextmanager
    def _acquire_reader(self, index: int) -> Iterator[SceneReader]:
        """Yield a reader for exclusive use, because a GDAL handle is not thread-safe."""
        with self._lock:
            positions = [position for position, idle in enumerate(self._idle_readers) if idle[0] == index]
            idle_reader = self._idle_readers.pop(positions[-1])[1] if positions else None
        reader = idle_reader or self.dataset.open_item(self.dataset.items[index])
        try:
            yield reader
        finally:
            with self._lock:
                self._idle_readers.append((index, reader))
                if len(self._idle_readers) > MAX_IDLE_READERS:
                    self._idle_readers.pop(0)[1].close()


def estimate_max_crop_size(dataset: SceneDataset) -> int:
    """Return the largest crop size that fits one of a fixed sample of the items of `dataset`."""
    sizes = []
    for item in islice(dataset.iterate_shuffled_items(), SIZE_PROBE_COUNT):
        with dataset.open_item(item) as reader:
            sizes.append(min(reader.grid.height, reader.grid.width))
    return max(sizes)


def apply_random_flips(crop: np.ndarray, flips: FlipMode, rng: np.random.Generator) -> np.ndarray:
    """Return a view of `crop` in a random one of the orientations that `flips` allows."""
    flip_columns, flip_rows, transpose = rng.random(3) < 0.5
    if flips != "none" and flip_columns:
        crop = crop[:, ::-1]
    if flips in ("both", "all") and flip_rows:
        crop = crop[::-1]
    return crop.swapaxes(0, 1) if flips == "all" and transpose else crop
