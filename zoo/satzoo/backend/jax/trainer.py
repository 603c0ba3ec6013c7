"""The training and evaluation steps on JAX."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import jax
import jax.numpy as jnp
import keras

from satzoo.backend.batch_shapes import validate_batch
from satzoo.utils.errors import InputError

Logs = dict[str, jax.Array]
State = tuple[list[jax.Array], ...]
VariableGroups = Sequence[Sequence[keras.Variable]]


class TrainStepMixin:
    """Implements Keras's stateless `train_step` and `test_step` with the hooks of `satzoo.models.ZooModel`.

    The hooks read and assign variables as usual. A `keras.StatelessScope` redirects both to the state.
    """

    @property
    def non_trainable_variables(self: Any) -> list[keras.Variable]:
        """The model's non-trainable variables, then the variables of every optimizer except the first.

        Keras passes only the state of `self.optimizer` from step to step, and would discard the others'.
        """
        additional_optimizers = self.optimizers[1:] if self.compiled else []
        return [
            *super().non_trainable_variables,  # type: ignore[misc]
            *chain.from_iterable(optimizer.variables for optimizer in additional_optimizers),
        ]

    def train_step(self: Any, state: State, batch: Any) -> tuple[Logs, State]:
        """Apply one update of every optimizer.

        Args:
            state: The values of `trainable_variables`, `non_trainable_variables`, `optimizer.variables` and
                `metrics_variables`.
            batch: A training batch.

        Returns:
            The running means of the losses and metrics, and the new state.
        """
        validate_batch(self, batch)
        state_variables = _get_state_variables(self, training=True)
        with _create_scope(state_variables, state):
            batch = self.preprocess_batch(batch, training=True)
            variable_groups = self.get_variable_groups()
            losses, predictions, gradient_groups = _compute_gradients(self, variable_groups, batch)
            for optimizer, gradients, variables in zip(
                self.optimizers, gradient_groups, variable_groups, strict=True
            ):
                optimizer.apply(gradients, variables)
            self.update_averages()
            return self.update_metrics(losses, predictions), _get_values(state_variables)

    def test_step(self: Any, state: State, batch: Any) -> tuple[Logs, State]:
        """Evaluate one batch. `state` is that of `train_step` without the optimizer entry."""
        validate_batch(self, batch)
        state_variables = _get_state_variables(self, training=False)
        with _create_scope(state_variables, state):
            batch = self.preprocess_batch(batch, training=False)
            logs = self.update_metrics(*self.compute_losses(batch, training=False))
            return logs, _get_values(state_variables)

    def make_train_function(self: Any, force: bool = False) -> None:
        """Create `train_function`, which preserves the variables if it rejects a batch."""
        if force or self.train_function is None:
            super().make_train_function(force)  # type: ignore[misc]
            self.train_function = _restore_state_on_error(self, self.train_function, training=True)

    def make_test_function(self: Any, force: bool = False) -> None:
        """Create `test_function`, which preserves the variables if it rejects a batch."""
        if force or self.test_function is None:
            super().make_test_function(force)  # type: ignore[misc]
            self.test_function = _restore_state_on_error(self, self.test_function, training=False)


def _get_state_variables(model: Any, training: bool) -> VariableGroups:
    optimizer_groups = [model.optimizer.variables] if training else []
    return (
        model.trainable_variables,
        model.non_trainable_variables,
        *optimizer_groups,
        model.metrics_variables,
    )


def _restore_state_on_error(model: Any, function: Callable[..., Any], training: bool) -> Callable[..., Any]:
    """Keras moves the values out of the variables before a step, and an exception would discard them."""

    def run_steps(state: State, iterator: Any) -> Any:
        try:
            return function(state, iterator)
        except InputError:
            model.state_sync()
            variables = chain.from_iterable(_get_state_variables(model, training))
            for variable, value in zip(variables, chain.from_iterable(state), strict=True):
                variable.assign(value)
            raise

    return run_steps


def _compute_gradients(model: Any, variable_groups: VariableGroups, batch: Any) -> tuple[Logs, Any, list]:
    """Run one forward pass, and return the losses, the predictions and each optimizer's gradients."""
    trained_ids = {id(variable) for variable in chain.from_iterable(variable_groups)}
    other_variables = [variable for variable in model.variables if id(variable) not in trained_ids]
    (other_values,), trained_values = _get_values([other_variables]), _get_values(variable_groups)

    def compute_objectives(trained_values: State) -> tuple[list[jax.Array], tuple]:
        with _create_scope([*variable_groups, other_variables], (*trained_values, other_values)):
            losses, predictions = model.compute_losses(batch, training=True)
            (updated_values,) = _get_values([other_variables])  # batch statistics, seeds and image pools
        objectives = [losses[name] for name in model.loss_by_optimizer.values()]
        return objectives, (losses, predictions, updated_values)

    _, compute_tangents, (losses, predictions, updated_values) = jax.linearize(
        compute_objectives, trained_values, has_aux=True
    )
    for variable, value in zip(other_variables, updated_values, strict=True):
        variable.assign(value)

    def compute_group_gradients(index: int) -> list[jax.Array]:
        # `jax.vjp` would need explicit zero cotangents for the other losses, and XLA would propagate them.
        pullback = jax.linear_transpose(lambda tangents: compute_tangents(tangents)[index], trained_values)
        (gradient_groups,) = pullback(jnp.ones((), jnp.float32))
        return gradient_groups[index]

    return losses, predictions, [compute_group_gradients(index) for index in range(len(variable_groups))]


def _create_scope(variable_groups: VariableGroups, values: State) -> keras.StatelessScope:
    mapping = zip(chain.from_iterable(variable_groups), chain.from_iterable(values), strict=True)
    return keras.StatelessScope(list(mapping))


def _get_values(variable_groups: VariableGroups) -> State:
    return tuple([variable.value for variable in variables] for variables in variable_groups)
