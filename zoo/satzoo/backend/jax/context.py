"""Data parallelism over the local devices with JAX."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import keras

from satzoo.backend.distribution import DistributionContext, count_cluster_workers, select_device_count
from satzoo.backend.jax.runner import JaxStepRunner
from satzoo.utils.errors import InputError


class JaxContext(DistributionContext):
    """A single worker with one replica on each of `devices`."""

    def __init__(self, devices: Sequence[Any]) -> None:
        self.devices = tuple(devices)
        self.replica_count = len(devices)
        self.uses_accelerator = devices[0].platform != "cpu"

    def create_step_runner(self, model: keras.Model, base_learning_rates: Sequence[float]) -> JaxStepRunner:
        return JaxStepRunner(model, base_learning_rates, self.devices)


def create_context(batch_size: int, strategy: Any = None) -> JaxContext:
    """Use the largest count of local devices that divides `batch_size`. `strategy` must be None."""
    if strategy is not None or count_cluster_workers(os.environ.get("TF_CONFIG", "")) > 1:
        cause = "TF_CONFIG" if strategy is None else f"strategy={type(strategy).__name__}"
        raise InputError(
            f"{cause} requires KERAS_BACKEND=tensorflow. The JAX backend uses the local devices only."
        )
    devices = jax.local_devices()
    return JaxContext(devices[: select_device_count(len(devices), batch_size)])


def create_default_context() -> JaxContext:
    """Use the first local device."""
    return JaxContext(jax.local_devices()[:1])
