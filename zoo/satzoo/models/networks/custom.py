"""Adapters that let users' own Keras networks replace the built-in generators and discriminators."""

import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from satzoo.backend import Tensor, primitives
from satzoo.layers.receptive_field import (
    UnknownReceptiveFieldError,
    compute_halo_and_stride,
    list_graph_nodes,
)
from satzoo.models.sublayer_lock import find_layers
from satzoo.utils.errors import InputError

PROBE_SIZE = 256
OUTPUT_LIMIT = 4.0  # The range that a bounded activation is mapped to, in standard deviations.
SCALE_AND_OFFSET_BY_ACTIVATION = {"tanh": (OUTPUT_LIMIT, 0.0), "sigmoid": (2 * OUTPUT_LIMIT, -OUTPUT_LIMIT)}
UNSUPPORTED_ACTIVATIONS = ("relu", "softmax")
MIN_PROBABILITY = 1e-6
MAX_CAUSE_LENGTH = 160
SHAPE_ERRORS = (ValueError, TypeError, RuntimeError)


class CustomGenerator(keras.Model):
    """Runs `network` on images of any size, and trains its weights in place.

    Args:
        network: Maps [batch, height, width, `input_channel_count`] to `output_channel_count` channels.
        input_channel_count: The channel count of the input.
        output_channel_count: The channel count of the output.
        halo: The receptive field radius. It is required if it does not follow from the layers.
        stride: The total downsampling factor. By default it follows from the layers or from the shapes.
    """

    def __init__(
        self,
        network: keras.Model,
        input_channel_count: int,
        output_channel_count: int,
        halo: int | None = None,
        stride: int | None = None,
    ) -> None:
        super().__init__(dtype="float32")
        self.input_channel_count, self.output_channel_count = input_channel_count, output_channel_count
        self.network = _accept_any_size(network, "generator", [input_channel_count])
        activation = _get_final_activation(self.network)
        if activation in UNSUPPORTED_ACTIVATIONS:
            raise InputError(
                f"`generator` ends with {activation}, but must output standardized values or logits, which "
                "can be negative. Remove that activation."
            )
        self.scale, self.offset = SCALE_AND_OFFSET_BY_ACTIVATION.get(activation, (1.0, 0.0))
        self.halo, self.stride = self._resolve_halo_and_stride(halo, stride)
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        return ops.cast(self.network(images, training=training), "float32") * self.scale + self.offset

    def _resolve_halo_and_stride(self, halo: int | None, stride: int | None) -> tuple[int, int]:
        try:
            derived_halo, derived_stride = compute_halo_and_stride(self.network)
        except UnknownReceptiveFieldError as error:
            if halo is None:
                raise InputError(
                    f"The receptive field of `generator` cannot be derived, because of its {error}. Pass "
                    "`halo`, the radius in pixels that an output pixel depends on, such as halo=64."
                ) from None
        else:
            halo, stride = derived_halo if halo is None else halo, stride or derived_stride
        size = math.ceil(PROBE_SIZE / stride) * stride if stride else PROBE_SIZE
        if problem := self._describe_shape_problem(size) or self._describe_shape_problem(2 * size):
            raise InputError(
                f"`generator` must map [batch, height, width, {self.input_channel_count}] to "
                f"[batch, height, width, {self.output_channel_count}] at any size, but {problem}"
            )
        candidates = (2**level for level in range(PROBE_SIZE.bit_length()))
        stride = stride or next(step for step in candidates if not self._describe_shape_problem(size + step))
        return math.ceil(halo / stride) * stride, stride

    def _describe_shape_problem(self, size: int) -> str | None:
        shape = (1, size, size, self.input_channel_count)
        try:
            output = self.network(keras.KerasTensor(shape))
        except SHAPE_ERRORS as error:
            return f"it fails for {list(shape)}: {_summarize_error(error)}"
        shapes = [list(tensor.shape) for tensor in keras.tree.flatten(output)]
        if isinstance(output, keras.KerasTensor) and shapes[0][1:] == [size, size, self.output_channel_count]:
            return None
        return f"it maps {list(shape)} to {', '.join(map(str, shapes))}."


