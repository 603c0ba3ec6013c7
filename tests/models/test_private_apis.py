"""Each test fails if Keras or TensorFlow renames a private API that satzoo depends on."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from satzoo.backend.tensorflow import devices, primitives


@pytest.mark.parametrize("method_name", ["_clip_gradients", "_all_reduce_sum_gradients"])
def test_keras_optimizer_calls_method_that_fused_adam_overrides(method_name):
    calls = []

    def record_call(self, arguments):
        calls.append(method_name)
        return arguments

    optimizer = type("RecordingAdam", (keras.optimizers.Adam,), {method_name: record_call})()
    optimizer.apply([tf.ones(2)], [keras.Variable(np.zeros(2, "float32"))])
    assert calls == [method_name]


def test_keras_adam_exposes_slots_by_variable_index():
    optimizer, variables = (
        keras.optimizers.Adam(),
        [keras.Variable(np.zeros(size, "float32")) for size in (2, 3)],
    )
    optimizer.build(variables)
    index = optimizer._get_variable_index(variables[1].value)
    assert optimizer._trainable_variables[index] is variables[1]
    assert optimizer._momentums[index].shape == (3,)
    assert optimizer._velocities[index].shape == (3,)


def test_mirrored_keras_variable_shares_storage():
    target, source = (keras.Variable(np.zeros(2, "float32")) for _ in range(2))
    primitives.mirror_variable(target, source)
    source.assign([1, 2])
    assert target.numpy().tolist() == [1, 2]


def test_keras_model_flattens_nested_layers():
    layer = keras.layers.BatchNormalization()
    assert layer in keras.Sequential([keras.Sequential([layer])])._flatten_layers()


def test_keras_seed_state_has_expected_name_and_layout():
    state = keras.random.SeedGenerator(7).state
    assert (state.name, state.numpy().tolist()) == ("seed_generator_state", [7, 0])


def test_tensorflow_reports_onednn_state():
    assert isinstance(devices.is_onednn_enabled(), bool)


def test_tensorflow_accepts_noinline_attribute():
    function = primitives.compile_subroutine(1)(lambda values: 2 * values)
    assert function.get_concrete_function().function_def.attr["_noinline"].b
    assert function(tf.ones(2)).numpy().tolist() == [2, 2]
