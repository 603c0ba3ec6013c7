"""A spatially disjoint validation holdout for scene datasets."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice, product

import numpy as np
from rasterio.windows import Window

from satzoo.datasets.scene_dataset import SceneDataset, SceneItem
from satzoo.datasets.splits.overlap import grids_overlap
from satzoo.datasets.splits.spatial_hash import DEFAULT_CELL_SIZE_KM, assign_split
from satzoo.rasters import Grid
from satzoo.utils.errors import InputError

MIN_SCENE_COUNT = 20  # From this count up, a split by grid cell is tried first.
MAX_PROBED_ITEM_COUNT = 200
MIN_STRIP_WIDTH = 16  # pixels
CELL_SIZE_FACTORS = (10, 1, 1 / 3, 1 / 10, 1 / 30)
SEED_COUNT = 6  # for each cell size

HoldoutSplit = tuple[list[SceneDataset], list[SceneDataset]]  # train, validation


def split_spatially(
    datasets: Sequence[SceneDataset], validation_fraction: float, crop_size: int
) -> HoldoutSplit:
    """Return disjoint (train, validation) datasets, one of each for every element of `datasets`.

    Many scenes are split by grid cell. With few scenes, the rightmost columns of each scene are held out.
    All datasets are split jointly, because their footprints can overlap.
    """
    split_by_cell = partial(_split_by_cell, datasets, validation_fraction)
    split_by_strip = partial(_split_by_strip, datasets, validation_fraction, crop_size)
    if all(len(dataset.items) >= MIN_SCENE_COUNT for dataset in datasets):
        split = split_by_cell() or split_by_strip()
    else:
        split = split_by_strip() or split_by_cell()
    if split is None:
        raise InputError(
            f"{datasets[0].directory} is too small to split with "
            f"data.validation_share={validation_fraction:g} and data.crop={crop_size}. "
            "Add scenes, reduce data.crop, or set data.validation_share=0."
        )
    return split


def _split_by_cell(datasets: Sequence[SceneDataset], validation_fraction: float) -> HoldoutSplit | None:
    """Use the largest cell size that splits a sample of each dataset in about the requested proportions."""
    probes_by_dataset = [
        [
            _read_grid_and_name(dataset, item)
            for item in islice(dataset.iterate_shuffled_items(), MAX_PROBED_ITEM_COUNT)
        ]
        for dataset in datasets
    ]

    def is_balanced(splits: list[str | None]) -> bool:
        actual_validation, actual_train = (
            splits.count(split) / len(splits) for split in ("validation", "train")
        )
        max_validation = max(2 * validation_fraction, 1 / len(splits))
        return (
            validation_fraction / 2 <= actual_validation <= max_validation
            and actual_train >= (1 - validation_fraction) / 2
        )

    def select_split(split: str, get_split: Callable[[Grid, str], str | None]) -> list[SceneDataset]:
        includes_item = partial(_is_in_split, split, get_split)
        return [replace(dataset, includes_item=includes_item) for dataset in datasets]

    weights = {"train": 1 - validation_fraction, "validation": validation_fraction}
    for factor, seed in product(CELL_SIZE_FACTORS, range(SEED_COUNT)):
        get_split = partial(
            assign_split, weights=weights, seed=seed, cell_size_km=DEFAULT_CELL_SIZE_KM * factor
        )
        if all(is_balanced([get_split(*probe) for probe in probes]) for probes in probes_by_dataset):
            return select_split("train", get_split), select_split("validation", get_split)
    return None


def _is_in_split(split: str, get_split: Callable[[Grid, str], str | None], grid: Grid, name: str) -> bool:
    return get_split(grid, name) == split


def _split_by_strip(
    datasets: Sequence[SceneDataset], validation_fraction: float, crop_size: int
) -> HoldoutSplit | None:
    train_datasets, strip_datasets = zip(
        *(_split_columns(dataset, validation_fraction, crop_size) for dataset in datasets), strict=True
    )
    # If scenes overlap, the validation strip of one can lie in the training columns of another.
    train_grids = {
        _read_grid_and_name(dataset, item)[0] for dataset in train_datasets for item in dataset.items
    }

    def overlaps_train_split(dataset: SceneDataset, strip: SceneItem) -> bool:
        strip_grid = _read_grid_and_name(dataset, strip)[0]
        return any(grids_overlap(strip_grid, grid) for grid in train_grids)

    validation_datasets = [
        replace(dataset, items=[strip for strip in dataset.items if not overlaps_train_split(dataset, strip)])
        for dataset in strip_datasets
    ]
    has_validation_items = all(dataset.items for dataset in validation_datasets)
    return (list(train_datasets), validation_datasets) if has_validation_items else None


def _split_columns(
    dataset: SceneDataset, validation_fraction: float, crop_size: int
) -> tuple[SceneDataset, SceneDataset]:
    train_items, strips = [], []
    for item in dataset.items:
        valid_columns = _find_valid_columns(dataset, item)
        strip_width = max(MIN_STRIP_WIDTH, round(validation_fraction * len(valid_columns)))
        boundary = int(valid_columns[-strip_width]) if len(valid_columns) - strip_width >= crop_size else None
        train_items.append(item._replace(columns=slice(boundary)))
        if boundary:
            strips.append(item._replace(columns=slice(boundary, None)))
    stride = len(strips) // MAX_PROBED_ITEM_COUNT + 1
    return replace(dataset, items=train_items), replace(dataset, items=strips[::stride])


def _find_valid_columns(dataset: SceneDataset, item: SceneItem) -> np.ndarray:
    """Estimate the valid column indexes from three rows. A swath edge can leave one side of a scene empty."""
    with dataset.open_item(item) as reader:
        height, width = reader.grid.height, reader.grid.width
        rows = [reader.read(Window(0, height * sixths // 6, width, 1)).valid[0] for sixths in (1, 3, 5)]
    valid_counts = np.sum(rows, axis=0)
    return np.flatnonzero(valid_counts >= min(2, valid_counts.max()))


def _read_grid_and_name(dataset: SceneDataset, item: SceneItem) -> tuple[Grid, str]:
    with dataset.open_item(item) as reader:
        return reader.grid, reader.name
