"""Exporting models from any backend. Conversion itself needs TensorFlow, in a subprocess if necessary."""

import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import keras
import numpy as np

from satzoo.artifacts.card import Quantization
from satzoo.artifacts.custom_classes import list_custom_objects, register_custom_objects
from satzoo.artifacts.loading import load, require_zoo_model
from satzoo.backend.tensorflow_process import call_with_tensorflow, is_tensorflow_backend, require_tensorflow
from satzoo.data.pipeline import unwrap_input_errors
from satzoo.models import ZooModel
from satzoo.training.checkpoint import RunState
from satzoo.training.recipe import strip_recipe_paths

# The quantizer uses no more than this many examples or, if there are at least two, pixels.
MAX_EXAMPLE_COUNT = 128
MAX_PIXEL_COUNT = 1 << 20


class QuantizationConfig(NamedTuple):
    """The arguments of `deployment.quantization.Quantizer`, in a form that needs no TensorFlow."""

    dtype: Quantization
    batches: list[Any] | None  # NumPy training batches. None selects random noise.
    description: str  # Of the batches, for the model card.
    max_error: float | None


def collect_batches(batches: Iterable[Any]) -> list[Any]:
    """Return as many of `batches`, which may be infinite, as quantization needs, as NumPy arrays."""
    collected_batches, example_count, pixel_count = [], 0, 0
    with unwrap_input_errors():
        for batch in batches:
            collected_batches.append(keras.tree.map_structure(np.asarray, batch))
            images = batch["image"] if isinstance(batch, Mapping) else keras.tree.flatten(batch)[0]
            shape = np.shape(images)
            example_count += max(shape[0], 1) if shape else 1
            pixel_count += int(np.prod(shape[:3]))
            if example_count >= MAX_EXAMPLE_COUNT or (pixel_count >= MAX_PIXEL_COUNT and example_count > 1):
                break
    return collected_batches


def get_card_metadata(state: RunState) -> dict[str, Any]:
    """Return the fields of a model card that come from a run. They contain no directory names."""
    return {
        "training_data": state.data.description,
        "terms": state.data.terms,
        "steps": state.step,
        "recipe": strip_recipe_paths(state.recipe).model_dump(mode="json"),
        "coverage": state.coverage,
    }


def publish_models(
    models: Mapping[Path, ZooModel], quantization: QuantizationConfig | None = None, **metadata: Any
) -> list[Path]:
    """Publish each model as the next version in its directory, with `metadata` on its card."""
    for model in models.values():
        require_zoo_model(model)
    if is_tensorflow_backend():
        return _convert_models(models, quantization, metadata)
    require_tensorflow("Export")
    with tempfile.TemporaryDirectory(prefix="satzoo-") as directory:
        model_paths = {target: Path(directory, f"{index}.keras") for index, target in enumerate(models)}
        for target, model in models.items():
            model.copy_as_float32().save(model_paths[target])
        # Users' registered classes are pickled, because the subprocess cannot import those of a script.
        custom_objects = {
            name: value for path in model_paths.values() for name, value in list_custom_objects(path).items()
        }
        return call_with_tensorflow(_convert_model_files, model_paths, custom_objects, quantization, metadata)


def _convert_model_files(
    model_paths: Mapping[Path, Path],
    custom_objects: Mapping[str, Any],
    quantization: QuantizationConfig | None,
    metadata: Mapping[str, Any],
) -> list[Path]:
    register_custom_objects(custom_objects)
    return _convert_models(
        {target: load(path) for target, path in model_paths.items()}, quantization, metadata
    )


def _convert_models(
    models: Mapping[Path, ZooModel], quantization: QuantizationConfig | None, metadata: Mapping[str, Any]
) -> list[Path]:
    # These import TensorFlow.
    from satzoo.deployment.exporter import export_models
    from satzoo.deployment.quantization import Quantizer

    return export_models(models, Quantizer(*quantization) if quantization else None, **metadata)
