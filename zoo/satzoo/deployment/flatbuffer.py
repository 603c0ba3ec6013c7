"""Selective quantization of a float32 TFLite model by rewriting its flatbuffer.

The TFLite converter also quantizes the input pixels and their standardization, and 8 or 11 significant bits
cannot represent 14-bit imagery. This module quantizes only large constants and hidden layers.
"""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from satzoo.artifacts.predictors import NamedArrays
from satzoo.artifacts.registry import SIGNATURE_KEY

BuiltinOperator, TensorType = schema.BuiltinOperator, schema.TensorType

MAX_FLOAT32_SIZE = 1024  # Constants with at most this many elements remain float32.

_TENSOR_TYPES = {"float16": TensorType.FLOAT16, "int8": TensorType.INT8, "int32": TensorType.INT32}
_WEIGHTS_INPUT = 1


class _OperatorLayout(NamedTuple):
    """The input positions of an operator type, and the operator version that supports int8."""

    activation_input: int
    bias_input: int
    int8_version: int


_LAYOUT_BY_OPERATOR = {
    BuiltinOperator.CONV_2D: _OperatorLayout(0, 2, 3),
    BuiltinOperator.FULLY_CONNECTED: _OperatorLayout(0, 2, 12),
    BuiltinOperator.TRANSPOSE_CONV: _OperatorLayout(2, 3, 3),
}


