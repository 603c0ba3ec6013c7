"""Stable Diffusion's autoencoder (Rombach et al. 2022), with the layer names of its published weights."""

from typing import Any

import keras
from keras import layers, ops

LEVEL_WIDTHS = (128, 256, 512, 512)
LATENT_CHANNELS = 4
STRIDE = 2 ** (len(LEVEL_WIDTHS) - 1)


def build_autoencoder(dtype: str = "float32") -> keras.Model:
    """Build the network that encodes an image to its mean latent and decodes that latent.

    It maps RGB from 0 to 1, [batch, height, width, 3], to the same shape. Height and width must be multiples
    of `STRIDE`. The weights are zero until `satzoo.artifacts.autoencoder` assigns them. `dtype` is the
    type of the inner layers.
    """
    images = keras.Input((None, None, 3))
    moments = _apply_conv(
        _apply_encoder(2 * images - 1, dtype), "quant_conv", 2 * LATENT_CHANNELS, kernel_size=1
    )
    latents = _apply_conv(moments[..., :LATENT_CHANNELS], "post_quant_conv", LATENT_CHANNELS, kernel_size=1)
    return keras.Model(images, (_apply_decoder(ops.cast(latents, dtype)) + 1) / 2)


class SpatialAttention(layers.Layer):
    """Single-head attention between all positions of [batch, height, width, channels] feature maps."""

    def call(self, queries: Any, keys: Any, values: Any) -> Any:
        shape = ops.shape(queries)
        queries, keys, values = (ops.reshape(x, (shape[0], -1, shape[-1])) for x in (queries, keys, values))
        scores = ops.einsum("bqc,bkc->bqk", queries, keys) * shape[-1] ** -0.5
        return ops.reshape(ops.matmul(ops.softmax(scores), values), shape)

    def compute_output_shape(self, queries_shape: tuple[int | None, ...]) -> tuple[int | None, ...]:
        return queries_shape


class GroupNormalization(layers.GroupNormalization):
    """Reduces over the pixels before the groups, which a CPU does several times faster than Keras's order."""

    def call(self, inputs: Any) -> Any:
        values = ops.cast(inputs, "float32")
        mean, mean_square = (self._average_groups(ops.mean(x, (1, 2))) for x in (values, ops.square(values)))
        scale = ops.rsqrt(mean_square - ops.square(mean) + self.epsilon) * ops.cast(self.gamma, "float32")
        return ops.cast(values * scale + (ops.cast(self.beta, "float32") - mean * scale), self.compute_dtype)

    def _average_groups(self, values: Any) -> Any:
        """Map [batch, channels] to each channel's group mean, as [batch, 1, 1, channels]."""
        group_size = values.shape[-1] // self.groups
        means = ops.mean(ops.reshape(values, (-1, 1, 1, self.groups, group_size)), -1)
        return ops.repeat(means, group_size, -1)


def _apply_encoder(x: Any, dtype: str) -> Any:
    x = ops.cast(_apply_conv(x, "encoder.conv_in", LEVEL_WIDTHS[0]), dtype)
    for level, width in enumerate(LEVEL_WIDTHS):
        prefix = f"encoder.down_blocks.{level}"
        for index in range(2):
            x = _apply_residual_block(x, f"{prefix}.resnets.{index}", width)
        if level < len(LEVEL_WIDTHS) - 1:
            x = _apply_conv(x, f"{prefix}.downsamplers.0.conv", width, strides=2)
    x = _apply_middle_block(x, "encoder.mid_block")
    return _apply_conv(
        ops.silu(_apply_norm(x, "encoder.conv_norm_out")), "encoder.conv_out", 2 * LATENT_CHANNELS
    )


def _apply_decoder(x: Any) -> Any:
    x = _apply_middle_block(_apply_conv(x, "decoder.conv_in", LEVEL_WIDTHS[-1]), "decoder.mid_block")
    for level, width in enumerate(reversed(LEVEL_WIDTHS)):
        prefix = f"decoder.up_blocks.{level}"
        for index in range(3):
            x = _apply_residual_block(x, f"{prefix}.resnets.{index}", width)
        if level < len(LEVEL_WIDTHS) - 1:
            x = _apply_conv(layers.UpSampling2D()(x), f"{prefix}.upsamplers.0.conv", width)
    x = _apply_norm(ops.cast(x, "float32"), "decoder.conv_norm_out")
    return _apply_conv(ops.silu(x), "decoder.conv_out", 3)


def _apply_middle_block(x: Any, prefix: str) -> Any:
    width, attention_prefix = x.shape[-1], f"{prefix}.attentions.0"
    x = _apply_residual_block(x, f"{prefix}.resnets.0", width)
    normalized = _apply_norm(x, f"{attention_prefix}.group_norm")
    projections = [
        _apply_conv(normalized, f"{attention_prefix}.{name}", width, kernel_size=1)
        for name in ("query", "key", "value")
    ]
    attended = SpatialAttention(dtype=x.dtype)(*projections)
    x += _apply_conv(attended, f"{attention_prefix}.proj_attn", width, kernel_size=1)
    return _apply_residual_block(x, f"{prefix}.resnets.1", width)


def _apply_residual_block(x: Any, prefix: str, width: int) -> Any:
    residual = x
    for number in (1, 2):
        activated = ops.silu(_apply_norm(residual, f"{prefix}.norm{number}"))
        residual = _apply_conv(activated, f"{prefix}.conv{number}", width)
    if x.shape[-1] != width:
        x = _apply_conv(x, f"{prefix}.conv_shortcut", width, kernel_size=1)
    return x + residual


def _apply_conv(x: Any, name: str, filters: int, kernel_size: int = 3, strides: int = 1) -> Any:
    options = {"kernel_initializer": "zeros", "name": name, "dtype": x.dtype}
    return layers.Conv2D(filters, kernel_size, strides, "same", **options)(x)


def _apply_norm(x: Any, name: str) -> Any:
    return GroupNormalization(32, epsilon=1e-6, name=name, dtype=x.dtype)(x)
