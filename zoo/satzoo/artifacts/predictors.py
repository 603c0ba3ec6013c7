"""Predictors, which run a model on NumPy arrays. Exports use TFLite, which starts faster than Keras."""

import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, TypeAlias, runtime_checkable

import numpy as np

from satzoo.artifacts.card import CARD_FILENAME, Card, parse_card, read_export_coverage
from satzoo.artifacts.registry import SIGNATURE_KEY, TFLITE_FILENAME, find_keras_file, find_model
from satzoo.utils.cpu import count_usable_cores
from satzoo.utils.errors import InputError
from satzoo.utils.stderr import start_backend_quietly, suppress_stderr

if TYPE_CHECKING:
    from satzoo.artifacts.loading import KerasPredictor
    from satzoo.models import ZooModel

NamedArrays = dict[str, np.ndarray]

_STDERR_LOCK = threading.Lock()  # Concurrent redirections would fail to restore stderr.


@runtime_checkable
class Predictor(Protocol):
    """A model card and a function from named input batches to named output batches."""

    card: Card

    def __call__(self, **inputs: np.ndarray) -> NamedArrays: ...


ModelLike: TypeAlias = "str | Path | ZooModel | Predictor"


class TFLitePredictor:
    """Runs the TFLite file at `path`. `thread_count` defaults to the number of usable cores."""

    def __init__(self, path: Path, thread_count: int | None = None) -> None:
        self.path = path
        self._has_run = False
        try:
            # By TFLite's convention, associated files are in a zip archive appended to the flatbuffer.
            with zipfile.ZipFile(path) as archive:
                self.card = parse_card(archive.read(CARD_FILENAME), path)
            with suppress_stderr():
                self._runner = open_tflite(path, thread_count)
        except InputError:
            raise
        except (zipfile.BadZipFile, KeyError, ValueError):
            raise InputError(f"{path} is corrupt or was not exported by satzoo. Export it again.") from None
        self.card.coverage = self.card.coverage or read_export_coverage(path.parent, self.card)

    def __call__(self, **inputs: np.ndarray) -> NamedArrays:
        if self._has_run:
            return self._runner(**inputs)
        with _STDERR_LOCK, suppress_stderr():  # The first call logs the creation of the delegate.
            self._has_run = True
            return self._runner(**inputs)


def require_finite(output: np.ndarray, card: Card) -> None:
    """Raise InputError if `output`, from the model of `card`, contains NaN or infinity."""
    if not np.isfinite(output).all():
        raise InputError(
            f"The output of {card.name} contains NaN or infinity. Check it with `satzoo verify`."
        )


def replicate_predictor(predictor: Predictor) -> list[Predictor]:
    """Return predictors to run concurrently.

    Some TFLite operators are single-threaded, so two interpreters on half the cores each are faster.
    """
    if isinstance(predictor, TFLitePredictor) and count_usable_cores() > 1:
        return [TFLitePredictor(predictor.path, count_usable_cores() // 2) for _ in range(2)]
    return [predictor]


def open_tflite(model: Path | bytes, thread_count: int | None = None) -> Callable[..., NamedArrays]:
    """Return the signature runner of a TFLite file or flatbuffer."""
    from ai_edge_litert.interpreter import Interpreter

    source = {"model_path": str(model)} if isinstance(model, Path) else {"model_content": model}
    interpreter = Interpreter(**source, num_threads=thread_count or count_usable_cores())
    return interpreter.get_signature_runner(SIGNATURE_KEY)


def open_predictor(model: ModelLike, task: str | None = None) -> Predictor:
    """Return a predictor for `model`, and raise InputError if `task` is given and is not the model's task.

    An export runs in TFLite. A Keras model or `.keras` file runs on the active Keras backend.
    """
    predictor = _create_predictor(model)
    card = predictor.card
    if task not in (None, card.task):
        command = "satzoo.find_objects" if card.task == "find_objects" else f"satzoo {card.task}"
        raise InputError(f"{card.name} cannot {task}: its task is {card.task}. Use it with `{command}`.")
    return predictor


def open_keras_predictor(model: ModelLike) -> "KerasPredictor":
    """Return a predictor whose `model` attribute is the Keras model. No other function here imports Keras."""
    if isinstance(model, str | Path):
        model = find_keras_file(model) or model
    start_backend_quietly()
    from satzoo.artifacts.loading import KerasPredictor

    return KerasPredictor(model)


def _create_predictor(model: ModelLike) -> Predictor:
    if isinstance(model, Predictor):
        return model
    if isinstance(model, str | Path) and (path := find_model(model)).suffix.lower() != ".keras":
        return TFLitePredictor(path / TFLITE_FILENAME if path.is_dir() else path)
    return open_keras_predictor(model)
