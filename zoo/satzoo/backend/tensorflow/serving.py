"""Graph compilation of a model's `serve` method."""

from collections.abc import Callable

import keras
import numpy as np
import tensorflow as tf


def trace_serving_function(model: keras.Model) -> tf.types.experimental.ConcreteFunction:
    """Return the graph of `model.serve` for the inputs of `model.get_input_signature()`."""
    input_specs = {
        name: tf.TensorSpec(spec.shape, spec.dtype, name)
        for name, spec in model.get_input_signature().items()
    }
    return tf.function(model.serve, autograph=False).get_concrete_function(**input_specs)


def create_serving_function(model: keras.Model) -> Callable[..., dict[str, np.ndarray]]:
    """Return `model.serve` as a compiled function of NumPy arrays."""
    graph_function = trace_serving_function(model)

    def serve_arrays(**inputs: np.ndarray) -> dict[str, np.ndarray]:
        outputs = graph_function(**{name: tf.constant(array) for name, array in inputs.items()})
        return {name: tensor.numpy() for name, tensor in outputs.items()}

    return serve_arrays
