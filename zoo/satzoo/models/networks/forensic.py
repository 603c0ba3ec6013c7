"""The networks of the supervised forgery detectors."""

from collections.abc import Sequence

import keras
from keras import KerasTensor, layers

from satzoo.layers.noise_residuals import LocalMeanSubtraction
from satzoo.models.networks.blocks import ConvBlockFactory

INITIAL_LOGIT = -1.5
WIDE_CONTEXT_SIZE = 15  # in blocks of 8 pixels


def build_localization_unet(
    widths: Sequence[int],
    filter_count: int,
    band_count: int,
    dtype: str,
    *,
    uses_wide_context: bool,
    uses_fixed_features: bool,
) -> keras.Model:
    """Build the U-Net of `Localiser`.

    It maps features at 1/2, 1/4 and 1/8 of the resolution to the four logits of each 2 x 2 pixel block.

    Args:
        widths: The channel counts at the three resolutions.
        filter_count: The number of residual filters per octave.
        band_count: The number of image bands.
        dtype: The dtype policy of the inner layers.
        uses_wide_context: Whether to compare the learned features with their mean over a large window.
        uses_fixed_features: Whether to add inputs for periodicity and color contrast.
    """
    factory = ConvBlockFactory(dtype, "batch", negative_slope=0)
    apply_block, apply_batch_norm, apply_relu = (
        factory.apply_block,
        factory.apply_batch_norm,
        factory.apply_relu,
    )

    def apply_residual_block(x: KerasTensor) -> KerasTensor:
        return factory.add(x, apply_block(apply_block(x, x.shape[-1], 3), x.shape[-1], 3))

    def apply_decoder_block(x: KerasTensor, skip: KerasTensor) -> KerasTensor:
        upsampled = factory.upsample(factory.apply_conv_norm(x, skip.shape[-1], 1))
        return apply_block(factory.add(upsampled, skip), skip.shape[-1], 3)

    magnitude_count = (2 if uses_wide_context else 4) * filter_count
    first_octave, second_octave, magnitudes, periodicity, color_contrast = (
        keras.Input((None, None, channel_count))
        for channel_count in (*widths[:2], magnitude_count, 2 * band_count, band_count)
    )
    fine = apply_block(apply_relu(apply_batch_norm(first_octave)), widths[0], 3)
    middle = factory.add(apply_block(fine, widths[1], 3, 2), apply_relu(apply_batch_norm(second_octave)))
    middle = apply_block(middle, widths[1], 3)
    if uses_wide_context:
        local = factory.concatenate(
            apply_batch_norm(magnitudes), factory.apply_conv_norm(middle, widths[2], 3, 2)
        )
        # Dropout makes the network rely on the local contrast, which is less specific to a scene.
        branches = [
            layers.SpatialDropout2D(0.2, dtype=dtype)(local),
            apply_batch_norm(LocalMeanSubtraction(WIDE_CONTEXT_SIZE)(local)),
        ]
        if uses_fixed_features:
            branches.append(apply_batch_norm(periodicity))
        coarse = apply_residual_block(apply_block(factory.concatenate(*branches), widths[2], 1))
    else:
        coarse = apply_block(apply_batch_norm(magnitudes), widths[2], 1)
        coarse = factory.add(coarse, apply_block(middle, widths[2], 3, 2))
    x = apply_decoder_block(apply_residual_block(coarse), middle)
    inputs = [first_octave, second_octave, magnitudes]
    if uses_fixed_features:
        inputs += [periodicity, color_contrast]
        x = apply_decoder_block(x, factory.add(fine, apply_block(color_contrast, widths[0], 3)))
        x = factory.add(x, apply_block(x, widths[0], 3))
    else:
        x = apply_decoder_block(x, fine)
    bias_initializer = keras.initializers.Constant(INITIAL_LOGIT)
    return keras.Model(inputs, layers.Conv2D(4, 1, dtype="float32", bias_initializer=bias_initializer)(x))


def build_baseline_cnn(band_count: int, width: int, dtype: str) -> keras.Model:
    """Build nine of the baseline's ten layers: four convolutions, each with pooling, and a dense layer."""
    x = images = keras.Input((None, None, band_count))
    filter_counts = (width, 2 * width, 4 * width, 4 * width)
    for index, filter_count in enumerate(filter_counts, 1):
        x = layers.Conv2D(filter_count, 3, padding="same", activation="relu", dtype=dtype)(x)
        if index < len(filter_counts):
            x = layers.MaxPooling2D(padding="same", dtype=dtype)(x)
    x = layers.GlobalAveragePooling2D(dtype=dtype)(x)
    return keras.Model(images, layers.Dense(4 * width, activation="relu", dtype=dtype)(x))
