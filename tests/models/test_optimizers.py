import keras
import numpy as np
import pytest
import tensorflow as tf

from satzoo.optimizers.adam import FusedAdam
from satzoo.optimizers.muon import Muon, set_learning_rate_multiplier


@pytest.mark.parametrize("amsgrad", [False, True])
def test_fused_adam_matches_keras_adam(amsgrad):
    def optimize(optimizer_class):
        variable = keras.Variable(np.ones(5, "float32"))
        optimizer = optimizer_class(0.1, beta_1=0.5, beta_2=0.9, global_clipnorm=2.0, amsgrad=amsgrad)
        for gradient in np.random.default_rng(0).normal(size=(9, 5)):
            optimizer.apply([tf.constant(gradient, tf.float32)], [variable])
        return variable.numpy()

    actual = optimize(FusedAdam)
    np.testing.assert_allclose(actual, optimize(keras.optimizers.Adam), atol=1e-5)
    assert np.abs(actual - 1).max() > 0.1


@pytest.mark.parametrize("shape", [(16, 8), (8,)])
def test_muon_with_multiplier_scales_update(shape):
    baseline, scaled = (keras.Variable(np.zeros(shape, np.float32)) for _ in range(2))
    set_learning_rate_multiplier([scaled], 8)
    Muon(0.1).apply([tf.random.stateless_normal(shape, (0, 0))] * 2, [baseline, scaled])
    assert baseline.numpy().all()
    np.testing.assert_allclose(scaled, 8 * baseline.numpy(), rtol=1e-5)


def test_muon_equalizes_singular_values_of_update():
    weights = tf.Variable(np.zeros((16, 8), np.float32))
    Muon(1.0).apply([tf.constant(np.eye(16, 8) * np.geomspace(1, 50, 8), tf.float32)], [weights])
    assert -np.diag(weights) == pytest.approx(np.full(8, 0.72), abs=0.25)
