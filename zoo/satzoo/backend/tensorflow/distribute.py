"""Collective operations that keep replicas identical under `tf.distribute`.

Each replica updates its own copy of a variable. The copies stay equal if every update is computed from the
global batch. With a single replica, none of these functions adds an operation.
"""

from typing import Any

import keras
import tensorflow as tf


def get_replica_count() -> int:
    """Return the number of replicas of the current strategy."""
    return tf.distribute.get_strategy().num_replicas_in_sync


def all_reduce_sum(tensors: Any) -> Any:
    """Sum a nested structure of tensors over all replicas."""
    if get_replica_count() == 1:
        return tensors
    return tf.distribute.get_replica_context().all_reduce("SUM", tensors)


def scale_per_replica(value: tf.Tensor) -> tf.Tensor:
    """Divide `value` by the replica count, so that its sum over replicas is their mean."""
    return value if get_replica_count() == 1 else value / get_replica_count()


def all_gather(local_batch: tf.Tensor) -> tf.Tensor:
    """Concatenate the batches of all replicas in order. It cannot be called inside `tf.cond`."""
    if get_replica_count() == 1:
        return local_batch
    on_device = tf.identity(local_batch)  # A function input has no device, and a collective requires one.
    global_batch = tf.distribute.get_replica_context().all_gather(on_device, axis=0)
    return tf.ensure_shape(global_batch, (None, *local_batch.shape[1:]))


def get_local_shard(global_batch: tf.Tensor, local_batch: tf.Tensor) -> tf.Tensor:
    """Return the rows of `global_batch` that `local_batch` occupies in `all_gather(local_batch)`."""
    if get_replica_count() == 1:
        return global_batch
    row_count = tf.shape(local_batch)[0]
    replica_index = tf.distribute.get_replica_context().replica_id_in_sync_group
    start = tf.reduce_sum(all_gather(row_count[None])[:replica_index])
    return global_batch[start : start + row_count]


def get_local_variables(model: keras.Model, variable: keras.Variable) -> tuple[tf.Variable, ...]:
    """Return this process's replicas of `variable`, which can be read without the other workers."""
    return model.distribute_strategy.experimental_local_results(variable.value)


def prepare_replicas(model: keras.Model, first_replica: int = 0) -> None:
    """Give each replica its own random seeds, and synchronize batch normalization across replicas.

    The seeds are derived from those of replica 0, so a checkpoint of that replica restores all of them.
    `first_replica` is the global index of the first replica in this process.
    """
    if model.distribute_strategy.num_replicas_in_sync == 1:
        return
    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.synchronized = True
    for variable in model.variables:
        if variable.name == "seed_generator_state":
            local_variables = get_local_variables(model, variable)
            seed, draw_count = local_variables[0].numpy()
            for replica_index, local_variable in enumerate(local_variables, first_replica):
                local_variable.assign([seed + replica_index, draw_count])
