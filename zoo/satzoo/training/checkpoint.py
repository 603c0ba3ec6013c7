"""The checkpoint: one backend-independent file from which a run resumes exactly."""

import hashlib
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pydantic

from satzoo.artifacts.card import ImageryCoverage
from satzoo.backend import distribute
from satzoo.bands import BandMapping
from satzoo.datasets.registry import DatasetInfo
from satzoo.models import ZooModel
from satzoo.training.recipe import Recipe
from satzoo.utils.config import parse_versioned_json
from satzoo.utils.errors import InputError
from satzoo.utils.paths import write_atomically

CHECKPOINT_FILENAME = "checkpoint.npz"
STATE_KEY = "state"
FORMAT_VERSION = 1
DIGEST_FILE_COUNT = 256
DIGEST_BYTES_PER_FILE = 1 << 16


class RunState(pydantic.BaseModel):
    """The part of a checkpoint that is not a variable."""

    format_version: int = FORMAT_VERSION
    recipe: Recipe
    bands: tuple[str | None, ...]
    band_mapping: BandMapping | None = None  # Only if a translator does not preserve `bands`.
    data: DatasetInfo
    data_digest: str
    step: int = 0
    seconds: float = 0  # Spent in training steps, without validation and checkpoints.
    startup_seconds: float = 0  # The part of `seconds` in the first step of each call, which compiles.
    data_wait_seconds: float = 0  # The part of `seconds` in which later steps were blocked on a batch.
    # Checkpoints of satzoo 0.7 lack these three.
    backend: str | None = None  # The Keras backend of the latest step.
    precision: str | None = None  # The dtype policy of the inner layers in the latest step.
    coverage: ImageryCoverage | None = None  # The imagery that a generator is trained on.
    history: list[dict[str, float]] = []

    @property
    def is_complete(self) -> bool:
        """Whether the run has reached `train.steps`."""
        return self.step >= self.recipe.train.steps


def compute_data_digest(paths: Sequence[Path]) -> str:
    """Return a hash of the names, sizes and sampled contents of `paths`. It ignores their directories."""
    digest = hashlib.sha256(ascii([(path.name, path.stat().st_size) for path in paths]).encode())
    for path in filter(Path.is_file, paths[:: len(paths) // DIGEST_FILE_COUNT + 1]):
        with path.open("rb") as file:
            file.seek(path.stat().st_size // 2)
            digest.update(file.read(DIGEST_BYTES_PER_FILE))
    return digest.hexdigest()


def save_checkpoint(path: Path, state: RunState, model: ZooModel) -> bool:
    """Write the checkpoint and return True. If a value is not finite, write nothing and return False."""
    arrays = [_read_variable(model, variable) for variable in _list_variables(model)]
    if not all(np.isfinite(array).all() for array in arrays):
        return False
    with write_atomically(path, overwrite=True) as temporary_path:
        np.savez(temporary_path, *arrays, state=state.model_dump_json())
    return True


def read_run_state(path: Path) -> RunState:
    """Return the RunState of the checkpoint at `path`."""
    with _open_archive(path) as archive:
        return parse_versioned_json(RunState, str(archive[STATE_KEY]), FORMAT_VERSION, path)


def restore_checkpoint(path: Path, model: ZooModel) -> None:
    """Assign the variables of the checkpoint at `path` to the compiled `model`, by position."""
    with _open_archive(path) as archive:
        for index, variable in zip(range(len(archive) - 1), _list_variables(model), strict=True):
            _assign_variable(model, variable, archive[f"arr_{index}"])


def replace_variables(model: ZooModel, transform: Callable[[np.ndarray], np.ndarray]) -> None:
    """Assign `transform(value)` to each variable of `model` that a checkpoint holds."""
    for variable in _list_variables(model):
        _assign_variable(model, variable, transform(_read_variable(model, variable)))


def _read_variable(model: ZooModel, variable: keras.Variable) -> np.ndarray:
    return np.asarray(distribute.get_local_variables(model, variable)[0].numpy())


def _assign_variable(model: ZooModel, variable: keras.Variable, array: np.ndarray) -> None:
    # The backends differ in the integer types of seeds and step counters.
    for local_variable in distribute.get_local_variables(model, variable):
        local_variable.assign(array.astype(variable.dtype, copy=False))


def _list_variables(model: ZooModel) -> list[keras.Variable]:
    """Unlike a `.keras` file, this includes the random number state and the running losses."""
    return [
        *model.variables,
        *(variable for optimizer in model.optimizers for variable in optimizer.variables),
        *(variable for tracker in model.loss_trackers.values() for variable in tracker.variables),
    ]


@contextmanager
def _open_archive(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InputError(f"{path.parent} has no {path.name}. Pass a run directory, such as runs/NAME.")
    try:
        with np.load(path) as archive:
            yield archive
    except InputError:
        raise
    except (zipfile.BadZipFile, EOFError, KeyError, ValueError):
        raise InputError(f"{path} is corrupt. Restart the run with --overwrite.") from None
