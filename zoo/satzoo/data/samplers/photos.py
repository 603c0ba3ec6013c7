"""Random crops of 8-bit RGB pictures, retouched and post-processed as published pictures are."""

from collections.abc import Sequence

import numpy as np

from satzoo.data.samplers.forgeries import AugmentationConfig, ForgerySampler, ImageAndMask
from satzoo.datasets.forged import ForgedDataset
from satzoo.datasets.forged_manifest import Sample
from satzoo.transforms import photo_processing, retouching
from satzoo.transforms.photo_processing import to_float32, to_uint8
from satzoo.transforms.warping import warp_mask, warp_randomly
from satzoo.utils.errors import InputError

LOCALIZATION_PROBABILITY = 0.5  # That a whole forgery is blended into its pristine counterpart.
# That a stored forgery skips the acquisition steps, which precede a real edit and here erase its traces.
DIRECT_FORGERY_PROBABILITY = 0.3
OVERLAY_PROBABILITY = 0.04
SOURCE_ZOOM_RANGE, FINAL_ZOOM_RANGE = (0.6, 2.2), (0.7, 1.5)
SOURCE_ZOOM_PROBABILITY, FINAL_ZOOM_PROBABILITY = 0.3, 0.1
REGION_DIAMETER_RANGE = (0.18, 0.75)  # As fractions of the crop size.


class PhotoSampler(ForgerySampler):
    """Follows a picture from its acquisition, through an edit, to its publication.

    Pristine and forged crops get the same kinds of processing. `synthetic_probability` is
    the fraction of forgeries that are retouched here, and `postprocessing_probability` the fraction of
    crops that are finally compressed.
    """

    def __init__(
        self,
        dataset: ForgedDataset,
        samples: Sequence[Sample],
        crop_size: int,
        augmentation: AugmentationConfig,
    ) -> None:
        super().__init__(dataset, samples, crop_size, augmentation)
        if self._bit_depth != 8 or len(dataset.bands) != 3:
            raise InputError(
                f"data.augmentation=photo requires 8-bit images with 3 bands, but {dataset.root} has "
                f"{len(dataset.bands)} bands of {self._bit_depth} bits. Set data.augmentation=sensor."
            )
        self._counterparts: dict[object, Sample] = {
            (sample.source, sample.window): sample for sample in self._pristine_samples if sample.window
        }

    def sample_crop(self, rng: np.random.Generator) -> ImageAndMask:
        config = self.augmentation
        is_forged = rng.random() >= config.pristine_probability
        is_retouched = is_forged and (not self._forged_samples or rng.random() < config.synthetic_probability)
        samples = self._forged_samples if is_forged and not is_retouched else self._pristine_samples
        final_zoom = _sample_zoom(FINAL_ZOOM_RANGE, FINAL_ZOOM_PROBABILITY, rng)
        size = int(np.ceil(self.crop_size / final_zoom))

        sample = samples[rng.integers(len(samples))]
        image, mask = self._acquire_crop(sample, size, rng)
        if is_retouched:
            image, mask = self._retouch_crop(image, sample, rng)
        if final_zoom != 1:
            image, mask = _warp_crop(image, mask, self.crop_size, final_zoom, 0, rng)
        if rng.random() < OVERLAY_PROBABILITY:
            image = photo_processing.draw_overlay(image, rng)
        return photo_processing.simulate_publication(image, config.postprocessing_probability, rng), mask

    def _acquire_crop(self, sample: Sample, size: int, rng: np.random.Generator) -> ImageAndMask:
        """Return a crop of `sample` as another sensor or provider might have delivered it."""
        is_direct = sample.is_forged and rng.random() < DIRECT_FORGERY_PROBABILITY
        zoom = 1 if is_direct else _sample_zoom(SOURCE_ZOOM_RANGE, SOURCE_ZOOM_PROBABILITY, rng)
        degrees = rng.normal(0, 8) if zoom != 1 and rng.random() < 0.3 else 0
        layers = list(self._read_sample(sample))
        counterpart = (
            self._counterparts.get((sample.source, sample.window)) if sample.extent == "whole" else None
        )
        if counterpart and rng.random() < LOCALIZATION_PROBABILITY:
            layers.append(self._read_sample(counterpart)[0])
        values, labels, *original = self._cut_layers(layers, sample, int(np.ceil(size / zoom)), rng)
        image, mask = to_float32(values), labels.astype(np.float32)
        if original:
            image, mask = _edit_region(to_float32(original[0]), image, _sample_region(image, rng), rng)
        if zoom != 1:
            image, mask = _warp_crop(image, mask, size, zoom, degrees, rng)
        return image if is_direct else photo_processing.simulate_acquisition(image, rng), mask

    def _retouch_crop(self, image: np.ndarray, sample: Sample, rng: np.random.Generator) -> ImageAndMask:
        region, choice = _sample_region(image, rng), rng.random()
        if choice < 0.14:
            fill = retouching.blur_randomly(image, rng)
        elif choice < 0.26:
            fill = retouching.inpaint_randomly(image, region, rng)
        else:
            if choice < 0.85:  # Otherwise the donor is another part of the same image.
                sample = self._pristine_samples[rng.integers(len(self._pristine_samples))]
            fill = retouching.fit_donor(self._acquire_crop(sample, len(image), rng)[0], image, region, rng)
        return _edit_region(image, fill, region, rng)

    def _encode_image(self, reflectance: np.ndarray) -> np.ndarray:
        """Four times as many images fit in the cache as uint8."""
        return to_uint8(reflectance)


def _sample_zoom(bounds: tuple[float, float], probability: float, rng: np.random.Generator) -> float:
    return float(np.exp(rng.uniform(*np.log(bounds)))) if rng.random() < probability else 1


def _sample_region(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return retouching.sample_region_mask(image.shape, len(image) * rng.uniform(*REGION_DIAMETER_RANGE), rng)


def _edit_region(
    image: np.ndarray, fill: np.ndarray, region: np.ndarray, rng: np.random.Generator
) -> ImageAndMask:
    sigma = 0 if rng.random() < 0.25 else float(np.exp(rng.uniform(np.log(0.5), np.log(4))))
    return retouching.composite_feathered(image, fill, region, sigma), region[..., None].astype(np.float32)


def _warp_crop(
    image: np.ndarray, mask: np.ndarray, size: int, zoom: float, degrees: float, rng: np.random.Generator
) -> ImageAndMask:
    return warp_randomly(image, size, zoom, degrees, rng), warp_mask(mask, size, zoom, degrees)
