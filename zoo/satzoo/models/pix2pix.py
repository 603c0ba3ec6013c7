"""pix2pix (Isola et al. 2017): a conditional GAN that is trained on aligned pairs of images."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import keras
import numpy as np
from keras import ops
from pydantic import Field, NonNegativeFloat, PositiveFloat

from satzoo.backend import Tensor, distribute, primitives
from satzoo.backend.precision import Precision
from satzoo.bands import LINEAR_BACKSCATTER, BandList
from satzoo.layers.normalization import Standardiser, apply_soft_log
from satzoo.losses.adversarial import compute_gan_losses
from satzoo.losses.regression import compute_l1_loss, compute_quantile_loss
from satzoo.losses.texture import (
    compute_autocorrelation_loss,
    compute_local_power_loss,
    compute_structure_loss,
    compute_texture_loss,
)
from satzoo.models.base import Decay, FilterCounts, Predictions, TensorDict, Width
from satzoo.models.networks.augmented_discriminator import AugmentedDiscriminator
from satzoo.models.networks.blocks import ConvBlockFactory
from satzoo.models.networks.custom import CustomDiscriminator, replicate_network
from satzoo.models.networks.patch_gan import build_patch_gan
from satzoo.models.networks.unet import (
    build_compact_unet,
    build_mixing_unet,
    build_reference_unet,
    build_residual_unet,
)
from satzoo.models.translator import DEFAULT_DOMAINS, LOSS_BORDER, PairedTranslator
from satzoo.ops.bands import expand_to_channels
from satzoo.ops.image import crop_border
from satzoo.optimizers.muon import Muon
from satzoo.utils.band_names import WAVELENGTHS_NM
from satzoo.utils.errors import InputError
from satzoo.utils.feature_kinds import FeatureKind

# The other losses suppress detail. These gains per octave restore its power to that of the training images.
TEXTURE_GAINS = (1.1, 1.6, 1.9, 1.6)
UNNAMED_BAND_HAZE = 0.1

Quantile = Annotated[float, Field(gt=0, lt=1)]


class Pix2PixVariant(NamedTuple):
    """The properties of one value of `architecture`.

    Attributes:
        build_generator: Builds the U-Net.
        decode_output: Converts its output to the normalized image and, if it has one, its color branch.
        discriminator_normalization: The normalization in the PatchGAN.
        margin_stride_count: The minimum inference margin, in multiples of `2 ** levels`.
        uses_muon: Whether the default optimizer is Muon instead of Adam.
        brightness_invariance: The fraction of the color branch's loss that ignores a crop's mean brightness.
            The source does not determine where shadows fall, and shaded snow is still snow.
    """

    build_generator: Callable[..., keras.Model]
    decode_output: Callable[[Tensor, Standardiser], list[Tensor]] = lambda output, _: [output]
    discriminator_normalization: Literal["none", "batch"] = "none"
    margin_stride_count: int = 0
    uses_muon: bool = False
    brightness_invariance: float = 0.0


def _decode_mixing_output(output: Tensor, normalizer: Standardiser) -> list[Tensor]:
    return [normalizer.apply_correlation(branch) for branch in ops.split(output, 2, axis=-1)]


def _decode_compact_output(output: Tensor, normalizer: Standardiser) -> list[Tensor]:
    color, detail = ops.split(output, 2, axis=-1)
    return [ops.stop_gradient(color) + normalizer.apply_correlation(detail), color]


VARIANTS = {
    "mixing": Pix2PixVariant(
        build_mixing_unet,
        _decode_mixing_output,
        margin_stride_count=4,
        uses_muon=True,
        brightness_invariance=0.8,
    ),
    "residual": Pix2PixVariant(build_residual_unet, margin_stride_count=2),
    "compact": Pix2PixVariant(build_compact_unet, _decode_compact_output),
    "reference": Pix2PixVariant(build_reference_unet, discriminator_normalization="batch"),
}
CUSTOM_VARIANT = VARIANTS["reference"]._replace(discriminator_normalization="none")


@keras.saving.register_keras_serializable("satzoo")
class Pix2Pix(PairedTranslator):
    """A U-Net generator that is trained against a conditional PatchGAN, with L1 and texture losses.

    Fit it on `(source, target)` batches of aligned images, [batch, height, width, bands]. It predicts
    the target from a source of any size. The defaults suit a CPU and a few scenes, and the recipe
    `pix2pix_alps_paper` has the settings of the paper.

    Args:
        bands: The source bands: a count, or a list of names. `"vv:dB"` gives a band a unit other than
            reflectance, and `{"name": "cover", "classes": [0, 1, 2]}` makes it a class map.
        target_bands: The bands to predict, in the same form. The default is `bands`.
        features: Makes it a removal model, whose source is a feature image of this kind: `"canny"`,
            `"segmentation"`, `"plain_canny"` or `"plain_segmentation"`.
        generator: A Keras network that replaces the U-Net. It maps the standardized source to the
            standardized target, or to one logit per class.
        discriminator: A Keras network that replaces the PatchGAN. It maps the source and the target,
            concatenated or as two inputs, to logits.
        halo: The receptive field radius of `generator` in pixels, if it cannot be derived from the layers.
        stride: The total downsampling factor of `generator`, if it cannot be derived.
        architecture: The generator. `"mixing"` outputs convex combinations of learned colors, `"compact"` has
            unbounded colors and a larger receptive field, and `"reference"` is the U-Net of the paper.
            `"residual"` changes the source's own bands. It is trained for longer against an augmented
            discriminator, needs no texture loss, and can learn from unpaired scenes too.
        width: The channel count of the U-Net's first level.
        levels: The number of times that the U-Net halves the resolution.
        discriminator_filters: The filter counts of the PatchGAN's hidden layers.
        l1_weight: The weight of the L1 loss or, if the target is a class map, of the cross-entropy.
        quantile: The quantile of the plausible target values that the L1 loss estimates. Higher values are
            brighter where the target is uncertain. A pair gives one value per domain, when it is the target.
        texture_weight: The weight of the losses on the power and correlation of high-frequency detail.
        structure_weight: The weight of a loss that preserves the edges of the source.
        jitter: The standard deviation of random changes to the brightness, tint and haze of training sources.
        margin: The minimum mirror padding in inference, in pixels.
        learning_rate: The learning rate of both optimizers.
        averaging: The decay of the moving average of the generator's weights, which makes the predictions.
            With 0, the latest weights do.
        precision: The dtype policy of the inner layers: `"auto"`, `"float32"` or `"mixed_bfloat16"`.
        domains: The names of the two domains. By default they come from the first `satzoo.data` pipeline.
        reverse: Whether the source is the second of `domains`.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> tiles = satzoo.data.paired_tiles("scenes/summer", "scenes/winter", size=64)
        >>> model = satzoo.models.Pix2Pix(bands=4)
        >>> model.compile(metrics=["mse"])
        >>> history = model.fit(tiles, epochs=5, steps_per_epoch=100)
        >>> winter = model.predict(tiles, steps=1)
    """

    loss_names = ("loss", "mae", "texture", "adversarial", "discriminator")

    def __init__(
        self,
        bands: BandList = 4,
        *,
        target_bands: BandList | None = None,
        features: FeatureKind | None = None,
        generator: keras.Model | None = None,
        discriminator: keras.Model | None = None,
        halo: int | None = None,
        stride: int | None = None,
        architecture: Literal["mixing", "residual", "compact", "reference"] = "mixing",
        width: Width = 16,
        levels: Annotated[int, Field(gt=0, le=10)] = 2,
        discriminator_filters: FilterCounts = (24, 48, 32),
        l1_weight: NonNegativeFloat = 60.0,
        quantile: Quantile | tuple[Quantile, Quantile] = 0.5,
        texture_weight: NonNegativeFloat = 18.0,
        structure_weight: NonNegativeFloat = 0.0,
        jitter: NonNegativeFloat = 0.0,
        margin: Annotated[int, Field(ge=0, le=256)] = 0,
        learning_rate: PositiveFloat = 4e-3,
        averaging: Decay = 0.99,
        precision: Precision = "auto",
        domains: Sequence[str] = DEFAULT_DOMAINS,
        reverse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            bands, domains, reverse, learning_rate, precision, target_bands=target_bands, **kwargs
        )
        if self.is_residual and (
            features or not self.band_mapping.preserves_bands or discriminator is not None
        ):
            raise InputError(
                'architecture="residual" requires the same reflectance bands on both sides, and neither '
                "`features` nor `discriminator`."
            )
        self.l1_weight, self.texture_weight, self.jitter = l1_weight, texture_weight, jitter
        self.architecture, self.structure_weight = architecture, structure_weight
        self.has_custom_generator = generator is not None
        self.quantile = quantile[0 if reverse else 1] if isinstance(quantile, Sequence) else quantile
        self.generator = self.create_generator(
            partial(self.variant.build_generator, *self.network_channel_counts, width, levels),
            generator,
            averaging,
            max(margin, self.variant.margin_stride_count * 2**levels),
            halo,
            stride,
        )
        if self.is_residual:
            self.discriminator = AugmentedDiscriminator(
                self.band_count, discriminator_filters, self.inner_dtype_policy
            )
        elif discriminator is None:
            factory = ConvBlockFactory(self.inner_dtype_policy, self.variant.discriminator_normalization)
            self.discriminator = build_patch_gan(
                sum(self.network_channel_counts), discriminator_filters, factory
            )
        else:
            (network,) = replicate_network(discriminator, "discriminator", 1)
            self.discriminator = CustomDiscriminator(network, self.network_channel_counts)

    @property
    def variant(self) -> Pix2PixVariant:
        """The properties of `architecture`, or those for a user's generator."""
        return CUSTOM_VARIANT if self.has_custom_generator else VARIANTS[self.architecture]

    def create_default_optimizer(self) -> keras.Optimizer:
        if self.variant.uses_muon:
            return Muon(self.learning_rate, beta_1=0.8, beta_2=0.99)
        return super().create_default_optimizer()

    def generate_output(self, images: Tensor) -> Tensor:
        return self._generate_images(images, training=False)[0]

    def encode_source(self, images: Tensor) -> Tensor:
        """With `architecture="residual"`, the normalizer takes the logarithm."""
        return images if self.is_residual else self._encode_log_source(images)

    def _encode_log_source(self, images: Tensor) -> Tensor:
        """Take the soft logarithm of reflectance and backscatter, which makes illumination additive."""
        encoded, bands = super().encode_source(images), self.band_mapping.source
        is_linear = [band.is_reflectance or band.unit == LINEAR_BACKSCATTER for band in bands]
        logarithm = apply_soft_log(encoded)
        return (
            logarithm
            if all(is_linear)
            else ops.where(expand_to_channels(is_linear, bands), logarithm, encoded)
        )

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Any, ...]:
        """Return the augmented source, the normalized target, the original source, and the row labels."""
        source = ops.cast(batch[0], "float32")
        augmented = self.jitter_source(source) if training and self.jitter else source
        _, target = super().preprocess_batch((augmented, batch[1]), training)
        return augmented, target, source, self.get_row_labels(batch)

    def compute_losses(self, batch: Sequence[Any], training: bool) -> tuple[TensorDict, Predictions]:
        """Evaluation omits the adversarial loss, which depends as much on the discriminator."""
        *images, labels = batch
        border = LOSS_BORDER if training else 0
        outputs = [crop_border(output, border) for output in self._generate_images(images[0], training)]
        source, target, original_source = (crop_border(image, border) for image in images)
        expected = target
        if labels.is_aligned is not None:  # An unpaired row has no reconstruction error.
            expected = ops.where(labels.is_aligned > 0, target, ops.stop_gradient(outputs[0]))
        losses = self.compute_reconstruction_losses(outputs, expected)
        if training:
            generated = self.activate_output(outputs[0])
            losses |= self._compute_adversarial_losses(source, generated, target, labels.group_index)
            losses["loss"] += losses["adversarial"]
            if self.structure_weight:
                structure_loss = compute_structure_loss(generated, self._encode_log_source(original_source))
                losses["loss"] += self.structure_weight * structure_loss
            losses = self.add_regularization_losses(losses)
        return losses, self.get_predictions(target, outputs[0])

    def _compute_adversarial_losses(
        self, source: Tensor, generated: Tensor, target: Tensor, group_indices: Tensor | None
    ) -> TensorDict:
        normalizer = self.normalizers[1]
        if isinstance(self.discriminator, AugmentedDiscriminator):
            return self.discriminator.compute_losses(generated, target, group_indices, normalizer)
        whitened_source = self._whiten_source(source)
        generated_logits, real_logits = (
            self.discriminator(
                ops.concatenate([whitened_source, normalizer.whiten(images)], -1), training=True
            )
            for images in (generated, target)
        )
        return compute_gan_losses(generated_logits, real_logits)

    def compute_reconstruction_losses(self, outputs: list[Tensor], target: Tensor) -> TensorDict:
        """Compare the normalized image and its optional color branch with the normalized `target`."""
        if self.predicts_classes:
            return self.compute_class_losses(outputs, target, self.l1_weight)
        real, *generated = map(self.normalizers[1].denormalize, [target, *outputs])

        def compute_error(images: Tensor) -> Tensor:
            error = outputs[0] - target if self.is_residual else self.normalize_error(images - real)
            return compute_quantile_loss(error, self.quantile)

        errors = [*map(compute_error, generated)]
        if self.band_mapping.preserves_bands and (invariance := self.variant.brightness_invariance):
            errors[1] += invariance * (compute_error(_match_brightness(generated[1], real)) - errors[1])
        losses = {"mae": compute_l1_loss(generated[0] - real), "loss": self.l1_weight * sum(errors)}
        if self.texture_weight:
            losses["texture"] = (
                compute_texture_loss(outputs[0], target, gains=TEXTURE_GAINS)
                + compute_autocorrelation_loss(outputs[0], target)
                + compute_local_power_loss(outputs[0], target)
            )
            losses["loss"] += self.texture_weight * losses["texture"]
        return losses

    def jitter_source(self, source: Tensor) -> Tensor:
        """Randomize the brightness, tint and haze of reflectance, seeded by the optimizer's step count."""
        shape = ops.shape(distribute.all_gather(source))[0], 1, 1, self.input_channel_count + 2
        noise = primitives.draw_step_normal(shape, self.optimizer.iterations, self.jitter)
        noise = distribute.get_local_shard(noise, source)
        brightness, haze, tint = noise[..., :1], noise[..., 1:2], noise[..., 2:]
        jittered = source * ops.exp(2 * brightness + tint) + haze * self._get_haze_spectrum()
        is_reflectance = np.array([band.is_reflectance for band in self.band_mapping.source])
        return jittered if is_reflectance.all() else ops.where(is_reflectance, jittered, source)

    def _get_haze_spectrum(self) -> np.ndarray:
        """Scattering is strongest in blue, and is the main difference between L1C and L2A products."""
        names = [None] * self.input_channel_count if self.features else self.band_names
        spectrum = [
            (WAVELENGTHS_NM["blue"] / WAVELENGTHS_NM[name]) ** 3
            if name in WAVELENGTHS_NM
            else UNNAMED_BAND_HAZE
            for name in names
        ]
        return np.array(spectrum, np.float32)

    def _whiten_source(self, source: Tensor) -> Tensor:
        return self.normalizers[0].whiten(self.normalizers[0](self.encode_source(source)))

    def _generate_images(self, source: Tensor, training: bool) -> list[Tensor]:
        if self.is_residual:
            return [self.apply_residual_generator(self.generator, source, 1, training)]
        output = self.generator(self._whiten_source(source), training=training)
        return self.variant.decode_output(output, self.normalizers[1])


def _match_brightness(images: Tensor, reference: Tensor) -> Tensor:
    """Scale each image to the mean reflectance of its reference."""
    brightness, target_brightness = (
        ops.maximum(ops.mean(batch, (1, 2, 3), keepdims=True), 0.02) for batch in (images, reference)
    )
    return images * (target_brightness / brightness)
