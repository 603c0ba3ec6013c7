from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

import satzoo
from imagery import make_reflectance
from model_cases import (
    create_small_model,
    make_images,
    make_training_batch,
    perturb_weights,
    predict_generated,
    simulate_winter,
    write_pairs,
)
from satzoo.models import CycleGAN, Pix2Pix, Pix2PixHD
from satzoo.models.networks import unet
from satzoo.utils.errors import InputError

SMALL_REFERENCE = {"architecture": "reference", "width": 2, "levels": 5}
INITIAL_STD = 0.1  # The standard deviation that an untrained model's normalizers assume.


def test_pix2pix_fit_learns_mapping_without_clipping():
    model = Pix2Pix(4, width=8, levels=1, discriminator_filters=(4, 4), learning_rate=5e-3)
    model.compile(metrics=["mse"])
    summer, unseen = make_images(8), make_images(2, seed=50)
    history = model.fit(summer, simulate_winter(summer) + 0.6, batch_size=4, epochs=150, verbose=0).history
    winter = model.predict(unseen, verbose=0)
    assert np.abs(winter - simulate_winter(unseen) - 0.6).mean() < 0.02
    assert winter.max() > 1.3
    assert history["mse"][-1] < history["mse"][0] / 5  # The ratio is 9 to 18, depending on seed and CPU.


def test_pix2pix_learning_rate_multiplier_applies_only_to_color_layers(monkeypatch):
    def measure_first_updates():
        keras.utils.set_random_seed(0)
        model = create_small_model("pix2pix")
        model.compile()
        initial_weights = model.generator.network.get_weights()
        model.train_step(make_training_batch(model))
        pairs = zip(model.generator.network.get_weights(), initial_weights, strict=True)
        return np.array([np.linalg.norm(updated - initial) for updated, initial in pairs])

    updates = measure_first_updates()
    monkeypatch.setattr(unet, "COLOR_LEARNING_RATE_MULTIPLIER", 1)
    baseline = measure_first_updates()
    ratios = np.sort(updates[baseline > 0] / baseline[baseline > 0])
    assert ratios[-6:] == pytest.approx(8, rel=0.01)
    assert ratios[:-6] == pytest.approx(1, rel=0.01)


def test_pix2pix_reference_has_parameter_counts_of_paper():
    model = Pix2Pix(
        3, architecture="reference", width=64, levels=8, discriminator_filters=(64, 128, 256, 512)
    )
    counts = [sum(np.prod(variable.shape) for variable in group) for group in model.get_variable_groups()]
    assert counts == pytest.approx([54.414e6, 2.769e6], abs=2e3)


@pytest.mark.parametrize(
    ("method", "changes"),
    [
        ("pix2pix", {}),
        ("pix2pix", {"architecture": "compact", "levels": 3}),
        ("pix2pix", SMALL_REFERENCE),
        ("pix2pixhd", {"levels": 2}),
        ("pix2pix", {"architecture": "residual", "levels": 3}),
        ("cyclegan", {}),
        ("cyclegan", {"architecture": "residual"}),
        ("cyclegan", {"architecture": "reference"}),
    ],
)
def test_window_with_halo_equals_whole_scene(method, changes):
    model = perturb_weights(create_small_model(method, **changes), 0.3)
    start, stop = 2 * model.halo, 2 * model.halo + model.stride
    scene = make_reflectance(2 * stop, 2 * stop)[None]
    padded, interior = slice(start - model.halo, stop + model.halo), slice(model.halo, -model.halo)
    actual = model(scene[:, padded, padded])[:, interior, interior]
    np.testing.assert_allclose(actual, model(scene)[:, start:stop, start:stop], rtol=1e-5, atol=1e-6)


def test_reference_prediction_is_independent_of_batch():
    model, images = perturb_weights(create_small_model("pix2pix", **SMALL_REFERENCE)), make_images(2)
    np.testing.assert_allclose(model(images)[:1], model(images[:1]), atol=1e-6)


