"""CycleGAN's `compact` and `regrain` generators, which no recipe uses but saved models may contain."""

from functools import partial

import keras

from satzoo.layers.fixed_filters import LocalContrastNormalization, LocalWhitening, LowPass
from satzoo.models.networks.blocks import ConvBlockFactory


def build_compact_resnet(
    band_count: int, width: int, block_count: int, dtype: str, regenerate_residual: bool = False
) -> keras.Model:
    """Build a generator with nearly three times the cost of `build_slim_resnet`.

    It copies the input's highest frequencies unless `regenerate_residual` is set, which is `regrain`.
    """
    factory, float32_factory = ConvBlockFactory(dtype), ConvBlockFactory("float32")
    images = keras.Input((None, None, band_count))
    shortcut, residuals = (
        (LowPass()(images), [LocalWhitening()(images)]) if regenerate_residual else (images, [])
    )
    features = float32_factory.concatenate(shortcut, LocalContrastNormalization()(images), *residuals)
    full_resolution = factory.apply_block(features, width, 3, dtype="float32")
    half_resolution = factory.apply_block(full_resolution, 2 * width, 4, 2)
    x = factory.apply_residual_blocks(factory.apply_block(half_resolution, 3 * width, 4, 2), block_count)
    x = factory.apply_upsampling_block(factory.apply_upsampling_block(x, half_resolution), full_resolution)
    apply_head = partial(float32_factory.apply_conv, kernel_initializer="zeros")
    outputs = float32_factory.add(shortcut, apply_head(x, band_count, 3), apply_head(features, band_count, 1))
    return keras.Model(images, outputs)
