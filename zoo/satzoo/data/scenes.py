"""The data module for scenes: paired, unpaired or from one directory."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TypedDict, Unpack

from satzoo.bands import BandList
from satzoo.data.batches import BatchSource, RowBatchSource
from satzoo.data.module import VALIDATION_SEED, DataModule, Split, validate_sampling_arguments
from satzoo.data.pipeline import create_tf_dataset
from satzoo.data.samplers.scenes import SceneSampler, estimate_max_crop_size
from satzoo.datasets.layouts import open_domain_datasets, open_paired_dataset, open_scene_dataset
from satzoo.datasets.scene_dataset import SceneDataset
from satzoo.datasets.splits.holdout import split_spatially
from satzoo.rasters import FROM_METADATA, ReadOptions
from satzoo.utils.cpu import count_usable_cores
from satzoo.utils.dataset_spec import DatasetSpec
from satzoo.utils.types import FlipMode

if TYPE_CHECKING:
    import tensorflow as tf

# Opening the files of a batch can take as long as a small model's step, and GDAL releases the GIL.
READER_THREAD_COUNT = min(4, count_usable_cores())


class SamplingOptions(TypedDict, total=False):
    """The keywords that `paired_tiles`, `unpaired_tiles` and `single_tiles` share.

    Attributes:
        size: The height and width of a crop in pixels. Defaults to 128.
        batch_size: Defaults to 8.
        flips: "none", "horizontal", "both" or "all". The default, "horizontal", keeps shadows poleward.
        split: "all" (the default) and "train" are infinite. "validation" is 16 fixed batches.
        validation_share: The fraction of the area that is held out. Defaults to 0.15.
        seed: Defaults to 0.
    """

    size: int
    batch_size: int
    flips: FlipMode
    split: Split
    validation_share: float
    seed: int


class SceneDataModule(DataModule[Sequence[SceneDataset]]):
    """Batches with one array per scene. A split is one dataset or, if unpaired, one per domain."""

    def __init__(
        self,
        train_data: Sequence[SceneDataset],
        validation_data: Sequence[SceneDataset] | None,
        *,
        crop_size: int,
        batch_size: int,
        flips: FlipMode,
        seed: int,
        domains: tuple[str, str] | None = None,
    ) -> None:
        super().__init__(train_data, validation_data, batch_size, seed)
        self.crop_size, self.flips, self.domains = crop_size, flips, domains

    @property
    def spec(self) -> DatasetSpec:
        band_names, mapping = self.train_data[0].bands, self.train_data[0].band_mapping
        if mapping is None:
            return DatasetSpec(band_names, self.domains)
        return DatasetSpec(band_names, self.domains, bands=mapping.source, target_bands=mapping.target)

    def list_paths(self) -> list[Path]:
        return list_scene_paths([*self.train_data, *(self.validation_data or ())])

    def _create_train_source(self, rows: range) -> BatchSource:
        samplers = [SceneSampler(dataset, self.crop_size, self.flips) for dataset in self.train_data]
        return RowBatchSource(samplers, self.seed, rows, READER_THREAD_COUNT)

    def _create_validation_source(self, data: Sequence[SceneDataset], rows: range) -> BatchSource:
        crop_size = min(self.crop_size, *map(estimate_max_crop_size, data))  # A held-out strip can be narrow.
        samplers = [SceneSampler(dataset, crop_size, "none") for dataset in data]
        return RowBatchSource(samplers, VALIDATION_SEED, rows, READER_THREAD_COUNT)


def list_scene_paths(datasets: Sequence[SceneDataset]) -> list[Path]:
    """Return the path of every scene of `datasets`, in order."""
    return [path for dataset in datasets for item in dataset.items for path in item.paths]


def paired_tiles(
    source: str | Path,
    target: str | Path,
    *,
    bands: BandList | None = None,
    target_bands: BandList | None = None,
    options: ReadOptions = FROM_METADATA,
    **sampling: Unpack[SamplingOptions],
) -> "tf.data.Dataset":
    """Create a pipeline of aligned crops from the files that have the same name in two directories.

    Args:
        source: The directory of the input scenes.
        target: The directory of the scenes to predict. It may be `source`, with other `target_bands`.
        bands: The source bands, by name or as `"NAME:UNIT"`. Defaults to all bands of the first scene.
        target_bands: The target bands. Defaults to `bands` if the target files have them, and otherwise to
            the bands that those files hold.
        options: The band names, scale and offset of files whose metadata lacks them.
        **sampling: `size`, `batch_size`, `flips`, `split`, `validation_share` and `seed`.

    Returns:
        A `tf.data.Dataset` of `(source, target)`, each float32 [batch_size, size, size, bands] in the units
        of its bands. `spec.bands` and `spec.target_bands` describe them, and can be passed to a model.

    Example:
        >>> tiles = satzoo.data.paired_tiles("scenes/summer", "scenes/winter", size=64, split="train")
    """
    domains = Path(source).name, Path(target).name
    return _create_pipeline(
        [open_paired_dataset(source, target, bands, options, target_bands)], domains, **sampling
    )


def unpaired_tiles(
    first: str | Path,
    second: str | Path,
    *,
    bands: Sequence[str | None] | None = None,
    options: ReadOptions = FROM_METADATA,
    **sampling: Unpack[SamplingOptions],
) -> "tf.data.Dataset":
    """Create a pipeline of crops that are sampled independently from two directories.

    Args:
        first: The directory of the first domain.
        second: The directory of the second domain.
        bands: The bands to return, by name. Defaults to all bands of the first scene.
        options: The band names, scale and offset of files whose metadata lacks them.
        **sampling: `size`, `batch_size`, `flips`, `split`, `validation_share` and `seed`.

    Returns:
        A `tf.data.Dataset` of `(first, second)` reflectance, each float32 [batch_size, size, size, bands].

    Example:
        >>> tiles = satzoo.data.unpaired_tiles("scenes/vegetation", "scenes/barren", size=64)
    """
    datasets = open_domain_datasets([Path(first), Path(second)], "unpaired", False, bands, options)
    return _create_pipeline(datasets, (Path(first).name, Path(second).name), **sampling)


def single_tiles(
    folder: str | Path,
    *,
    bands: Sequence[str | None] | None = None,
    options: ReadOptions = FROM_METADATA,
    **sampling: Unpack[SamplingOptions],
) -> "tf.data.Dataset":
    """Create a pipeline of crops from every scene in a directory tree.

    Args:
        folder: The directory to search recursively.
        bands: The bands to return, by name. Defaults to all bands of the first scene.
        options: The band names, scale and offset of files whose metadata lacks them.
        **sampling: `size`, `batch_size`, `flips`, `split`, `validation_share` and `seed`.

    Returns:
        A `tf.data.Dataset` of reflectance, float32 [batch_size, size, size, bands].

    Example:
        >>> tiles = satzoo.data.single_tiles("scenes", size=32, batch_size=16)
    """
    return _create_pipeline([open_scene_dataset(folder, bands, options)], None, **sampling)


def _create_pipeline(
    datasets: list[SceneDataset],
    domains: tuple[str, str] | None,
    size: int = 128,
    batch_size: int = 8,
    flips: FlipMode = "horizontal",
    split: Split = "all",
    validation_share: float = 0.15,
    seed: int = 0,
) -> "tf.data.Dataset":
    validate_sampling_arguments(size, batch_size, flips, split)
    splits = (datasets, None) if split == "all" else split_spatially(datasets, validation_share, size)
    module = SceneDataModule(
        *splits, crop_size=size, batch_size=batch_size, flips=flips, seed=seed, domains=domains
    )
    return create_tf_dataset(module, split)
