"""A lazily opened dataset whose items are single scenes or co-registered scene pairs."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from rasterio.windows import Window

from satzoo.bands import BandMapping, BandSpec, BandSpecs
from satzoo.datasets.band_reader import BandReader, open_scene
from satzoo.rasters import (
    FROM_METADATA,
    Grid,
    GridMismatch,
    Pixels,
    ReadOptions,
    find_overlap_windows,
    tile_windows,
)
from satzoo.rasters.grid import translate_window
from satzoo.utils.errors import InputError


class SceneItem(NamedTuple):
    """One scene, or a source scene and its target, restricted to a column range of their intersection."""

    paths: tuple[Path, ...]
    columns: slice = slice(None)


class SceneReader:
    """Reads the intersection of an item's scenes as one image, with their bands concatenated."""

    def __init__(
        self, item: SceneItem, band_sets: Sequence[BandSpecs], options: Sequence[ReadOptions]
    ) -> None:
        self.name = item.paths[0].stem
        with ExitStack() as stack:
            self._readers = [
                BandReader(stack.enter_context(open_scene(path, bands, options[index])), bands, index == 0)
                for index, (path, bands) in enumerate(zip(item.paths, band_sets, strict=True))
            ]
            source, target = self._readers[0].scene, self._readers[-1].scene
            try:
                overlaps = find_overlap_windows(source.grid, target.grid)[: len(self._readers)]
            except GridMismatch as error:
                raise GridMismatch(
                    f"Cannot pair {source.path} and {target.path}: {error}. Resample both to one grid."
                ) from None
            self.close = stack.pop_all().close
        left, right, _ = item.columns.indices(overlaps[0].width)
        self._windows = [
            Window(overlap.col_off + left, overlap.row_off, right - left, overlap.height)
            for overlap in overlaps
        ]
        self.grid = source.grid.crop(self._windows[0])

    def read(self, window: Window) -> Pixels:
        """Read `window` of `self.grid`. A pixel is valid only if it is valid in every scene."""
        scene_pixels = [
            reader.read(translate_window(window, origin))
            for reader, origin in zip(self._readers, self._windows, strict=True)
        ]
        reflectances, valid_masks = zip(*scene_pixels, strict=True)
        return Pixels(np.concatenate(reflectances, axis=-1), np.logical_and.reduce(valid_masks))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _include_all_items(grid: Grid, name: str) -> bool:
    return True


@dataclass(frozen=True)
class SceneDataset:
    """Scene items and their read options. Items are opened on demand, since there can be a million."""

    directory: Path
    items: Sequence[SceneItem] = field(repr=False)
    bands: tuple[str | None, ...]
    options: ReadOptions = FROM_METADATA
    # Takes the grid and name of an opened item, and is false for the items of other splits.
    includes_item: Callable[[Grid, str], bool] = _include_all_items
    band_mapping: BandMapping | None = None  # Required for pairs. Without it, `bands` are reflectance.
    target_options: ReadOptions = FROM_METADATA

    @cached_property
    def band_sets(self) -> tuple[BandSpecs, ...]:
        """The bands that are read from each scene of an item."""
        if self.band_mapping is None:
            return (tuple(BandSpec(name=name) for name in self.bands),)
        return (self.band_mapping.source, self.band_mapping.target)[: len(self.items[0].paths)]

    def open_item(self, item: SceneItem) -> SceneReader:
        """Open the scenes of `item`. The caller must close the reader."""
        return SceneReader(item, self.band_sets, (self.options, self.target_options))

    def iterate_shuffled_items(self) -> Iterator[SceneItem]:
        """Yield the items in a fixed pseudorandom order, so that any prefix is an unbiased sample."""
        return (self.items[index] for index in np.random.default_rng(0).permutation(len(self.items)))

    def iterate_tiles(self, size: int, max_tiles_per_item: int | None = None) -> Iterator[tuple[str, Pixels]]:
        """Yield (item name, pixels) for the tiles of up to `size` x `size` pixels that have a valid pixel."""
        has_valid_tile = False
        for item in self.iterate_shuffled_items():
            with self.open_item(item) as reader:
                if not self.includes_item(reader.grid, reader.name):
                    continue
                windows = list(tile_windows(reader.grid.height, reader.grid.width, size))
                if max_tiles_per_item and max_tiles_per_item < len(windows):
                    windows = random.Random(0).sample(windows, len(windows))
                valid_tiles = (pixels for pixels in map(reader.read, windows) if pixels.valid.any())
                for pixels in islice(valid_tiles, max_tiles_per_item):
                    has_valid_tile = True
                    yield reader.name, pixels
        if not has_valid_tile:
            raise InputError(
                f"{self.directory} has no valid pixel. Inspect its files with `satzoo data info`."
            )