class FlatbufferQuantizer:
    """A mutable copy of the serialized model `tflite`."""

    def __init__(self, tflite: bytes) -> None:
        self._tflite, self._model = tflite, schema.ModelT.InitFromPackedBuf(tflite, 0)
        self._main_graph = self._model.subgraphs[0]

    def find_hidden_layers(self, image_channel_count: int) -> list[Any]:
        """Return the large convolution and dense operators that neither read nor produce an image.

        Such an operator has more than `image_channel_count` input and output channels. Operators inside
        a loop are in other subgraphs, and are not returned.
        """

        def is_hidden_layer(operator: Any) -> bool:
            if self._get_builtin_code(operator) not in _LAYOUT_BY_OPERATOR:
                return False
            weights = self._read_float32_constant(self._main_graph.tensors[operator.inputs[_WEIGHTS_INPUT]])
            return (
                weights.size > MAX_FLOAT32_SIZE
                and min(weights.shape[0], weights.shape[-1]) > image_channel_count
            )

        return list(filter(is_hidden_layer, self._main_graph.operators))

    def quantize_layers_to_int8(self, layers: list[Any], tiles: Sequence[NamedArrays]) -> None:
        """Make `layers` compute in int8, with the activation ranges that occur on `tiles`."""
        activations = [
            (layer.inputs[self._get_layout(layer).activation_input], layer.outputs[0]) for layer in layers
        ]
        ranges = self._measure_ranges({int(index) for pair in activations for index in pair}, tiles)
        for layer, (input_index, output_index) in zip(layers, activations, strict=True):
            int8_input = self._add_int8_copy(input_index, *ranges[input_index])
            int8_output = self._add_int8_copy(output_index, *ranges[output_index])
            self._quantize_layer(layer, int8_input, int8_output)
            position = self._main_graph.operators.index(layer)
            self._main_graph.operators[position : position + 1] = [
                self._create_operator(BuiltinOperator.QUANTIZE, 1, input_index, int8_input),
                layer,
                self._create_operator(BuiltinOperator.DEQUANTIZE, 2, int8_output, output_index),
            ]

    def convert_constants_to_float16(self) -> None:
        """Store large float32 constants as float16. The runtime converts them back on loading."""
        for graph in self._model.subgraphs:
            for index in sorted(_find_used_tensors(graph)):
                values = self._read_float32_constant(graph.tensors[index])
                if values.size > MAX_FLOAT32_SIZE and np.abs(values).max() < np.finfo(np.float16).max:
                    float16_index = self._add_constant(graph, values.astype(np.float16))
                    graph.tensors[index].buffer = 0
                    graph.operators.insert(
                        0, self._create_operator(BuiltinOperator.DEQUANTIZE, 3, float16_index, index)
                    )

    def to_bytes(self) -> bytes:
        """Serialize the model without the constants that were replaced."""
        used_buffers = {entry.buffer for entry in self._model.metadata or ()}
        for graph in self._model.subgraphs:
            used_tensors = _find_used_tensors(graph)
            for index, tensor in enumerate(graph.tensors):
                tensor.buffer = tensor.buffer if index in used_tensors else 0
                used_buffers.add(tensor.buffer)
        self._model.buffers = [
            buffer if index in used_buffers else schema.BufferT()
            for index, buffer in enumerate(self._model.buffers)
        ]
        builder = flatbuffers.Builder()
        builder.Finish(self._model.Pack(builder), file_identifier=b"TFL3")
        return bytes(builder.Output())

    def _measure_ranges(
        self, indexes: set[int], tiles: Sequence[NamedArrays]
    ) -> dict[int, tuple[float, float]]:
        """Return the (minimum, maximum) of each tensor on `tiles`, extended to include 0."""
        interpreter = Interpreter(
            model_content=self._tflite,
            experimental_preserve_all_tensors=True,
            experimental_op_resolver_type=OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
        )
        predict, ranges = interpreter.get_signature_runner(SIGNATURE_KEY), dict.fromkeys(indexes, (0.0, 0.0))
        for inputs in tiles:
            predict(**inputs)
            for index, (minimum, maximum) in ranges.items():
                values = interpreter.get_tensor(index)
                ranges[index] = float(values.min(initial=minimum)), float(values.max(initial=maximum))
        return ranges

    def _quantize_layer(self, layer: Any, input_index: int, output_index: int) -> None:
        """Connect `layer` to int8 tensors, and quantize its weights with one scale per output channel."""
        graph, layout, inputs = self._main_graph, self._get_layout(layer), list(layer.inputs)
        weights = self._read_float32_constant(graph.tensors[inputs[_WEIGHTS_INPUT]])
        input_scale = graph.tensors[input_index].quantization.scale[0]
        scales = np.abs(weights).reshape(len(weights), -1).max(axis=1).clip(1e-9) / 127
        if layout.bias_input < len(inputs) and inputs[layout.bias_input] >= 0:
            bias = self._read_float32_constant(graph.tensors[inputs[layout.bias_input]])
            scales = np.maximum(scales, np.abs(bias) / input_scale / 2**30)  # The bias must fit in int32.
            bias_scales = scales * input_scale
            int32_bias = np.round(bias / bias_scales).astype(np.int32)
            inputs[layout.bias_input] = self._add_constant(graph, int32_bias, bias_scales)
        inputs[_WEIGHTS_INPUT] = self._add_constant(
            graph, np.round(weights.T / scales).T.astype(np.int8), scales
        )
        inputs[layout.activation_input] = input_index
        layer.inputs, layer.outputs = inputs, [output_index]
        layer.opcodeIndex = self._register_opcode(self._get_builtin_code(layer), layout.int8_version)

    def _add_int8_copy(self, index: int, minimum: float, maximum: float) -> int:
        """Add an int8 tensor with the shape of tensor `index` and the given range, and return its index."""
        tensor, scale = copy.copy(self._main_graph.tensors[index]), max(maximum - minimum, 1e-6) / 255
        tensor.type, tensor.buffer, tensor.name = TensorType.INT8, 0, tensor.name + b"_int8"
        tensor.quantization = _create_quantization_parameters([scale], [round(-minimum / scale) - 128])
        return _append_item(self._main_graph.tensors, tensor)

    def _add_constant(self, graph: Any, values: np.ndarray, scales: np.ndarray | None = None) -> int:
        buffer: Any = schema.BufferT()  # `data` is annotated as a list, but an array is much faster.
        buffer.data = np.frombuffer(values.tobytes(), np.uint8)
        tensor = schema.TensorT()
        tensor.shape, tensor.type = list(values.shape), _TENSOR_TYPES[values.dtype.name]
        tensor.buffer = _append_item(self._model.buffers, buffer)
        tensor.name = f"quantized_{len(graph.tensors)}"
        if scales is not None:
            tensor.quantization = _create_quantization_parameters(scales.tolist(), [0] * len(scales))
        return _append_item(graph.tensors, tensor)

    def _read_float32_constant(self, tensor: Any) -> np.ndarray:
        """Return the values of `tensor`, or an empty array if it is not a float32 constant."""
        content = self._model.buffers[tensor.buffer].data
        if content is None or not len(content) or tensor.type != TensorType.FLOAT32:
            return np.zeros(0, np.float32)
        return np.frombuffer(content, np.float32).reshape(() if tensor.shape is None else tensor.shape)

    def _create_operator(self, builtin_code: int, version: int, input_index: int, output_index: int) -> Any:
        operator = schema.OperatorT()
        operator.opcodeIndex = self._register_opcode(builtin_code, version)
        operator.inputs, operator.outputs = [input_index], [output_index]
        return operator

    def _register_opcode(self, builtin_code: int, version: int) -> int:
        """Return the index of an operator code in the model, and add the code if it is missing."""
        for index, opcode in enumerate(self._model.operatorCodes):
            if (opcode.builtinCode, opcode.version) == (builtin_code, version):
                return index
        opcode = schema.OperatorCodeT()
        opcode.builtinCode, opcode.deprecatedBuiltinCode, opcode.version = builtin_code, builtin_code, version
        return _append_item(self._model.operatorCodes, opcode)

    def _get_builtin_code(self, operator: Any) -> int:
        return self._model.operatorCodes[operator.opcodeIndex].builtinCode

    def _get_layout(self, operator: Any) -> _OperatorLayout:
        return _LAYOUT_BY_OPERATOR[self._get_builtin_code(operator)]


def _find_used_tensors(graph: Any) -> set[int]:
    input_indexes = {int(index) for operator in graph.operators for index in operator.inputs if index >= 0}
    return input_indexes | {*graph.outputs}


def _create_quantization_parameters(scales: list[float], zero_points: list[int]) -> Any:
    parameters = schema.QuantizationParametersT()
    parameters.scale, parameters.zeroPoint = scales, zero_points
    return parameters


def _append_item(items: list[Any], item: Any) -> int:
    """Append `item`, and return its index."""
    items.append(item)
    return len(items) - 1
