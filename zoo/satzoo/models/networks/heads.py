"""Convolutional networks that follow a transformer or a backbone."""

from collections.abc import Sequence

import keras
import numpy as np

from satzoo.models.networks.blocks import ConvBlockFactory


def build_image_head(
    feature_count: int, pixel_channel_count: int, output_count: int, dtype: str
) -> keras.Model:
    """Build the ViT's decoder, which also hides the patch grid.

    Its inputs are `feature_count` features at a quarter of the resolution, and `pixel_channel_count` channels
    at full resolution.
    """
    factory = ConvBlockFactory(dtype)
    features, pixels = (
        keras.Input((None, None, feature_count)),
        keras.Input((None, None, pixel_channel_count)),
    )
    full_resolution = factory.apply_conv(pixels, 12, 3, dtype="float32")
    half_resolution = factory.apply_conv(factory.apply_activation(full_resolution), 24, 2, 2)
    x = factory.add(features, factory.apply_conv(half_resolution, feature_count, 2, 2))
    x = factory.apply_block(factory.apply_block(x, feature_count, 3), feature_count, 3)
    x = factory.apply_upsampling_block(factory.apply_upsampling_block(x, half_resolution), full_resolution)
    outputs = factory.apply_conv(x, output_count, 3, dtype="float32", kernel_initializer="zeros")
    return keras.Model([features, pixels], outputs)


def build_feature_pyramid(input_widths: Sequence[int], width: int, dtype: str) -> keras.Model:
    """Build a top-down pathway that merges a backbone's features, finest first, at the finest resolution."""
    factory, compute_dtype = ConvBlockFactory(dtype, "batch"), keras.DTypePolicy(dtype).compute_dtype
    inputs = [keras.Input((None, None, input_width), dtype=compute_dtype) for input_width in input_widths]
    *skips, x = (factory.apply_conv_norm(features, width, 1) for features in inputs)
    x = factory.apply_block(factory.apply_block(x, width, 3), width, 3)
    for skip in reversed(skips):
        x = factory.apply_upsampling_block(x, skip)
    return keras.Model(inputs, x)


def build_output_layer(input_width: int, output_count: int, initial_bias: float | list[float]) -> keras.Layer:
    """Build a float32 1 x 1 convolution whose initial output is close to `initial_bias`."""
    initializer = keras.initializers.RandomNormal(0, 0.01)
    layer = keras.layers.Conv2D(output_count, 1, dtype="float32", kernel_initializer=initializer)
    layer.build((None, None, None, input_width))
    layer.bias.assign(np.full(output_count, initial_bias, np.float32))
    return layer
