"""The training and test steps as jitted JAX functions, with the state kept on the devices."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import keras
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from satzoo.backend.runner import Losses, StepRunner, pack_batch


class TrainState(NamedTuple):
    """The state of Keras's stateless `train_step`: lists of variables, or of their values."""

    trainable: list[Any]
    non_trainable: list[Any]
    optimizer: list[Any]
    metrics: list[Any]


class JaxStepRunner(StepRunner):
    """Replicates the state on `devices` and shards each batch by rows. XLA inserts the collectives.

    Each step donates the state's buffers, so it allocates no second copy of the weights.
    """

    def __init__(
        self, model: keras.Model, base_learning_rates: Sequence[float], devices: Sequence[Any]
    ) -> None:
        super().__init__(model, base_learning_rates)
        mesh = Mesh(np.array(devices), ("batch",))
        replicated = NamedSharding(mesh, PartitionSpec())
        self._batch_sharding = NamedSharding(mesh, PartitionSpec("batch"))
        self._variables = TrainState(
            model.trainable_variables,
            model.non_trainable_variables,
            model.optimizer.variables,
            model.metrics_variables,
        )
        # Variables can share a buffer, which cannot be donated twice. A host copy separates them.
        self._state = TrainState(
            *(
                jax.device_put([np.array(variable.value) for variable in variables], replicated)
                for variables in self._variables
            )
        )
        self._jitted_train_step = jax.jit(self._train_step, donate_argnums=0, out_shardings=replicated)
        self._jitted_test_step = jax.jit(self._test_step, donate_argnums=0, out_shardings=replicated)
        self._create_zeros = jax.jit(
            lambda arrays: jax.tree.map(jax.numpy.zeros_like, arrays), out_shardings=replicated
        )

    def transfer_batch(self, arrays: Sequence[np.ndarray]) -> Any:
        return pack_batch(jax.device_put(list(arrays), self._batch_sharding))

    def run_train_step(self, batch: Any, learning_rate_factor: float) -> Losses:
        losses, self._state = self._jitted_train_step(self._state, batch, np.float32(learning_rate_factor))
        for value in losses.values():
            value.copy_to_host_async()
        return self._sort_loss_names(losses)

    def run_test_step(self, batch: Any) -> Losses:
        losses, self._state = self._jitted_test_step(self._state, batch)
        return self._sort_loss_names(losses)

    def reset_metrics(self) -> None:
        self._state = self._state._replace(metrics=self._create_zeros(self._state.metrics))

    def synchronize_variables(self) -> None:
        for variables, values in zip(self._variables, self._state, strict=True):
            for variable, value in zip(variables, values, strict=True):
                variable.assign(value.addressable_data(0))

    def _train_step(
        self, state: TrainState, batch: Any, learning_rate_factor: Any
    ) -> tuple[Losses, TrainState]:
        rates = {
            id(optimizer.learning_rate): base_rate * learning_rate_factor
            for optimizer, base_rate in zip(self.model.optimizers, self.base_learning_rates, strict=True)
        }
        scheduled_state = tuple(
            [rates.get(id(variable), value) for variable, value in zip(variables, values, strict=True)]
            for variables, values in zip(self._variables, state, strict=True)
        )
        losses, new_state = self.model.train_step(scheduled_state, batch)
        return losses, TrainState(*map(list, new_state))

    def _test_step(self, state: TrainState, batch: Any) -> tuple[Losses, TrainState]:
        losses, new_state = self.model.test_step((state.trainable, state.non_trainable, state.metrics), batch)
        trainable, non_trainable, metrics = map(list, new_state)
        return losses, TrainState(trainable, non_trainable, state.optimizer, metrics)

    def _sort_loss_names(self, losses: Losses) -> Losses:
        """Restore the order of `model.loss_names`, because JAX sorts the keys of a dict."""
        return {name: losses[name] for name in self.model.loss_names if name in losses} | dict(losses)
