"""The interface between the training loop and the compiled steps of a backend."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from types import TracebackType
from typing import Any, Self

import keras
import numpy as np

# Scalars by name. They may still be pending on a device: converting one to `float` blocks.
Losses = Mapping[str, Any]


class StepRunner(ABC):
    """Runs the compiled training and test steps of one model. Use it as a context manager.

    A runner may hold the training state outside the model. The model's variables are current only after
    `synchronize_variables`, and after the context has exited without an exception.
    """

    def __init__(self, model: keras.Model, base_learning_rates: Sequence[float]) -> None:
        """`base_learning_rates` has the undecayed rate of each of `model.optimizers`."""
        self.model = model
        self.base_learning_rates = tuple(base_learning_rates)

    @abstractmethod
    def transfer_batch(self, arrays: Sequence[np.ndarray]) -> Any:
        """Return this worker's `arrays` as the batch that the steps take. Safe to call from any thread."""

    @abstractmethod
    def run_train_step(self, batch: Any, learning_rate_factor: float) -> Losses:
        """Dispatch one optimizer step and return the running means of the losses, without blocking."""

    @abstractmethod
    def run_test_step(self, batch: Any) -> Losses:
        """Dispatch one evaluation step and return the running means of the losses, without blocking."""

    @abstractmethod
    def reset_metrics(self) -> None:
        """Reset the running means of the losses."""

    @abstractmethod
    def synchronize_variables(self) -> None:
        """Make the variables of the model and its optimizers readable until the next step."""

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self.synchronize_variables()


def pack_batch(tensors: Sequence[Any]) -> Any:
    """Return the structure that models take: a single tensor as it is, and several as a tuple."""
    return tensors[0] if len(tensors) == 1 else tuple(tensors)
