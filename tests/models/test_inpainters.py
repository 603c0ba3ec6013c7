import numpy as np
import pytest
import tensorflow as tf

from model_cases import (
    create_small_model,
    make_images,
    make_serving_inputs,
    perturb_weights,
    predict_generated,
)
from satzoo.models import diffusion
from satzoo.ops.local_statistics import compand_reflectance, compute_local_statistics
from satzoo.ops.random import draw_samples, hash_pixels
from satzoo.utils.errors import InputError

SIZE = 12


@pytest.fixture(scope="module")
def igpt():
    model = perturb_weights(create_small_model("igpt"), 0.3)
    model.palette.centroids.assign(np.random.default_rng(0).normal(size=model.palette.centroids.shape))
    return model


@pytest.fixture(params=["igpt", "vit", "diffusion"])
def inpainter(request, igpt):
    return igpt if request.param == "igpt" else perturb_weights(create_small_model(request.param))


def compute_statistics(images):
    return compute_local_statistics(tf.constant(images), tf.zeros((*images.shape[:3], 1)))


def compute_logits(model, images, statistics):
    features, _ = model.compute_teacher_forced_inputs(tf.constant(images), statistics)
    return model.compute_uncached_logits(features).numpy().reshape(len(images), SIZE * SIZE, -1)


def measure_logit_changes(model, images, modified):
    """Return each pixel's largest logit change, with the statistics of `images` for both."""
    statistics = compute_statistics(images)
    difference = compute_logits(model, modified, statistics) - compute_logits(model, images, statistics)
    return np.abs(difference[0]).max(axis=-1)


def test_igpt_cached_logits_match_uncached(igpt):
    images = make_images(2, SIZE)
    statistics, is_active = compute_statistics(images), tf.ones((2, SIZE, SIZE), bool)

    def select_true_values(indices, logits, basis):
        return tf.gather(images.reshape(-1, 4), indices), logits

    actual = igpt.decode_pixels(tf.constant(images), statistics, is_active, select_true_values, 16)
    expected = compute_logits(igpt, images, statistics)
    assert expected.std(axis=1).min() > 0.01
    np.testing.assert_allclose(np.reshape(actual, expected.shape), expected, atol=1e-4)


@pytest.mark.parametrize("index", [0, 17, 77, 130])
def test_igpt_logits_depend_only_on_earlier_pixels(igpt, index):
    images = make_images(1, SIZE)
    modified = images.copy()
    modified.reshape(-1, 4)[index:] += np.random.default_rng(0).uniform(0.1, 0.2, (SIZE * SIZE - index, 4))
    changes = measure_logit_changes(igpt, images, modified)
    assert changes[: index + 1].max() == 0
    assert changes[index + 1] > 1e-3


def test_igpt_attention_extends_beyond_embedded_neighbors(igpt):
    images = make_images(1, SIZE)
    modified = images.copy()
    modified[0, 0, 0] += 0.3
    assert measure_logit_changes(igpt, images, modified).reshape(SIZE, SIZE)[5, 5] > 1e-6


def test_igpt_likelihood_matches_uncached_log_softmax(igpt):
    companded = compand_reflectance(make_images(1, SIZE)).numpy()
    statistics = compute_statistics(companded)
    labels = igpt.palette.encode(igpt.compute_teacher_forced_inputs(tf.constant(companded), statistics)[1])
    log_probabilities = tf.nn.log_softmax(compute_logits(igpt, companded, statistics)[0]).numpy()
    actual = igpt.likelihood(make_images(1, SIZE)).numpy().ravel()
    np.testing.assert_allclose(actual, log_probabilities[range(SIZE * SIZE), labels], atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, [0.5, 0.3, 0.2]),
        ({"top_k": 2}, [0.625, 0.375, 0]),
        ({"temperature": 0.5}, np.square([0.5, 0.3, 0.2]) / 0.38),
    ],
)
def test_igpt_sample_frequencies_follow_temperature_and_top_k(changes, expected):
    model = create_small_model("igpt", 1, palette_size=3, **changes)
    model.palette.centroids.assign([[-1], [0], [1]])
    hashes = tf.reshape(hash_pixels(tf.constant([1]), 100, 100), [-1])
    samples = model.sample_coordinates(tf.math.log([[0.5, 0.3, 0.2]]), hashes).numpy()
    np.testing.assert_allclose(
        [np.mean(np.sign(samples) == sign) for sign in (-1, 0, 1)], expected, atol=0.02
    )


def test_inpainting_depends_on_seed_and_not_on_masked_pixels(inpainter):
    inputs = make_serving_inputs(inpainter)
    is_masked, generated = inputs["mask"][..., 0] > 0, predict_generated(inpainter, inputs)
    np.testing.assert_array_equal(generated[~is_masked], inputs["image"][~is_masked])
    assert len(np.unique(generated[is_masked], axis=0)) == is_masked.sum() > 16  # The palette has 16 entries.
    erased = np.where(inputs["mask"] > 0, np.float32("nan"), inputs["image"])
    np.testing.assert_array_equal(predict_generated(inpainter, inputs | {"image": erased}), generated)
    reseeded = predict_generated(inpainter, inputs | {"seed": inputs["seed"] + 1})
    assert (reseeded != generated)[is_masked].mean() > 0.9


def test_inpainting_with_empty_mask_returns_image(inpainter):
    inputs = make_serving_inputs(inpainter)
    actual = predict_generated(inpainter, inputs | {"mask": 0 * inputs["mask"]})
    np.testing.assert_array_equal(actual, inputs["image"])


def test_inpainting_is_independent_of_batch(inpainter):
    inputs = make_serving_inputs(inpainter, 24, 24)
    other = {
        "image": inputs["image"][:, ::-1] * 2,
        "mask": inputs["mask"][:, :, ::-1],
        "seed": inputs["seed"] + 1,
    }
    batch = {name: np.concatenate([other[name], inputs[name]]) for name in inputs}
    expected = predict_generated(inpainter, inputs)
    np.testing.assert_allclose(predict_generated(inpainter, batch)[1:], expected, atol=1e-5)


def test_inpainter_called_with_array_names_required_keys(igpt):
    with pytest.raises(InputError, match='"mask"'):
        igpt(make_images())


def test_untrained_diffusion_sampler_preserves_the_noise():
    """Without a learned correction, the exact flow maps standard normal noise to itself."""
    model = create_small_model("diffusion", sampling_steps=10)
    mask, seeds = np.zeros((1, 32, 32, 1), np.float32), tf.constant([7])
    mask[:, 8:24, 8:24] = 1
    companded = compand_reflectance(make_images(1, 32)) * (1 - mask)
    condition = diffusion._create_condition(companded, mask)
    generated = diffusion._encode(model.inpaint(companded, mask, seeds), condition.statistics)
    noise = draw_samples("normal", hash_pixels(seeds, 32, 32), 4)
    np.testing.assert_allclose(generated - condition.baseline, noise, rtol=0.03, atol=0.02)
