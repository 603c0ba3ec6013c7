"""A spatial validation holdout for annotated images that is balanced by object class."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from satzoo.datasets.labeled_images import LabeledImageDataset
from satzoo.datasets.splits.spatial_hash import DEFAULT_CELL_SIZE_KM, assign_split
from satzoo.utils.errors import InputError

CELL_SIZE_FACTORS = (1, 1 / 10, 1 / 100)
SEED_COUNT = 64  # for each cell size


def split_stratified(
    dataset: LabeledImageDataset, validation_fraction: float, classes: Sequence[str]
) -> tuple[LabeledImageDataset, LabeledImageDataset]:
    """Return (train, validation) datasets that hold out about `validation_fraction` of each of `classes`.

    Georeferenced images are split by grid cell. Other images are split by name, so overlapping ones can be
    assigned to different splits.
    """
    class_indexes = [[index for index, _ in image.select_objects(classes)] for image in dataset.images]
    counts = np.array(
        [np.bincount(np.array(indexes, int), minlength=len(classes)) for indexes in class_indexes]
    )
    weights = {"train": 1 - validation_fraction, "validation": validation_fraction}
    for factor in CELL_SIZE_FACTORS:
        cell_size_km = DEFAULT_CELL_SIZE_KM * factor
        candidates = []
        for seed in range(SEED_COUNT):
            splits = [
                assign_split(image.grid, image.path.stem, weights, seed, cell_size_km)
                for image in dataset.images
            ]
            is_train, is_validation = (np.array([split == name for split in splits]) for name in weights)
            if counts[is_train].any(axis=0).all() and counts[is_validation].any():
                actual_fractions = counts[is_validation].sum(axis=0) / counts.sum(axis=0)
                candidates.append(
                    (np.mean((actual_fractions - validation_fraction) ** 2), is_train, is_validation)
                )
        if candidates:
            _, is_train, is_validation = min(candidates, key=lambda candidate: candidate[0])
            return _select_images(dataset, is_train), _select_images(dataset, is_validation)
    raise InputError(
        f"{dataset.directory} has too few images to hold out data.validation_share={validation_fraction:g} "
        "and keep every class in the train split. Add images, or set data.validation_share=0."
    )


def _select_images(dataset: LabeledImageDataset, is_selected: np.ndarray) -> LabeledImageDataset:
    return replace(dataset, images=list(compress(dataset.images, is_selected)))