def test_reloaded_model_without_averaging_predicts_with_latest_weights(tmp_path):
    model, images = create_small_model("pix2pix", averaging=0, texture_weight=0), make_images()
    model.compile(run_eagerly=True)
    model.fit(images, simulate_winter(images), epochs=2, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_array_equal(loaded(images), model(images))
    initial_weights = loaded.generator.average.get_weights()
    loaded.run_eagerly = False
    loaded.fit(images, simulate_winter(images), verbose=0)
    averaged_weights = loaded.generator.average.get_weights()
    assert all(map(np.array_equal, loaded.generator.network.get_weights(), averaged_weights))
    assert not all(map(np.array_equal, initial_weights, averaged_weights))


def test_bfloat16_model_predicts_in_float32():
    model = perturb_weights(create_small_model("pix2pix", precision="mixed_bfloat16"))
    model.compile()
    model.train_step(tuple(map(tf.constant, make_training_batch(model))))
    assert any(layer.compute_dtype == "bfloat16" for layer in model.generator.network.layers)
    np.testing.assert_array_equal(
        predict_generated(model), predict_generated(model.copy(precision="float32"))
    )


@pytest.fixture
def paired_tiles(tmp_path):
    write_pairs(tmp_path, bands="B02,B03,B04,B08")
    return satzoo.data.paired_tiles(tmp_path / "summer", tmp_path / "winter", size=32, batch_size=1)


def test_fit_with_band_count_adopts_band_and_domain_names(paired_tiles):
    model = create_small_model("pix2pix")
    model.compile(run_eagerly=True)
    model.fit(paired_tiles, steps_per_epoch=1, verbose=0)
    fields = model.copy().get_card_fields()
    assert fields["bands"] == ("blue", "green", "red", "nir")
    assert fields["domains"] == ("summer", "winter")


def test_fit_with_other_band_order_is_rejected(paired_tiles):
    with pytest.raises(InputError, match="same `bands`"):
        create_small_model("pix2pix", ["red", "green", "blue", "nir"]).fit(paired_tiles, steps_per_epoch=1)


def test_fit_on_infinite_dataset_requires_step_count(paired_tiles):
    with pytest.raises(InputError, match="steps_per_epoch=None"):
        create_small_model("pix2pix").fit(paired_tiles)


def test_compile_uses_given_optimizer_and_rejects_loss():
    model, optimizer = create_small_model("pix2pix"), keras.optimizers.SGD(0.5)
    model.compile(discriminator_optimizer=optimizer)
    assert model.discriminator_optimizer is optimizer
    assert isinstance(model.optimizer, keras.optimizers.Adam)
    with pytest.raises(InputError, match="loss='mse'"):
        model.compile(loss="mse")


def test_constructor_with_unknown_architecture_lists_choices():
    with pytest.raises(InputError, match=r"mixing, residual, compact, reference.*architecture='unet'"):
        Pix2Pix(architecture="unet")


@pytest.mark.parametrize(
    ("features", "expected"), [(None, ("translate", "paired")), ("canny", ("remove", "single"))]
)
def test_task_of_paired_translator_follows_from_features(features, expected):
    model = create_small_model("pix2pixhd", features=features)
    assert Pix2PixHD.resolve_task({"features": features}) == expected
    assert (model.task, model.data_kind) == expected


def test_pix2pix_with_margin_has_no_border_artifacts():
    model = perturb_weights(create_small_model("pix2pix", architecture="compact"), 0.3)
    constant_image = np.full((1, 32, 32, 4), 0.9, np.float32)
    assert np.ptp(model(constant_image), axis=(1, 2)).max() > 1e-2
    assert np.ptp(model.copy(margin=model.halo)(constant_image), axis=(1, 2)).max() < 1e-4


def test_pix2pix_mixing_output_is_bounded_by_endmembers():
    model = perturb_weights(create_small_model("pix2pix"), 1)
    normalizer, mixture = model.normalizers[1], model.generator.average.layers[-1]
    endmembers = normalizer.denormalize(normalizer.apply_correlation(mixture.endmembers.value))
    generated = model(np.random.default_rng(0).normal(0, 5, (2, 40, 40, 4)).astype(np.float32)).numpy()
    assert (generated.min((0, 1, 2)) >= np.min(endmembers, (0, 1, 2)) - 1e-5).all()
    assert (generated.max((0, 1, 2)) <= np.max(endmembers, (0, 1, 2)) + 1e-5).all()
    assert generated.std() > 0.01


def test_pix2pix_color_loss_for_uniform_shadow_is_one_fifth():
    model, sunlit = (
        create_small_model("pix2pix", texture_weight=0, l1_weight=1),
        simulate_winter(make_images()),
    )
    shaded, color = model.normalizers[1](sunlit / 2), model.normalizers[1](sunlit)
    loss = model.compute_reconstruction_losses([shaded, color], shaded)["loss"] * INITIAL_STD
    assert float(loss) == pytest.approx(0.2 * sunlit.mean() / 2, rel=1e-3)


def test_pix2pix_jitter_adds_most_haze_to_blue():
    model = create_small_model("pix2pix", ["nir", "red", "blue", None], jitter=0.05)
    model.compile()
    haze_std = model.jitter_source(tf.zeros((400, 1, 1, 4))).numpy().std((0, 1, 2))
    np.testing.assert_allclose(haze_std, [0.01, 0.02, 0.05, 0.005], rtol=0.1)


def test_pix2pix_structure_weight_scales_structure_loss():
    initial_model, losses = perturb_weights(create_small_model("pix2pix")), []
    for weight in (0, 5):
        model = initial_model.copy(structure_weight=weight)
        batch = model.preprocess_batch((make_images(), simulate_winter(make_images(seed=7))), training=True)
        losses.append(float(model.compute_losses(batch, training=True)[0]["loss"]))
    assert 0.05 < (losses[1] - losses[0]) / 5 < 2


@pytest.mark.parametrize(("quantile", "reverse"), [(0.75, True), ([0.5, 0.75], False), ([0.75, 0.5], True)])
def test_pix2pix_high_quantile_penalizes_underestimates_more(quantile, reverse):
    model = create_small_model("pix2pix", texture_weight=0, l1_weight=1, quantile=quantile, reverse=reverse)
    target = model.normalizers[1](simulate_winter(make_images()))
    results = [model.compute_reconstruction_losses([target + shift, target], target) for shift in (-1, 1)]
    assert [float(losses["loss"]) for losses in results] == pytest.approx([1.5, 0.5], abs=1e-4)
    assert [float(losses["mae"]) for losses in results] == pytest.approx([0.1, 0.1], abs=1e-5)


def test_pix2pixhd_feature_matching_is_zero_only_for_target():
    model, (source, target) = Pix2PixHD(4, width=4), np.split(make_images(4), 2)
    assert model.compute_adversarial_losses(source, target, target)["matching"] == 0
    assert model.compute_adversarial_losses(source, 9 * source, target)["matching"] > 0


def test_pix2pixhd_discriminators_have_three_scales():
    outputs = Pix2PixHD(4, width=4).discriminator(make_images(bands=8))
    assert [scores.shape[1] for *_, scores in outputs] == [16, 8, 4]


def test_cyclegan_losses_match_equations_of_paper():
    weights = {"cycle_weight": 7, "identity_weight": 3, "structure_weight": 0, "texture_weight": 0}
    forward = perturb_weights(create_small_model("cyclegan", hue_weight=0, **weights))
    backward, (first, second) = forward.reversed(), make_training_batch(forward)

    def compute_l1(generated, real):
        return np.abs(generated - real)[:, 4:-4, 4:-4].mean() / INITIAL_STD

    cycle = compute_l1(backward(forward(first)), first) + compute_l1(forward(backward(second)), second)
    identity = compute_l1(forward(second), second) + compute_l1(backward(first), first)
    losses = {name: float(value) for name, value in forward.test_step((first, second)).items()}
    expected = {"cycle": cycle, "identity": identity, "loss": 7 * cycle + 3 * identity}
    assert losses == pytest.approx(expected, rel=1e-4)


def test_cyclegan_run_exports_both_directions(train_method):
    export_directories = train_method("cyclegan")["exports"]
    assert [Path(directory).parent.name for directory in export_directories] == [
        "cyclegan_landcover_vegetation_to_barren",
        "cyclegan_landcover_barren_to_vegetation",
    ]
    to_barren, to_vegetation = map(satzoo.load, export_directories)
    assert isinstance(to_barren, CycleGAN)
    assert int(to_barren.pools[0].image_count) == 0
    vegetation = predict_generated(to_vegetation)
    np.testing.assert_array_equal(predict_generated(to_barren.reversed()), vegetation)
    assert predict_generated(to_barren)[..., 0].mean() > vegetation[..., 0].mean()  # Bare soil is redder.
