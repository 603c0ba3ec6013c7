import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from imagery import make_reflectance
from satzoo.metrics.baselines import fit_histogram_matching, fit_linear_baseline
from satzoo.metrics.land_cover import (
    compute_gradient_correlation,
    compute_ndvi,
    compute_ndvi_percentages,
    diagnose_collapse,
)
from satzoo.metrics.reconstruction import ReconstructionMetrics, compute_spectral_angle
from satzoo.metrics.splices import compute_boundary_step, generate_blob_mask
from satzoo.metrics.texture import compare_textures, measure_texture

REAL_IMAGES = [make_reflectance(96, 96, seed=seed) for seed in range(3)]
ALL_VALID = np.ones((96, 96), bool)


def run_texture_test(images, paired=True):
    return compare_textures(
        [*map(measure_texture, images)], [*map(measure_texture, REAL_IMAGES)], paired=paired
    )


def blur_image(image):
    return gaussian_filter(image, (1, 1, 0))


def compute_reconstruction_scores(generated, real, valid):
    metrics = ReconstructionMetrics()
    metrics.add_image(generated, real, valid)
    return metrics.compute_scores()


def test_texture_test_other_real_images_passes():
    images = [make_reflectance(96, 96, seed=seed) for seed in (7, 8, 9, 10)]
    assert run_texture_test(images, paired=False)["texture_passed"]


def test_texture_test_blurred_images_fails():
    result = run_texture_test(map(blur_image, REAL_IMAGES))
    assert not result["texture_passed"]
    assert result["texture_power_ratio"][0] < 0.2


def test_texture_test_blur_plus_white_noise_fails_at_all_levels():
    noise = np.random.default_rng(0).normal(size=REAL_IMAGES[0].shape)
    results = [
        run_texture_test([blur_image(image) + level * noise for image in REAL_IMAGES])
        for level in np.geomspace(0.002, 0.1, 15)
    ]
    assert not any(result["texture_passed"] for result in results)
    assert any(0.8 < result["texture_power_ratio"][0] < 1.25 for result in results)


@pytest.mark.parametrize(("gain", "expected"), [(0.8, False), (0.83, True), (1.2, True), (1.25, False)])
def test_texture_test_scaled_images_limits_power_ratio(gain, expected):
    result = run_texture_test([gain * image for image in REAL_IMAGES])
    assert result["texture_passed"] is expected
    assert result["texture_power_ratio"] == pytest.approx([gain**2] * 3, rel=1e-3)


def test_texture_test_uncorrelated_bands_with_equal_power_fails():
    images = [
        np.stack([np.roll(image[..., band], 9 * band, 0) for band in range(4)], -1) for image in REAL_IMAGES
    ]
    result = run_texture_test(images)
    assert result["texture_power_ratio"] == pytest.approx([1] * 3, abs=0.1)
    assert not result["texture_passed"]


@pytest.mark.parametrize(("period", "expected_octave"), [(2.7, 0), (6.5, 1), (13, 2)])
def test_measure_texture_sinusoid_peaks_in_matching_octave(period, expected_octave):
    sinusoid = np.sin(np.arange(128) * 2 * np.pi / period)[:, None, None] * np.ones((1, 64, 1))
    assert measure_texture(sinusoid).power.argmax() == expected_octave


def test_reconstruction_metrics_all_valid_match_scikit_image():
    real, generated = REAL_IMAGES[:2]
    scores = compute_reconstruction_scores(generated, real, ALL_VALID)
    assert scores["mae"] == pytest.approx(np.abs(generated - real).mean())
    assert scores["psnr"] == pytest.approx(peak_signal_noise_ratio(real, generated, data_range=1))
    assert scores["ssim"] == pytest.approx(
        structural_similarity(real, generated, data_range=1, channel_axis=-1), abs=1e-5
    )


def test_spectral_angle_zero_pixel_is_skipped():
    angles = compute_spectral_angle(np.array([[1, 0], [1, 1], [0, 0]]), np.array([[0, 2], [3, 0], [1, 1]]))
    assert angles == pytest.approx([90, 45])


def test_metrics_with_nodata_equal_metrics_of_valid_crop():
    valid = ALL_VALID.copy()
    valid[:, 60:] = False
    images = [np.where(valid[..., None], image, 7) for image in REAL_IMAGES[:2]]
    crops = [image[:, :60] for image in REAL_IMAGES[:2]]
    for compute_metric in (compute_reconstruction_scores, compute_gradient_correlation):
        assert compute_metric(*images, valid) == pytest.approx(compute_metric(*crops, valid[:, :60]))
    assert measure_texture(images[0], valid).power == pytest.approx(measure_texture(crops[0]).power)


def test_linear_baseline_affine_target_is_recovered():
    pixels, matrix = REAL_IMAGES[0].reshape(-1, 4), np.random.default_rng(0).normal(size=(4, 4))
    baseline = fit_linear_baseline(pixels, pixels @ matrix + 0.3)
    np.testing.assert_allclose(baseline(REAL_IMAGES[1]), REAL_IMAGES[1] @ matrix + 0.3, atol=1e-5)


def test_histogram_matching_monotonic_target_is_recovered():
    pixels = REAL_IMAGES[0].reshape(-1, 4)
    baseline = fit_histogram_matching(pixels, np.sqrt(pixels))
    assert np.abs(baseline(REAL_IMAGES[0]) - np.sqrt(REAL_IMAGES[0])).mean() < 1e-4


def test_ndvi_including_zero_and_negative_reflectance_matches_expected_classes():
    red, nir = np.array([[0.3, 0.2, 0.1, 0.1, 0.1, 0.0, -0.01], [0.1, 0.25, 0.2, 0.25, 0.9, 0.0, 0.3]])
    ndvi = compute_ndvi(red, nir)
    assert ndvi == pytest.approx([-0.5, 1 / 9, 1 / 3, 3 / 7, 0.8, 0, 1])
    assert compute_ndvi_percentages(ndvi) == pytest.approx(np.array([1, 2, 2, 2, 3]) * 100 / 7)


def test_gradient_correlation_is_high_only_for_recolored_image():
    image = REAL_IMAGES[0]
    assert compute_gradient_correlation(image, 1 - 2 * image[..., ::-1], ALL_VALID) == pytest.approx(1)
    assert abs(compute_gradient_correlation(image, REAL_IMAGES[1], ALL_VALID)) < 0.15
    assert compute_gradient_correlation(image, 0 * image, ALL_VALID) == 0


@pytest.mark.parametrize(
    ("mean_change", "contrast", "expected"),
    [(0.1, 0.02, "no"), (0.005, 0.02, "to the identity"), (0.1, 0.001, "to one colour")],
)
def test_diagnose_collapse_by_change_and_contrast_names_failure_mode(mean_change, contrast, expected):
    assert (
        diagnose_collapse(mean_change, domain_distance=0.1, contrast=contrast, real_contrast=0.03) == expected
    )


@pytest.mark.parametrize("seed", range(10))
def test_boundary_step_constant_offset_in_mask_equals_offset(seed):
    mask = generate_blob_mask((96, 96), np.random.default_rng(seed))
    assert 0.008 < mask.mean() < 0.22
    assert compute_boundary_step(0.25 * mask[..., None], mask, ALL_VALID) == 0.25
