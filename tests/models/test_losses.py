import numpy as np
import pytest
import tensorflow as tf

from model_cases import make_images
from satzoo.layers.hue_histogram import GRAY_REFLECTANCE, HueRanks, compute_hues
from satzoo.losses.adversarial import compute_cross_entropy_loss, compute_least_squares_loss
from satzoo.losses.hue import compute_hue_loss
from satzoo.losses.texture import compute_local_power_loss, compute_structure_loss, compute_texture_loss

RAMP = np.linspace(-1, 1, 2001)


def make_ndvi_image(ndvi):
    """Return one image of red and near infrared, with a block of 4 x 4 pixels per value of `ndvi`."""
    blocks = np.stack([1 - ndvi, 1 + ndvi], -1).astype(np.float32) * GRAY_REFLECTANCE
    return tf.constant(blocks[None, None].repeat(4, 1).repeat(4, 2))


def create_histogram(reflectance):
    histogram = HueRanks(2)
    histogram.update_statistics(reflectance)
    return histogram


def test_texture_losses_measure_log_amplitude_ratio():
    real = tf.constant(make_images(2) * 100)
    assert float(compute_texture_loss(real + 3, real)) == pytest.approx(0, abs=1e-3)
    assert float(compute_texture_loss(real / 2, real)) == pytest.approx(np.log(2), abs=0.01)
    assert float(compute_local_power_loss(3 - real / 2, real)) == pytest.approx(np.log(2), abs=0.01)


def test_structure_loss_is_zero_only_for_same_edges():
    real = tf.constant(make_images(2) * 100)
    assert float(compute_structure_loss(5 - 2 * real, real)) == pytest.approx(0, abs=1e-4)
    assert float(compute_structure_loss(real[::-1], real)) > 0.8


def test_adversarial_losses_have_known_values():
    scores = tf.constant([0.5, 2.0])
    assert float(compute_least_squares_loss(scores, 1)) == 0.625
    assert float(compute_least_squares_loss(scores, 1, tf.constant([1.0, 0.0]))) == pytest.approx(
        0.25, rel=1e-5
    )
    assert float(compute_cross_entropy_loss(tf.math.log([3.0]), 0)) == pytest.approx(np.log(4))


def test_hues_are_normalized_differences():
    hues = compute_hues(make_ndvi_image(np.array([0.5])))
    np.testing.assert_allclose(hues[0, 0], [[0.5, 1 / 3, -0.2]], atol=3e-3)


def test_hue_loss_is_lower_when_ranks_are_preserved():
    forest, desert = make_ndvi_image(0.6 + 0.3 * RAMP), make_ndvi_image(0.1 + 0.15 * RAMP)
    source, target = create_histogram(forest), create_histogram(desert)
    ranks = source.compute_ranks(compute_hues(forest))[0, 0, :, 0]
    assert (np.diff(ranks) >= 0).all()
    assert float(ranks[1000]) == pytest.approx(0.5, abs=0.03)
    assert compute_hue_loss(desert, forest, target, source) < 0.03
    assert compute_hue_loss(desert[:, :, ::-1], forest, target, source) > 0.08


def test_hue_loss_for_unusually_green_source_prefers_varied_output():
    source = create_histogram(make_ndvi_image(0.6 + 0.3 * RAMP))
    target = create_histogram(make_ndvi_image(0.1 + 0.15 * RAMP))
    # NDVI is selected, although the difference between red and gray separates the domains better.
    assert target.select_discriminative_hue(source).numpy().tolist() == [1, 0, 0]
    dense_forest = make_ndvi_image(0.84 + 0.04 * RAMP)
    uniform_loss, varied_loss = (
        compute_hue_loss(make_ndvi_image(ndvi), dense_forest, target, source)
        for ndvi in (0.22 + 0.02 * RAMP, 0.14 + 0.11 * RAMP)
    )
    assert varied_loss < uniform_loss - 0.01
