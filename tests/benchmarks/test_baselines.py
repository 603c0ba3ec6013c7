"""The baselines must do the same computation as satzoo."""

import math
from importlib import import_module

import keras
import numpy as np
import pytest
import tensorflow as tf
from benchmarks.step_cases import BAND_COUNT, create_reference_model
from benchmarks.uncached_sampler import UncachedSampler

from model_cases import create_small_model, make_images, perturb_weights


@pytest.mark.parametrize(
    ("method", "millions"), [("pix2pix", (54.4, 2.8)), ("cyclegan", (15.7, 5.5)), ("pix2pixhd", (182.7, 8.3))]
)
def test_torch_networks_match_satzoo_parameter_counts(method, millions):
    torch = pytest.importorskip("torch")
    with torch.device("meta"):
        gan = import_module("benchmarks.torch_steps").GANS[method](BAND_COUNT, tuned=False)
    with keras.StatelessScope(initialize_variables=False), pytest.MonkeyPatch.context() as patch:
        # Shapes are enough, and the weights would take gigabytes.
        patch.setattr(keras.Model, "get_weights", lambda _: None)
        patch.setattr(keras.Model, "set_weights", lambda *_: None)
        groups = create_reference_model(method, 256).get_variable_groups()
    keras.backend.clear_session(free_memory=False)  # Discards the uninitialized variables.
    for variables, torch_network, expected in zip(
        groups, (gan.generators, gan.discriminators), millions, strict=True
    ):
        sizes = sorted(math.prod(weight.shape) for weight in variables)
        assert sizes == sorted(weight.numel() for weight in torch_network.parameters())
        assert round(sum(sizes) / 1e6, 1) == expected


def test_uncached_sampler_matches_model_logits():
    model, levels = (
        perturb_weights(create_small_model("igpt", palette_of="colours")),
        tf.constant(make_images(1, 8)),
    )
    sampler = UncachedSampler(model, levels, tf.zeros((1, 8, 8, 1)))
    expected = model.compute_uncached_logits(
        model.compute_teacher_forced_inputs(levels, sampler.statistics)[0]
    )
    np.testing.assert_allclose(sampler.compute_logits(levels, 21)[0], expected[21], atol=1e-4)
    changed = np.any(sampler.sample([3, 21]) != levels, axis=-1)
    assert list(np.flatnonzero(changed)) == [3, 21]
