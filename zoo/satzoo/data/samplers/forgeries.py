"""Random crops of forged and pristine images, with their masks."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np

from satzoo.data.samplers.cache import ByteLimitedCache
from satzoo.data.samplers.scenes import apply_random_flips
from satzoo.datasets.forged import ForgedDataset
from satzoo.datasets.forged_manifest import Sample
from satzoo.datasets.generator_ids import get_generator_ids
from satzoo.rasters import fill_nodata
from satzoo.transforms import background, postprocessing
from satzoo.transforms.synthetic_forgeries import generate_synthetic_forgery
from satzoo.utils.dataset_spec import TrainingCoverage
from satzoo.utils.errors import InputError
from satzoo.utils.types import FlipMode

CACHE_BYTES = 2 << 30
FULL_STRENGTH_PROBABILITY = 0.25
ZOOM_PROBABILITY = 0.6  # Among resampled crops.
JPEG2000_PROBABILITY = 0.15
RESOLUTION_TOLERANCE = 1.1

AugmentationStyle = Literal["sensor", "photo"]
ImageAndMask = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class AugmentationConfig:
    """How training crops are varied. The defaults apply no augmentation.

    Attributes:
        flips: The allowed orientations.
        synthetic_probability: That a forgery is generated from pristine crops (`data.self_made`).
        postprocessing_probability: That a crop is resampled, and that an 8-bit one is JPEG-compressed
            (`data.handled`).
        pristine_probability: That a crop is pristine, if there are forgeries (`data.pristine`).
        style: "sensor" for imagery as a provider delivers it, or "photo" for published 8-bit RGB pictures
            (`data.augmentation`).
    """

    flips: FlipMode = "none"
    synthetic_probability: float = 0
    postprocessing_probability: float = 0
    pristine_probability: float = 0.35
    style: AugmentationStyle = "sensor"

    @property
    def augmentation_strength(self) -> float:
        """The factor, from 0 to 1, on the probabilities of other degradations such as clouds and overlays."""
        return min(1, self.postprocessing_probability / FULL_STRENGTH_PROBABILITY)


class ForgerySampler:
    """Samples `(image, mask)` crops of `samples`. A crop of a forgery always contains altered pixels."""

    def __init__(
        self,
        dataset: ForgedDataset,
        samples: Sequence[Sample],
        crop_size: int,
        augmentation: AugmentationConfig,
    ) -> None:
        self.dataset, self.crop_size, self.augmentation = dataset, crop_size, augmentation
        self._pristine_samples = [sample for sample in samples if not sample.is_forged]
        self._forged_samples = [sample for sample in samples if sample.is_forged]
        if not self._pristine_samples:
            raise InputError(
                f"{dataset.root} has a split without pristine images. Add some to its real/ directory."
            )
        self._bit_depth = dataset.bit_depth
        self._augments_background = augmentation.postprocessing_probability > 0 and self._bit_depth > 8
        self._cache = ByteLimitedCache[ImageAndMask](CACHE_BYTES)

    @property
    def training_coverage(self) -> TrainingCoverage:
        """The generators, bit depth and pixel sizes (`metres`) that a detector trained on this covers."""
        resolutions = self.dataset.resolution_range
        generators = sorted({str(sample.generator) for sample in self._forged_samples})
        return {
            "generators": generators,
            "generator_ids": sorted(set(get_generator_ids(self.dataset.manifest, generators).values())),
            "bit_depth": self._bit_depth,
            "metres": resolutions
            and [
                round(resolutions[0] / RESOLUTION_TOLERANCE, 3),
                round(resolutions[1] * RESOLUTION_TOLERANCE, 3),
            ],
        }

    def sample_crop(self, rng: np.random.Generator) -> ImageAndMask:
        """Return a float32 image [size, size, bands] and its mask [size, size, 1].

        The mask is 1 where altered, 0 where pristine, and -1 in a forgery that has no mask.
        """
        config = self.augmentation
        has_forgeries = bool(self._forged_samples or config.synthetic_probability)
        is_forged = has_forgeries and rng.random() >= config.pristine_probability
        is_synthetic = is_forged and (not self._forged_samples or rng.random() < config.synthetic_probability)
        uses_pristine_sample = is_synthetic or not is_forged
        samples = self._pristine_samples if uses_pristine_sample else self._forged_samples
        is_resampled = rng.random() < config.postprocessing_probability
        zoom = (
            rng.uniform(*postprocessing.ZOOM_RANGE) if is_resampled and rng.random() < ZOOM_PROBABILITY else 1
        )
        image, mask = self._sample_base_crop(samples, round(self.crop_size / zoom), rng)
        sample_donor = partial(self._sample_donor, len(image), rng)
        if self._augments_background:
            image = background.augment_background(image, sample_donor, uses_pristine_sample, rng)
        if is_synthetic:
            image, region = generate_synthetic_forgery(image, sample_donor, rng)
            image, mask = image.astype(np.float32), region[..., None].astype(np.float32)
        if is_resampled:
            image, mask = postprocessing.resample_randomly(image, mask, self.crop_size, rng)
        if config.postprocessing_probability:
            image = postprocessing.jitter_contrast(image, rng)
            image, mask = postprocessing.apply_rare_degradation(
                image, mask, config.augmentation_strength, rng
            )
            if self._bit_depth > 8 and rng.random() < JPEG2000_PROBABILITY * config.augmentation_strength:
                image = postprocessing.compress_jpeg2000_randomly(image, rng)
        if config.postprocessing_probability or is_synthetic:
            jpeg_probability = (
                config.postprocessing_probability
                if self._bit_depth <= 8
                else postprocessing.RARE_DEGRADATION_PROBABILITY * config.augmentation_strength
            )
            image = postprocessing.simulate_file_encoding(image, self._bit_depth, jpeg_probability, rng)
        return image.astype(np.float32), mask.astype(np.float32)

    def _sample_donor(self, size: int, rng: np.random.Generator) -> np.ndarray:
        return self._sample_base_crop(self._pristine_samples, size, rng)[0]

    def _sample_base_crop(
        self, samples: Sequence[Sample], size: int, rng: np.random.Generator
    ) -> ImageAndMask:
        sample = samples[int(rng.integers(len(samples)))]
        image, mask = self._crop_randomly(sample, size, rng)
        overlay_probability = background.OVERLAY_PROBABILITY * self.augmentation.augmentation_strength
        if self._augments_background and sample.extent != "whole" and rng.random() < overlay_probability:
            overlay_sample = self._pristine_samples[rng.integers(len(self._pristine_samples))]
            image = background.overlay_detail(image, self._crop_randomly(overlay_sample, size, rng)[0], rng)
        return image, mask

    def _crop_randomly(self, sample: Sample, size: int, rng: np.random.Generator) -> ImageAndMask:
        image, mask = self._read_sample(sample)
        image, mask = self._cut_layers([image, mask], sample, size, rng)
        return image, mask.astype(np.float32)

    def _cut_layers(
        self, layers: Sequence[np.ndarray], sample: Sample, size: int, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """Cut one random, flipped square from every [height, width, channels] layer. `layers[1]` is the mask.

        An image smaller than `size` is padded by reflection, so that its crops can be downscaled too.
        """
        shape = layers[1].shape[:2]
        max_offsets = np.maximum(np.subtract(shape, size), 0)
        altered_indices = np.flatnonzero(layers[1] > 0) if sample.extent == "local" else ()
        if len(altered_indices):
            anchor = np.unravel_index(altered_indices[rng.integers(len(altered_indices))], shape)
            # The anchor can be near an edge, or a detector would learn a bias towards an image's center.
            top, left = (anchor - rng.integers(size // 16, size - size // 16, 2)).clip(0, max_offsets)
        else:
            top, left = rng.integers(max_offsets, endpoint=True)
        # Flipping the pixel indices once, and gathering, is faster than flipping every layer.
        rows, columns = (
            np.pad(np.arange(start, min(start + size, length)), (0, max(size - length, 0)), "reflect")
            for start, length in zip((top, left), shape, strict=True)
        )
        indices = apply_random_flips(rows[:, None] * shape[1] + columns, self.augmentation.flips, rng)
        return [layer.reshape(-1, layer.shape[-1]).take(indices, axis=0) for layer in layers]

    def _read_sample(self, sample: Sample) -> ImageAndMask:
        """Return the image in the cache's representation, and its int8 mask [height, width, 1]."""
        if cached := self._cache.get(sample.path):
            return cached
        pixels = self.dataset.read(sample)
        if min(pixels.valid.shape) < self.crop_size:
            raise InputError(
                f"{self.dataset.root / sample.path} is smaller than a crop of {self.crop_size} px. "
                "Lower data.crop (`size` in Python)."
            )
        ground_truth = self.dataset.read_mask(sample) if sample.is_forged else False
        mask = pixels.valid * (np.int8(-1) if ground_truth is None else np.asarray(ground_truth, np.int8))
        image, mask = self._encode_image(fill_nodata(pixels)), mask[..., None]
        self._cache.put(sample.path, (image, mask), image.nbytes + mask.nbytes)
        return image, mask

    def _encode_image(self, reflectance: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(reflectance)
