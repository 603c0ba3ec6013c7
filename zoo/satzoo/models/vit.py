"""A vision transformer (Dosovitskiy et al. 2021) with an image decoder, trained for inpainting."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops
from pydantic import NonNegativeFloat, PositiveFloat

from satzoo.backend import Tensor
from satzoo.backend.precision import Precision
from satzoo.layers.transformer import Block, build_dense, build_layer_norm, create_window_attention
from satzoo.losses.adversarial import compute_least_squares_loss
from satzoo.losses.regression import compute_weighted_mean
from satzoo.losses.texture import compute_border_loss, compute_texture_loss
from satzoo.models.base import GAN_LOSS_BY_OPTIMIZER, Bands, Depth, Predictions, TensorDict, Width
from satzoo.models.inpainter import Inpainter, draw_random_masks, pad_training_images
from satzoo.models.networks.blocks import ConvBlockFactory
from satzoo.models.networks.heads import build_image_head
from satzoo.models.networks.patch_gan import build_patch_gan
from satzoo.ops.elementwise import apply_soft_sqrt
from satzoo.ops.image import (
    apply_box_filter,
    crop_like,
    downsample,
    fill_holes,
    flatten_pixels,
    pad_symmetric,
    resize_like,
)
from satzoo.ops.local_statistics import LocalStatistics, apply_pixel_matrices, compute_local_statistics
from satzoo.ops.random import draw_samples, hash_pixels
from satzoo.optimizers.adam import FusedAdam
from satzoo.utils.errors import InputError

NOISE_CHANNEL_COUNT = 3
MASK_RADIUS_RANGE = (0.2, 0.55)  # The largest masks leave only the corners of a crop unmasked.
FEATURE_STRIDE, FEATURE_COUNT = 4, 32  # of the feature map that the transformer passes to the decoder
DISCRIMINATOR_FILTER_COUNTS = (24, 48, 48, 32)


@keras.saving.register_keras_serializable("satzoo")
class ViTInpainter(Inpainter):
    """A shifted-window transformer that adds structure and texture to a smooth interpolation of the mask.

    Fit it on batches of reflectance, [batch, height, width, bands], in which it draws random masks. It
    predicts from a dict with `image`, `mask` ([batch, height, width, 1], non-zero at the pixels to replace)
    and `seed` (one int32 per image, which determines the texture). Unmasked pixels are returned unchanged.

    Args:
        bands: The band count, or a list of band names.
        patch: The patch size in pixels, a multiple of 4.
        window: The attention window size in pixels, a multiple of `patch`. Every second layer shifts the
            windows by half of it.
        layers: The number of transformer blocks.
        heads: The number of attention heads.
        width: The token width, a multiple of `heads`.
        l1_weight: The weight of the L1 loss.
        texture_weight: The weight of the texture loss. The loss on the mask's boundary has half of it.
        learning_rate: The learning rate of both optimizers.
        precision: The dtype policy of the convolutional layers: `"auto"`, `"float32"` or `"mixed_bfloat16"`.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> model = satzoo.models.ViTInpainter(bands=4)
        >>> model.compile()
        >>> history = model.fit(satzoo.data.single_tiles("scenes", size=64), steps_per_epoch=500)
        >>> spliced = model.predict({"image": images, "mask": masks, "seed": np.arange(len(images))})
    """

    loss_names = ("loss", "l1", "texture", "border", "adversarial", "discriminator")
    loss_by_optimizer = GAN_LOSS_BY_OPTIMIZER

    def __init__(
        self,
        bands: Bands = 4,
        *,
        patch: Width = 8,
        window: Width = 32,
        layers: Depth = 4,
        heads: Depth = 4,
        width: Width = 64,
        l1_weight: NonNegativeFloat = 3.0,
        texture_weight: NonNegativeFloat = 3.0,
        learning_rate: PositiveFloat = 1e-3,
        precision: Precision = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, precision, **kwargs)
        if patch % FEATURE_STRIDE or window % patch or width % heads:
            raise InputError(
                f"`patch` must be a multiple of {FEATURE_STRIDE}, `window` of `patch`, and `width` of "
                f"`heads`. Received: patch={patch}, window={window}, width={width}, heads={heads}."
            )
        self.patch_size, self.window_size, self.head_count = patch, window, heads
        self.learning_rate = learning_rate
        self.weight_by_loss = {"l1": l1_weight, "texture": texture_weight, "border": texture_weight / 2}
        input_channel_count, dtype = self.band_count + 1 + NOISE_CHANNEL_COUNT, self.inner_dtype_policy
        self.patch_projection = build_dense((patch // 2) ** 2 * input_channel_count, width)
        # The projection of the local statistics. `.keras` files store its weights under this name.
        self.describe = build_dense(3 * self.band_count, width)
        self.position_embeddings = self.add_weight((layers, (window // patch) ** 2, width), "random_normal")
        self.blocks = [Block(width, expansion=2) for _ in range(layers)]
        self.final_norm = build_layer_norm(width)
        self.output_projection = build_dense(width, (patch // FEATURE_STRIDE) ** 2 * FEATURE_COUNT)
        self.head = build_image_head(
            FEATURE_COUNT, input_channel_count + self.band_count, 2 * self.band_count, dtype
        )
        self.discriminator = build_patch_gan(
            2 * self.band_count + 1, DISCRIMINATOR_FILTER_COUNTS, ConvBlockFactory(dtype)
        )
        self.seed_generator = keras.random.SeedGenerator()

    def create_default_optimizer(self) -> keras.Optimizer:
        return FusedAdam(self.learning_rate, beta_1=0.5, beta_2=0.99)

    def get_variable_groups(self) -> list[list[keras.Variable]]:
        discriminator_variables = self.discriminator.trainable_variables
        excluded_ids = set(map(id, discriminator_variables))
        generator_variables = [
            variable for variable in self.trainable_variables if id(variable) not in excluded_ids
        ]
        return [generator_variables, discriminator_variables]

    def inpaint(self, companded: Tensor, mask: Tensor, seeds: Tensor) -> Tensor:
        padded, mask = (pad_symmetric(images, 0, self.window_size) for images in (companded, mask))
        return crop_like(
            self._generate_images(padded, mask, compute_local_statistics(padded, mask), seeds), companded
        )

    def preprocess_batch(self, batch: Any, training: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Return padded companded images, a random mask and noise seeds. Evaluation uses a fixed seed."""
        real = pad_training_images(super().preprocess_batch(batch, training), self.window_size)
        seed = self.seed_generator if training else 0
        mask = draw_random_masks(real, seed, MASK_RADIUS_RANGE)
        return real, mask, keras.random.randint(ops.shape(real)[:1], 0, 2**31 - 1, seed=seed)

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        """Evaluation omits the losses that depend on the discriminator."""
        real, mask, seeds = batch
        statistics = compute_local_statistics(real, mask)
        generated = ops.where(
            mask > 0, self._generate_images(real * (1 - mask), mask, statistics, seeds), real
        )
        pixel_statistics = statistics.resize_like(real)
        real_features, generated_features = (
            ops.concatenate(_whiten_locally(images, pixel_statistics), -1) for images in (real, generated)
        )
        scale = 10 * ops.mean(statistics.high_frequency_std, (1, 2), keepdims=True)
        losses = {
            "l1": compute_weighted_mean(
                ops.abs(real_features - generated_features)[..., : self.band_count], mask
            ),
            "texture": compute_texture_loss(generated / scale, real / scale, mask),
            "border": compute_border_loss(generated, real, mask),
        }
        losses["loss"] = sum(self.weight_by_loss[name] * loss for name, loss in losses.items())
        if training:
            losses |= self._compute_adversarial_losses(real_features, generated_features, mask)
            losses["loss"] += losses["adversarial"]
        return losses, None

    def _compute_adversarial_losses(self, real: Tensor, generated: Tensor, mask: Tensor) -> TensorDict:
        real_scores, generated_scores = (
            self.discriminator(ops.concatenate([features, mask], -1)) for features in (real, generated)
        )
        weights = resize_like(apply_box_filter(mask, 5), generated_scores)
        adversarial_loss = compute_least_squares_loss(generated_scores, 1, weights)
        real_loss = compute_least_squares_loss(real_scores, 1, weights)
        generated_loss = compute_least_squares_loss(generated_scores, 0, weights)
        return {"adversarial": adversarial_loss, "discriminator": (real_loss + generated_loss) / 2}

    def _generate_images(
        self, companded: Tensor, mask: Tensor, statistics: LocalStatistics, seeds: Tensor
    ) -> Tensor:
        interpolated = fill_holes(companded, 1 - mask, iteration_count=1)
        pixel_statistics = statistics.resize_like(companded)
        noise = draw_samples("normal", hash_pixels(seeds, *ops.shape(companded)[1:3]), NOISE_CHANNEL_COUNT)
        structure, residual = _whiten_locally(interpolated, pixel_statistics)
        inputs = ops.concatenate([structure, mask, noise], -1)
        patches = _space_to_depth(downsample(inputs), self.patch_size // 2)
        tokens = self.patch_projection(flatten_pixels(patches))
        tokens += self.describe(flatten_pixels(resize_like(statistics.to_features(), patches)))
        tokens = flatten_pixels(self._apply_blocks(_reshape_to_grid(tokens, patches)))
        features = _reshape_to_grid(self.output_projection(self.final_norm(tokens)), patches)
        features = _depth_to_space(features, self.patch_size // FEATURE_STRIDE)
        outputs = self.head([features, ops.concatenate([inputs, residual], -1)])
        low_frequencies, high_frequencies = ops.split(outputs, 2, axis=-1)
        whitened = low_frequencies * pixel_statistics.low_frequency_std / 2 + high_frequencies
        return interpolated + apply_pixel_matrices(whitened, pixel_statistics.coloring)

    def _apply_blocks(self, grid: Tensor) -> Tensor:
        """Apply every transformer block to a grid of tokens, [batch, rows, columns, width]."""
        size = self.window_size // self.patch_size
        attention = create_window_attention(size * size, self.head_count)
        for index, block in enumerate(self.blocks):
            shift = index % 2 * (size // 2)
            windows = _space_to_depth(_roll_grid(grid, shift), size)
            windows += ops.reshape(self.position_embeddings[index], (-1,))
            tokens = block.transform_tokens(ops.reshape(windows, (-1, grid.shape[-1])), attention)
            windows = _reshape_to_grid(ops.reshape(tokens, (-1, windows.shape[-1])), windows)
            grid = _roll_grid(_depth_to_space(windows, size), -shift)
        return grid


def _whiten_locally(images: Tensor, statistics: LocalStatistics) -> list[Tensor]:
    """Return an image's structure and its high-frequency residual, both of order one for any land cover."""
    whitened = apply_pixel_matrices(images - statistics.mean, statistics.whitening)
    structure = apply_soft_sqrt(whitened / statistics.low_frequency_std)
    return [structure, apply_soft_sqrt(whitened - apply_box_filter(whitened, 3))]


def _reshape_to_grid(tokens: Tensor, reference: Tensor) -> Tensor:
    return ops.reshape(tokens, (*ops.shape(reference)[:3], tokens.shape[-1]))


def _space_to_depth(grid: Tensor, block_size: int) -> Tensor:
    return ops.space_to_depth(grid, block_size) if block_size > 1 else grid


def _depth_to_space(grid: Tensor, block_size: int) -> Tensor:
    return ops.depth_to_space(grid, block_size) if block_size > 1 else grid


def _roll_grid(grid: Tensor, shift: int) -> Tensor:
    """Roll both spatial axes by `-shift`. `keras.ops.roll` has no TFLite builtin operator."""
    if not shift:
        return grid
    grid = ops.concatenate([grid[:, shift:], grid[:, :shift]], 1)
    return ops.concatenate([grid[:, :, shift:], grid[:, :, :shift]], 2)
