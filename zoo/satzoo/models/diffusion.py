"""Inpainting by flow matching (Lipman et al. 2023) in pixel space."""

from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple

import keras
import numpy as np
from keras import ops
from pydantic import Field, PositiveFloat

from satzoo.backend import Tensor
from satzoo.backend.precision import Precision
from satzoo.losses.regression import compute_weighted_mean
from satzoo.models.base import Bands, Depth, Predictions, TensorDict, Width
from satzoo.models.inpainter import Inpainter, draw_random_masks, pad_training_images
from satzoo.models.networks.velocity import STRIDE, WIDTH_MULTIPLIERS, build_velocity_unet
from satzoo.ops.elementwise import apply_soft_sqrt, invert_soft_sqrt
from satzoo.ops.image import crop_like, fill_holes, pad_symmetric, resize_like
from satzoo.ops.local_statistics import LocalStatistics, apply_pixel_matrices, compute_local_statistics
from satzoo.ops.random import draw_samples, hash_pixels
from satzoo.optimizers.muon import Muon

MASK_RADIUS_RANGE = (0.12, 0.42)  # As fractions of the crop size. A road must be visible before it enters.
TIME_FREQUENCIES = np.pi * np.arange(8, dtype=np.float32)
SCHEDULE_EXPONENT = 1.5  # Above 1, the steps are shorter near the end, where fine texture is resolved.


class _Condition(NamedTuple):
    """What the unmasked pixels tell the network."""

    mask: Tensor
    statistics: LocalStatistics  # Per pixel.
    baseline: Tensor  # The encoded image, smoothly interpolated into the mask.
    features: Tensor  # The local brightness and contrast, which the encoding removes.


@keras.saving.register_keras_serializable("satzoo")
class DiffusionInpainter(Inpainter):
    """A U-Net that turns noise into the difference between a mask's content and a smooth interpolation.

    It works in the units of the mask's surroundings, so a fill has their colors and contrast. Fit it on
    batches of reflectance, [batch, height, width, bands], in which it draws random masks. It predicts from a
    dict with `image`, `mask` ([batch, height, width, 1], non-zero at the pixels to replace) and `seed` (one
    int32 per image, which determines the noise). Unmasked pixels are returned unchanged.

    Args:
        bands: The band count, or a list of band names.
        width: The channel count at full resolution.
        levels: The number of resolutions in the U-Net.
        sampling_steps: The number of network evaluations per prediction. It does not affect training.
        learning_rate: The learning rate of Muon.
        precision: The dtype policy of the inner layers: `"auto"`, `"float32"` or `"mixed_bfloat16"`.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> model = satzoo.models.DiffusionInpainter(bands=4)
        >>> model.compile()
        >>> history = model.fit(satzoo.data.single_tiles("scenes", size=96), steps_per_epoch=10_000)
        >>> spliced = model.predict({"image": images, "mask": masks, "seed": np.arange(len(images))})
    """

    loss_names = ("loss",)

    def __init__(
        self,
        bands: Bands = 4,
        *,
        width: Width = 32,
        levels: Annotated[int, Field(gt=0, le=len(WIDTH_MULTIPLIERS))] = len(WIDTH_MULTIPLIERS),
        sampling_steps: Depth = 10,
        learning_rate: PositiveFloat = 1e-3,
        precision: Precision = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, precision, **kwargs)
        self.sampling_step_count, self.learning_rate = sampling_steps, learning_rate
        channel_count = 5 * self.band_count + 2  # See `_predict_velocity`.
        self.network = build_velocity_unet(
            channel_count, len(TIME_FREQUENCIES), self.band_count, width, levels, self.inner_dtype_policy
        )
        self.seed_generator = keras.random.SeedGenerator()

    def create_default_optimizer(self) -> keras.Optimizer:
        return Muon(self.learning_rate, beta_2=0.99, weight_decay=0.05)

    def preprocess_batch(self, batch: Any, training: bool) -> tuple[Tensor, ...]:
        """Return padded companded images, masks, noise and times. Evaluation uses fixed seeds."""
        real = pad_training_images(super().preprocess_batch(batch, training), STRIDE)
        mask_seed, noise_seed, time_seed = [self.seed_generator] * 3 if training else range(3)
        return (
            real,
            draw_random_masks(real, mask_seed, MASK_RADIUS_RANGE),
            keras.random.normal(ops.shape(real), seed=noise_seed),
            keras.random.uniform((ops.shape(real)[0], 1, 1, 1), seed=time_seed),
        )

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        """Regress the velocity of the straight path from noise, at time 0, to the target, at time 1."""
        real, mask, noise, time = batch
        condition = _create_condition(real * (1 - mask), mask)
        target = _encode(real, condition.statistics) - condition.baseline
        velocity = self._predict_velocity(noise + time * (target - noise), time, condition, training)
        return {"loss": compute_weighted_mean(ops.square(velocity - (target - noise)), mask)}, None

    def inpaint(self, companded: Tensor, mask: Tensor, seeds: Tensor) -> Tensor:
        """Integrate the velocity by the two-step Adams-Bashforth method. Euler's method loses texture."""
        padded, mask = (pad_symmetric(images, 0, STRIDE) for images in (companded, mask))
        condition = _create_condition(padded, mask)
        state = draw_samples("normal", hash_pixels(seeds, *ops.shape(padded)[1:3]), self.band_count)
        times = 1 - np.linspace(1, 0, self.sampling_step_count + 1) ** SCHEDULE_EXPONENT
        previous = None
        for time, step in zip(times.tolist(), np.diff(times).tolist(), strict=False):
            velocity = self._predict_velocity(state, ops.full((1, 1, 1, 1), time), condition, training=False)
            state += step * velocity
            if previous:
                previous_velocity, previous_step = previous
                state += step**2 / (2 * previous_step) * (velocity - previous_velocity)
            previous = velocity, step
        return crop_like(_decode(condition.baseline + state, condition.statistics), companded)

    def _predict_velocity(self, state: Tensor, time: Tensor, condition: _Condition, training: bool) -> Tensor:
        """The network corrects the exact velocity for a standard normal target, which stays in float32."""
        mask, _, baseline, features = condition
        # Not `mask * time`: at time 0, the TFLite converter folds that to a constant of the wrong shape.
        inputs = ops.concatenate([baseline + mask * state, baseline, features, mask, mask + time], -1)
        correction = self.network([inputs, ops.cos(time * TIME_FREQUENCIES)], training=training)
        return state * (2 * time - 1) / (ops.square(time) + ops.square(1 - time)) + correction


def _create_condition(companded: Tensor, mask: Tensor) -> _Condition:
    block_statistics = compute_local_statistics(companded, mask)
    statistics = block_statistics.resize_like(companded)
    baseline = _encode(fill_holes(companded, 1 - mask, iteration_count=1), statistics)
    return _Condition(mask, statistics, baseline, resize_like(block_statistics.to_features(), companded))


def _encode(companded: Tensor, statistics: LocalStatistics) -> Tensor:
    """Return uncorrelated bands of about unit variance, in which a bright roof is no outlier."""
    whitened = apply_pixel_matrices(companded - statistics.mean, statistics.whitening)
    return apply_soft_sqrt(whitened / statistics.low_frequency_std)


def _decode(encoded: Tensor, statistics: LocalStatistics) -> Tensor:
    whitened = invert_soft_sqrt(encoded) * statistics.low_frequency_std
    return statistics.mean + apply_pixel_matrices(whitened, statistics.coloring)