class CustomDiscriminator(keras.Model):
    """Runs `network` on images of any size, returns logits, and trains its weights in place.

    Args:
        network: Takes the concatenated images, or one input for each of `channel_counts`. If it has several
            outputs, the last one has the scores and the others have features.
        channel_counts: The channel count of each image in the input.
        returns_features: Whether to return a list of the hidden activations and then the scores.
    """

    def __init__(
        self, network: keras.Model, channel_counts: Sequence[int], returns_features: bool = False
    ) -> None:
        super().__init__(dtype="float32")
        has_separate_inputs = len(getattr(network, "inputs", None) or ()) > 1
        input_channel_counts = channel_counts if has_separate_inputs else [sum(channel_counts)]
        network = _accept_any_size(network, "discriminator", input_channel_counts)
        self.split_index = channel_counts[0] if has_separate_inputs else None
        self.returns_features = returns_features
        self.returns_probabilities = _get_final_activation(network) == "sigmoid"
        self.network = _add_feature_outputs(network) if returns_features else network
        for size in (PROBE_SIZE, PROBE_SIZE + 64):
            shape = (1, size, size, sum(channel_counts))
            try:
                self._run_network(ops.zeros(shape), training=False)  # A symbolic call checks no input size.
            except SHAPE_ERRORS as error:
                raise InputError(
                    f"`discriminator` must accept [batch, height, width, {shape[-1]}] at any size, but it "
                    f"fails for {list(shape)}: {_summarize_error(error)}"
                ) from None
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor | list[Tensor]:
        *features, scores = self._run_network(images, training)
        scores = ops.cast(scores, "float32")
        if self.returns_probabilities:
            scores = ops.log(scores + MIN_PROBABILITY) - ops.log(1 - scores + MIN_PROBABILITY)
        return [*features, scores] if self.returns_features else scores

    def _run_network(self, images: Tensor, training: bool) -> list[Tensor]:
        if self.split_index:
            images = keras.tree.pack_sequence_as(
                self.network.input, ops.split(images, [self.split_index], -1)
            )
        return keras.tree.flatten(self.network(images, training=training))


class _NearestUpSampling(keras.layers.UpSampling2D):
    """Keras's own nearest-neighbor upsampling loses the static channel count, which TFLite requires."""

    def call(self, images: Tensor) -> Tensor:
        for axis, factor in enumerate(self.size, 1):
            indices = ops.arange(ops.shape(images)[axis] * factor, dtype="int32") // factor
            images = primitives.gather(images, indices, axis=axis)
        return images


def create_inference_network(network: keras.Model) -> keras.Model:
    """Return a float32 copy of the generator `network`, with new weights, that TFLite can convert."""
    copy = _clone_network(network, "generator", "float32")
    for layer in copy._flatten_layers():
        if type(layer) is keras.layers.UpSampling2D and layer.interpolation == "nearest":
            layer.__class__ = _NearestUpSampling  # In place, which also reaches into subclassed models.
    return copy


def serialize_networks(argument: Any, dtype: str | None = None) -> Any:
    """Return the configuration of a network or a list of them, and any other `argument` unchanged.

    The configuration has no optimizer. If `dtype` is given, it replaces every dtype policy.
    """

    def clean_config(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(clean_config, value))
        if not isinstance(value, dict):
            return value
        if dtype and value.get("class_name") == "DTypePolicy":
            return dtype
        # While a file is loaded, a `shared_object_id` would make two copies share their layers.
        return {
            key: clean_config(item)
            for key, item in value.items()
            if key not in ("compile_config", "shared_object_id")
        }

    if isinstance(argument, list | tuple) and find_layers(argument):
        return [serialize_networks(element, dtype) for element in argument]
    is_network = isinstance(argument, keras.Layer)
    return clean_config(keras.saving.serialize_keras_object(argument)) if is_network else argument


def deserialize_networks(argument: Any) -> Any:
    """Compute the inverse of `serialize_networks`. The networks have new weights."""
    if isinstance(argument, list):
        return [*map(deserialize_networks, argument)]
    is_network = isinstance(argument, dict) and "class_name" in argument
    return keras.saving.deserialize_keras_object(argument, safe_mode=True) if is_network else argument


