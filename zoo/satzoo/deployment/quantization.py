"""Quantizing a TFLite model, and measuring its error against the float32 model."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, get_args

import numpy as np
import tensorflow as tf

from satzoo.artifacts.card import Quantization, Quantized
from satzoo.artifacts.predictors import NamedArrays, open_tflite
from satzoo.deployment.flatbuffer import FlatbufferQuantizer
from satzoo.deployment.parity import compute_error_scale, create_probe_inputs, list_continuous_outputs
from satzoo.models import ZooModel
from satzoo.utils.errors import InputError
from satzoo.utils.stderr import suppress_stderr

MAX_ERRORS = {"float16": 0.001, "int8": 0.01}  # Root mean square, in reflectance or probability.
MAX_TILES, MAX_PIXELS = 128, 1 << 20  # Reading stops when either limit is reached.


@dataclass(frozen=True)
class Quantizer:
    """The settings and data of post-training quantization.

    Attributes:
        dtype: `float16` or `int8`.
        batches: Real tiles, in the format of the model's training batches. If None, noise is used.
        source: A description of `batches` for the model card.
        max_error: The limit on the root mean square error of each output. The default is in MAX_ERRORS.
    """

    dtype: Quantization
    batches: Iterable[Any] | None
    source: str
    max_error: float | None = None

    def __post_init__(self) -> None:
        if self.dtype not in get_args(Quantization):
            raise InputError(f"quantize={self.dtype!r}: choose from {', '.join(get_args(Quantization))}.")
        if self.dtype == "int8" and self.batches is None:
            raise InputError("int8 is calibrated on real tiles. Pass a directory or a dataset as `data`.")
        if self.max_error is not None and not 0 < self.max_error < math.inf:
            raise InputError(f"--max-error must be a finite number above 0. Received: {self.max_error}.")

    def quantize(self, model: ZooModel, float32_tflite: bytes) -> tuple[bytes, Quantized]:
        """Return the quantized model and its measurements, or raise InputError if it exceeds `max_error`.

        Tiles at odd indexes are used for calibration, and the others for measuring the error.
        """
        tiles = self._read_tiles(model)
        test_tiles, calibration_tiles = tiles[::2], tiles[1::2]
        with suppress_stderr():
            expected, float32_seconds = _run_and_time(float32_tflite, test_tiles)
            tflite = self._rewrite_model(model, float32_tflite, calibration_tiles, expected[0])
            actual, seconds = _run_and_time(tflite, test_tiles)
        errors = {
            name: _compute_rms_error(name, actual, expected, test_tiles)
            for name in list_continuous_outputs(expected[0])
        }
        max_error = self.max_error or MAX_ERRORS[self.dtype]
        for name, error in errors.items():
            if not error <= max_error:
                alternative = "--quantize float16, or " if self.dtype == "int8" else ""
                raise InputError(
                    f"{model.name}: in {self.dtype}, the output `{name}` has an RMS error of {error:.2g}, "
                    f"above the limit of {max_error:g}, so nothing was published. "
                    f"Use {alternative}a higher --max-error."
                )
        return tflite, Quantized(
            to=self.dtype,
            tiles=f"{len(expected)} of {self.source}",
            error=errors,
            max_error=max_error,
            bytes=len(tflite),
            float32_bytes=len(float32_tflite),
            seconds_per_megapixel=seconds,
            float32_seconds_per_megapixel=float32_seconds,
        )

    def _rewrite_model(
        self, model: ZooModel, tflite: bytes, calibration_tiles: list[NamedArrays], outputs: NamedArrays
    ) -> bytes:
        quantizer = FlatbufferQuantizer(tflite)
        if self.dtype == "int8":
            image = calibration_tiles[0]["image"]
            image_channel_count = max(image.shape[-1], outputs.get("generated", image).shape[-1])
            layers = quantizer.find_hidden_layers(image_channel_count)
            if not layers:
                raise InputError(
                    f"{model.name} has no layer for int8: all are small, or are inside a sampling loop, "
                    "where they cannot be calibrated. Use --quantize float16."
                )
            quantizer.quantize_layers_to_int8(layers, calibration_tiles)
        quantizer.convert_constants_to_float16()
        return quantizer.to_bytes()

    def _read_tiles(self, model: ZooModel) -> list[NamedArrays]:
        """Return serving inputs with batch size 1."""
        signature = model.get_input_signature()
        dtypes = {name: tf.as_dtype(spec.dtype).as_numpy_dtype for name, spec in signature.items()}
        channel_count = signature["image"].shape[-1]
        batches = (
            create_probe_inputs(model)[1:]
            if self.batches is None
            else map(model.get_serving_inputs, self.batches)
        )
        tiles, pixel_count = list[NamedArrays](), 0
        for batch in batches:
            inputs = {name: np.asarray(batch[name], dtype) for name, dtype in dtypes.items()}
            shape = inputs["image"].shape
            if len(shape) != 4 or shape[-1] != channel_count or not np.isfinite(inputs["image"]).all():
                raise InputError(
                    f"{model.name} needs finite inputs [batch, height, width, {channel_count}], but "
                    f"{self.source} has shape {list(shape)}. Pass the kind of data that it was trained on."
                )
            tiles += [{name: array[[row]] for name, array in inputs.items()} for row in range(shape[0])]
            pixel_count += math.prod(shape[:3])
            if len(tiles) >= MAX_TILES or (pixel_count >= MAX_PIXELS and len(tiles) > 1):
                break
        if len(tiles) < 2:
            raise InputError(f"{self.source} has {len(tiles)} tile(s), but quantization needs at least 2.")
        return tiles


def _run_and_time(tflite: bytes, tiles: list[NamedArrays]) -> tuple[list[NamedArrays], float]:
    """Return the outputs, and the minimum seconds per megapixel, which other processes affect least."""
    predict, outputs, seconds_per_pixel = open_tflite(tflite), [], []
    for inputs in tiles:
        start_time = time.perf_counter()
        outputs.append(predict(**inputs))
        seconds_per_pixel.append((time.perf_counter() - start_time) / math.prod(inputs["image"].shape[:3]))
    return outputs, float(f"{min(seconds_per_pixel) * 1e6:.3g}")


def _compute_rms_error(
    name: str, actual: list[NamedArrays], expected: list[NamedArrays], tiles: list[NamedArrays]
) -> float:
    """Return the error of output `name`. Pixels outside a `mask` are copied inputs, and are excluded."""

    def flatten_outputs(batches: list[NamedArrays]) -> np.ndarray:
        arrays = [
            outputs[name][tile["mask"][..., 0] != 0]
            if name == "generated" and "mask" in tile
            else outputs[name]
            for outputs, tile in zip(batches, tiles, strict=True)
        ]
        return np.concatenate([array.ravel() for array in arrays], dtype=np.float64)

    actual_values, expected_values = flatten_outputs(actual), flatten_outputs(expected)
    if actual_values.shape != expected_values.shape:
        return math.inf
    return float(np.sqrt(np.mean((actual_values - expected_values) ** 2))) / compute_error_scale(
        expected_values
    )
