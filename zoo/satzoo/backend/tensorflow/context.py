"""Distribution over devices and machines with tf.distribute."""

import json
import logging
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any, TypeVar

import keras
import numpy as np
import tensorflow as tf

from satzoo.backend.distribution import DistributionContext, count_cluster_workers, select_device_count
from satzoo.backend.tensorflow.runner import TensorFlowStepRunner
from satzoo.utils.errors import InputError
from satzoo.utils.stderr import suppress_stderr

T = TypeVar("T")

logger = logging.getLogger(__name__)


class TensorFlowContext(DistributionContext):
    """The workers and replicas of a `tf.distribute.Strategy`."""

    def __init__(self, strategy: tf.distribute.Strategy) -> None:
        self.strategy = strategy
        replica_ids = strategy.experimental_distribute_values_from_function(
            lambda replica: replica.replica_id_in_sync_group
        )
        self._local_replica_ids = [int(value) for value in strategy.experimental_local_results(replica_ids)]
        self.replica_count = strategy.num_replicas_in_sync
        self.worker_count = self.replica_count // len(self._local_replica_ids)
        self.worker_index = self._local_replica_ids[0] // len(self._local_replica_ids)
        self.uses_accelerator = bool(tf.config.get_visible_devices("GPU"))

    def create_step_runner(
        self, model: keras.Model, base_learning_rates: Sequence[float]
    ) -> TensorFlowStepRunner:
        return TensorFlowStepRunner(model, base_learning_rates, self.strategy, self._local_replica_ids)

    def enter_scope(self) -> AbstractContextManager[Any]:
        return self.strategy.scope()

    @contextmanager
    def translate_cluster_errors(self) -> Iterator[None]:
        try:
            yield
        except (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError) as error:
            if self.worker_count == 1:
                raise
            raise InputError(
                "Another TF_CONFIG worker has terminated. Restart all workers to resume from the last "
                "checkpoint."
            ) from error

    def run_on_chief(self, function: Callable[[], T]) -> T:
        if self.worker_count == 1:
            return function()
        try:
            message: dict[str, Any] = {"result": function() if self.is_chief else None}
        except InputError as error:
            message = {"error": str(error)}
        encoded = np.frombuffer(json.dumps(message).encode(), np.uint8).astype(np.int32)
        length = int(self.broadcast_array(np.array(len(encoded))))
        message = json.loads(self.broadcast_array(np.resize(encoded, length)).astype(np.uint8).tobytes())
        if "error" in message:
            raise InputError(message["error"])
        return message["result"]

    def broadcast_array(self, array: np.ndarray) -> np.ndarray:
        if self.worker_count == 1:
            return array
        return self._all_reduce_sum(lambda replica_id: array if replica_id == 0 else np.zeros_like(array))

    def is_equal_on_all_workers(self, text: str) -> bool:
        if self.worker_count == 1:
            return True
        differs = np.array(self.run_on_chief(lambda: text) != text, np.int32)
        return not self._all_reduce_sum(lambda _: differs)

    def _all_reduce_sum(self, get_value: Callable[[int], np.ndarray]) -> np.ndarray:
        values = self.strategy.experimental_distribute_values_from_function(
            lambda replica: tf.constant(get_value(replica.replica_id_in_sync_group))
        )
        return np.asarray(self.strategy.reduce("SUM", values, axis=None))


def create_context(batch_size: int, strategy: tf.distribute.Strategy | None = None) -> TensorFlowContext:
    """Wrap `strategy`. If it is None, use the TF_CONFIG cluster, else the GPUs that divide `batch_size`."""
    return TensorFlowContext(
        strategy or _join_cluster(os.environ.get("TF_CONFIG", "")) or _create_local_strategy(batch_size)
    )


def create_default_context() -> TensorFlowContext:
    """Use the current strategy, which by default is one device."""
    return TensorFlowContext(tf.distribute.get_strategy())


def _create_local_strategy(batch_size: int) -> tf.distribute.Strategy:
    gpus = tf.config.list_logical_devices("GPU")
    gpu_count = select_device_count(len(gpus), batch_size)
    return tf.distribute.MirroredStrategy(gpus[:gpu_count]) if gpu_count > 1 else tf.distribute.get_strategy()


@cache  # A process can join a cluster only once.
def _join_cluster(tf_config: str) -> tf.distribute.Strategy | None:
    if (worker_count := count_cluster_workers(tf_config)) < 2:
        return None
    logger.info(f"Waiting for all {worker_count} TF_CONFIG workers.")
    try:
        with suppress_stderr():
            return tf.distribute.MultiWorkerMirroredStrategy()
    except RuntimeError as error:
        raise InputError("With TF_CONFIG, call satzoo.train before any other use of TensorFlow.") from error
    except tf.errors.OpError as error:
        raise InputError(
            f"The TF_CONFIG workers could not connect ({error.message.splitlines()[0][:100]}). "
            "Check that each address is reachable and that its port is free."
        ) from error
