"""The receptive field of a convolutional network, which determines how a scene is split into windows."""

import math
from collections import defaultdict
from fractions import Fraction
from typing import Any, NamedTuple

import keras
from keras import layers

from satzoo.layers.fixed_filters import FixedFilter
from satzoo.layers.mixture import Mixture

CONVOLUTIONS = (layers.Conv2D, layers.Conv2DTranspose, layers.DepthwiseConv2D, layers.SeparableConv2D)
POOLING_LAYERS = (layers.AveragePooling2D, layers.MaxPooling2D)
# In inference, these compute each pixel from the same pixel of their inputs.
POINTWISE_LAYERS = (
    *(layers.InputLayer, layers.Identity, layers.Dense, layers.Rescaling, Mixture),
    *(layers.Activation, layers.ReLU, layers.LeakyReLU, layers.PReLU, layers.ELU),
    *(layers.Add, layers.Subtract, layers.Multiply, layers.Average, layers.Maximum, layers.Minimum),
    *(layers.BatchNormalization, layers.Dropout, layers.GaussianNoise, layers.GaussianDropout),
)
# The class names of the `keras.ops` functions that do.
POINTWISE_OPERATION_NAMES = frozenset({
    *("Add", "Subtract", "Multiply", "Divide", "TrueDivide", "Negative", "Maximum", "Minimum", "Clip"),
    *("Cast", "Relu", "LeakyRelu", "Gelu", "Silu", "Tanh", "Sigmoid"),
})  # fmt: skip


class UnknownReceptiveFieldError(ValueError):
    """The receptive field of a layer is unbounded or unknown. The message is the layer's class name."""


class _Dependency(NamedTuple):
    """What the output of a layer or network requires of its input. Lengths are in input pixels."""

    padding: int
    output_pixel_size: Fraction
    alignment: int  # Shifting the input by a multiple of this shifts the output.


def compute_halo_and_stride(network: keras.Model) -> tuple[int, int]:
    """Return `(halo, stride)`: a window aligned to `stride` depends only on pixels within `halo` of it."""
    padding, _, stride = _compute_dependency(network, 0)
    return math.ceil(padding / stride) * stride, stride


def list_graph_nodes(network: keras.Function) -> list[Any]:
    """Return the layer calls of a functional model, from its outputs to its inputs."""
    return [node for _, nodes in sorted(network._nodes_by_depth.items()) for node in nodes]


def _compute_dependency(layer: keras.Operation, padding: int) -> _Dependency:
    """Return the dependency of an output region that is extended by `padding` output pixels."""
    if isinstance(layer, keras.Function):
        return _compute_graph_dependency(layer, padding)
    if isinstance(layer, FixedFilter):
        aligned_padding = math.ceil(padding / layer.block_size) * layer.block_size
        return _Dependency(aligned_padding + layer.receptive_radius, Fraction(1), layer.block_size)
    if isinstance(layer, layers.UpSampling2D) and layer.interpolation in ("nearest", "bilinear"):
        factor = _get_square_size(layer, layer.size)
        return _Dependency(padding // factor + 1, Fraction(1, factor), 1)
    if isinstance(layer, CONVOLUTIONS + POOLING_LAYERS):
        return _compute_kernel_dependency(layer, padding)
    # Padding only offsets the unpadded convolutions, which count their whole kernel in each direction.
    if isinstance(layer, layers.ZeroPadding2D) or _is_pointwise(layer):
        return _Dependency(padding, Fraction(1), 1)
    raise UnknownReceptiveFieldError(type(layer).__name__)


def _compute_graph_dependency(network: keras.Function, padding: int) -> _Dependency:
    # By tensor ID: the required padding in that tensor's own pixels, and their size in output pixels.
    paddings = defaultdict[int, int](int, dict.fromkeys(map(id, network.outputs), padding))
    pixel_sizes = dict.fromkeys(map(id, network.outputs), Fraction(1))
    alignments = []  # In output pixels.
    for node in list_graph_nodes(network):
        output_ids = [id(tensor) for tensor in node.outputs if id(tensor) in pixel_sizes]
        dependency = _compute_dependency(node.operation, max(map(paddings.__getitem__, output_ids)))
        input_pixel_size = pixel_sizes[output_ids[0]] / dependency.output_pixel_size
        alignments.append(dependency.alignment * input_pixel_size)
        for tensor in node.input_tensors:
            paddings[id(tensor)] = max(paddings[id(tensor)], dependency.padding)
            pixel_sizes[id(tensor)] = input_pixel_size
    input_ids = [id(tensor) for tensor in network.inputs]
    if len(input_sizes := {pixel_sizes[input_id] for input_id in input_ids}) > 1:
        raise UnknownReceptiveFieldError("Model with inputs of different resolutions")
    (input_size,) = input_sizes
    alignment = math.lcm(*((length / input_size).numerator for length in alignments))
    return _Dependency(max(map(paddings.__getitem__, input_ids)), 1 / input_size, alignment)


def _compute_kernel_dependency(layer: keras.Layer, padding: int) -> _Dependency:
    stride = _get_square_size(layer, layer.strides)
    if isinstance(layer, POOLING_LAYERS):
        kernel_size = max(layer.pool_size)
    else:
        kernel_size = (max(layer.kernel_size) - 1) * max(layer.dilation_rate) + 1
    overlap = max(kernel_size - stride, 0)
    kernel_padding = math.ceil(overlap / 2) if layer.padding == "same" else overlap
    if isinstance(layer, layers.Conv2DTranspose):
        return _Dependency(math.ceil((padding + kernel_padding) / stride), Fraction(1, stride), 1)
    return _Dependency(padding * stride + kernel_padding, Fraction(stride), stride)


def _get_square_size(layer: keras.Layer, sizes: tuple[int, int]) -> int:
    if sizes[0] != sizes[1]:
        raise UnknownReceptiveFieldError(type(layer).__name__)
    return sizes[0]


def _is_pointwise(layer: keras.Operation) -> bool:
    name = type(layer).__name__
    is_function = not isinstance(layer, keras.Layer)
    if isinstance(layer, layers.LayerNormalization | layers.Concatenate) or (
        is_function and name == "Concatenate"
    ):
        return {*keras.tree.flatten(layer.axis)} <= {-1, 3}
    return name in POINTWISE_OPERATION_NAMES if is_function else isinstance(layer, POINTWISE_LAYERS)
