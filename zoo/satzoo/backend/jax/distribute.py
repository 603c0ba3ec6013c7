"""The JAX counterparts of the collective operations in `satzoo.backend.tensorflow.distribute`.

Under `keras.distribution.DataParallel` a step is written for the global batch and XLA inserts the
collectives, so these are identity functions.
"""

from typing import Any

import jax
import keras


def all_reduce_sum(tensors: Any) -> Any:
    """Return `tensors`, which are already computed from the global batch."""
    return tensors


def scale_per_replica(value: jax.Array) -> jax.Array:
    """Return `value`, which is already computed from the global batch."""
    return value


def all_gather(local_batch: jax.Array) -> jax.Array:
    """Return `local_batch`, which is already the global batch."""
    return local_batch


def get_local_shard(global_batch: jax.Array, local_batch: jax.Array) -> jax.Array:
    """Return `global_batch`, which XLA shards."""
    return global_batch


def get_local_variables(model: keras.Model, variable: keras.Variable) -> tuple[keras.Variable, ...]:
    """Return `variable` itself, whose value spans all local devices."""
    return (variable,)


def prepare_replicas(model: keras.Model, first_replica: int = 0) -> None:
    """Do nothing, because random draws and batch statistics already span the global batch."""
