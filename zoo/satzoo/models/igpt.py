"""Image GPT (Chen et al. 2020): a causal transformer that predicts each pixel from the preceding ones."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple

import keras
import numpy as np
from keras import ops
from pydantic import Field, NonNegativeInt, PositiveFloat

from satzoo.backend import Tensor, primitives, wavefront
from satzoo.layers.palette import Palette
from satzoo.layers.transformer import (
    Block,
    build_dense,
    build_layer_norm,
    create_window_attention,
    quick_gelu,
)
from satzoo.models.base import Bands, Depth, Predictions, TensorDict, Width
from satzoo.models.inpainter import Inpainter
from satzoo.ops.elementwise import apply_soft_sqrt, invert_soft_sqrt
from satzoo.ops.image import apply_box_filter, dilate_mask, fill_holes, flatten_pixels
from satzoo.ops.local_statistics import (
    STATISTICS_BLOCK_SIZE,
    LocalStatistics,
    compand_reflectance,
    compute_local_statistics,
)
from satzoo.ops.random import MAX_SAMPLE_COUNT, draw_samples, hash_pixels
from satzoo.optimizers.adam import FusedAdam
from satzoo.utils.errors import InputError


def _get_causal_offsets(radius: int) -> np.ndarray:
    """Return the (row, column) offsets in earlier wavefronts, nearest first: left, above, above left, ..."""
    offsets = [
        (row, column)
        for row in range(-radius, 1)
        for column in range(-radius, radius + 1)
        if column + 2 * row < 0
    ]
    return np.array(sorted(offsets, key=lambda offset: (np.hypot(*offset), offset[1])), np.int32)


ATTENTION_RADIUS = 3
NEIGHBOR_OFFSETS = _get_causal_offsets(ATTENTION_RADIUS)
EMBEDDED_NEIGHBOR_COUNT = 10  # The nearest neighbors form a pixel's input token.
MASKED_LOGIT = -1e9


class LocalBasis(NamedTuple):
    """For each of m pixels, the affine map between companded values and palette coordinates."""

    origin: Tensor  # [m, bands]
    whitening: Tensor  # [m, bands, bands]
    coloring: Tensor  # the inverse of `whitening`

    def encode(self, companded: Tensor) -> Tensor:
        """Convert companded values [m, bands] to palette coordinates."""
        return apply_soft_sqrt(ops.squeeze(ops.expand_dims(companded - self.origin, 1) @ self.whitening, 1))

    def decode(self, coordinates: Tensor) -> Tensor:
        """Compute the inverse of `encode`."""
        return self.origin + ops.squeeze(ops.expand_dims(invert_soft_sqrt(coordinates), 1) @ self.coloring, 1)


# (flat pixel indices, their logits, their bases) -> (their companded values, their results)
SelectValues = Callable[[Tensor, Tensor, LocalBasis], tuple[Tensor, Tensor]]


@keras.saving.register_keras_serializable("satzoo")
class ImageGPT(Inpainter):
    """An autoregressive inpainter over a k-means palette, with sliding-window attention and so no seams.

    Fit it on batches of reflectance, [batch, height, width, bands]. It predicts from a dict with `image`,
    `mask` ([batch, height, width, 1], non-zero at the pixels to replace) and `seed` (one int32 per image).
    Unmasked pixels are returned unchanged. It trains on either backend, but `predict` and `likelihood`
    require TensorFlow.

    Args:
        bands: The band count, or a list of band names.
        layers: The number of transformer blocks.
        heads: The number of attention heads.
        width: The token width, a multiple of `heads`.
        expansion: The ratio of the MLP's hidden width to `width`.
        palette_size: The number of palette entries.
        palette_of: What the palette quantizes. `"steps"` is the whitened residual of a prediction from
            the three nearest neighbors. `"colours"` is the pixel value as in the paper, which is far coarser
            than the texture of 14-bit imagery.
        context: The size in pixels of the training block at the center of each image.
        temperature: The sampling temperature.
        top_k: The number of most probable entries to sample from. With 0, it samples from all.
        learning_rate: The learning rate of Adam.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> model = satzoo.models.ImageGPT(bands=4)
        >>> model.compile()
        >>> history = model.fit(satzoo.data.single_tiles("scenes", size=48), steps_per_epoch=500)
        >>> spliced = model.predict({"image": images, "mask": masks, "seed": np.arange(len(images))})
    """

    loss_names = ("loss", "bits", "two_neighbour_bits")

    def __init__(
        self,
        bands: Bands = 4,
        *,
        layers: Depth = 3,
        heads: Depth = 2,
        width: Width = 48,
        expansion: Depth = 2,
        palette_size: Annotated[int, Field(ge=2, le=MAX_SAMPLE_COUNT)] = 256,
        palette_of: Literal["steps", "colours"] = "steps",
        context: Annotated[int, Field(ge=4, le=64)] = 16,
        temperature: PositiveFloat = 1.0,
        top_k: NonNegativeInt = 0,
        learning_rate: PositiveFloat = 3e-3,
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, "float32", **kwargs)
        if width % heads:
            raise InputError(
                f"`width` must be a multiple of `heads`. Received: width={width}, heads={heads}."
            )
        self.head_count, self.width, self.context, self.palette_of = heads, width, context, palette_of
        self.temperature, self.top_k, self.learning_rate = temperature, top_k, learning_rate
        self.palette = Palette(palette_size, self.band_count)
        self.embed = build_dense((EMBEDDED_NEIGHBOR_COUNT + 5) * self.band_count, width)
        self.blocks = [Block(width, expansion) for _ in range(layers)]
        # Index 0 of the last axis is the pixel itself.
        self.position_bias = self.add_weight((layers, heads, 1 + len(NEIGHBOR_OFFSETS)), "zeros")
        self.final_norm, self.to_logits = build_layer_norm(width), build_dense(width, palette_size)
        # A baseline MLP that is trained alongside, on two neighbors and the same local statistics.
        self.two_neighbor_layers = [
            build_dense(7 * self.band_count, width, activation=quick_gelu),
            build_dense(width, palette_size),
        ]

    def create_default_optimizer(self) -> keras.Optimizer:
        return FusedAdam(self.learning_rate, beta_2=0.98, global_clipnorm=1.0)

    def get_card_fields(self) -> dict[str, Any]:
        return super().get_card_fields() | {"gives_likelihood": True}

    def _compute_features(
        self, neighbors: Tensor, exists: Tensor, statistics: Tensor
    ) -> tuple[Tensor, LocalBasis]:
        """Return the input features and bases of m pixels.

        Args:
            neighbors: The nearest earlier pixels, [m, EMBEDDED_NEIGHBOR_COUNT, bands].
            exists: Whether each of those is inside the image.
            statistics: Each pixel's row of `_flatten_statistics`.
        """
        band_count = self.band_count
        statistic_features, mean, low_frequency_std, *matrices = primitives.split_channels(
            statistics, [3 * band_count, band_count, band_count, band_count**2, band_count**2]
        )
        neighbors = ops.where(exists[..., None], neighbors, mean[:, None])
        left, above, above_left = ops.unstack(neighbors[:, :3], axis=1)
        basis = LocalBasis(
            0.7 * (left + above) - 0.4 * above_left,
            *(ops.reshape(matrix, (-1, band_count, band_count)) for matrix in matrices),
        )
        residuals = (ops.concatenate([mean[:, None], neighbors], 1) - basis.origin[:, None]) @ basis.whitening
        neighbor_residuals = ops.reshape(residuals[:, 1:], (-1, EMBEDDED_NEIGHBOR_COUNT * band_count))
        residuals = ops.concatenate([residuals[:, 0] / low_frequency_std, neighbor_residuals], -1)
        features = ops.concatenate([statistic_features, basis.origin - 2, apply_soft_sqrt(residuals)], -1)
        if self.palette_of == "colours":
            identity = ops.eye(band_count) * ops.ones_like(basis.whitening)
            return features, LocalBasis(0 * mean, identity, identity)
        return features, basis

    # Training processes all pixels of a small block in parallel, under a causal mask.

    def preprocess_batch(self, batch: Any, training: bool) -> tuple[Tensor, Tensor]:
        """Return the teacher-forced inputs of each image's central block. The rest provides statistics."""
        companded = super().preprocess_batch(batch, training)
        block_size = min(self.context, *companded.shape[1:3])
        top, left = ((size - block_size) // 2 for size in companded.shape[1:3])
        region = np.s_[:, top : top + block_size, left : left + block_size]
        mask = np.zeros((1, *companded.shape[1:3], 1), np.float32)
        mask[region] = 1
        statistics = compute_local_statistics(companded, ops.ones_like(companded[..., :1]) * mask)
        features, coordinates = self.compute_teacher_forced_inputs(companded, statistics, region)
        if training:
            self.palette.update_statistics(coordinates)
        return features, coordinates

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        features, coordinates = batch
        labels = self.palette.encode(coordinates)
        hidden_layer, output_layer = self.two_neighbor_layers
        baseline_logits = output_layer(hidden_layer(flatten_pixels(features)[:, : 7 * self.band_count]))
        bits, baseline_bits = (
            ops.mean(ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)) / math.log(2)
            for logits in (self.compute_uncached_logits(features), baseline_logits)
        )
        return {"loss": bits + baseline_bits, "bits": bits, "two_neighbour_bits": baseline_bits}, None

    def compute_bits_per_pixel(self, images: Tensor) -> TensorDict:
        """Return the losses, in bits per pixel, of the central block of each image."""
        return self.compute_losses(self.preprocess_batch(images, training=False), training=False)[0]

    def compute_teacher_forced_inputs(
        self, companded: Tensor, statistics: LocalStatistics, region: Any = ...
    ) -> tuple[Tensor, Tensor]:
        """Return the features [batch, pixels, channels] and palette coordinates of a square `region`."""
        (height, width), radius = companded.shape[1:3], ATTENTION_RADIUS
        with_validity = ops.concatenate([companded, ops.ones_like(companded[..., :1])], -1)
        padded = ops.pad(with_validity, [(0, 0), (radius, 0), (radius, radius), (0, 0)])
        shifted = [
            flatten_pixels(padded[:, top : top + height, left : left + width][region])
            for top, left in (NEIGHBOR_OFFSETS[:EMBEDDED_NEIGHBOR_COUNT] + radius).tolist()
        ]
        neighbors = ops.stack(shifted, axis=1)
        block_indices = ops.reshape(_get_block_indices(companded)[region], (-1,))
        pixel_statistics = primitives.gather(_flatten_statistics(statistics), block_indices)
        features, basis = self._compute_features(
            neighbors[..., :-1], neighbors[..., -1] > 0, pixel_statistics
        )
        sequences = ops.reshape(features, (-1, companded[region].shape[1] ** 2, features.shape[-1]))
        return sequences, basis.encode(flatten_pixels(companded[region]))

    def compute_uncached_logits(self, features: Tensor) -> Tensor:
        """Return the palette logits [batch * pixels, palette_size] for teacher-forced `features`."""
        pixel_count = features.shape[1]
        tokens = self.embed(flatten_pixels(features))
        for block, bias in zip(self.blocks, self.compute_causal_biases(math.isqrt(pixel_count)), strict=True):
            tokens = block.transform_tokens(
                tokens, create_window_attention(pixel_count, self.head_count, bias)
            )
        return self.to_logits(self.final_norm(tokens))

    def compute_causal_biases(self, size: int) -> list[Tensor]:
        """Return each transformer block's attention bias [heads, pixels, pixels] for a square of `size`."""
        indices = _get_bias_indices(size)
        return [
            primitives.gather(ops.pad(bias, [(0, 0), (0, 1)], constant_values=MASKED_LOGIT), indices, axis=1)
            for bias in ops.unstack(self.position_bias.value)
        ]

    # Sampling processes one wavefront at a time, with cached keys and values.

    def make_predict_function(self, *args: Any, **kwargs: Any) -> Any:
        """Reject an unsupported backend early. On JAX, an error later in `predict` discards the weights."""
        wavefront.require_support()
        return super().make_predict_function(*args, **kwargs)

    def inpaint(self, companded: Tensor, mask: Tensor, seeds: Tensor) -> Tensor:
        """Sample one pixel beyond the mask, then add a harmonic correction that matches the boundary.

        Sampling is not conditioned on the pixels below and to the right, so those edges would be visible.
        """
        sampled_mask = ops.max_pool(ops.pad(mask, [(0, 0), (1, 0), (1, 0), (0, 0)]), 2, 1)
        is_sampled, known_values = flatten_pixels(sampled_mask) > 0, flatten_pixels(companded)
        hashes = ops.reshape(hash_pixels(seeds, *ops.shape(companded)[1:3]), (-1,))

        def select_values(indices: Tensor, logits: Tensor, basis: LocalBasis) -> tuple[Tensor, Tensor]:
            samples = basis.decode(self.sample_coordinates(logits, primitives.gather(hashes, indices)))
            values = ops.where(
                primitives.gather(is_sampled, indices), samples, primitives.gather(known_values, indices)
            )
            return values, values

        is_active = dilate_mask(sampled_mask, ATTENTION_RADIUS * len(self.blocks) + 2)[..., 0] > 0
        statistics = compute_local_statistics(companded, mask)
        filled = self.decode_pixels(companded, statistics, is_active, select_values, self.band_count)
        filled += fill_holes(companded - filled, dilate_mask(mask, 1) - mask, iteration_count=6)
        # The correction cannot match the boundary's highest frequencies, so the outermost pixels are blurred.
        return filled + dilate_mask(1 - mask, 1) * (apply_box_filter(filled, 3) - filled) / 2

    def sample_coordinates(self, logits: Tensor, hashes: Tensor) -> Tensor:
        """Sample palette coordinates with the Gumbel-max trick, applying `top_k` and `temperature`."""
        if 0 < self.top_k < self.palette.size:
            top_logits, _ = ops.top_k(logits, self.top_k)
            logits = ops.where(logits < top_logits[:, -1:], MASKED_LOGIT, logits)
        indices = primitives.argmax(
            logits / self.temperature + draw_samples("gumbel", hashes, self.palette.size)
        )
        return self.palette.decode(indices, draw_samples("normal", hashes, self.band_count))

    @primitives.compile_function
    def likelihood(self, images: Tensor) -> Tensor:
        """Compute the log-likelihood of every pixel, given the preceding ones.

        Args:
            images: Reflectance, [batch, height, width, bands].

        Returns:
            The natural logarithm of the probability of each pixel's palette entry, [batch, height, width, 1].

        Example:
            >>> log_probabilities = satzoo.load("igpt").likelihood(images)
        """
        companded = compand_reflectance(images)
        pixels = flatten_pixels(companded)

        def select_values(indices: Tensor, logits: Tensor, basis: LocalBasis) -> tuple[Tensor, Tensor]:
            values = primitives.gather(pixels, indices)
            labels = self.palette.encode(basis.encode(values))
            return values, -ops.sparse_categorical_crossentropy(labels, logits, from_logits=True)[:, None]

        empty_mask = ops.zeros_like(companded[..., :1])
        statistics = compute_local_statistics(companded, empty_mask)
        return self.decode_pixels(companded, statistics, empty_mask[..., 0] == 0, select_values, 1)

    def decode_pixels(
        self,
        companded: Tensor,
        statistics: LocalStatistics,
        is_active: Tensor,
        select_values: SelectValues,
        result_width: int,
    ) -> Tensor:
        """Run the network autoregressively on the active pixels, whose values `select_values` determines.

        Returns:
            The results of `select_values`, [batch, height, width, result_width].
        """
        statistics_table = _flatten_statistics(statistics)
        block_indices = ops.reshape(_get_block_indices(companded), (-1,))
        # The cache holds each pixel's value, followed by the key and value of each transformer block.
        cache_widths = [self.band_count, *[self.width] * 2 * len(self.blocks)]

        def process_wavefront(indices: Tensor, cached: Tensor, exists: Tensor) -> tuple[Tensor, Tensor]:
            neighbors, *cached_projections = primitives.split_channels(cached, cache_widths)
            features, basis = self._compute_features(
                neighbors[:, :EMBEDDED_NEIGHBOR_COUNT],
                exists[:, :EMBEDDED_NEIGHBOR_COUNT],
                primitives.gather(statistics_table, primitives.gather(block_indices, indices)),
            )
            attention_mask = ops.pad(MASKED_LOGIT * ops.cast(~exists, "float32"), [(0, 0), (1, 0)])[:, None]
            tokens, new_projections = self.embed(features), list[Tensor]()

            def apply_attention(layer_index: int, query: Tensor, *projections: Tensor) -> Tensor:
                new_projections.extend(projections)
                keys, values = (
                    ops.concatenate([projection[:, None], cached_projections[2 * layer_index + offset]], 1)
                    for offset, projection in enumerate(projections)
                )
                return self._attend_to_neighbors(
                    query, keys, values, self.position_bias[layer_index] + attention_mask
                )

            for layer_index, block in enumerate(self.blocks):
                tokens = block.transform_tokens(tokens, partial(apply_attention, layer_index))
            values, results = select_values(indices, self.to_logits(self.final_norm(tokens)), basis)
            return ops.concatenate([values, *new_projections], -1), results

        return wavefront.scan_pixels(
            is_active, NEIGHBOR_OFFSETS, process_wavefront, sum(cache_widths), result_width
        )

    def _attend_to_neighbors(self, query: Tensor, keys: Tensor, values: Tensor, bias: Tensor) -> Tensor:
        """Avoids batched matmuls and softmax, whose overhead per call in oneDNN exceeds all of this work."""
        head_size, key_count = self.width // self.head_count, keys.shape[1]
        channel_to_head = np.eye(self.head_count, dtype=np.float32).repeat(head_size, axis=0)
        scores = flatten_pixels(query[:, None] * keys) @ (channel_to_head * head_size**-0.5)
        scores = ops.reshape(scores, (-1, key_count, self.head_count)) + ops.transpose(bias, (0, 2, 1))
        weights = ops.exp(scores - ops.max(scores, 1, keepdims=True))
        weights = flatten_pixels(weights / ops.sum(weights, 1, keepdims=True)) @ channel_to_head.T
        return ops.sum(ops.reshape(weights, (-1, key_count, self.width)) * values, axis=1)


