import numpy as np
import pytest
import tensorflow as tf
from scipy.ndimage import gaussian_filter

from model_cases import make_images
from satzoo.ops.elementwise import apply_asinh, apply_soft_sqrt, apply_softplus, invert_soft_sqrt
from satzoo.ops.forensic_features import apply_laplacian, compute_color_contrast, compute_periodicity
from satzoo.ops.image import fill_holes, pad_symmetric
from satzoo.ops.local_statistics import apply_pixel_matrices, compute_local_statistics
from satzoo.ops.random import HASH_MODULUS, draw_samples, hash_pixels
from satzoo.transforms.synthetic_forgeries import add_decoder_artifacts


def make_texture(seed, size=122):
    noise = np.random.default_rng(seed).standard_normal((size, size, 4), np.float32)
    return 0.2 + 0.05 * gaussian_filter(noise, (0.8, 0.8, 0))


def measure_periodicity(image):
    """Return the periodicity at the center of `image`, as [axis, band]."""
    return compute_periodicity(apply_laplacian(tf.constant(image[None])), 15)[0, 7, 7].numpy().reshape(2, 4)


@pytest.mark.parametrize("size", [1, 2, 7, 16])
def test_pad_symmetric_matches_numpy(size):
    images, end_padding = make_images(1, 16)[:, :size, :size], 8 + -size % 8
    expected = np.pad(images, [(0, 0), (8, end_padding), (8, end_padding), (0, 0)], "symmetric")
    np.testing.assert_array_equal(pad_symmetric(images, 8, 8), expected)


def test_soft_sqrt_round_trip_restores_values():
    values = make_images(2) * 100 - 10
    np.testing.assert_allclose(invert_soft_sqrt(apply_soft_sqrt(values)), values, atol=1e-4)


def test_softplus_at_extreme_logits_is_accurate():
    logits = np.float32([-60, -5, 0, 5, 200])
    np.testing.assert_allclose(apply_softplus(logits), np.logaddexp(0, logits), rtol=0.011)


def test_asinh_matches_numpy():
    values = np.float32([-30, -1, 0, 0.5, 30])
    np.testing.assert_allclose(apply_asinh(values), np.arcsinh(values), rtol=1e-6)


def test_fill_holes_in_linear_ramp_approximates_ramp():
    ramp = np.add.outer(np.arange(61.0), np.arange(75.0)).astype(np.float32)[None, ..., None]
    weights = np.ones_like(ramp)
    weights[:, 15:45, 20:60] = 0
    filled = fill_holes(ramp * weights, weights, iteration_count=6).numpy()
    np.testing.assert_array_equal(filled[weights > 0], ramp[weights > 0])
    assert np.abs(filled - ramp).max() < 0.1 * np.ptp(ramp[weights == 0])


def test_local_statistics_ignore_mask_and_whiten_invertibly():
    mask = np.zeros((1, 96, 96, 1), np.float32)
    mask[:, 30:60, 30:60] = 1
    mixing = [[0.3, 0.2, 0.1], [0, 0.2, -0.1], [0, 0, 0.1]]
    noise = tf.constant(np.random.default_rng(0).normal(size=(1, 96, 96, 3)) @ mixing, tf.float32)
    statistics = compute_local_statistics(2 + noise + 99 * mask, tf.constant(mask))
    np.testing.assert_allclose(statistics.mean, 2, atol=0.06)
    whitened = apply_pixel_matrices(noise, statistics.resize_like(noise).whitening).numpy()[mask[..., 0] > 0]
    np.testing.assert_allclose(np.cov(whitened.T), np.eye(3) * 9 / 8, atol=0.25)
    restored = apply_pixel_matrices(
        apply_pixel_matrices(statistics.mean, statistics.whitening), statistics.coloring
    )
    np.testing.assert_allclose(restored, statistics.mean, atol=1e-4)


def test_hashed_noise_is_uncorrelated_across_seeds_channels_and_pixels():
    hashes = hash_pixels(tf.constant([0, 1, HASH_MODULUS, 2**31 - 1]), 128, 128)
    noise = draw_samples("normal", hashes, 2).numpy()
    assert (noise.mean(), noise.std()) == pytest.approx((0, 1), abs=0.03)
    planes = [*noise[..., 0], noise[0, ..., 1], *(np.roll(noise[0, ..., 0], 1, axis) for axis in (0, 1))]
    assert np.abs(np.corrcoef([plane.ravel() for plane in planes]) - np.eye(len(planes))).max() < 0.04


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("phase", [0, 1])
def test_periodicity_identifies_upsampled_axis_and_band(seed, phase):
    image = make_texture(seed)
    image[..., 2] = np.roll(image[::2, :, 2].repeat(2, axis=0), phase, axis=0)
    periodicity = measure_periodicity(image)
    assert periodicity[0, 2] > 0.9
    assert np.delete(periodicity, 2).max() < 0.25


def test_periodicity_detects_synthetic_decoder_artifacts():
    originals = [make_texture(seed) for seed in range(8)]
    forged = [
        add_decoder_artifacts(image, np.random.default_rng(seed)) for seed, image in enumerate(originals)
    ]
    assert np.corrcoef(np.ravel(originals), np.ravel(forged))[0, 1] > 0.97
    assert np.mean([*map(measure_periodicity, originals)]) == pytest.approx(1 / 15, abs=0.02)
    assert np.mean([*map(measure_periodicity, forged)]) > 2 / 15


def test_fixed_features_of_constant_image_are_zero():
    image = np.full((122, 122, 4), 0.3, np.float32)
    assert not measure_periodicity(image).any()
    assert np.abs(compute_color_contrast(image[None])).max() < 1e-3


def test_color_contrast_changes_sign_at_edge_and_ignores_illumination():
    images = (make_texture(0, 64) + np.float32(0.3) * (np.arange(64) >= 32)[:, None])[None]
    contrast = compute_color_contrast(images).numpy()
    assert contrast[:, :, 15].max() < -0.5
    assert contrast[:, :, 16].min() > 0.5
    np.testing.assert_allclose(compute_color_contrast(2 * images + 0.1), contrast, atol=0.08)
