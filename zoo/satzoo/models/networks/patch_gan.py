"""PatchGAN discriminators."""

from collections.abc import Sequence

import keras

from satzoo.backend import Tensor
from satzoo.models.networks.blocks import ConvBlockFactory
from satzoo.ops.image import downsample

MAX_STRIDED_LAYER_COUNT = 4
SCALE_COUNT = 3


def build_patch_gan(
    channel_count: int, filter_counts: Sequence[int], factory: ConvBlockFactory, output_count: int = 1
) -> keras.Model:
    """Build a discriminator with `output_count` scores per patch.

    It has one layer per entry of `filter_counts`. Up to four of them, but never the last, have stride 2.
    """
    images = keras.Input((None, None, channel_count))
    x = factory.apply_activation(factory.apply_conv(images, filter_counts[0], 4, 2))
    strided_layer_count = min(len(filter_counts) - 1, MAX_STRIDED_LAYER_COUNT)
    for index, filter_count in enumerate(filter_counts[1:], 1):
        x = factory.apply_block(x, filter_count, 4, 2 if index < strided_layer_count else 1)
    return keras.Model(images, factory.apply_conv(x, output_count, 4, dtype="float32"))


def build_feature_patch_gan(
    channel_count: int, filter_counts: Sequence[int], factory: ConvBlockFactory
) -> keras.Model:
    """Build a PatchGAN that returns its hidden activations and then the scores."""
    network = build_patch_gan(channel_count, filter_counts, factory)
    activations = [layer.output for layer in network.layers if isinstance(layer, keras.layers.LeakyReLU)]
    return keras.Model(network.input, [*activations, network.output])


class MultiScaleDiscriminator(keras.layers.Layer):
    """Applies `discriminators` at scales 1, 1/2, 1/4 and so on, and returns the outputs of each."""

    def __init__(self, discriminators: list[keras.Model]) -> None:
        super().__init__(dtype="float32")
        self.judges = discriminators  # `.keras` files store their weights under this name.
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> list[list[Tensor]]:
        return [
            discriminator(downsample(images, 2**level) if level else images, training=training)
            for level, discriminator in enumerate(self.judges)
        ]
