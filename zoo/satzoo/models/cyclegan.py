"""CycleGAN (Zhu et al. 2017): two generators that are trained on unpaired images to invert each other."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple, Self, TypeAlias

import keras
from keras import ops
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat

from satzoo.backend import Tensor
from satzoo.backend.precision import Precision
from satzoo.layers.hue_histogram import HueRanks
from satzoo.layers.image_pool import FakePool
from satzoo.losses.adversarial import compute_least_squares_loss
from satzoo.losses.hue import compute_hue_loss
from satzoo.losses.regression import compute_l1_loss
from satzoo.losses.texture import compute_structure_loss, compute_texture_loss
from satzoo.models.base import Bands, Decay, Depth, FilterCounts, Predictions, TensorDict, Width
from satzoo.models.networks.augmented_discriminator import AugmentedDiscriminator
from satzoo.models.networks.blocks import ConvBlockFactory
from satzoo.models.networks.custom import CustomDiscriminator, replicate_network
from satzoo.models.networks.legacy import build_compact_resnet
from satzoo.models.networks.patch_gan import build_patch_gan
from satzoo.models.networks.resnet import build_reference_resnet, build_slim_resnet
from satzoo.models.networks.unet import build_residual_unet
from satzoo.models.translator import DEFAULT_DOMAINS, LOSS_BORDER, Translator
from satzoo.ops.image import crop_border, downsample
from satzoo.utils.errors import InputError

# The texture loss matches the typical crop, but the most textured crops dominate a scene's power.
TEXTURE_GAINS = (1.08, 1.05, 1.02, 1.05)

NetworkPair: TypeAlias = keras.Model | Sequence[keras.Model]


class CycleGANVariant(NamedTuple):
    """The properties of one value of `architecture`."""

    build_generator: Callable[..., keras.Model]
    discriminator_normalization: Literal["none", "batch"] = "none"
    uses_hue_loss: bool = False


def _build_residual_generator(band_count: int, width: int, block_count: int, dtype: str) -> keras.Model:
    return build_residual_unet(band_count, band_count, width, block_count + 1, dtype)


VARIANTS = {
    "residual": CycleGANVariant(_build_residual_generator),
    "slim": CycleGANVariant(build_slim_resnet, uses_hue_loss=True),
    "regrain": CycleGANVariant(partial(build_compact_resnet, regenerate_residual=True), uses_hue_loss=True),
    "compact": CycleGANVariant(build_compact_resnet),
    "reference": CycleGANVariant(build_reference_resnet, "batch"),
}


@keras.saving.register_keras_serializable("satzoo")
class CycleGAN(Translator):
    """Two residual generators and two PatchGANs, with least-squares, cycle and identity losses.

    Fit it on `(first, second)` batches of unpaired reflectance, [batch, height, width, bands]. It translates
    images of any size from the first domain to the second, and `reversed()` translates the other way. The
    defaults suit a CPU and a few scenes.

    Args:
        bands: The band count, or a list of band names.
        generator: A Keras network from standardized images to standardized images, which is copied for the
            opposite direction. A pair gives the network to the second domain, then that to the first.
        discriminator: A Keras network from standardized images to scores, which is copied for the second
            domain. A pair gives the network of each domain.
        halo: The receptive field radius of `generator` in pixels, if it cannot be derived from the layers.
        stride: The total downsampling factor of `generator`, if it cannot be derived.
        architecture: The generators. `"slim"` regenerates the highest frequencies, `"regrain"` is a larger
            version of it, `"compact"` copies them, and `"reference"` is the network of the paper.
            `"residual"` is trained for longer against augmented discriminators, and needs no texture loss.
        width: The channel count of a generator's first layer.
        residual_blocks: The number of residual blocks per generator.
        discriminator_filters: The filter counts of each PatchGAN's hidden layers.
        adversarial_weight: The weight of the adversarial loss.
        cycle_weight: The weight of the cycle consistency loss.
        identity_weight: The weight of the identity loss.
        structure_weight: The weight of a loss that preserves the edges of the source.
        texture_weight: The weight of a loss on the power and band correlation of high-frequency detail.
        hue_weight: The weight of a loss that matches the histograms of band ratios, such as NDVI. Only
            `"slim"` and `"regrain"` use it.
        jitter: The standard deviation of random changes to the color and contrast of training crops, and to
            the brightness of the discriminators' inputs.
        pool_size: The number of generated images in each discriminator's replay buffer.
        pool_side: The maximum height and width of those images, in pixels.
        learning_rate: The learning rate of both optimizers.
        averaging: The decay of the moving average of the generators' weights, which makes the predictions.
            With 0, the latest weights do.
        precision: The dtype policy of the inner layers: `"auto"`, `"float32"` or `"mixed_bfloat16"`.
        domains: The names of the two domains. By default they come from the first `satzoo.data` pipeline.
        reverse: Whether to translate from the second domain to the first.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> tiles = satzoo.data.unpaired_tiles("scenes/vegetation", "scenes/barren", size=64)
        >>> model = satzoo.models.CycleGAN(bands=4)
        >>> model.compile()
        >>> history = model.fit(tiles, epochs=5, steps_per_epoch=100)
        >>> barren = model.predict(tiles, steps=1)
        >>> vegetation = model.reversed().predict(barren)
    """

    data_kind = "unpaired"
    loss_names = ("loss", "cycle", "identity", "structure", "texture", "adversarial", "discriminator")

    def __init__(
        self,
        bands: Bands = 4,
        *,
        generator: NetworkPair | None = None,
        discriminator: NetworkPair | None = None,
        halo: int | None = None,
        stride: int | None = None,
        architecture: Literal["slim", "residual", "regrain", "compact", "reference"] = "slim",
        width: Width = 16,
        residual_blocks: Depth = 1,
        discriminator_filters: FilterCounts = (24, 48, 32),
        adversarial_weight: NonNegativeFloat = 1.5,
        cycle_weight: NonNegativeFloat = 3.0,
        identity_weight: NonNegativeFloat = 0.3,
        structure_weight: NonNegativeFloat = 2.0,
        texture_weight: NonNegativeFloat = 8.0,
        hue_weight: NonNegativeFloat = 20.0,
        jitter: NonNegativeFloat = 0.3,
        pool_size: NonNegativeInt = 50,
        pool_side: Width = 64,
        learning_rate: PositiveFloat = 1e-3,
        averaging: Decay = 0.998,
        precision: Precision = "auto",
        domains: Sequence[str] = DEFAULT_DOMAINS,
        reverse: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, domains, reverse, learning_rate, precision, **kwargs)
        self.jitter, self.seed_generator = jitter, keras.random.SeedGenerator()
        self.weight_by_loss = {
            "adversarial": adversarial_weight,
            "cycle": cycle_weight,
            "identity": identity_weight,
            "structure": structure_weight,
            "texture": texture_weight,
            "hue": hue_weight,
        }
        variant, dtype = VARIANTS[architecture], self.inner_dtype_policy
        build_network = partial(variant.build_generator, self.band_count, width, residual_blocks)
        factory = ConvBlockFactory(dtype, variant.discriminator_normalization)
        # Each list is indexed by domain. A generator's index is that of its output domain.
        self.generators: list[keras.Layer] = [
            self.create_generator(build_network, network, averaging, halo=halo, stride=stride)
            for network in reversed(_expand_network_pair(generator, "generator"))
        ]
        build_discriminator = (
            partial(AugmentedDiscriminator, self.band_count, discriminator_filters, dtype)
            if self.is_residual
            else partial(build_patch_gan, self.band_count, discriminator_filters, factory)
        )
        self.discriminators: list[keras.Layer] = [
            build_discriminator() if network is None else CustomDiscriminator(network, [self.band_count])
            for network in _expand_network_pair(discriminator, "discriminator")
        ]
        self.pools = [
            FakePool(pool_size, pool_side, self.band_count)
            for network in self.discriminators
            if not isinstance(network, AugmentedDiscriminator)
        ]
        self.hues = [
            HueRanks(self.band_count) for _ in domains if variant.uses_hue_loss and self.band_count > 1
        ]

    def call(self, images: Tensor) -> Tensor:
        source, target = (1, 0) if self.reverse else (0, 1)
        if self.is_residual:
            generated = self.apply_residual_generator(self.generators[target], images, target, training=False)
        else:
            generated = self.generators[target](self.normalizers[source](images), training=False)
        return self.normalizers[target].denormalize(generated)

    def get_variable_groups(self) -> list[list[keras.Variable]]:
        return [
            [variable for network in networks for variable in network.trainable_variables]
            for networks in (self.generators, self.discriminators)
        ]

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Tensor, ...]:
        if training:
            for histogram, images in zip(self.hues, batch, strict=False):
                histogram.update_statistics(ops.cast(images, "float32"))
        return *super().preprocess_batch(batch, training), self.get_row_labels(batch).group_index

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        """Sum each loss over both directions, as in equations 4 to 8 of the paper.

        Evaluation omits the losses that depend on the discriminators.
        """
        directions = []
        for source, target in ((0, 1), (1, 0)):
            images = self._jitter_color(batch[source], source) if training and self.jitter else batch[source]
            generated, losses = self._compute_cycle_losses(images, batch[target], target, training)
            if training:
                losses |= self._compute_adversarial_losses(generated, batch[target], target, batch[2])
            directions.append(losses)
        totals = {name: directions[0][name] + directions[1][name] for name in directions[0]}
        loss = sum(weight * totals[name] for name, weight in self.weight_by_loss.items() if name in totals)
        losses = {"loss": loss} | {name: totals[name] for name in self.loss_names if name in totals}
        return self.add_regularization_losses(losses) if training else losses, None

    def update_averages(self) -> None:
        for generator in self.generators:
            generator.update_average(self.optimizer.iterations)

    def _translate_normalized(self, domain: int, training: bool, images: Tensor) -> Tensor:
        if not self.is_residual:
            return self.generators[domain](images, training=training)
        reflectance = self.normalizers[1 - domain].denormalize(images)
        return self.apply_residual_generator(self.generators[domain], reflectance, domain, training)

    def _compute_cycle_losses(
        self, source: Tensor, real: Tensor, domain: int, training: bool
    ) -> tuple[Tensor, TensorDict]:
        """Translate `source` to `domain`. Return the result, and the losses that need no discriminator."""
        forward, backward = (
            partial(self._translate_normalized, index, training) for index in (domain, 1 - domain)
        )
        source_normalizer, target_normalizer = self.normalizers[1 - domain], self.normalizers[domain]
        generated = forward(source)
        losses = {"cycle": compute_l1_loss(crop_border(backward(generated) - source, LOSS_BORDER))}
        if self.weight_by_loss["identity"]:
            identity = forward(source_normalizer(target_normalizer.denormalize(real)))
            losses["identity"] = compute_l1_loss(crop_border(identity - real, LOSS_BORDER))
        source, real, cropped = (crop_border(images, LOSS_BORDER) for images in (source, real, generated))
        if self.weight_by_loss["structure"]:
            pair = cropped * target_normalizer.std.value, source * source_normalizer.std.value
            # The coarse term penalizes new land cover boundaries where the source has none.
            losses["structure"] = compute_structure_loss(*pair) + compute_structure_loss(
                *(downsample(images, 4) for images in pair)
            )
        if self.weight_by_loss["texture"]:
            losses["texture"] = compute_texture_loss(cropped, real, gains=TEXTURE_GAINS)
        if self.hues:
            pair = target_normalizer.denormalize(cropped), source_normalizer.denormalize(source)
            losses["hue"] = compute_hue_loss(*pair, self.hues[domain], self.hues[1 - domain])
        return generated, losses

    def _compute_adversarial_losses(
        self, generated: Tensor, real: Tensor, domain: int, group_indices: Tensor | None
    ) -> TensorDict:
        generated, real = (crop_border(images, LOSS_BORDER) for images in (generated, real))
        if isinstance(network := self.discriminators[domain], AugmentedDiscriminator):
            return network.compute_losses(generated, real, group_indices, self.normalizers[domain])
        discriminator, pool = partial(network, training=True), self.pools[domain]
        generated, real = (self._jitter_brightness(images, domain) for images in (generated, real))
        size = pool.image_size
        replayed = pool.exchange_images(ops.stop_gradient(generated[:, :size, :size]))
        real_loss = compute_least_squares_loss(discriminator(real[:, :size, :size]), 1)
        replayed_loss = compute_least_squares_loss(discriminator(replayed), 0)
        return {
            "adversarial": compute_least_squares_loss(discriminator(generated), 1),
            "discriminator": (real_loss + replayed_loss) / 2,
        }

    def _jitter_color(self, images: Tensor, domain: int) -> Tensor:
        """Randomize the mean color, the contrast and the mixing of bands of each image."""
        band_count, normalizer = self.band_count, self.normalizers[domain]
        draw_noise = partial(self._draw_noise, images)
        mean = ops.mean(images, axis=(1, 2), keepdims=True)
        contrast = ops.exp(1.5 * draw_noise(1, 1))
        mixing = contrast * (ops.eye(band_count) + draw_noise(band_count, band_count) / band_count**0.5 / 2)
        detail = ops.einsum("nhwb,nbc->nhwc", images - mean, mixing)
        gain = ops.exp(0.7 * draw_noise(1, 1, 1) + 0.4 * draw_noise(1, 1, band_count))
        return detail + normalizer(normalizer.denormalize(mean) * gain)

    def _jitter_brightness(self, images: Tensor, domain: int) -> Tensor:
        """Randomize the brightness, so that a discriminator cannot memorize that of its few scenes."""
        normalizer = self.normalizers[domain]
        return normalizer(normalizer.denormalize(images) * ops.exp(self._draw_noise(images, 1, 1, 1)))

    def _draw_noise(self, images: Tensor, *shape: int) -> Tensor:
        return keras.random.normal((ops.shape(images)[0], *shape), 0, self.jitter, seed=self.seed_generator)

    def reversed(self) -> Self:
        """Create a copy that translates in the opposite direction.

        Returns:
            An uncompiled model with the same weights.

        Example:
            >>> barren_to_vegetation = satzoo.load("vegetation_to_barren").reversed()
        """
        return self.copy(reverse=not self.reverse)

    def copy(self, **changes: Any) -> Self:
        model = super().copy(**changes)
        for pool in model.pools:  # The replay buffers are training state, like that of the optimizers.
            pool.image_count.assign(0)
        return model

    def get_serving_inputs(self, batch: Any) -> TensorDict:
        """A batch is in the order of `domains`, so with `reverse` the source is its second element."""
        return super().get_serving_inputs(
            batch[1::-1] if self.reverse and isinstance(batch, tuple) else batch
        )

    def get_export_models(self) -> dict[str, Self]:
        first, second = self.domains
        return {
            f"_{first}_to_{second}": self.copy(reverse=False),
            f"_{second}_to_{first}": self.copy(reverse=True),
        }


def _expand_network_pair(networks: NetworkPair | None, argument_name: str) -> Sequence[keras.Model | None]:
    """Return two networks with separate weights, or None twice for the built-in ones."""
    if networks is None:
        return None, None
    if not isinstance(networks, Sequence):
        return replicate_network(networks, argument_name, 2)
    if len(networks) != 2 or networks[0] is networks[1]:
        raise InputError(f"`{argument_name}` must be one Keras model, or a pair of two different ones.")
    return [replicate_network(network, argument_name, 1)[0] for network in networks]
