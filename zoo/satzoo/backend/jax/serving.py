"""XLA compilation of a model's `serve` method."""

from collections.abc import Callable

import jax
import keras
import numpy as np


def create_serving_function(model: keras.Model) -> Callable[..., dict[str, np.ndarray]]:
    """Return `model.serve` as a function of NumPy arrays, which is compiled once per input shape."""
    variables = model.weights

    # The weights are an argument, so that they are not compiled in as constants and later updates apply.
    @jax.jit
    def serve_stateless(values: list[jax.Array], inputs: dict[str, jax.Array]) -> dict[str, jax.Array]:
        with keras.StatelessScope(list(zip(variables, values, strict=True))):
            return model.serve(**inputs)

    def serve_arrays(**inputs: np.ndarray) -> dict[str, np.ndarray]:
        outputs = serve_stateless([variable.value for variable in variables], inputs)
        return {name: np.array(output) for name, output in outputs.items()}

    return serve_arrays
