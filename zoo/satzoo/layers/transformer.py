"""The GPT-2 transformer block, which both inpainters use."""

from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops

from satzoo.backend import Tensor, primitives

AttentionFunction = Callable[[Tensor, Tensor, Tensor], Tensor]  # (queries, keys, values) -> outputs


@keras.saving.register_keras_serializable("satzoo")
def quick_gelu(x: Tensor) -> Tensor:
    """The sigmoid approximation of the GELU activation."""
    return x * ops.sigmoid(1.702 * x)


def build_dense(input_width: int, output_width: int, **options: Any) -> layers.Dense:
    """Return a float32 `Dense` layer whose weights exist."""
    layer = layers.Dense(output_width, dtype="float32", **options)
    layer.build((None, input_width))
    return layer


def build_layer_norm(width: int) -> layers.LayerNormalization:
    """Return a float32 `LayerNormalization` layer whose weights exist."""
    layer = layers.LayerNormalization(epsilon=1e-5, dtype="float32")
    layer.build((None, width))
    return layer


class Block(layers.Layer):
    """A pre-norm transformer block whose attention pattern the caller supplies.

    `mix_heads` is the attention's output projection. `expand` and `contract` are the two layers of the MLP,
    whose hidden width is `expansion * width`.
    """

    def __init__(self, width: int, expansion: int) -> None:
        super().__init__(dtype="float32")
        self.attention_norm, self.mlp_norm = build_layer_norm(width), build_layer_norm(width)
        self.queries_keys_values = build_dense(width, 3 * width)
        self.mix_heads = build_dense(width, width, kernel_initializer="zeros")
        self.expand = build_dense(width, expansion * width, activation=quick_gelu)
        self.contract = build_dense(expansion * width, width, kernel_initializer="zeros")
        self.built = True

    def transform_tokens(self, tokens: Tensor, attention: AttentionFunction) -> Tensor:
        """Apply the block to `tokens` of shape [token_count, width]."""
        queries, keys, values = ops.split(self.queries_keys_values(self.attention_norm(tokens)), 3, axis=-1)
        tokens = tokens + self.mix_heads(attention(queries, keys, values))
        return tokens + self.contract(self.expand(self.mlp_norm(tokens)))


def create_window_attention(window_length: int, head_count: int, bias: Tensor = 0.0) -> AttentionFunction:
    """Return multi-head attention within consecutive windows of `window_length` tokens.

    `bias` is added to the attention scores, and broadcasts to [head_count, window_length, window_length].
    """

    def apply_attention(*projections: Tensor) -> Tensor:
        width = projections[0].shape[-1]
        head_size = width // head_count
        queries, keys, values = (  # [windows, head_count, window_length, head_size]
            ops.transpose(ops.reshape(projection, (-1, window_length, head_count, head_size)), (0, 2, 1, 3))
            for projection in projections
        )
        scores = primitives.matmul(queries * head_size**-0.5, keys, transpose_b=True) + bias
        return ops.reshape(ops.transpose(ops.softmax(scores) @ values, (0, 2, 1, 3)), (-1, width))

    return apply_attention
