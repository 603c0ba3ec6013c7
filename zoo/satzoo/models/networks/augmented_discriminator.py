"""A discriminator for few scenes, with adaptive augmentation (Karras et al. 2020)."""

from collections.abc import Sequence

import keras
from keras import ops

from satzoo.backend import Tensor, distribute
from satzoo.layers.fixed_filters import DetailAmplification
from satzoo.layers.normalization import Standardiser
from satzoo.losses.adversarial import compute_gan_losses
from satzoo.models.networks.blocks import ConvBlockFactory
from satzoo.models.networks.patch_gan import build_patch_gan
from satzoo.utils.types import MAX_GROUP_COUNT

TARGET_LOSS = 0.55  # A discriminator that guesses has a loss of 0.69.
STRENGTH_STEP = 0.002
# The standard deviations of the augmentations at full strength. The first two are in normalized units.
BRIGHTNESS_STD, TINT_STD, LOG_CONTRAST_STD, NOISE_STD = 0.6, 0.08, 0.25, 0.05


class AugmentedDiscriminator(keras.layers.Layer):
    """A PatchGAN that sees real and generated images only through differentiable random augmentation.

    It cannot memorize the colors of its scenes, and the augmentation becomes stronger while it is winning.
    It has one output per group of scenes, such as a processing level, so that each image is compared with
    real images of its own group.

    Args:
        band_count: The channel count of the images.
        filter_counts: The filter counts of the hidden layers.
        dtype: Their dtype policy.
    """

    def __init__(self, band_count: int, filter_counts: Sequence[int], dtype: str) -> None:
        super().__init__(dtype="float32")
        self.amplification = DetailAmplification()
        self.network = build_patch_gan(
            2 * band_count, filter_counts, ConvBlockFactory(dtype), MAX_GROUP_COUNT
        )
        self.strength = self.add_weight((), "zeros", trainable=False)
        self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    def compute_losses(
        self, generated: Tensor, real: Tensor, group_indices: Tensor | None, normalizer: Standardiser
    ) -> dict[str, Tensor]:
        """Return the `adversarial` and `discriminator` losses, and adapt the augmentation to the latter.

        Args:
            generated: The generated images, normalized by `normalizer`.
            real: The real images, normalized likewise.
            group_indices: The group of each row of both, as [batch, 1, 1, 1]. With None, all are in group 0.
            normalizer: The statistics of the real images.
        """
        generated_logits, real_logits = (
            self._compute_logits(normalizer.whiten(self._augment_images(images)), group_indices)
            for images in (generated, real)
        )
        losses = compute_gan_losses(generated_logits, real_logits)
        mean_loss = ops.mean(distribute.all_gather(ops.stop_gradient(losses["discriminator"])[None]))
        strength = self.strength.value + STRENGTH_STEP * ops.sign(TARGET_LOSS - mean_loss)
        self.strength.assign(ops.clip(strength, 0.0, 1.0))
        return losses

    def _compute_logits(self, whitened: Tensor, group_indices: Tensor | None) -> Tensor:
        logits = self.network(self.amplification(whitened), training=True)
        if group_indices is None:
            return logits[..., :1]
        return ops.sum(logits * ops.one_hot(ops.cast(group_indices[..., 0], "int32"), MAX_GROUP_COUNT), -1)

    def _augment_images(self, images: Tensor) -> Tensor:
        batch_size, height, width, band_count = ops.shape(images)
        strength = ops.stop_gradient(self.strength.value)

        def draw_noise(std: float, *shape: int) -> Tensor:
            return strength * keras.random.normal((batch_size, *shape), 0, std, seed=self.seed_generator)

        mean = ops.mean(images, (1, 2), keepdims=True)
        shift = draw_noise(BRIGHTNESS_STD, 1, 1, 1) + draw_noise(TINT_STD, 1, 1, band_count)
        contrast = ops.exp(draw_noise(LOG_CONTRAST_STD, 1, 1, 1))
        return mean + shift + contrast * (images - mean) + draw_noise(NOISE_STD, height, width, 1)
