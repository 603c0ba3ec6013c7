"""Exporting a model as SavedModel, TFLite and Keras files, with a model card."""

import re
import zipfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import tensorflow as tf
from tensorflow.lite.python.convert_phase import ConverterError

from satzoo.artifacts.card import CARD_FILENAME, Card
from satzoo.artifacts.loading import create_card, require_zoo_model
from satzoo.artifacts.registry import (
    KERAS_FILENAME,
    SIGNATURE_KEY,
    TFLITE_FILENAME,
    get_quantized_filename,
    publish_version,
)
from satzoo.backend.tensorflow.float32 import disable_tensor_float_32
from satzoo.backend.tensorflow.serving import trace_serving_function
from satzoo.deployment.bytes_signature import (
    BYTES_SIGNATURE_KEY,
    get_generated_bands,
    supports_bytes_signature,
    trace_bytes_signature,
)
from satzoo.deployment.parity import create_probe_inputs, measure_parity
from satzoo.deployment.quantization import Quantizer
from satzoo.deployment.tf_serving import write_warmup
from satzoo.models import ZooModel
from satzoo.utils.errors import InputError
from satzoo.utils.paths import create_temporary_directory
from satzoo.utils.stderr import suppress_stderr


def export_models(
    models: Mapping[Path, ZooModel], quantizer: Quantizer | None = None, **card_fields: Any
) -> list[Path]:
    """Export every model, and publish the exports only after all have passed the parity check.

    Args:
        models: The model to export to each model directory.
        quantizer: If given, it adds a quantized TFLite file to each export.
        **card_fields: Additional fields of every `Card`. `coverage` defaults to that of a loaded model.

    Returns:
        The new version directory of each model.
    """
    with ExitStack() as stack:
        staged_directories = {}
        for model_directory, trained_model in models.items():
            name = model_directory.absolute().name
            model = require_zoo_model(trained_model).copy_as_float32(name=_to_keras_name(name))
            card = Card(name=name, **model.get_card_fields(), **card_fields)
            card.coverage = card.coverage or create_card(trained_model).coverage
            staged_directory = stack.enter_context(create_temporary_directory(model_directory)) / "version"
            with disable_tensor_float_32():
                _write_version(model, card, quantizer, staged_directory)
            staged_directories[model_directory] = staged_directory
        return [publish_version(staged, directory) for directory, staged in staged_directories.items()]


def _write_version(model: ZooModel, card: Card, quantizer: Quantizer | None, directory: Path) -> None:
    with suppress_stderr():
        _write_saved_model(model, card, directory)
        float32_tflite = _convert_to_tflite(directory)
    tflite_by_filename = {TFLITE_FILENAME: float32_tflite}
    if quantizer:
        quantized_tflite, card.quantized = quantizer.quantize(model, float32_tflite)
        tflite_by_filename[get_quantized_filename(quantizer.dtype)] = quantized_tflite
    write_warmup(directory, create_probe_inputs(model)[-1])
    model.save(directory / KERAS_FILENAME)
    # The parity check reads these files, and its result belongs on the card that they contain.
    _write_card_and_tflite_files(card, tflite_by_filename, directory)
    card.parity = measure_parity(directory, model)
    _write_card_and_tflite_files(card, tflite_by_filename, directory)


def _to_keras_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_]", "_", name).lstrip("_") or "model"


def _write_saved_model(model: ZooModel, card: Card, directory: Path) -> None:
    """Save only the variables that the serving function reads, which excludes a discriminator."""
    serve = trace_serving_function(model)
    module = tf.Module()
    module.weights = list(serve.variables)
    signatures = {SIGNATURE_KEY: serve}
    if supports_bytes_signature(card):
        signatures[BYTES_SIGNATURE_KEY] = trace_bytes_signature(serve, card.bands, get_generated_bands(card))
    tf.saved_model.save(module, str(directory), signatures=signatures)


def _convert_to_tflite(saved_model_directory: Path) -> bytes:
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved_model_directory), [SIGNATURE_KEY])
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS]
    try:
        return converter.convert()
    except ConverterError as error:
        if not (match := re.search(r"TF Select ops: (.+)", str(error))):
            raise
        raise InputError(
            f"TFLite has no builtin operator for the model's use of {match[1]}. Replace the layers that use "
            "it, and keep the channel count of every tensor static."
        ) from None


def _write_card_and_tflite_files(
    card: Card, tflite_by_filename: Mapping[str, bytes], directory: Path
) -> None:
    """Write the card as a file, and also as a zip archive appended to each TFLite file."""
    card_json = card.model_dump_json(indent=2)
    (directory / CARD_FILENAME).write_text(card_json, encoding="utf-8")
    for filename, tflite in tflite_by_filename.items():
        (directory / filename).write_bytes(tflite)
        with zipfile.ZipFile(directory / filename, "a") as archive:
            archive.writestr(zipfile.ZipInfo(CARD_FILENAME), card_json)
