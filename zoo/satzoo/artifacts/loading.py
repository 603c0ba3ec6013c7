"""Loading exports as Keras models, on any supported backend."""

import hashlib
import zipfile
from pathlib import Path
from weakref import WeakKeyDictionary

import keras
import numpy as np

from satzoo.artifacts.card import Card, ImageryCoverage, read_export_coverage
from satzoo.artifacts.custom_classes import require_registered_classes
from satzoo.artifacts.fingerprint import get_training_generator_ids
from satzoo.artifacts.registry import KERAS_FILENAME, find_model
from satzoo.models import ZooModel
from satzoo.models.forgery_detector import ForgeryDetector
from satzoo.utils.errors import InputError

if keras.backend.backend() == "jax":
    from satzoo.backend.jax.serving import create_serving_function
else:
    from satzoo.backend.tensorflow.serving import create_serving_function

DESERIALIZATION_ERRORS = (ValueError, TypeError, KeyError, zipfile.BadZipFile)

# The coverage of each loaded export, with the checksum of the weights that it holds for.
_COVERAGE_BY_MODEL: WeakKeyDictionary[ZooModel, tuple[ImageryCoverage, bytes]] = WeakKeyDictionary()


def load(model: str | Path) -> ZooModel:
    """Load a Keras model for prediction or further training. No pickled or lambda code is executed.

    Args:
        model: The name of a bundled model, an export directory, or a `.keras` file.

    Returns:
        An instance of one of the classes in `satzoo.models`.

    Example:
        >>> model = satzoo.load("summer_to_winter")
        >>> winter = model.predict(summer_batch)
    """
    path = find_model(model)
    if path.suffix.lower() == ".tflite":
        raise InputError(f"{path} is a TFLite file, not a Keras model. Pass the export's directory.")
    path = path / KERAS_FILENAME if path.is_dir() else path
    try:
        zoo_model = require_zoo_model(keras.saving.load_model(path, safe_mode=True))
    except InputError:
        raise
    except DESERIALIZATION_ERRORS as error:
        require_registered_classes(path)
        raise InputError(f"{path} is corrupt or is not a satzoo model. Export it again.") from error
    card = create_card(zoo_model)
    if coverage := read_export_coverage(path.parent, card):
        _COVERAGE_BY_MODEL[zoo_model] = coverage, _compute_checksum(zoo_model)
    if isinstance(zoo_model, ForgeryDetector) and zoo_model.generators:
        # Files from satzoo 0.7 have no ids. They must be resolved before training resets the calibration.
        zoo_model.generator_ids = get_training_generator_ids(card)
    return zoo_model


def load_any_keras_model(path: Path) -> keras.Model:
    """Load the `.keras` file at `path`, which need not contain a satzoo model, without compiling it."""
    try:
        return keras.saving.load_model(path, compile=False, safe_mode=True)
    except DESERIALIZATION_ERRORS:
        require_registered_classes(path)
        raise InputError(
            f"{path} is corrupt, or has lambda or custom layers. Load it in Python, and pass the model."
        ) from None


def is_third_party_model(model: object) -> bool:
    """Return whether `model` is a Keras model that is not from `satzoo.models`."""
    return isinstance(model, keras.Model) and not isinstance(model, ZooModel)


def require_zoo_model(model: object) -> ZooModel:
    """Return `model`, or raise InputError if it is not from `satzoo.models`."""
    if not isinstance(model, ZooModel):
        raise InputError(f"Expected a model from satzoo.models. Received: {type(model).__name__}.")
    return model


def create_card(model: ZooModel) -> Card:
    """Return a card with the interface of `model` and no training metadata.

    A model from `load` keeps the coverage of its export until its weights change.
    """
    card = Card(name=model.name, **model.get_card_fields())
    if model in _COVERAGE_BY_MODEL:
        coverage, checksum = _COVERAGE_BY_MODEL[model]
        if checksum == _compute_checksum(model):
            card.coverage = coverage
    return card


class KerasPredictor:
    """Runs the `serve` method of a Keras model, or of the export that `model` names, on NumPy arrays."""

    def __init__(self, model: object) -> None:
        self.model = load(model) if isinstance(model, str | Path) else require_zoo_model(model)
        self.card = create_card(self.model)
        self._serve = create_serving_function(self.model)

    def __call__(self, **inputs: np.ndarray) -> dict[str, np.ndarray]:
        return self._serve(**inputs)


def _compute_checksum(model: ZooModel) -> bytes:
    checksum = hashlib.sha256()
    for weight in model.trainable_weights:
        checksum.update(weight.numpy().tobytes())
    return checksum.digest()
