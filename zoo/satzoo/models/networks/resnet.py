"""The residual generators of CycleGAN. `block_count` is the number of residual blocks."""

from functools import partial

import keras

from satzoo.layers.fixed_filters import LocalContrastNormalization, LocalWhitening, LowPass
from satzoo.models.networks.blocks import ConvBlockFactory


def build_slim_resnet(band_count: int, width: int, block_count: int, dtype: str) -> keras.Model:
    """Build the default generator, for a CPU.

    It is initialized as a blur of the normalized bands, which already matches the target's mean and variance.
    It regenerates the highest frequencies instead of copying them, which generalizes to dissimilar scenes.
    """
    factory, float32_factory = ConvBlockFactory(dtype), ConvBlockFactory("float32")
    images = keras.Input((None, None, band_count))
    blurred, detail, residual = (
        LowPass()(images),
        LocalContrastNormalization()(images),
        LocalWhitening()(images),
    )
    features = float32_factory.concatenate(blurred, detail, residual)
    x = factory.add(
        float32_factory.apply_conv(features, width, 1), float32_factory.apply_conv(residual, width, 3)
    )
    full_resolution = factory.apply_activation(x)
    half_resolution = factory.apply_block(full_resolution, 3 * width // 2, 2, 2)
    x = factory.apply_residual_blocks(factory.apply_block(half_resolution, 2 * width, 2, 2), block_count)
    x = factory.apply_upsampling_block(x, half_resolution)
    x = factory.apply_upsampling_block(x, full_resolution, kernel_size=1)
    apply_head = partial(float32_factory.apply_conv, kernel_initializer="zeros")
    outputs = float32_factory.add(blurred, apply_head(x, band_count, 3), apply_head(features, band_count, 1))
    return keras.Model(images, outputs)


def build_reference_resnet(band_count: int, width: int, block_count: int, dtype: str) -> keras.Model:
    """Build the paper's generator with the batch norm and leaky ReLU of Abady et al., and no final tanh."""
    factory = ConvBlockFactory(dtype, "batch")
    images = keras.Input((None, None, band_count))
    x = factory.apply_block(images, width, 7, dtype="float32")
    x = factory.apply_block(factory.apply_block(x, 2 * width, 3, 2), 4 * width, 3, 2)
    x = factory.apply_residual_blocks(x, block_count)
    for filter_count in (2 * width, width):
        x = factory.apply_block(x, filter_count, 3, 2, transposed=True)
    return keras.Model(images, factory.apply_conv(x, band_count, 7, dtype="float32"))