def _flatten_statistics(statistics: LocalStatistics) -> Tensor:
    """Return a table with one row per statistics block."""
    mean, _, low_frequency_std, whitening, coloring = statistics
    return flatten_pixels(
        ops.concatenate([statistics.to_features(), mean, low_frequency_std, *whitening, *coloring], -1)
    )


def _get_block_indices(images: Tensor) -> Tensor:
    """Return each pixel's row in the table of `_flatten_statistics`, as [batch, height, width]."""
    batch_size, height, width = ops.shape(images)[:3]
    row_count, column_count = (-(-size // STATISTICS_BLOCK_SIZE) for size in (height, width))
    image_indices, rows, columns = (ops.arange(size, dtype="int32") for size in (batch_size, height, width))
    block_rows = image_indices[:, None, None] * row_count + rows[:, None] // STATISTICS_BLOCK_SIZE
    return block_rows * column_count + columns // STATISTICS_BLOCK_SIZE


def _get_bias_indices(size: int) -> np.ndarray:
    """Return [pixels, pixels] indices: 0 for the pixel itself, then its neighbors, then masked pairs."""
    positions = np.indices((size, size)).reshape(2, -1).T
    offsets = positions[None, :, None] - positions[:, None, None]
    matches = (offsets == np.r_[[(0, 0)], NEIGHBOR_OFFSETS]).all(axis=-1)
    return np.where(matches.any(axis=-1), matches.argmax(axis=-1), 1 + len(NEIGHBOR_OFFSETS))
