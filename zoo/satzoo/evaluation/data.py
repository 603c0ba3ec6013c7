"""The scenes on which a generative model is evaluated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from satzoo.datasets.scene_dataset import SceneDataset
from satzoo.rasters import Pixels
from satzoo.utils.progress import track_progress

IMAGE_SIZE = 512
REFERENCE_IMAGE_COUNT = 128
PIXELS_PER_IMAGE = 10_000
PREVIEW_IMAGE_COUNT = 3


@dataclass(frozen=True)
class EvaluationData:
    """The datasets that are scored (`held_out`), and those that baselines are fitted on (`reference`).

    Each sequence has one dataset, or one per domain for unpaired data.
    """

    held_out: Sequence[SceneDataset]
    reference: Sequence[SceneDataset]
    limit: int | None = None  # The maximum image count of each held-out dataset.

    def iterate_images(self, domain_index: int = 0) -> Iterator[tuple[str, Pixels]]:
        """Yield the scene name and pixels of each held-out image, with a progress bar."""
        return track_progress("Scoring", sample_images(self.held_out[domain_index], self.limit))

    def iterate_reference_images(self, domain_index: int = 0) -> Iterator[tuple[str, Pixels]]:
        """Yield the scene name and pixels of up to `REFERENCE_IMAGE_COUNT` reference images."""
        return sample_images(self.reference[domain_index], REFERENCE_IMAGE_COUNT)


def sample_images(dataset: SceneDataset, limit: int | None) -> Iterator[tuple[str, Pixels]]:
    """Yield at most `limit` images, with an equal quota per scene so that no large scene dominates."""
    return islice(dataset.iterate_tiles(IMAGE_SIZE, limit and max(1, limit // len(dataset.items))), limit)


def sample_pixels(pixels: Pixels) -> np.ndarray:
    """Return [PIXELS_PER_IMAGE, bands] valid pixels, so that images of any size have equal weight."""
    return np.random.default_rng(0).choice(pixels.reflectance[pixels.valid], PIXELS_PER_IMAGE)
