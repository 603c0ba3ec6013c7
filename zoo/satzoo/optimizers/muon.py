"""Muon (Jordan et al. 2024): momentum SGD with orthogonalized updates of weight matrices."""

from collections.abc import Iterable
from typing import Any

import keras
from keras import ops

from satzoo.backend import Tensor, primitives
from satzoo.optimizers.adam import FusedAdam

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.775, 2.0315)
NEWTON_SCHULZ_ITERATION_COUNT = 4
MIN_OUTPUT_COUNT = 8


@keras.saving.register_keras_serializable("satzoo")
class Muon(FusedAdam):
    """Muon for dense and convolution kernels, with the arguments of `keras.optimizers.Adam`.

    Vectors, and kernels with fewer than `MIN_OUTPUT_COUNT` outputs, get Adam's update. The orthogonalized
    updates are scaled to the typical magnitude of Adam's. `keras.optimizers.Muon` is not a substitute,
    because it updates convolution kernels with AdamW.
    """

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        index = self._get_variable_index(variable)
        if multiplier := getattr(self._trainable_variables[index], "learning_rate_multiplier", None):
            learning_rate = learning_rate * multiplier
        if len(variable.shape) < 2 or variable.shape[-1] < MIN_OUTPUT_COUNT:
            super().update_step(gradient, variable, learning_rate)
            return
        momentum, matrix_shape = self._momentums[index], (-1, variable.shape[-1])
        new_momentum, update = _compute_update(
            ops.reshape(momentum.value, matrix_shape),
            ops.reshape(gradient, matrix_shape),
            ops.convert_to_tensor(self.beta_1, "float32"),
            ops.cast(learning_rate, "float32"),
        )
        self.assign(momentum, ops.reshape(new_momentum, tuple(variable.shape)))
        self.assign_sub(variable, ops.reshape(update, tuple(variable.shape)))


def set_learning_rate_multiplier(variables: Iterable[keras.Variable], multiplier: float) -> None:
    """Make `Muon` update `variables` at `multiplier` times its learning rate."""
    for variable in variables:
        variable.learning_rate_multiplier = multiplier


# Tracing this separately for each variable would be a quarter of the tracing time of a step.
@primitives.compile_subroutine(2, 2, 0, 0)
def _compute_update(
    momentum: Tensor, gradient: Tensor, beta: Tensor, learning_rate: Tensor
) -> tuple[Tensor, Tensor]:
    """Return the new momentum, and the update to subtract from the weight matrix."""
    momentum = beta * momentum + gradient
    nesterov_direction = beta * momentum + gradient
    scale = 0.2 * ops.sqrt(ops.cast(ops.maximum(*ops.shape(gradient)), "float32")) * learning_rate
    return momentum, scale * _orthogonalize(nesterov_direction)


def _orthogonalize(matrix: Tensor) -> Tensor:
    """Move every singular value of `matrix` close to 1 with Newton-Schulz iterations."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (ops.sqrt(ops.sum(matrix * matrix)) + 1e-12)
    for _ in range(NEWTON_SCHULZ_ITERATION_COUNT):
        gram = primitives.matmul(matrix, matrix, transpose_a=True)
        matrix = linear * matrix + matrix @ (cubic * gram + quintic * gram @ gram)
    return matrix
