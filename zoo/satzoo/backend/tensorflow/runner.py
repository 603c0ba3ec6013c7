"""The training and test steps as TensorFlow graphs."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import keras
import numpy as np
import tensorflow as tf

from satzoo.backend.runner import Losses, StepRunner, pack_batch
from satzoo.backend.tensorflow.distribute import prepare_replicas
from satzoo.backend.tensorflow.grappler import disable_remapping

IMAGE_RANK = 4


class TensorFlowStepRunner(StepRunner):
    """Traces each step once. The steps update the model's variables in place."""

    def __init__(
        self,
        model: keras.Model,
        base_learning_rates: Sequence[float],
        strategy: tf.distribute.Strategy,
        local_replica_ids: Sequence[int],
    ) -> None:
        super().__init__(model, base_learning_rates)
        self._strategy = strategy
        self._local_replica_count = len(local_replica_ids)
        self._train_graph: Callable[..., Losses] | None = None
        self._test_graph: Callable[..., Losses] | None = None
        self._exit_stack = ExitStack()
        prepare_replicas(model, local_replica_ids[0])

    def transfer_batch(self, arrays: Sequence[np.ndarray]) -> list[tf.Tensor]:
        return [tf.identity(array) for array in arrays]  # Unlike a constant, this is placed on the GPU.

    def run_train_step(self, batch: list[tf.Tensor], learning_rate_factor: float) -> Losses:
        if self._train_graph is None:
            self._train_graph = _trace(self._train_step, tf.TensorSpec(()), *map(_get_batch_spec, batch))
        return self._train_graph(tf.constant(learning_rate_factor, tf.float32), *batch)

    def run_test_step(self, batch: list[tf.Tensor]) -> Losses:
        if self._test_graph is None:
            self._test_graph = _trace(self._test_step, *map(_get_batch_spec, batch))
        return self._test_graph(*batch)

    def reset_metrics(self) -> None:
        self.model.reset_metrics()

    def synchronize_variables(self) -> None:
        """Do nothing, because the variables are always current."""

    def __enter__(self) -> Self:
        self._exit_stack.enter_context(disable_remapping())
        return self

    def __exit__(self, *_: object) -> None:
        self._exit_stack.close()

    def _train_step(self, learning_rate_factor: tf.Tensor, *tensors: tf.Tensor) -> Losses:
        for optimizer, base_rate in zip(self.model.optimizers, self.base_learning_rates, strict=True):
            optimizer.learning_rate.assign(base_rate * learning_rate_factor)
        return self._run_on_replicas(self.model.train_step, tensors)

    def _test_step(self, *tensors: tf.Tensor) -> Losses:
        return self._run_on_replicas(self.model.test_step, tensors)

    def _run_on_replicas(self, step: Callable[[Any], Losses], tensors: Sequence[tf.Tensor]) -> Losses:
        """Shard `tensors` over the local replicas. Their results are equal, so return the first."""
        if self._strategy.num_replicas_in_sync == 1:
            return step(pack_batch(tensors))
        row_count = tensors[0].shape[0] // self._local_replica_count

        def get_local_shard(replica: tf.distribute.experimental.ValueContext) -> Any:
            start = replica.replica_id_in_sync_group % self._local_replica_count * row_count
            return pack_batch([tensor[start : start + row_count] for tensor in tensors])

        shards = self._strategy.experimental_distribute_values_from_function(get_local_shard)
        results = self._strategy.run(tf.autograph.experimental.do_not_convert(step), (shards,))
        return self._strategy.experimental_local_results(results)[0]


def _trace(function: Callable[..., Losses], *specs: tf.TensorSpec) -> Callable[..., Losses]:
    return tf.function(function, autograph=False).get_concrete_function(*specs)


def _get_batch_spec(tensor: tf.Tensor) -> tf.TensorSpec:
    """Images have a static shape. Object lists, [batch, objects, 5], vary in length."""
    shape = tensor.shape
    return tf.TensorSpec(shape if shape.rank == IMAGE_RANK else (shape[0], None, shape[-1]), tensor.dtype)
