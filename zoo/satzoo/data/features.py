"""The data module for removal models, which reconstruct an image from its feature image."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path

import numpy as np

from satzoo.data.batches import BatchSource, RowBatchSource
from satzoo.data.module import VALIDATION_SEED, DataModule
from satzoo.data.samplers.features import FeatureSampler, FeatureTiles, create_feature_tile
from satzoo.data.samplers.scenes import SIZE_PROBE_COUNT
from satzoo.data.scenes import list_scene_paths
from satzoo.datasets.scene_dataset import SceneDataset
from satzoo.utils.dataset_spec import DatasetSpec

TILE_SIZE = 256
MAX_TILE_COUNT = 96


class FeatureDataModule(DataModule[Sequence[SceneDataset]]):
    """Batches of `(features, image)`, from up to MAX_TILE_COUNT tiles per split that are held in memory."""

    def __init__(
        self,
        train_data: Sequence[SceneDataset],
        validation_data: Sequence[SceneDataset] | None,
        *,
        feature_kind: str,
        crop_size: int,
        batch_size: int,
        seed: int,
    ) -> None:
        super().__init__(train_data, validation_data, batch_size, seed)
        self.feature_kind, self.crop_size = feature_kind, crop_size

    @property
    def spec(self) -> DatasetSpec:
        return DatasetSpec(band_names=self.train_data[0].bands)

    def list_paths(self) -> list[Path]:
        return list_scene_paths([*self.train_data, *(self.validation_data or ())])

    def _create_train_source(self, rows: range) -> BatchSource:
        sampler = FeatureSampler(self._read_tiles(self.train_data[0]), self.crop_size)
        return RowBatchSource([sampler], self.seed, rows)

    def _create_validation_source(self, data: Sequence[SceneDataset], rows: range) -> BatchSource:
        validation = self._read_tiles(data[0])
        # A held-out strip can be narrower than a crop.
        probed_indices = np.random.default_rng(0).permutation(len(validation.tiles))[:SIZE_PROBE_COUNT]
        max_crop_size = max(min(validation.tiles[index].valid.shape) for index in probed_indices)
        sampler = FeatureSampler(validation, min(self.crop_size, max_crop_size))
        return RowBatchSource([sampler], VALIDATION_SEED, rows)

    def _read_tiles(self, dataset: SceneDataset) -> FeatureTiles:
        tiles_per_item = max(1, MAX_TILE_COUNT // len(dataset.items))
        images = islice(dataset.iterate_tiles(TILE_SIZE, tiles_per_item), MAX_TILE_COUNT)
        tiles = [create_feature_tile(pixels, self.feature_kind) for _, pixels in images]
        return FeatureTiles(dataset.directory, dataset.bands, tiles)
