import keras
import numpy as np
import pytest
import tensorflow as tf

from model_cases import make_images
from satzoo.layers.ema import Generator
from satzoo.layers.fixed_filters import LocalWhitening, MultiScaleContext
from satzoo.layers.image_pool import FakePool
from satzoo.layers.normalization import Standardiser
from satzoo.layers.palette import Palette
from satzoo.layers.transformer import quick_gelu
from satzoo.models.networks.blocks import ConvBlockFactory
from satzoo.ops.elementwise import invert_soft_sqrt


def build_single_conv():
    images = keras.Input((None, None, 1))
    return keras.Model(images, ConvBlockFactory("float32").apply_conv(images, 1, 3))


def test_generator_without_decay_shares_weights_with_average():
    generator = Generator(build_single_conv(), build_single_conv(), stride=1, decay=0)
    kernel, averaged_kernel = generator.network.weights[0], generator.average.weights[0]
    assert kernel.trainable
    assert not averaged_kernel.trainable
    kernel.assign(np.full(kernel.shape, 7))
    np.testing.assert_array_equal(averaged_kernel, np.full(kernel.shape, 7))


@pytest.mark.parametrize(("step_count", "expected"), [(1, 0.9), (1000, 0.25)])
def test_generator_average_decay_warms_up(step_count, expected):
    generator = Generator(build_single_conv(), build_single_conv(), stride=1, decay=0.75)
    generator.network.weights[1].assign([1])
    generator.update_average(keras.Variable(step_count, dtype="int32", trainable=False))
    assert generator.average.weights[1].numpy() == pytest.approx([expected])


def test_full_pool_returns_stored_image_half_of_the_time():
    pool = FakePool(capacity=10, image_size=4, band_count=1)
    returned = [
        float(pool.exchange_images(tf.fill((1, 3, 2, 1), float(step)))[0, -1, -1, 0]) for step in range(210)
    ]
    assert returned[:10] == [*range(10)]
    replayed = [value for step, value in enumerate(returned) if value != step]
    assert 70 < len(replayed) < 130
    assert len(set(replayed)) == len(replayed)
    assert all(value <= step for step, value in enumerate(returned))


def test_standardiser_pools_batches_until_frozen():
    normalizer, batches = Standardiser(4), [make_images(seed=seed) + seed / 10 for seed in range(5)]
    for batch in batches:
        normalizer.update_statistics(tf.constant(batch))
    normalized = normalizer(np.concatenate(batches))
    np.testing.assert_allclose(np.mean(normalized, (0, 1, 2)), 0, atol=1e-3)
    np.testing.assert_allclose(np.std(normalized, (0, 1, 2)), 1, atol=1e-3)
    correlation = np.corrcoef(np.reshape(invert_soft_sqrt(normalizer.whiten(normalized)), (-1, 4)).T)
    assert np.abs(correlation - np.eye(4)).max() < 0.3
    normalizer.batch_count.assign(normalizer.MAX_BATCH_COUNT)
    normalizer.update_statistics(tf.constant(batches[0] + 9))
    np.testing.assert_allclose(normalizer.denormalize(normalized), np.concatenate(batches), atol=1e-6)


def test_palette_estimates_cluster_means_and_variances():
    rng, palette = np.random.default_rng(0), Palette(2, 1)
    for _ in range(20):
        values = np.r_[rng.normal(-3, 0.1, (500, 1)), rng.normal(5, 0.5, (500, 1))]
        palette.update_statistics(tf.constant(values, tf.float32))
    indices = palette.encode(tf.constant([[-2.0], [4.0]]))
    np.testing.assert_allclose(palette.decode(indices, tf.zeros((2, 1))), [[-3], [5]], atol=0.05)
    np.testing.assert_allclose(palette.decode(indices, tf.ones((2, 1))), [[-2.9], [5.5]], atol=0.3)


@pytest.mark.parametrize("gains", [[1, 1, 1, 1], [9, -3, 20, 5]])
def test_local_whitening_gives_identity_covariance(gains):
    residual = np.reshape(LocalWhitening()(make_images(1, 96) * np.float32(gains) * 30), (-1, 4))
    np.testing.assert_allclose(np.cov(residual.T) / 0.3**2, np.eye(4), atol=0.08)


def test_multi_scale_context_in_training_drops_context_of_one_third():
    crops = np.random.default_rng(0).normal(size=(300, 16, 16, 1)).astype(np.float32)
    training, inference = (MultiScaleContext()(crops, training=flag).numpy() for flag in (True, False))
    is_dropped = (training[..., 1] == training[..., 3]).all(axis=(1, 2))
    assert 70 < is_dropped.sum() < 130
    np.testing.assert_array_equal(training[~is_dropped], inference[~is_dropped])
    assert not (inference[..., 1] == inference[..., 3]).any()


def test_quick_gelu_matches_formula():
    x = np.linspace(-3, 3, 7, dtype=np.float32)
    np.testing.assert_allclose(quick_gelu(x), x / (1 + np.exp(-1.702 * x)), atol=1e-6)
