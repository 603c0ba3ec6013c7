"""`architecture="residual"` of Pix2Pix and CycleGAN."""

import numpy as np
import pytest
import tensorflow as tf

from model_cases import create_small_model, make_images, make_pair, perturb_weights
from satzoo.layers.normalization import LogNormalizer
from satzoo.models.networks import augmented_discriminator
from satzoo.models.networks.augmented_discriminator import AugmentedDiscriminator
from satzoo.utils.errors import InputError

RESIDUAL = {"architecture": "residual", "texture_weight": 0.0}


def make_labels(*values):
    return np.array(values, np.float32).reshape(-1, 1, 1, 1)


def test_log_normalizer_standardizes_the_logarithm_and_inverts_it():
    reflectance = np.random.default_rng(0).uniform(-0.02, 1.5, (2, 16, 16, 4)).astype(np.float32)
    normalizer = LogNormalizer(4)
    normalizer.update_statistics(reflectance)
    logarithm = np.arcsinh(reflectance / 0.05)
    expected = (logarithm - logarithm.mean((0, 1, 2))) / logarithm.std((0, 1, 2))
    np.testing.assert_allclose(normalizer(reflectance), expected, atol=1e-4)
    np.testing.assert_allclose(normalizer.denormalize(normalizer(reflectance)), reflectance, atol=1e-5)


@pytest.mark.parametrize(("method", "reverse"), [("pix2pix", False), ("cyclegan", False), ("cyclegan", True)])
def test_generator_starts_as_the_identity_and_changes_in_a_step(method, reverse):
    model, batch = create_small_model(method, reverse=reverse, **RESIDUAL), make_pair(make_images())
    model.compile()
    model.preprocess_batch(batch, training=True)  # The domains now have different statistics.
    np.testing.assert_allclose(model(batch[0]), batch[0], atol=1e-5)
    if not reverse:
        model.train_step((*batch, make_labels(0, 1), make_labels(1, 0)))
        assert np.abs(model(batch[0]) - batch[0]).max() > 1e-4


def test_pix2pix_ignores_the_reconstruction_error_of_unpaired_rows():
    model, (summer, winter) = create_small_model("pix2pix", **RESIDUAL), make_pair(make_images())

    def compute_mae(*is_aligned):
        batch = model.preprocess_batch((summer, winter, make_labels(0, 0), make_labels(*is_aligned)), False)
        return float(model.compute_losses(batch, training=False)[0]["mae"])

    assert compute_mae(1, 0) == pytest.approx(np.abs(summer - winter)[0].mean() / 2, rel=1e-4)
    assert compute_mae(0, 0) == 0


@pytest.mark.parametrize(
    "changes", [{"features": "canny"}, {"target_bands": ["nir"]}], ids=lambda changes: next(iter(changes))
)
def test_pix2pix_rejects_other_source_channels_than_the_target_bands(changes):
    with pytest.raises(InputError, match="same reflectance bands"):
        create_small_model("pix2pix", **RESIDUAL, **changes)


def test_discriminator_trains_only_the_output_of_each_rows_group():
    discriminator = perturb_weights(AugmentedDiscriminator(4, (4, 4), "float32"))
    with tf.GradientTape() as tape:
        losses = discriminator.compute_losses(*make_pair(make_images()), make_labels(2, 0), LogNormalizer(4))
    gradient = tape.gradient(losses["discriminator"], discriminator.network.layers[-1].kernel)
    assert gradient.numpy().any((0, 1, 2)).tolist() == [True, False, True, False]


@pytest.mark.parametrize(("target_loss", "expected_strength"), [(10, 0.502), (0, 0.498)])
def test_augmentation_strengthens_only_while_the_discriminator_wins(
    monkeypatch, target_loss, expected_strength
):
    monkeypatch.setattr(augmented_discriminator, "TARGET_LOSS", target_loss)
    discriminator = AugmentedDiscriminator(4, (4, 4), "float32")
    discriminator.strength.assign(0.5)
    discriminator.compute_losses(*make_pair(make_images()), None, LogNormalizer(4))
    assert float(discriminator.strength.numpy()) == pytest.approx(expected_strength)
