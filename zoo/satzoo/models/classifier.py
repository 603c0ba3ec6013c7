"""The two image-level baselines of Mansourifar and Simske (2023)."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

import keras
from pydantic import Field, PositiveFloat

from satzoo.backend import Tensor
from satzoo.backend.precision import Precision
from satzoo.layers.normalization import Standardiser
from satzoo.losses.detection import compute_image_level_loss
from satzoo.models.base import Bands, Predictions, TensorDict, Width
from satzoo.models.forgery_detector import BitDepth, ForgeryDetector, PixelSizeRange
from satzoo.models.networks.backbones import Backbone
from satzoo.models.networks.forensic import build_baseline_cnn
from satzoo.models.pretrained import PretrainedBackboneModel
from satzoo.ops.elementwise import apply_softplus
from satzoo.optimizers.adam import FusedAdam

DEFAULT_LEARNING_RATES = {"cnn": 1e-3, "mobilenetv2": 1e-4}


@keras.saving.register_keras_serializable("satzoo")
class ForgeryClassifier(ForgeryDetector, PretrainedBackboneModel):
    """A binary classifier of whole images, without a probability map.

    Fit it on `(images, masks)`, with masks of shape [batch, height, width, 1]. An image is forged if its mask
    is not all zero. It predicts a dict with `score` [batch] and `evidence` [batch, 1, 1, 1]. After
    `satzoo.calibrate`, a score above 0.5 means forged.

    Args:
        bands: The band count, or a list of band names.
        network: `"cnn"` has ten layers and trains with Adam. `"mobilenetv2"` trains with RMSprop, and needs
            `satzoo.load_imagenet(model)` first.
        width: The channel count of the first layer of `"cnn"`.
        frozen: The number of initial MobileNetV2 blocks that keep their ImageNet weights.
        learning_rate: The learning rate. The default is 1e-3 for `"cnn"` and 1e-4 for `"mobilenetv2"`.
        generators: The names of the generators that it has been trained on. `fit` adds those of its dataset.
        generator_ids: The identifiers of those generators' methods and weights. `fit` adds these too.
        bit_depth: The bit depth of the imagery that it covers, 8 or 16. The default is that of the dataset.
        metres: The minimum and maximum pixel size that it covers. The default is that of the dataset.
        precision: The dtype policy of the inner layers: `"auto"`, `"float32"` or `"mixed_bfloat16"`.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> model = satzoo.models.ForgeryClassifier(bands=4)
        >>> model.compile()
        >>> history = model.fit(satzoo.data.labelled_tiles("forged"), steps_per_epoch=500)
        >>> calibration = satzoo.calibrate(model, "forged")
        >>> scores = model.predict(images)["score"]
    """

    loss_names = ("loss",)
    halo, stride = 0, 1  # It is not applied in windows.

    def __init__(
        self,
        bands: Bands = 3,
        *,
        network: Literal["cnn", "mobilenetv2"] = "cnn",
        width: Width = 16,
        frozen: Annotated[int, Field(ge=0, le=19)] = 14,
        learning_rate: PositiveFloat | None = None,
        generators: Sequence[str] = (),
        generator_ids: Sequence[str] = (),
        bit_depth: BitDepth = None,
        metres: PixelSizeRange = None,
        precision: Precision = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, generators, generator_ids, bit_depth, metres, precision, **kwargs)
        self.pretrained, self.learning_rate = (
            network != "cnn",
            learning_rate or DEFAULT_LEARNING_RATES[network],
        )
        self.normalizer = Standardiser(self.band_count)
        if self.pretrained:
            self.backbone = Backbone("mobilenetv2", frozen=frozen, dtype=self.inner_dtype_policy)
        else:
            self.network = build_baseline_cnn(self.band_count, width, self.inner_dtype_policy)
        self.head = keras.layers.Dense(1, dtype="float32")
        self.head.build((None, self.backbone.widths[-1] if self.pretrained else 4 * width))

    def create_default_optimizer(self) -> keras.Optimizer:
        return (keras.optimizers.RMSprop if self.pretrained else FusedAdam)(self.learning_rate)

    def compute_outputs(self, images: Tensor) -> TensorDict:
        return {"evidence": apply_softplus(self._compute_logits(images, training=False))[:, None, None, None]}

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Tensor, Tensor]:
        images, masks = super().preprocess_batch(batch, training)
        if training:
            self.normalizer.update_statistics(images)
        return images, masks

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        images, masks = batch
        return {"loss": compute_image_level_loss(self._compute_logits(images, training), masks)}, None

    def _compute_logits(self, images: Tensor, training: bool) -> Tensor:
        if self.pretrained:
            features = self.backbone.compute_pooled_features(self.convert_to_rgb(images), training)
        else:
            features = self.network(self.normalizer(images), training=training)
        return self.head(features)[:, 0]
