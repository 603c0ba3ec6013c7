"""Checking that every file of an export matches its Keras model and can be served."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import tensorflow as tf

from satzoo.artifacts.card import Card, read_card
from satzoo.artifacts.custom_classes import import_registered_classes
from satzoo.artifacts.loading import KerasPredictor, load
from satzoo.artifacts.predictors import NamedArrays, TFLitePredictor
from satzoo.artifacts.registry import (
    KERAS_FILENAME,
    SIGNATURE_KEY,
    TFLITE_FILENAME,
    find_model,
    get_quantized_filename,
)
from satzoo.backend.tensorflow.float32 import disable_tensor_float_32
from satzoo.bands import DECIBEL, BandSpecs
from satzoo.deployment.bytes_signature import (
    BYTES_SIGNATURE_KEY,
    BYTES_SUFFIX,
    get_channel_indexes,
    get_generated_bands,
)
from satzoo.deployment.c_api import TF_TYPES, is_loader_available, read_signature, run_in_serving_loader
from satzoo.deployment.tf_serving import check_warmup
from satzoo.models import ZooModel
from satzoo.utils.errors import InputError
from satzoo.utils.stderr import suppress_stderr

TOLERANCE = 1e-4  # In reflectance, this is one digital number of Sentinel-2.
PROBE_SHAPES = ((1, 1, 1), (1, 97, 131), (2, 64, 32))  # (batch size, height, width)

_Signature = Callable[..., dict[str, tf.Tensor]]


def verify(model: str | Path) -> dict[str, float]:
    """Run every file of an export on random inputs, and compare the outputs with those of Keras.

    The comparison uses full float32 precision, also on GPUs that default to TensorFloat-32. For an export of
    a user's subclass, the module on `sys.path` that registers the class is imported.

    Args:
        model: The name of a bundled model, an export directory, or a file in it.

    Returns:
        The maximum absolute difference for `saved_model` and `tflite`, and, where available, for
        `serving_loader` and the quantized file.

    Raises:
        InputError: If a difference exceeds its limit, or TF Serving could not serve the export.

    Example:
        >>> max(satzoo.verify("summer_to_winter").values()) < 1e-4
        True
    """
    path = find_model(model)
    directory = path if path.is_dir() else find_model(path.parent)
    check_warmup(directory)
    import_registered_classes(directory / KERAS_FILENAME)
    return measure_parity(directory, load(directory), serving_loader=is_loader_available())


@disable_tensor_float_32()
def measure_parity(directory: Path, model: ZooModel, *, serving_loader: bool = False) -> dict[str, float]:
    """Return the maximum difference from `model` for each format in the version `directory`; see `verify`."""
    card, probes = read_card(directory), create_probe_inputs(model)
    saved_model = _load_saved_model(directory)
    serve = saved_model.signatures[SIGNATURE_KEY]
    outputs_by_format = {"saved_model": [_call_signature(serve, inputs) for inputs in probes]}
    _check_signature(directory, model.name)
    reference = KerasPredictor(model)
    expected = [reference(**inputs) for inputs in probes]
    _check_batching(reference, probes, expected)
    outputs_by_format["tflite"] = _run_tflite(directory / TFLITE_FILENAME, probes)
    if serving_loader:
        outputs_by_format["serving_loader"] = run_in_serving_loader(directory, probes)
    limits = dict.fromkeys(outputs_by_format, TOLERANCE)
    if card.quantized:
        # `max_error` applies to real tiles. On the probes, the limit is twice the difference at export.
        name = f"tflite_{card.quantized.to}"
        outputs_by_format[name] = _run_tflite(directory / get_quantized_filename(card.quantized.to), probes)
        limits[name] = 2 * card.parity.get(name, np.inf) + TOLERANCE
    parity = {name: _compute_max_difference(actual, expected) for name, actual in outputs_by_format.items()}
    for name, difference in parity.items():
        if not difference <= limits[name]:
            raise InputError(
                f"{model.name}: the {name} output differs from Keras by {difference:.2g}, above the limit of "
                f"{limits[name]:.2g}. The weights are not finite, or the export is corrupt."
            )
    if BYTES_SIGNATURE_KEY in saved_model.signatures:
        _check_bytes_signature(saved_model.signatures, probes[-1], card)
    return parity


def create_probe_inputs(model: ZooModel) -> list[NamedArrays]:
    """Return seeded random serving inputs, one batch for each of PROBE_SHAPES."""
    rng, signature, probes = np.random.default_rng(0), model.get_input_signature(), []
    for shape in PROBE_SHAPES:
        inputs = {
            "image": rng.uniform(0.02, 0.4, (*shape, signature["image"].shape[-1])).astype(np.float32),
            "mask": (rng.random((*shape, 1)) < 0.01).astype(np.float32),
            "seed": np.arange(shape[0], dtype=np.int32),
        }
        if mapping := model.get_card_fields().get("band_mapping"):
            _fill_other_units(inputs["image"], mapping.source, rng)
        probes.append({name: inputs[name] for name in signature})
    return probes


def list_continuous_outputs(outputs: NamedArrays) -> list[str]:
    """Return the names of the outputs to compare. Rounding can change the argmax of class probabilities."""
    return [name for name in outputs if name != "generated" or "probabilities" not in outputs]


def compute_error_scale(values: np.ndarray) -> float:
    """Return the divisor of errors: the root mean square of `values`, but at least 1.

    Errors of reflectance and probabilities are therefore absolute, and those of larger outputs relative.
    """
    return max(1.0, float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))) if values.size else 1.0


def _fill_other_units(images: np.ndarray, bands: BandSpecs, rng: np.random.Generator) -> None:
    """Replace the random reflectance of each class map and decibel band with values of its kind."""
    for index, band in enumerate(bands):
        if band.classes:
            images[..., index] = rng.choice(band.classes, images.shape[:-1])
        elif band.unit == DECIBEL:
            images[..., index] = 10 * np.log10(images[..., index])


def _check_signature(directory: Path, model_name: str) -> None:
    """Require the data types of TF Serving's REST API, and a dynamic first dimension for batching."""
    signature = read_signature(directory)
    for role, tensors in (("input", signature.inputs), ("output", signature.outputs)):
        for name, tensor_info in sorted(tensors.items()):
            dtype, shape = tf.as_dtype(tensor_info.dtype).name, tf.TensorShape(tensor_info.tensor_shape)
            if dtype not in TF_TYPES:
                raise InputError(
                    f"{model_name}: the {role} `{name}` has dtype {dtype}, which the REST API of TF Serving "
                    "does not support. Cast it to float32 or int32."
                )
            if shape.rank is not None and (shape.rank == 0 or shape[0] is not None):
                raise _create_batching_error(model_name, f"the {role} `{name}` has shape {shape}")


