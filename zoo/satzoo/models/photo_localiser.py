"""A supervised forgery localizer for published 8-bit RGB pictures: a U-Net on the pixels and their noise."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import KerasTensor, layers, ops
from pydantic import NonNegativeFloat, PositiveFloat

from satzoo.backend import Tensor
from satzoo.backend.precision import Precision
from satzoo.layers.noise_residuals import LocalMeanSubtraction, ResidualFeatures
from satzoo.losses.detection import compute_localization_losses
from satzoo.metrics.calibration import MIN_JPEG_QUALITIES, UNKNOWN_RECALL, CompressionLevel
from satzoo.models.base import Bands, Depth, Predictions, TensorDict, Width
from satzoo.models.forgery_detector import BitDepth, PixelDetector, PixelSizeRange
from satzoo.models.networks.blocks import ConvBlockFactory
from satzoo.models.networks.forensic import INITIAL_LOGIT, WIDE_CONTEXT_SIZE
from satzoo.models.pretrained import RGB_BAND_NAMES
from satzoo.ops.elementwise import apply_soft_sqrt
from satzoo.ops.forensic_features import apply_laplacian
from satzoo.ops.image import apply_box_filter, downsample, pad_symmetric, pad_to_multiple
from satzoo.optimizers.muon import Muon

DETAIL_UNIT = 4 / 255  # A typical difference between a pixel and its neighborhood in a photograph.
BORDER_WEIGHT = 1


@keras.saving.register_keras_serializable("satzoo")
class PhotoLocaliser(PixelDetector):
    """A detector for pictures that have been toned, resized and compressed.

    `Localiser` measures only sensor noise, most of which JPEG removes. This network is larger and also sees
    the picture itself, so it can use seams, textures and the shapes that a decoder draws.

    Fit it on `(images, masks)`, as a `Localiser`. It predicts a dict with `probability` per pixel, `evidence`
    per block of 8 pixels, and `score` per image.

    Args:
        bands: The band count, or a list of band names.
        filters: The number of noise residual filters.
        width: The channel count at half resolution. The two lower levels have 2 and 3 times as many.
        depth: The number of residual blocks at half and at quarter resolution.
        verdict_weight: The weight of the image-level loss, relative to the pixel loss.
        broad_weight: The weight of an image's mean evidence in its score, relative to the maximum evidence.
        learning_rate: The learning rate of Muon.
        generators: The names of the generators that it has been trained on. `fit` adds those of its dataset.
        generator_ids: The identifiers of those generators' methods and weights. `fit` adds these too.
        bit_depth: The bit depth of the imagery that it covers. The default is that of the dataset.
        metres: The minimum and maximum pixel size that it covers. The default is that of the dataset.
        precision: The dtype policy of the inner layers: `"auto"`, `"float32"` or `"mixed_bfloat16"`.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> model = satzoo.models.PhotoLocaliser()
        >>> model.compile()
        >>> tiles = satzoo.data.labelled_tiles("forged", size=160, augmentation="photo", handled=0.5)
        >>> history = model.fit(tiles, steps_per_epoch=1000)
        >>> calibration = satzoo.calibrate(model, "forged")
    """

    loss_names = ("loss", "pixels", "verdicts")
    halo = 160

    def __init__(
        self,
        bands: Bands = 3,
        *,
        filters: Width = 16,
        width: Width = 32,
        depth: Depth = 1,
        verdict_weight: PositiveFloat = 0.25,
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
        self.image_loss_weight, self.broad_weight = verdict_weight, broad_weight
        self.learning_rate = learning_rate
        self.noise_filters = ResidualFeatures(self.band_count, filters, width)
        self.network = _build_unet(self.band_count, filters, width, depth, self.inner_dtype_policy)
        self.compression_levels = self.add_weight(
            (len(MIN_JPEG_QUALITIES), len(CompressionLevel._fields)), "zeros", trainable=False
        )

    @property
    def covers_8_bit_rgb(self) -> bool:
        """Whether the model covers 8-bit red, green and blue, in which JPEG compression can be measured."""
        return self.bit_depth == 8 and tuple(self.band_names) == RGB_BAND_NAMES

    def set_compression_levels(self, levels: Sequence[CompressionLevel]) -> None:
        """Set the table that the model card gives to `detect`. It does not affect the output `score`."""
        self.compression_levels.assign(np.array(levels, np.float32))

    def get_card_fields(self) -> dict[str, Any]:
        fields = super().get_card_fields()
        detection, levels = fields["detection"], self.compression_levels.numpy()
        detection["accepts_rendering"] = self.covers_8_bit_rgb
        if detection["calibration"] and levels.any():
            detection["compression_levels"] = [
                {name: None if value == UNKNOWN_RECALL else value for name, value in level._asdict().items()}
                for level in map(CompressionLevel._make, levels.tolist())
            ]
        return fields

    def create_default_optimizer(self) -> keras.Optimizer:
        return Muon(self.learning_rate, beta_2=0.99, weight_decay=0.05)

    def compute_logits(self, images: Tensor, training: bool) -> Tensor:
        noise_features, magnitudes = self.noise_filters(_compute_residual(images))
        detail = apply_soft_sqrt((images - apply_box_filter(images, 3)) / DETAIL_UNIT)
        pixel_blocks = ops.space_to_depth(ops.concatenate([4 * images - 2, detail], -1), 2)
        inputs = [pixel_blocks, noise_features, downsample(magnitudes)]
        return ops.depth_to_space(self.network(inputs, training=training), 2)

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Tensor, Tensor]:
        images, masks = super().preprocess_batch(batch, training)
        if training:
            self.noise_filters.update_statistics(_compute_residual(images))
        return images, masks

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        images, masks = (pad_to_multiple(tensor, self.stride) for tensor in batch)
        logits = self.compute_logits(images, training)
        return compute_localization_losses(logits, masks, BORDER_WEIGHT, self.image_loss_weight), None


def _compute_residual(images: Tensor) -> Tensor:
    return apply_laplacian(pad_symmetric(images, 1))


def _build_unet(band_count: int, filter_count: int, width: int, depth: int, dtype: str) -> keras.Model:
    """Map the inputs of `compute_logits`, at 1/2, 1/2 and 1/4 resolution, to 4 logits per 2 x 2 pixels."""
    blocks = ConvBlockFactory(dtype, "batch", negative_slope=0)
    inputs = [keras.Input((None, None, count)) for count in (8 * band_count, width, filter_count)]
    pixel_blocks, noise_features, magnitudes = inputs

    def merge_branches(*branches: KerasTensor) -> KerasTensor:
        return blocks.apply_residual_blocks(blocks.apply_relu(blocks.add(*branches)), depth)

    half = merge_branches(
        blocks.apply_conv_norm(pixel_blocks, width, 3), blocks.apply_batch_norm(noise_features, fused=True)
    )
    quarter = merge_branches(
        blocks.apply_conv_norm(half, 2 * width, 3, 2), blocks.apply_conv_norm(magnitudes, 2 * width, 1)
    )
    eighth = blocks.apply_residual_blocks(blocks.apply_block(quarter, 3 * width, 3, 2), 1)
    # A pasted region is real imagery, and differs only from its surroundings.
    eighth = blocks.apply_block(
        blocks.concatenate(eighth, LocalMeanSubtraction(WIDE_CONTEXT_SIZE)(eighth)), 3 * width, 1
    )
    x = blocks.apply_upsampling_block(blocks.apply_residual_blocks(eighth, 1), quarter)
    x = blocks.apply_upsampling_block(x, half)
    bias_initializer = keras.initializers.Constant(INITIAL_LOGIT)
    return keras.Model(inputs, layers.Conv2D(4, 1, dtype="float32", bias_initializer=bias_initializer)(x))
