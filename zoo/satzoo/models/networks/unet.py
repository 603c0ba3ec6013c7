"""The U-Net generators. `level_count` is the number of strided convolutions in the encoder."""

from functools import partial

import keras
from keras import layers

from satzoo.layers.fixed_filters import (
    DetailAmplification,
    HighPass,
    LocalContrastNormalization,
    LocalFeatures,
    MultiScaleContext,
)
from satzoo.layers.mixture import Mixture
from satzoo.models.networks.blocks import ConvBlockFactory
from satzoo.optimizers.muon import set_learning_rate_multiplier

MIN_ENDMEMBER_COUNT = 8
COLOR_LEARNING_RATE_MULTIPLIER = 8  # At this rate, the U-Net's own texture would degrade.


def build_mixing_unet(
    channel_count: int, band_count: int, width: int, level_count: int, dtype: str
) -> keras.Model:
    """Build the default generator, for a CPU and a few scenes. It outputs the bands with and without detail.

    A U-Net alone memorizes the low-frequency colors of its training scenes. They therefore come from a small
    per-pixel network, which is also the float32 path from each input pixel to its output.
    """
    factory, float32_factory = ConvBlockFactory(dtype), ConvBlockFactory("float32")
    endmember_count = max(MIN_ENDMEMBER_COUNT, 2 * band_count)
    images = keras.Input((None, None, channel_count))
    features, residual = LocalFeatures()(images)
    color = _apply_pixel_network(features, 2 * width, endmember_count)
    set_learning_rate_multiplier(keras.Model(images, color).weights, COLOR_LEARNING_RATE_MULTIPLIER)
    x = float32_factory.apply_conv(float32_factory.concatenate(residual, images), width, 3)
    x = factory.apply_activation(factory.add(x, float32_factory.apply_conv(features, width, 1)))
    skips = []
    for level in range(level_count):
        skips.append(x)
        x = factory.apply_block(x, width * min(level + 1, 4), 2, 2)
    x = factory.apply_block(x, x.shape[-1], 3)
    for skip in reversed(skips):
        x = factory.apply_upsampling_block(x, skip, kernel_size=1 if skip is skips[0] else 3)
    detail = HighPass(block_size=4)(
        float32_factory.apply_conv(x, endmember_count, 1, kernel_initializer="zeros")
    )
    return keras.Model(
        images, Mixture(endmember_count, band_count)([float32_factory.add(color, detail), color])
    )


def build_residual_unet(
    channel_count: int, band_count: int, width: int, level_count: int, dtype: str
) -> keras.Model:
    """Build a generator that outputs the change to its input, and is initialized to change nothing.

    Nearly all of its work is at half resolution or less, where it is fast enough for a full scene.
    Its contrast-normalized inputs let it give a hazy or featureless scene texture.
    """
    factory, float32_factory = ConvBlockFactory(dtype), ConvBlockFactory("float32")
    images = keras.Input((None, None, channel_count))
    features = float32_factory.concatenate(
        DetailAmplification()(images), LocalContrastNormalization()(images)
    )
    x = factory.apply_block(features, width // 2, 1)
    skips = [x]
    for level in range(level_count):
        x = factory.apply_block(x, width * min(level + 2, 4) // 2, 2, 2)
        x = factory.apply_residual_blocks(x, 1) if level else factory.apply_block(x, width, 3)
        skips.append(x)
    for skip in reversed(skips[:-1]):
        x = factory.apply_upsampling_block(x, skip, kernel_size=1 if skip is skips[0] else 3)
    apply_head = partial(float32_factory.apply_conv, kernel_initializer="zeros")
    return keras.Model(
        images, float32_factory.add(apply_head(x, band_count, 3), apply_head(features, band_count, 1))
    )


def build_compact_unet(
    channel_count: int, band_count: int, width: int, level_count: int, dtype: str
) -> keras.Model:
    """Build a generator that outputs the bands twice: a per-pixel network's color, and the detail to add.

    It has a larger receptive field than `build_mixing_unet` and unbounded colors, which suits feature images.
    """
    factory, float32_factory = ConvBlockFactory(dtype), ConvBlockFactory("float32")
    images = keras.Input((None, None, channel_count))
    x, skips = factory.apply_block(images, width, 3, dtype="float32"), []
    for level in range(level_count):
        skips.append(x)
        x = factory.apply_block(x, width * min(level + 2, 4), 4, 2)
    x = factory.apply_block(x, x.shape[-1], 3)
    for skip in reversed(skips):
        x = factory.apply_upsampling_block(x, skip)
    detail = HighPass()(float32_factory.apply_conv(x, band_count, 3, kernel_initializer="zeros"))
    color = _apply_pixel_network(MultiScaleContext()(images), 2 * width, band_count)
    return keras.Model(images, float32_factory.concatenate(color, detail))


def build_reference_unet(
    channel_count: int, band_count: int, width: int, level_count: int, dtype: str
) -> keras.Model:
    """Build the U-Net of the paper without its final tanh, which would clip the reflectance of snow."""
    factory = ConvBlockFactory(dtype, "batch")
    images = keras.Input((None, None, channel_count))
    skips = [factory.apply_conv(images, width, 4, 2, dtype="float32")]
    for level in range(1, level_count):
        apply_conv = factory.apply_conv if level == level_count - 1 else factory.apply_conv_norm
        skips.append(apply_conv(factory.apply_activation(skips[-1]), width * min(2**level, 8), 4, 2))
    x = skips.pop()
    for index, skip in enumerate(reversed(skips)):
        x = factory.apply_conv_norm(factory.apply_relu(x), skip.shape[-1], 4, 2, transposed=True)
        if 1 <= index <= 3:
            x = layers.Dropout(0.5, dtype=dtype)(x)
        x = factory.concatenate(skip, x)
    outputs = factory.apply_conv(factory.apply_relu(x), band_count, 4, 2, transposed=True, dtype="float32")
    return keras.Model(images, outputs)


def _apply_pixel_network(x: keras.KerasTensor, width: int, output_count: int) -> keras.KerasTensor:
    """Apply a float32 MLP with two hidden layers to each pixel."""
    factory = ConvBlockFactory("float32")
    return factory.apply_conv(
        factory.apply_block(factory.apply_block(x, width, 1), width, 1), output_count, 1
    )
