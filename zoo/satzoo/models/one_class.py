"""A one-class forgery detector: a density model of the residual statistics of pristine imagery."""

from collections.abc import Sequence
from itertools import product
from typing import Annotated, Any

import keras
import numpy as np
from keras import ops
from pydantic import Field, PositiveFloat
from scipy.fft import dct

from satzoo.backend import Tensor, distribute, primitives
from satzoo.layers.normalization import Standardiser
from satzoo.models.base import Bands, Predictions, TensorDict
from satzoo.models.forgery_detector import BitDepth, PixelDetector, PixelSizeRange
from satzoo.ops.forensic_features import append_local_contrast, apply_laplacian, compute_log_magnitude
from satzoo.ops.image import (
    apply_box_filter,
    apply_pointwise_conv,
    downsample,
    pad_symmetric,
    pad_to_multiple,
    resize_like,
)
from satzoo.optimizers.adam import FusedAdam

DEGREES_OF_FREEDOM = 8  # of Student's t. Pristine outliers are too frequent for a Gaussian.
Z_SCORE_THRESHOLD = 2.5  # The z-score of the negative log-likelihood at which a pixel's probability is 0.5.
MOMENT_DECAY = 0.98


@keras.saving.register_keras_serializable("satzoo")
class OneClassDetector(PixelDetector):
    """An anomaly detector that is trained on pristine images only.

    It describes each 24 px window by the magnitude of its residual at four frequencies, in each band and in
    the differences between bands, and by the local contrast of those magnitudes. A mixture of Student's t
    distributions gives their likelihood, so both too little and too much detail are anomalous.

    Fit it on `(images, masks)`, with masks of shape [batch, height, width, 1]. Images whose mask is not all
    zero are ignored. It predicts a dict with `probability` per pixel, `evidence` per block of 8 pixels, and
    `score` per image. After `satzoo.calibrate`, a score above 0.5 means forged.

    Args:
        bands: The band count, or a list of band names.
        components: The number of mixture components.
        learning_rate: The learning rate of Adam.
        generators: The names of the generators that it has been trained on. `fit` leaves this empty.
        generator_ids: The identifiers of those generators' methods and weights. `fit` leaves this empty.
        bit_depth: The bit depth of the imagery that it covers, 8 or 16. The default is that of the dataset.
        metres: The minimum and maximum pixel size that it covers. The default is that of the dataset.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> model = satzoo.models.OneClassDetector(bands=4)
        >>> model.compile()
        >>> history = model.fit(satzoo.data.labelled_tiles("forged"), steps_per_epoch=500)
        >>> calibration = satzoo.calibrate(model, "forged")
        >>> scores = model.predict(images)["score"]
    """

    loss_names = ("loss",)
    trains_on_forgeries = False
    halo = 64

    def __init__(
        self,
        bands: Bands = 4,
        *,
        components: Annotated[int, Field(ge=1, le=64)] = 8,
        learning_rate: PositiveFloat = 1e-2,
        generators: Sequence[str] = (),
        generator_ids: Sequence[str] = (),
        bit_depth: BitDepth = None,
        metres: PixelSizeRange = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, generators, generator_ids, bit_depth, metres, "float32", **kwargs)
        self.component_count, self.learning_rate = components, learning_rate
        self.filter_bank = _create_filter_bank(self.band_count)
        feature_count = 2 * self.filter_bank.shape[-1]
        self.normalizer = Standardiser(feature_count)
        self.mixture_logits = self.add_weight((components,), "zeros")
        self.locations = self.add_weight((components, feature_count), keras.initializers.RandomNormal(0, 0.5))
        # Each component's precision matrix is U U^T, where U is upper triangular.
        self.off_diagonals = self.add_weight((feature_count, components, feature_count), "zeros")
        self.log_diagonals = self.add_weight((components, feature_count), "zeros")
        # Decaying sums of the negative log-likelihood of pristine blocks, to the powers 0, 1 and 2.
        self.nll_moments = self.add_weight((3,), "zeros", trainable=False)

    def create_default_optimizer(self) -> keras.Optimizer:
        return FusedAdam(self.learning_rate, beta_2=0.99)

    def compute_logits(self, images: Tensor, training: bool) -> Tensor:
        moments = self.nll_moments.value
        _, mean, mean_square = ops.unstack(moments / (moments[0] + 1e-9))
        nll = self._compute_negative_log_likelihood(self._compute_features(images))
        z_scores = (nll - mean) * ops.rsqrt(mean_square - mean**2 + 1e-2)
        return resize_like(2 * (z_scores - Z_SCORE_THRESHOLD), images)

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Tensor, Tensor]:
        """Return the features, and a weight per image that is 1 if it is pristine and 0 otherwise."""
        images, masks = super().preprocess_batch(batch, training)
        features = self._compute_features(pad_to_multiple(images, self.stride))
        is_pristine = ops.cast(ops.all(masks == 0, axis=(1, 2, 3)), "float32")[:, None, None, None]
        if training:  # Forged images are replaced by the running mean, because a batch may have no others.
            self.normalizer.update_statistics(
                is_pristine * features + (1 - is_pristine) * self.normalizer.mean.value
            )
        return features, is_pristine

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        features, is_pristine = batch
        nll = self._compute_negative_log_likelihood(features)
        power_sums = [ops.sum(is_pristine * ops.stop_gradient(nll) ** power) for power in range(3)]
        moments = distribute.all_reduce_sum(ops.stack(power_sums))
        if training:
            self.nll_moments.assign(MOMENT_DECAY * self.nll_moments.value + moments)
        return {
            "loss": ops.divide_no_nan(ops.sum(is_pristine * nll), distribute.scale_per_replica(moments[0]))
        }, None

    def _compute_features(self, images: Tensor) -> Tensor:
        responses = ops.conv(apply_laplacian(pad_symmetric(images, 2)), self.filter_bank)
        log_magnitudes = downsample(compute_log_magnitude(downsample(ops.abs(responses))), self.stride // 2)
        return append_local_contrast(apply_box_filter(log_magnitudes, 3))

    def _compute_negative_log_likelihood(self, features: Tensor) -> Tensor:
        """Return it per feature and up to a constant, as [batch, rows, columns, 1]."""
        feature_count, log_diagonals = features.shape[-1], self.log_diagonals.value
        upper_mask = np.triu(np.ones((feature_count, feature_count), np.float32), 1)
        identity = np.eye(feature_count, dtype=np.float32)
        factors = self.off_diagonals.value * upper_mask[:, None] + ops.exp(log_diagonals) * identity[:, None]
        whitened = apply_pointwise_conv(self.normalizer(features), self.normalizer.whitening.value)
        projected = apply_pointwise_conv(whitened, ops.reshape(factors, (feature_count, -1)))
        deviations = projected - ops.reshape(self.locations.value, (-1,))
        channel_to_component = np.eye(self.component_count, dtype=np.float32).repeat(feature_count, axis=0)
        squared_distances = apply_pointwise_conv(ops.square(deviations), channel_to_component)
        log_weights = ops.log_softmax(self.mixture_logits.value) + ops.sum(log_diagonals, -1)
        exponent = (DEGREES_OF_FREEDOM + feature_count) / 2
        log_densities = log_weights - exponent * ops.log(1 + squared_distances / DEGREES_OF_FREEDOM)
        # The log-sum-exp is written out, so that it needs only basic TFLite operators.
        maximum = primitives.reduce_max(log_densities, 1, keepdims=True)
        return (
            -(maximum + ops.log(ops.sum(ops.exp(log_densities - maximum), -1, keepdims=True))) / feature_count
        )


def _create_filter_bank(band_count: int) -> np.ndarray:
    """Return DCT filters [3, 3, bands, filters] on bands and band differences, which reveal correlation."""
    low_pass, _, high_pass = dct(np.eye(3), norm="ortho", axis=0)
    spatial = np.stack([np.outer(*pair) for pair in product((low_pass, high_pass), repeat=2)], axis=-1)
    identity = np.eye(band_count)
    differences = (identity - np.roll(identity, 1, axis=0))[
        :, : band_count if band_count > 2 else band_count - 1
    ]
    filter_bank = np.einsum("yxw,bm->yxbwm", spatial, np.hstack([identity, differences]))
    return filter_bank.reshape(3, 3, band_count, -1).astype(np.float32)
