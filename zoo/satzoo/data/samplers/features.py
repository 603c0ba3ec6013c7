"""Random crops of in-memory tiles and their feature images, which train a removal model."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from satzoo.data.samplers.scenes import CropSampler
from satzoo.datasets.feature_images import feature_image
from satzoo.rasters import Pixels, fill_nodata


@dataclass(frozen=True)
class FeatureTiles:
    """Tiles from `source`. The channels of each are its feature image, followed by `bands`."""

    source: Path
    bands: tuple[str | None, ...]
    tiles: Sequence[Pixels]


def create_feature_tile(pixels: Pixels, feature_kind: str, *labels: Any) -> Pixels:
    """Return `pixels` with nodata filled and the feature image prepended. `labels` go to that function."""
    image = fill_nodata(pixels)
    return Pixels(np.dstack([feature_image(feature_kind, image, *labels), image]), pixels.valid)


class FeatureSampler(CropSampler):
    """Samples `(features, image)` crops. It never flips, which would contradict the sign of an edge."""

    def __init__(self, data: FeatureTiles, crop_size: int) -> None:
        super().__init__(data.source, len(data.tiles), crop_size, "none")
        self.data = data

    def _read_random_window(self, index: int, rng: np.random.Generator) -> Pixels | None:
        tile = self.data.tiles[index]
        return self._crop_randomly(tile, rng) if min(tile.valid.shape) >= self.crop_size else None

    def _split_channels(self, crop: np.ndarray) -> Sequence[np.ndarray]:
        return np.split(crop, [-len(self.data.bands)], axis=-1)
