"""The base class of the data modules, which recipes and the `satzoo.data` functions share."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar, get_args

from satzoo.data.batches import BatchSource
from satzoo.utils.dataset_spec import DatasetSpec
from satzoo.utils.errors import InputError
from satzoo.utils.types import FlipMode

Split = Literal["all", "train", "validation"]

VALIDATION_BATCH_COUNT = 16
VALIDATION_SEED = 0

D = TypeVar("D")


class DataModule(ABC, Generic[D]):
    """One kind of data with its training and validation splits, as sources of NumPy batches.

    Attributes:
        train_data: The dataset that training batches are sampled from.
        validation_data: The held-out dataset, or None if nothing is held out.
        batch_size: The row count of a global batch.
        seed: The seed of the training batches.
    """

    def __init__(self, train_data: D, validation_data: D | None, batch_size: int, seed: int) -> None:
        self.train_data, self.validation_data = train_data, validation_data
        self.batch_size, self.seed = batch_size, seed

    @property
    @abstractmethod
    def spec(self) -> DatasetSpec:
        """What a model adopts from this data, such as band names."""

    @abstractmethod
    def list_paths(self) -> Sequence[Path]:
        """Return the files of both splits, which identify the dataset."""

    def create_train_source(self, rows: range | None = None) -> BatchSource:
        """Return the augmented training batches, or only `rows` of each."""
        return self._create_train_source(rows or range(self.batch_size))

    def create_validation_source(self, rows: range | None = None) -> BatchSource | None:
        """Return batches without augmentation, of which the first VALIDATION_BATCH_COUNT are used."""
        if self.validation_data is None:
            return None
        return self._create_validation_source(self.validation_data, rows or range(self.batch_size))

    @abstractmethod
    def _create_train_source(self, rows: range) -> BatchSource: ...

    @abstractmethod
    def _create_validation_source(self, data: D, rows: range) -> BatchSource: ...


def validate_sampling_arguments(
    size: int, batch_size: int, flips: str, split: str, split_type: Any = Split
) -> None:
    """Raise InputError if an argument that all `satzoo.data` functions share is invalid."""
    for name, value, literal_type in (("split", split, split_type), ("flips", flips, FlipMode)):
        if value not in get_args(literal_type):
            raise InputError(f"{name}={value!r} is invalid. Choose from {', '.join(get_args(literal_type))}.")
    if min(size, batch_size) < 1:
        raise InputError(f"size={size} and batch_size={batch_size} must both be at least 1.")
