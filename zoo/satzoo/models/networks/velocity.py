"""The U-Net of `DiffusionInpainter`."""

import keras
from keras import KerasTensor, layers

from satzoo.models.networks.blocks import ConvBlockFactory

WIDTH_MULTIPLIERS = (1, 1.5, 2, 2.5, 2.5)  # One per level. The weights must fit in a wheel.
STRIDE = 2 ** (len(WIDTH_MULTIPLIERS) - 1)


def build_velocity_unet(
    channel_count: int, time_feature_count: int, band_count: int, width: int, level_count: int, dtype: str
) -> keras.Model:
    """Map images and time features [batch, 1, 1, time_feature_count] to `band_count` channels.

    Height and width must be multiples of `STRIDE`. There is no normalization, because statistics over a
    batch or an image would depend on the size of the mask.
    """
    factory = ConvBlockFactory(dtype)
    images, time = keras.Input((None, None, channel_count)), keras.Input((1, 1, time_feature_count))

    def apply_residual_block(x: KerasTensor) -> KerasTensor:
        filter_count = x.shape[-1]
        gain = factory.apply_conv(time, filter_count, 1, kernel_initializer="zeros", bias_initializer="ones")
        hidden = layers.Multiply(dtype=dtype)([factory.apply_conv(x, filter_count, 3), gain])
        hidden = layers.Activation("silu", dtype=dtype)(hidden)
        return factory.add(x, factory.apply_conv(hidden, filter_count, 3, kernel_initializer="zeros"))

    x, skips = apply_residual_block(factory.apply_conv(images, width, 3)), []
    for multiplier in WIDTH_MULTIPLIERS[1:level_count]:
        skips.append(x)
        x = apply_residual_block(factory.apply_conv(x, round(multiplier * width), 2, 2))
    x = apply_residual_block(x)
    for skip in reversed(skips):
        x = apply_residual_block(
            factory.add(factory.upsample(factory.apply_conv(x, skip.shape[-1], 1)), skip)
        )
    output = factory.apply_conv(x, band_count, 3, kernel_initializer="zeros", dtype="float32")
    return keras.Model([images, time], output)
