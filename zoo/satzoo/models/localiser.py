"""A supervised forgery localizer: a small U-Net on two octaves of noise residuals."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import keras
import numpy as np
from keras import ops
from pydantic import NonNegativeFloat, PositiveFloat

from satzoo.backend import Tensor
from satzoo.backend.precision import Precision
from satzoo.layers.noise_residuals import ResidualFeatures
from satzoo.losses.detection import compute_localization_losses
from satzoo.models.base import Bands, Predictions, TensorDict, Width
from satzoo.models.forgery_detector import BitDepth, PixelDetector, PixelSizeRange
from satzoo.models.networks.forensic import WIDE_CONTEXT_SIZE, build_localization_unet
from satzoo.models.networks.net2net import widen_weight
from satzoo.ops.forensic_features import (
    append_local_contrast,
    apply_laplacian,
    compute_color_contrast,
    compute_periodicity,
)
from satzoo.ops.image import crop_border, downsample, pad_symmetric, pad_to_multiple
from satzoo.optimizers.muon import Muon


class LocaliserVariant(NamedTuple):
    """The properties of one value of `context`.

    Attributes:
        width_multipliers: The channel counts of the U-Net's levels, in multiples of `width`.
        halo: The receptive radius in pixels, which the tests verify.
        uses_wide_context: Whether learned features, not only filter magnitudes, are compared with their mean.
        uses_fixed_features: Whether periodicity and color contrast are additional inputs.
        border_weight: The additional loss weight of pixels within 2 px of a mask's edge.
    """

    width_multipliers: tuple[int, int, int]
    halo: int
    uses_wide_context: bool = False
    uses_fixed_features: bool = False
    border_weight: float = 0


VARIANTS = {
    "near": LocaliserVariant((3, 5, 8), 80),
    "wide": LocaliserVariant((3, 5, 8), 136, uses_wide_context=True),
    "full": LocaliserVariant(
        (4, 6, 10), 136, uses_wide_context=True, uses_fixed_features=True, border_weight=8
    ),
}


@keras.saving.register_keras_serializable("satzoo")
class Localiser(PixelDetector):
    """A supervised detector that segments forged pixels from learned noise residual filters.

    Fit it on `(images, masks)`, where a mask is [batch, height, width, 1]: 1 at forged pixels, 0 at pristine
    pixels, and -1 throughout a forged image without a mask. It predicts a dict with `probability` per pixel,
    `evidence` per block of 8 pixels, and `score` per image. After `satzoo.calibrate`, a score above 0.5 means
    forged.

    Args:
        bands: The band count, or a list of band names.
        filters: The number of residual filters in each of the two octaves.
        width: The base channel count of the U-Net.
        context: `"near"` compares the filter magnitudes with their local mean. `"wide"` also compares learned
            features, over a larger window. `"full"` adds the periodic artifacts of upsampling, and aligns
            outlines with color edges. Each is more sensitive and slightly slower than the previous one.
        verdict_weight: The weight of the image-level loss, relative to the pixel loss.
        broad_weight: The weight of an image's mean evidence in its score, relative to the maximum evidence.
            A fully generated image has weak evidence everywhere.
        learning_rate: The learning rate of Muon.
        generators: The names of the generators that it has been trained on. `fit` adds those of its dataset.
        generator_ids: The identifiers of those generators' methods and weights. `fit` adds these too.
        bit_depth: The bit depth of the imagery that it covers, 8 or 16. The default is that of the dataset.
        metres: The minimum and maximum pixel size that it covers. The default is that of the dataset.
        precision: The dtype policy of the U-Net: `"auto"`, `"float32"` or `"mixed_bfloat16"`.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> model = satzoo.models.Localiser(bands=4, context="full")
        >>> model.compile()
        >>> history = model.fit(satzoo.data.labelled_tiles("forged"), steps_per_epoch=1000)
        >>> calibration = satzoo.calibrate(model, "forged")
        >>> probability = model.predict(images)["probability"]
    """

    loss_names = ("loss", "pixels", "verdicts")

    def __init__(
        self,
        bands: Bands = 4,
        *,
        filters: Width = 16,
        width: Width = 8,
        context: Literal["near", "wide", "full"] = "near",
        verdict_weight: PositiveFloat = 0.15,
        broad_weight: NonNegativeFloat = 0.0,
        learning_rate: PositiveFloat = 4e-3,
        generators: Sequence[str] = (),
        generator_ids: Sequence[str] = (),
        bit_depth: BitDepth = None,
        metres: PixelSizeRange = None,
        precision: Precision = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, generators, generator_ids, bit_depth, metres, precision, **kwargs)
        self.context, self.learning_rate = context, learning_rate
        self.image_loss_weight, self.broad_weight = verdict_weight, broad_weight
        self.halo = self.variant.halo
        widths = [multiplier * width for multiplier in self.variant.width_multipliers]
        self.octaves = [
            ResidualFeatures(self.band_count, filters, octave_width) for octave_width in widths[:2]
        ]
        self.network = build_localization_unet(
            widths,
            filters,
            self.band_count,
            self.inner_dtype_policy,
            uses_wide_context=self.variant.uses_wide_context,
            uses_fixed_features=self.variant.uses_fixed_features,
        )

    @property
    def variant(self) -> LocaliserVariant:
        """The properties of `context`."""
        return VARIANTS[self.context]

    def create_default_optimizer(self) -> keras.Optimizer:
        return Muon(self.learning_rate, beta_2=0.99, weight_decay=0.05)

    def compute_logits(self, images: Tensor, training: bool) -> Tensor:
        residuals = _compute_residuals(images)
        (first_features, first_magnitudes), (second_features, second_magnitudes) = (
            octave(residual) for octave, residual in zip(self.octaves, residuals, strict=True)
        )
        magnitudes = ops.concatenate([downsample(first_magnitudes, 4), downsample(second_magnitudes, 2)], -1)
        if not self.variant.uses_wide_context:
            magnitudes = append_local_contrast(magnitudes)
        inputs = [first_features, second_features, magnitudes]
        if self.variant.uses_fixed_features:
            inputs += [compute_periodicity(residuals[0], WIDE_CONTEXT_SIZE), compute_color_contrast(images)]
        return ops.depth_to_space(self.network(inputs, training=training), 2)

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Tensor, Tensor]:
        """Return the images and masks, padded to a multiple of `stride`."""
        images, masks = (
            pad_to_multiple(tensor, self.stride) for tensor in super().preprocess_batch(batch, training)
        )
        if training:
            for octave, residual in zip(self.octaves, _compute_residuals(images), strict=True):
                octave.update_statistics(residual)
        return images, masks

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        images, masks = batch
        logits = self.compute_logits(images, training)
        return compute_localization_losses(
            logits, masks, self.variant.border_weight, self.image_loss_weight
        ), None

    def get_transfer_weights(self, source: Self) -> list[np.ndarray]:
        """Widen the weights of `source` if `filters` and `width` are the same integer multiple of its own."""
        config, source_config = self.get_config(), source.get_config()
        factor = config["width"] // source_config["width"]
        is_multiple = all(config[key] == factor * source_config[key] for key in ("filters", "width"))
        if factor == 1 or not is_multiple or self.context != source.context:
            return source.get_weights()
        # Each filter is normalized by the mean of all filters, which repeating them preserves.
        return [
            np.repeat(weight.numpy(), factor, axis=-1)
            if weight.name == "filters"
            else widen_weight(weight.numpy(), initial_value, factor)
            for weight, initial_value in zip(source.weights, self.get_weights(), strict=True)
        ]


def _compute_residuals(images: Tensor) -> list[Tensor]:
    """Return the Laplacian at full and at half resolution."""
    padded = pad_symmetric(images, 2)
    return [apply_laplacian(crop_border(padded, 1)), apply_laplacian(downsample(padded))]