def _clone_network(network: keras.Model, argument_name: str, dtype: str | None = None) -> keras.Model:
    """Recreate `network` with new weights, in the same way as loading a saved model does."""
    if not isinstance(network, keras.Model):
        raise InputError(f"`{argument_name}` must be a keras.Model. Received: {type(network).__name__}.")
    try:
        return deserialize_networks(serialize_networks(network, dtype))
    except (ValueError, TypeError, NotImplementedError) as error:
        raise InputError(
            f"`{argument_name}` could not be loaded after saving. Replace Lambda layers, and give custom "
            f"classes `get_config` and @register_keras_serializable(). {_summarize_error(error)}"
        ) from error


def replicate_network(network: keras.Model, argument_name: str, count: int) -> list[keras.Model]:
    """Return `network` and `count - 1` copies of it, with its weights if it has any yet."""
    # One more copy checks that even a single network can be saved.
    _, *copies = (_clone_network(network, argument_name) for _ in range(count))
    for copy in copies if network.weights else ():
        copy.set_weights(network.get_weights())
    return [network, *copies]


def _accept_any_size(network: keras.Model, argument_name: str, channel_counts: Sequence[int]) -> keras.Model:
    """Return a model with the layers of `network`, after checking the channel count of each input."""
    declared_shapes = [tensor.shape for tensor in getattr(network, "inputs", None) or ()]
    expected = " and ".join(f"[batch, height, width, {count}]" for count in channel_counts)
    if declared_shapes and [shape[3:] for shape in declared_shapes] != [(count,) for count in channel_counts]:
        raise InputError(
            f"`{argument_name}` must take {expected}. Received: {' and '.join(map(str, declared_shapes))}."
        )
    try:
        return _rebuild_graph(network, [keras.Input((None, None, count)) for count in channel_counts])
    except SHAPE_ERRORS as error:
        raise InputError(
            f"`{argument_name}` must accept {expected} at any size, but it fails: {_summarize_error(error)}"
        ) from None


def _rebuild_graph(network: keras.Operation, inputs: list[keras.KerasTensor]) -> keras.Operation:
    """Apply the layers of a functional or sequential model to `inputs`. Return anything else unchanged."""

    def call_layer(layer: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if isinstance(layer, keras.Sequential | keras.Function):
            tensors = keras.tree.flatten(args[0])
            layer = _rebuild_graph(layer, [keras.Input(x.shape[1:], dtype=x.dtype) for x in tensors])
        return layer(*args, **kwargs)

    if isinstance(network, keras.Sequential):
        (outputs,) = inputs
        for layer in network.layers:
            outputs = call_layer(layer, outputs)
        return keras.Model(inputs[0], outputs)
    if isinstance(network, keras.Function):
        packed_inputs = keras.tree.pack_sequence_as(network.input, inputs)
        graph = keras.models.clone_model(network, packed_inputs, lambda layer: layer, call_layer)
        return keras.Model(inputs[0] if len(inputs) == 1 else packed_inputs, graph.output)
    return network


def _add_feature_outputs(network: keras.Model) -> keras.Model:
    """Expose the output of each hidden convolution or nested model, unless `network` has its own features."""
    if not isinstance(network, keras.Function) or len(network.outputs) > 1:
        return network
    nodes = [
        node
        for node in list_graph_nodes(network)
        if isinstance(node.operation, keras.layers.Conv2D | keras.Model)
    ]
    return keras.Model(network.input, [*(node.outputs[0] for node in reversed(nodes[1:])), *network.outputs])


def _get_final_activation(layer: keras.Operation) -> str:
    """Return the lowercase name of the last activation or layer of a functional model."""
    if isinstance(layer, keras.Function):
        (node,) = (
            node for node in list_graph_nodes(layer) if any(x is layer.outputs[-1] for x in node.outputs)
        )
        return _get_final_activation(node.operation)
    return getattr(getattr(layer, "activation", None), "__name__", type(layer).__name__).lower()


def _summarize_error(error: BaseException) -> str:
    """Return the start of the original cause on one line. Keras appends whole configurations."""
    while cause := error.__cause__ or error.__context__:
        error = cause
    return textwrap.shorten(re.sub(r"\x1b\[\d+m", "", str(error)), MAX_CAUSE_LENGTH, placeholder=" ...")
