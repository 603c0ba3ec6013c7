"""The generators of pix2pixHD: a global generator at half resolution, followed by a local enhancer."""

import keras
from keras import layers

from satzoo.models.networks.blocks import ConvBlockFactory


def build_compact_generator(
    channel_count: int,
    band_count: int,
    width: int,
    level_count: int,
    global_block_count: int,
    local_block_count: int,
    dtype: str,
) -> keras.Model:
    """Build a generator for a CPU. Skip connections bypass its bottleneck, so it learns edges in seconds."""
    factory = ConvBlockFactory(dtype)
    images = keras.Input((None, None, channel_count))
    x = factory.apply_block(layers.AveragePooling2D(2, dtype="float32")(images), width, 3)
    skips = []
    for level in range(level_count):
        skips.append(x)
        x = factory.apply_block(x, width * (level + 2), 2, 2)
    x = factory.apply_residual_blocks(x, global_block_count)
    for skip in reversed(skips):
        x = factory.apply_upsampling_block(x, skip)

    local = factory.apply_block(images, width, 3, dtype="float32")
    x = factory.add(factory.apply_block(local, 2 * width, 2, 2), factory.apply_conv(x, 2 * width, 1))
    x = factory.apply_upsampling_block(factory.apply_residual_blocks(x, local_block_count), local)
    outputs = factory.apply_conv(x, band_count, 3, dtype="float32", kernel_initializer="zeros")
    return keras.Model(images, outputs)


def build_reference_generator(
    channel_count: int,
    band_count: int,
    width: int,
    level_count: int,
    global_block_count: int,
    local_block_count: int,
    dtype: str,
) -> keras.Model:
    """Build the paper's generator with batch norm instead of instance norm, and no final tanh."""
    factory = ConvBlockFactory(dtype, "batch")
    images = keras.Input((None, None, channel_count))
    x = factory.apply_block(layers.AveragePooling2D(2, dtype="float32")(images), 2 * width, 7)
    for _ in range(level_count):
        x = factory.apply_block(x, 2 * x.shape[-1], 3, 2)
    x = factory.apply_residual_blocks(x, global_block_count)
    for _ in range(level_count):
        x = factory.apply_block(x, x.shape[-1] // 2, 3, 2, transposed=True)

    local = factory.apply_block(factory.apply_block(images, width, 7, dtype="float32"), 2 * width, 3, 2)
    x = factory.apply_residual_blocks(factory.add(local, x), local_block_count)
    x = factory.apply_block(x, width, 3, 2, transposed=True)
    return keras.Model(images, factory.apply_conv(x, band_count, 7, dtype="float32"))
