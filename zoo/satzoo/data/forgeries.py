"""The data module for forged and pristine images."""

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Literal, get_args

from satzoo.data.batches import BatchSource, RowBatchSource
from satzoo.data.module import VALIDATION_SEED, DataModule, validate_sampling_arguments
from satzoo.data.pipeline import create_tf_dataset
from satzoo.data.samplers.forgeries import AugmentationConfig, AugmentationStyle, ForgerySampler
from satzoo.datasets.forged import ForgedDataset, open_forged
from satzoo.datasets.registry import locate_dataset
from satzoo.datasets.splits.grouped import split_grouped
from satzoo.rasters import FROM_METADATA, ReadOptions
from satzoo.utils.dataset_spec import DatasetSpec
from satzoo.utils.errors import InputError
from satzoo.utils.types import FlipMode

if TYPE_CHECKING:
    import tensorflow as tf

ForgerySplit = Literal["train", "validation"]


class ForgeryDataModule(DataModule[ForgedDataset]):
    """Batches of `(images, masks)`. `dataset` holds both splits, and `generators` filters its forgeries."""

    def __init__(
        self,
        dataset: ForgedDataset,
        *,
        generators: Collection[str] | None,
        augmentation: AugmentationConfig,
        crop_size: int,
        batch_size: int,
        seed: int,
    ) -> None:
        super().__init__(dataset, dataset if "validation" in dataset.splits else None, batch_size, seed)
        self.generators, self.crop_size = generators, crop_size
        self._train_sampler = self._create_sampler("train", augmentation)

    @property
    def spec(self) -> DatasetSpec:
        return DatasetSpec(
            band_names=self.train_data.bands, training_coverage=self._train_sampler.training_coverage
        )

    def list_paths(self) -> list[Path]:
        return [self.train_data.root / sample.path for sample in self.train_data.samples]

    def _create_train_source(self, rows: range) -> BatchSource:
        return RowBatchSource([self._train_sampler], self.seed, rows)

    def _create_validation_source(self, data: ForgedDataset, rows: range) -> BatchSource:
        return RowBatchSource(
            [self._create_sampler("validation", AugmentationConfig())], VALIDATION_SEED, rows
        )

    def _create_sampler(self, split: ForgerySplit, augmentation: AugmentationConfig) -> ForgerySampler:
        samples = self.train_data.select(split, generators=self.generators)
        if augmentation.style == "photo":
            from satzoo.data.samplers.photos import PhotoSampler  # OpenCV is slow to import.

            return PhotoSampler(self.train_data, samples, self.crop_size, augmentation)
        return ForgerySampler(self.train_data, samples, self.crop_size, augmentation)


def labelled_tiles(
    folder: str | Path,
    *,
    generators: Collection[str] | None = None,
    bands: list[str] | None = None,
    options: ReadOptions = FROM_METADATA,
    size: int = 96,
    batch_size: int = 8,
    flips: FlipMode = "horizontal",
    self_made: float = 0.2,
    handled: float = 0.1,
    pristine: float = 0.35,
    augmentation: AugmentationStyle = "sensor",
    split: ForgerySplit = "train",
    validation_share: float = 0.15,
    seed: int = 0,
) -> "tf.data.Dataset":
    """Create a pipeline of forged and pristine crops, for a forgery detector.

    Args:
        folder: A dataset from `satzoo forge`, or a directory with `real/` and `fake/`.
        generators: Use only the forgeries of these generators. Defaults to all.
        bands: The bands to return, by name. Defaults to all bands of the dataset.
        options: The band names, scale and offset of files whose metadata lacks them.
        size: The height and width of a crop in pixels.
        batch_size: The number of crops in a batch.
        flips: "none", "horizontal", "both" or "all".
        self_made: The fraction of forgeries that are synthetic, generated from pristine crops.
        handled: The fraction of crops that are post-processed by resampling or compression.
        pristine: The fraction of crops that contain no forgery.
        augmentation: "sensor" for imagery as a provider delivers it, or "photo" for published 8-bit RGB
            pictures, which adds retouching and a wider range of post-processing.
        split: "train" is infinite. "validation" is 16 fixed batches, and ignores the five keywords above.
        validation_share: The fraction of locations that is held out if there is no validation split.
        seed: The seed of the training batches.

    Returns:
        A `tf.data.Dataset` of float32 `(images, masks)`.

    Example:
        >>> tiles = satzoo.data.labelled_tiles("datasets/forged_sentinel2", size=96)
    """
    validate_sampling_arguments(size, batch_size, flips, split, ForgerySplit)
    if augmentation not in get_args(AugmentationStyle):
        raise InputError(
            f'`augmentation` must be "sensor" or "photo". Received: augmentation={augmentation!r}.'
        )
    module = ForgeryDataModule(
        split_grouped(open_forged(locate_dataset(folder), options), validation_share).select_bands(bands),
        generators=generators,
        augmentation=AugmentationConfig(flips, self_made, handled, pristine, augmentation),
        crop_size=size,
        batch_size=batch_size,
        seed=seed,
    )
    return create_tf_dataset(module, split)
