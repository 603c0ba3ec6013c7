import numpy as np
import pytest

from forgeries import write_forgeries
from satzoo.data.samplers.forgeries import AugmentationConfig, ForgerySampler
from satzoo.datasets.forged import open_forged
from satzoo.transforms import background, postprocessing

IMAGE_SIZE = 40


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return open_forged(write_forgeries(tmp_path_factory.mktemp("forgeries"), IMAGE_SIZE))


def sample_crops(dataset, count, crop_size=32, generators=None, **augmentation):
    samples = dataset.select("train", generators=generators)
    sampler = ForgerySampler(dataset, samples, crop_size, AugmentationConfig(**augmentation))
    return [sampler.sample_crop(np.random.default_rng(seed)) for seed in range(count)]


def test_flipped_crops_stay_aligned_with_masks(dataset):
    forged_crops = [(image, mask) for image, mask in sample_crops(dataset, 20, flips="all") if mask.any()]
    assert 8 < len(forged_crops) < 20
    for image, mask in forged_crops:
        gradients, is_inside = np.abs(np.diff(image[..., 0])), mask[:, 1:, 0] * mask[:, :-1, 0] > 0
        assert gradients[is_inside].mean() < gradients[~is_inside].mean() / 3


def test_crops_without_generators_are_all_pristine(dataset):
    crops = sample_crops(dataset, 60, generators=[], postprocessing_probability=0.5)
    assert not any(mask.any() for _, mask in crops)


@pytest.mark.parametrize(
    ("postprocessing_probability", "pristine_probability", "overlay_probability"),
    [(0.25, 0.5, 0.4), (0.05, 0.1, 0.08)],
)
def test_crop_frequencies_match_configured_probabilities(
    dataset, postprocessing_probability, pristine_probability, overlay_probability, monkeypatch
):
    overlay_calls = []
    monkeypatch.setattr(background, "overlay_detail", lambda image, *_: overlay_calls.append(1) or image)
    monkeypatch.setattr(background, "augment_background", lambda image, *_: image)
    crops = sample_crops(
        dataset,
        400,
        postprocessing_probability=postprocessing_probability,
        pristine_probability=pristine_probability,
    )
    assert np.mean([not mask.any() for _, mask in crops]) == pytest.approx(pristine_probability, abs=0.06)
    assert len(overlay_calls) / len(crops) == pytest.approx(overlay_probability, abs=0.06)


def test_crops_of_full_image_size_are_both_upscaled_and_downscaled(dataset, monkeypatch):
    source_sizes, resample = [], postprocessing.resample_randomly
    monkeypatch.setattr(
        postprocessing,
        "resample_randomly",
        lambda *args: source_sizes.append(len(args[0])) or resample(*args),
    )
    crops = sample_crops(dataset, 60, IMAGE_SIZE, postprocessing_probability=1)
    assert {image.shape for image, _ in crops} == {(IMAGE_SIZE, IMAGE_SIZE, 4)}
    assert min(source_sizes) < IMAGE_SIZE / 1.25
    assert max(source_sizes) > IMAGE_SIZE / 0.75
