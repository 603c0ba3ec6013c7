"""pix2pixHD (Wang et al. 2018): a coarse-to-fine generator with discriminators at three scales."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, Literal

import keras
from keras import ops
from pydantic import Field, NonNegativeFloat, PositiveFloat

from satzoo.backend import Tensor
from satzoo.backend.precision import Precision
from satzoo.bands import BandList
from satzoo.losses.adversarial import compute_feature_matching_loss, compute_least_squares_loss
from satzoo.losses.regression import compute_l1_loss
from satzoo.models.base import Decay, Depth, FilterCounts, Predictions, TensorDict, Width
from satzoo.models.networks.blocks import ConvBlockFactory
from satzoo.models.networks.coarse_to_fine import build_compact_generator, build_reference_generator
from satzoo.models.networks.custom import CustomDiscriminator, replicate_network
from satzoo.models.networks.patch_gan import SCALE_COUNT, MultiScaleDiscriminator, build_feature_patch_gan
from satzoo.models.translator import DEFAULT_DOMAINS, LOSS_BORDER, PairedTranslator
from satzoo.ops.image import crop_border
from satzoo.utils.feature_kinds import FeatureKind, has_color

RESIDUAL_SCALE = 0.3  # The typical difference between an image and its coarse color, in standard deviations.
GENERATOR_BUILDERS = {"compact": build_compact_generator, "reference": build_reference_generator}


@keras.saving.register_keras_serializable("satzoo")
class Pix2PixHD(PairedTranslator):
    """A global generator and a local enhancer, trained with least-squares, feature matching and L1 losses.

    Fit it on `(source, target)` batches of aligned images, [batch, height, width, bands]. It predicts
    the target from a source of any size. With the defaults it fits one image on a CPU within a minute, and
    the recipe `pix2pixhd_removal_paper` has the settings of the paper.

    Args:
        bands: The source bands: a count, or a list of names. `"vv:dB"` gives a band a unit other than
            reflectance, and `{"name": "cover", "classes": [0, 1, 2]}` makes it a class map.
        target_bands: The bands to predict, in the same form. The default is `bands`.
        features: Makes it a removal model, whose source is a feature image of this kind: `"canny"`,
            `"segmentation"`, `"plain_canny"` or `"plain_segmentation"`.
        generator: A Keras network that replaces the global generator and the local enhancer. It maps the
            standardized source to the standardized target, or to one logit per class.
        discriminator: A Keras network that replaces the PatchGAN, and is copied for each scale. It maps the
            source and the target, concatenated or as two inputs, to scores.
        halo: The receptive field radius of `generator` in pixels, if it cannot be derived from the layers.
        stride: The total downsampling factor of `generator`, if it cannot be derived.
        architecture: The generator: `"compact"` for a CPU, or `"reference"` for that of the paper.
        width: The channel count of the local enhancer.
        levels: The number of times that the global generator halves the resolution.
        global_blocks: The number of residual blocks in the global generator.
        local_blocks: The number of residual blocks in the local enhancer.
        discriminator_filters: The filter counts of each PatchGAN's hidden layers.
        l1_weight: The weight of the L1 loss, which replaces the paper's VGG19 loss. If the target is a class
            map, it is the weight of the cross-entropy.
        matching_weight: The weight of the feature matching loss.
        learning_rate: The learning rate of both optimizers.
        averaging: The decay of the moving average of the generator's weights, which makes the predictions.
            With 0, the latest weights do.
        precision: The dtype policy of the inner layers: `"auto"`, `"float32"` or `"mixed_bfloat16"`.
        domains: The names of the two domains. By default they come from the first `satzoo.data` pipeline.
        reverse: Whether the source is the second of `domains`.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> tiles = satzoo.data.paired_tiles("scenes/summer", "scenes/winter", size=64)
        >>> model = satzoo.models.Pix2PixHD(bands=4)
        >>> model.compile()
        >>> history = model.fit(tiles, epochs=5, steps_per_epoch=100)
        >>> winter = model.predict(tiles, steps=1)
    """

    loss_names = ("loss", "mae", "matching", "adversarial", "discriminator")

    def __init__(
        self,
        bands: BandList = 3,
        *,
        target_bands: BandList | None = None,
        features: FeatureKind | None = None,
        generator: keras.Model | None = None,
        discriminator: keras.Model | None = None,
        halo: int | None = None,
        stride: int | None = None,
        architecture: Literal["compact", "reference"] = "compact",
        width: Width = 16,
        levels: Annotated[int, Field(gt=0, le=6)] = 1,
        global_blocks: Depth = 1,
        local_blocks: Depth = 1,
        discriminator_filters: FilterCounts = (16, 16),
        l1_weight: NonNegativeFloat = 100.0,
        matching_weight: NonNegativeFloat = 10.0,
        learning_rate: PositiveFloat = 3e-3,
        averaging: Decay = 0.98,
        precision: Precision = "auto",
        domains: Sequence[str] = DEFAULT_DOMAINS,
        reverse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(
            bands, domains, reverse, learning_rate, precision, target_bands=target_bands, **kwargs
        )
        self.l1_weight, self.matching_weight = l1_weight, matching_weight
        sizes = *self.network_channel_counts, width, levels, global_blocks, local_blocks
        build_network = partial(GENERATOR_BUILDERS[architecture], *sizes)
        self.generator = self.create_generator(build_network, generator, averaging, halo=halo, stride=stride)
        factory = ConvBlockFactory(
            self.inner_dtype_policy, "batch" if architecture == "reference" else "none"
        )
        if discriminator is None:
            discriminators = [
                build_feature_patch_gan(sum(self.network_channel_counts), discriminator_filters, factory)
                for _ in range(SCALE_COUNT)
            ]
        else:
            discriminators = [
                CustomDiscriminator(network, self.network_channel_counts, returns_features=True)
                for network in replicate_network(discriminator, "discriminator", SCALE_COUNT)
            ]
        self.discriminator = MultiScaleDiscriminator(discriminators)

    def generate_output(self, images: Tensor) -> Tensor:
        return self._generate_images(self.normalizers[0](self.encode_source(images)), training=False)

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        """Evaluation omits the losses that depend on the discriminators."""
        border = LOSS_BORDER if training else 0
        output = crop_border(self._generate_images(batch[0], training), border)
        source, target = (crop_border(images, border) for images in batch)
        if self.predicts_classes:
            losses = self.compute_class_losses([output], target, self.l1_weight)
        else:
            error = (output - target) * self.normalizers[1].std.value
            losses = {
                "mae": compute_l1_loss(error),
                "loss": self.l1_weight * compute_l1_loss(self.normalize_error(error)),
            }
        if training:
            losses |= self.compute_adversarial_losses(source, self.activate_output(output), target)
            losses["loss"] += losses["adversarial"] + self.matching_weight * losses["matching"]
            losses = self.add_regularization_losses(losses)
        return losses, self.get_predictions(target, output)

    def compute_adversarial_losses(self, source: Tensor, generated: Tensor, target: Tensor) -> TensorDict:
        """Return the least-squares losses summed over the scales, and the mean feature matching loss."""
        real_outputs, generated_outputs = (
            self.discriminator(ops.concatenate([source, images], -1), training=True)
            for images in (target, generated)
        )
        losses = dict.fromkeys(("matching", "adversarial", "discriminator"), 0.0)
        for (*real_features, real_scores), (*generated_features, generated_scores) in zip(
            real_outputs, generated_outputs, strict=True
        ):
            losses["matching"] += (
                compute_feature_matching_loss(generated_features, real_features) / SCALE_COUNT
            )
            losses["adversarial"] += compute_least_squares_loss(generated_scores, 1)
            losses["discriminator"] += (
                compute_least_squares_loss(real_scores, 1) + compute_least_squares_loss(generated_scores, 0)
            ) / 2
        return losses

    def _generate_images(self, source: Tensor, training: bool) -> Tensor:
        """If the source contains the coarse color, the generator outputs only the residual."""
        output = self.generator(source, training=training)
        if not (self.features and has_color(self.features)):
            return output
        coarse_color = self.normalizers[0].denormalize(source)[..., -self.band_count :]
        return self.normalizers[1](coarse_color) + RESIDUAL_SCALE * output
