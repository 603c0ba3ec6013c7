"""Batch sources. A batch depends only on the seed and the step, so any process can build any step."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

# The float32 arrays of one step, such as (source, target), with the examples along the first axis.
Batch = tuple[np.ndarray, ...]


class ExampleSampler(Protocol):
    """A sampler of independent, equally shaped examples."""

    def sample_crop(self, rng: np.random.Generator) -> Sequence[np.ndarray]:
        """Return the arrays of one example."""


class BatchSource(ABC):
    """An infinite, random-access sequence of batches. It can be pickled to a worker process."""

    # How many threads may call `get_batch` at once.
    thread_count = 1

    @cached_property
    def first_batch(self) -> Batch:
        """The batch of step 0. It gives the shapes, and reading it shows whether the data is usable."""
        return self._create_batch(0)

    def get_batch(self, step: int) -> Batch:
        """Return the batch of `step`."""
        return self._create_batch(step) if step else self.first_batch

    @abstractmethod
    def _create_batch(self, step: int) -> Batch: ...

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "first_batch"}


class RowBatchSource(BatchSource):
    """Seeds each row separately, so that each of several training workers reads only its own `rows`."""

    def __init__(
        self, samplers: Sequence[ExampleSampler], seed: int, rows: range, thread_count: int = 1
    ) -> None:
        self.samplers, self.seed, self.rows, self.thread_count = samplers, seed, rows, thread_count

    def _create_batch(self, step: int) -> Batch:
        rngs = (np.random.default_rng([self.seed, step, row]) for row in self.rows)
        examples = [
            [array for sampler in self.samplers for array in sampler.sample_crop(rng)] for rng in rngs
        ]
        return tuple(np.stack(arrays) for arrays in zip(*examples, strict=True))
