"""The backend-independent view of the processes and devices that train one model."""

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import keras
import numpy as np

from satzoo.backend.runner import StepRunner
from satzoo.utils.errors import InputError

TF_CONFIG_EXAMPLE = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'

T = TypeVar("T")

logger = logging.getLogger(__name__)


class DistributionContext(ABC):
    """A set of worker processes, with one model replica per device. Worker 0 is the chief.

    The defaults describe a single worker. With several, every worker must call the collective methods
    (`run_on_chief`, `broadcast_array` and `is_equal_on_all_workers`) in the same order.
    """

    replica_count = 1
    worker_count = 1
    worker_index = 0
    uses_accelerator = False

    @property
    def is_chief(self) -> bool:
        return self.worker_index == 0

    @abstractmethod
    def create_step_runner(self, model: keras.Model, base_learning_rates: Sequence[float]) -> StepRunner:
        """Return the compiled steps of `model`, which start from its current variables."""

    def enter_scope(self) -> AbstractContextManager[Any]:
        """Return the context in which the model's variables must be created."""
        return nullcontext()

    def translate_cluster_errors(self) -> AbstractContextManager[Any]:
        """Return a context that raises InputError when another worker has terminated."""
        return nullcontext()

    def get_local_rows(self, batch_size: int) -> range:
        """Return the row indices of a global batch that belong to this worker."""
        row_count = batch_size // self.worker_count
        return range(self.worker_index * row_count, (self.worker_index + 1) * row_count)

    def run_on_chief(self, function: Callable[[], T]) -> T:
        """Call `function` on the chief only. Every worker gets its JSON-serializable result or InputError."""
        return function()

    def broadcast_array(self, array: np.ndarray) -> np.ndarray:
        """Return the chief's `array`. The other workers pass one of the same shape and dtype."""
        return array

    def is_equal_on_all_workers(self, text: str) -> bool:
        """Return whether every worker passed the same `text`."""
        return True


def select_device_count(available_count: int, batch_size: int) -> int:
    """Return the largest device count up to `available_count` that divides `batch_size`, and at least 1."""
    device_count = max(
        (count for count in range(1, available_count + 1) if batch_size % count == 0), default=1
    )
    if device_count < available_count:
        logger.warning(
            f"Using {device_count} of {available_count} devices. To use all, make "
            f"train.batch_size={batch_size} a multiple of {available_count}."
        )
    return device_count


def count_cluster_workers(tf_config: str) -> int:
    """Return the worker count of the TF_CONFIG value `tf_config`: 1 if it defines no cluster."""
    try:
        config = json.loads(tf_config or "{}")
        if not config.get("cluster"):
            return 1
        jobs, task = config["cluster"], config["task"]
        addresses = [address for job in jobs.values() for address in job]
        if (
            jobs.keys() <= {"chief", "worker"}
            and len(jobs.get("chief", ())) <= 1
            and 0 <= int(task["index"]) < len(jobs[task["type"]])
            and all(address.rpartition(":")[2].isdecimal() and ":" in address for address in addresses)
        ):
            return len(addresses)
    except (ValueError, KeyError, TypeError, AttributeError):
        pass
    raise InputError(f"TF_CONFIG must list the workers and this process's task, as in {TF_CONFIG_EXAMPLE}.")
