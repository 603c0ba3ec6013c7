import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from imagery import make_reflectance
from satzoo.transforms import background, postprocessing
from satzoo.transforms.synthetic_forgeries import generate_synthetic_forgery, synthesize_texture


def make_texture(seed, size):
    noise = np.random.default_rng(seed).standard_normal((size, size, 4), np.float32)
    return 0.2 + 0.05 * gaussian_filter(noise, (0.8, 0.8, 0))


@pytest.mark.parametrize("seed", range(10))
def test_average_crops_preserves_mean_and_attenuates_edge(seed):
    rng = np.random.default_rng(seed)
    image = make_reflectance(48, 48) + np.float32(0.3) * (np.arange(48) > 24)[:, None, None]
    averaged = background.average_crops(image, lambda: make_reflectance(48, 48, seed=rng.integers(99)), rng)
    np.testing.assert_allclose(averaged.mean((0, 1)), image.mean((0, 1)), atol=2e-3)
    assert averaged[26:].mean() - averaged[:24].mean() < 0.22


@pytest.mark.parametrize("transform", [background.mix_bands, background.simulate_median_composite])
def test_background_transform_changes_image_but_preserves_structure_and_mean(transform):
    image = make_reflectance(48, 48)
    for seed in range(10):
        transformed = transform(image, np.random.default_rng(seed))
        assert transformed.dtype == np.float32
        assert np.abs(transformed.mean((0, 1)) - image.mean((0, 1))).max() < image.std((0, 1)).max() / 2
        correlations = [
            np.corrcoef(transformed[..., band].ravel(), image[..., band].ravel())[0, 1] for band in range(4)
        ]
        assert 0.8 < min(correlations) < 0.9999


def test_synthetic_forgery_changes_only_its_mask_which_follows_resampling():
    image = make_reflectance(48, 48)
    for seed in range(30):
        rng = np.random.default_rng(seed)
        forged, mask = generate_synthetic_forgery(image, lambda: make_reflectance(48, 48, seed=1), rng)
        np.testing.assert_array_equal(forged[~mask], image[~mask])
        assert (forged[mask] != image[mask]).mean() > 0.95
        mask_image = mask[..., None].astype(np.float32)
        resampled_image, resampled_mask = postprocessing.resample_randomly(mask_image, mask_image, 40, rng)
        assert np.mean((resampled_image > 0.5) == resampled_mask) > 0.98


@pytest.mark.parametrize("seed", range(4))
def test_synthesized_texture_is_new_and_preserves_band_correlation(seed):
    image = make_texture(seed, 63)
    image[..., 1] = 0.5 - image[..., 0]
    forged = synthesize_texture(image, np.random.default_rng(seed))
    original_detail, forged_detail = (np.diff(array, axis=0).reshape(-1, 4) for array in (image, forged))
    assert abs(np.corrcoef(original_detail[:, 0], forged_detail[:, 0])[0, 1]) < 0.2
    assert np.corrcoef(forged_detail[:, 0], forged_detail[:, 1])[0, 1] < -0.99
    assert 0.5 < forged_detail.std() / original_detail.std() < 2


def test_upsampled_band_simulation_changes_one_or_all_bands_without_shift():
    image, changed_band_counts = gaussian_filter(make_texture(0, 41), (2, 2, 0)), set()
    for seed in range(12):
        simulated = postprocessing.simulate_upsampled_bands(image, np.random.default_rng(seed))
        changed_band_counts.add(int((simulated != image).any(axis=(0, 1)).sum()))
        assert np.corrcoef(image.ravel(), simulated.ravel())[0, 1] > 0.95
    assert changed_band_counts == {1, 4}


@pytest.mark.parametrize("band_count", [1, 4])
def test_jpeg2000_is_lossy_and_keeps_the_mean_reflectance(band_count):
    image = make_texture(0, 96)[..., :band_count]
    compressed = postprocessing.compress_jpeg2000_randomly(image, np.random.default_rng(3))
    assert 1e-4 < np.abs(compressed - image).mean() < 0.5 * image.std()
    np.testing.assert_allclose(compressed.mean(axis=(0, 1)), image.mean(axis=(0, 1)), atol=2e-3)