def _check_batching(
    reference: KerasPredictor, probes: list[NamedArrays], expected: list[NamedArrays]
) -> None:
    """Require one independent output row per image, because a server batches unrelated requests."""
    model_name = reference.card.name
    for inputs, outputs in zip(probes, expected, strict=True):
        batch_size = len(inputs["image"])
        for name, output in outputs.items():
            if output.shape[:1] != (batch_size,):  # A dynamic first dimension need not be the batch.
                cause = f"for batch size {batch_size}, the output `{name}` has shape {output.shape}"
                raise _create_batching_error(model_name, cause)
    last_inputs, last_outputs = (
        {name: batch[-1:] for name, batch in batches[-1].items()} for batches in (probes, expected)
    )
    if (difference := _compute_max_difference([reference(**last_inputs)], [last_outputs])) > TOLERANCE:
        raise InputError(
            f"{model_name} cannot be batched: the output for an image changes by {difference:.2g} with the "
            "other images in its batch. Do not compute statistics across images in `serve`."
        )


def _create_batching_error(model_name: str, cause: str) -> InputError:
    return InputError(f"{model_name} cannot be batched: {cause}. Make dimension 0 a dynamic batch dimension.")


def _check_bytes_signature(signatures: Mapping[str, _Signature], probe: NamedArrays, card: Card) -> None:
    """Require that PNG files give the outputs of `serving_default`, apart from rounding to 8 bits."""
    pixels = np.round(probe["image"] * 255).astype(np.uint8)
    inputs = probe | {"image": pixels[..., get_channel_indexes(card.bands)] / np.float32(255)}
    expected = _call_signature(signatures[SIGNATURE_KEY], inputs)
    encoded_inputs = {"image_bytes": tf.io.encode_png(pixels)}
    if "mask" in probe:
        encoded_inputs |= {"mask_bytes": tf.io.encode_png(np.uint8(probe["mask"])), "seed": probe["seed"]}
    for encoded_name, actual in _call_signature(signatures[BYTES_SIGNATURE_KEY], encoded_inputs).items():
        name, limit = encoded_name.removesuffix(BYTES_SUFFIX), TOLERANCE
        if name != encoded_name:
            actual = np.stack([tf.io.decode_png(content) for content in actual]) / 255
            if name == "generated":
                actual = actual[..., get_channel_indexes(get_generated_bands(card))]
            expected[name], limit = expected[name].clip(0, 1), limit + 0.5 / 255
        if not (difference := _compute_max_difference([{name: actual}], [{name: expected[name]}])) <= limit:
            raise InputError(
                f"{card.name}: `{encoded_name}` of {BYTES_SIGNATURE_KEY} differs from `{name}` of "
                f"{SIGNATURE_KEY} by {difference:.2g}, above the limit of {limit:.2g}. Export it again."
            )


def _load_saved_model(directory: Path) -> tf.Module:
    try:
        with suppress_stderr():
            return tf.saved_model.load(str(directory))
    except (OSError, RuntimeError, ValueError, tf.errors.OpError) as error:
        raise InputError(f"{directory}: the SavedModel cannot be loaded. Export the model again.") from error


def _call_signature(signature: _Signature, inputs: NamedArrays) -> NamedArrays:
    return {name: tensor.numpy() for name, tensor in signature(**inputs).items()}


def _run_tflite(path: Path, probes: list[NamedArrays]) -> list[NamedArrays]:
    predictor = TFLitePredictor(path)
    return [predictor(**inputs) for inputs in probes]


def _compute_max_difference(actual: list[NamedArrays], expected: list[NamedArrays]) -> float:
    """Return the maximum scaled difference: NaN if any value is NaN, and infinity if a shape differs."""
    differences = []
    for actual_outputs, expected_outputs in zip(actual, expected, strict=True):
        for name in list_continuous_outputs(expected_outputs):
            output, reference = actual_outputs[name].astype(np.float64), expected_outputs[name]
            has_same_shape = output.shape == reference.shape
            difference = np.abs(output - reference).max(initial=0) if has_same_shape else np.inf
            differences.append(difference / compute_error_scale(reference))
    return float(np.max(differences))
