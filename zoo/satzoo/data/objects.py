"""The data module for images with annotated objects."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from satzoo.data.batches import Batch, BatchSource
from satzoo.data.module import VALIDATION_SEED, DataModule, Split, validate_sampling_arguments
from satzoo.data.pipeline import create_tf_dataset
from satzoo.data.samplers.objects import ObjectSampler
from satzoo.datasets.labeled_images import LabeledImageDataset
from satzoo.datasets.splits.stratified import split_stratified
from satzoo.rasters import FROM_METADATA, ReadOptions
from satzoo.utils.dataset_spec import DatasetSpec
from satzoo.utils.types import FlipMode

if TYPE_CHECKING:
    import tensorflow as tf


class ObjectBatchSource(BatchSource):
    """Samples the global batch from one random generator, and returns `rows` of it."""

    def __init__(self, sampler: ObjectSampler, seed: int, batch_size: int, rows: range) -> None:
        self.sampler, self.seed, self.batch_size, self.rows = sampler, seed, batch_size, rows

    def _create_batch(self, step: int) -> Batch:
        batch = self.sampler.sample_batch(self.batch_size, np.random.default_rng([self.seed, step]))
        return tuple(array[self.rows.start : self.rows.stop] for array in batch)


class ObjectDataModule(DataModule[LabeledImageDataset]):
    """Batches of `(images, objects)`. Objects that are not of `classes` count as background."""

    def __init__(
        self,
        train_data: LabeledImageDataset,
        validation_data: LabeledImageDataset | None,
        *,
        classes: Sequence[str],
        crop_size: int,
        batch_size: int,
        flips: FlipMode,
        seed: int,
    ) -> None:
        super().__init__(train_data, validation_data, batch_size, seed)
        self.classes, self.crop_size, self.flips = tuple(classes), crop_size, flips

    @property
    def spec(self) -> DatasetSpec:
        return DatasetSpec(band_names=self.train_data.bands, classes=self.classes)

    def list_paths(self) -> list[Path]:
        return self.train_data.paths + (self.validation_data.paths if self.validation_data else [])

    def _create_train_source(self, rows: range) -> BatchSource:
        sampler = ObjectSampler(self.train_data, self.classes, self.crop_size, self.flips, augment=True)
        return ObjectBatchSource(sampler, self.seed, self.batch_size, rows)

    def _create_validation_source(self, data: LabeledImageDataset, rows: range) -> BatchSource:
        sampler = ObjectSampler(data, self.classes, self.crop_size, "none", augment=False)
        return ObjectBatchSource(sampler, VALIDATION_SEED, self.batch_size, rows)


def object_tiles(
    folder: str | Path,
    *,
    classes: Sequence[str] | None = None,
    bands: Sequence[str | None] | None = None,
    options: ReadOptions = FROM_METADATA,
    size: int = 256,
    batch_size: int = 8,
    flips: FlipMode = "all",
    split: Split = "all",
    validation_share: float = 0.15,
    seed: int = 0,
) -> "tf.data.Dataset":
    """Create a pipeline of crops and their bounding boxes, for `ObjectDetector`.

    Args:
        folder: A directory of images with COCO, DOTA or iSAID annotations.
        classes: The classes to detect. Defaults to all annotated classes, sorted.
        bands: The bands to return, by name. Defaults to all bands of the first image.
        options: The band names, scale and offset of files whose metadata lacks them.
        size: The height and width of a crop in pixels.
        batch_size: The number of crops in a batch.
        flips: "none", "horizontal", "both", or "all", which also rotates.
        split: "all" and "train" are infinite. "validation" is 16 fixed batches.
        validation_share: The fraction of the images that is held out.
        seed: The seed of the training batches.

    Returns:
        A `tf.data.Dataset` of `(images, objects)`, with the class names as `.classes`. `objects` is
        float32 [batch_size, count, 5]: rows of (class index, x0, y0, x1, y1), padded with -1.

    Example:
        >>> tiles = satzoo.data.object_tiles("vhr10/train", size=256)
        >>> model = satzoo.models.ObjectDetector(bands=3, classes=tiles.classes)
    """
    validate_sampling_arguments(size, batch_size, flips, split)
    images = LabeledImageDataset.open(folder, bands, options)
    classes = tuple(classes or sorted(images.class_counts))
    images.validate_classes(classes)
    splits = (images, None) if split == "all" else split_stratified(images, validation_share, classes)
    module = ObjectDataModule(
        *splits, classes=classes, crop_size=size, batch_size=batch_size, flips=flips, seed=seed
    )
    dataset = create_tf_dataset(module, split)
    dataset.classes = classes
    return dataset
