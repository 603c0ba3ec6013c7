"""An object detector based on CenterNet (Zhou et al. 2019): a heatmap of object centers, and their boxes."""

from collections.abc import Sequence
from typing import Annotated, Any, Self

import keras
import numpy as np
from keras import ops
from pydantic import Field, PositiveFloat

from satzoo.backend import Tensor, primitives
from satzoo.backend.batch_shapes import BatchShapes, create_image_pattern
from satzoo.backend.precision import Precision
from satzoo.layers.normalization import Standardiser
from satzoo.losses.detection import compute_box_loss, compute_quality_focal_loss
from satzoo.models.base import Bands, Predictions, TensorDict, Width
from satzoo.models.networks.backbones import Backbone
from satzoo.models.networks.heads import build_feature_pyramid, build_output_layer
from satzoo.models.pretrained import PretrainedBackboneModel
from satzoo.ops.image import pad_to_multiple
from satzoo.optimizers.adam import FusedAdam
from satzoo.utils.class_names import normalize_class_name
from satzoo.utils.dataset_spec import DatasetSpec
from satzoo.utils.errors import InputError

PEAK_SIGMA_FRACTION = 0.13  # of an object's width and height
PEAK_SIGMA_RANGE = 0.7, 2.0  # in output pixels: a small object covers several, and a large one not hundreds
INITIAL_LOGIT = -5.0  # Nearly every output pixel is background.


@keras.saving.register_keras_serializable("satzoo")
class ObjectDetector(PretrainedBackboneModel):
    """A CenterNet on a truncated ResNet-18. `satzoo.find_objects` decodes its outputs to boxes.

    Fit it on `(images, objects)`, where `objects` is [batch, any, 5]: the class index, or -1 for padding,
    then x0, y0, x1 and y1 in pixels. It pads an image to a multiple of `stride`, and predicts a dict of maps
    with one output pixel per `4 * shrink` input pixels:

    - `centres` [batch, rows, columns, classes]: from 0 to 1, with a peak at the center of each object.
    - `boxes` [batch, rows, columns, 4]: the x and y offsets to that center as fractions of the object's
      width and height, then the logarithms of its width and height in output pixels.

    Args:
        bands: The band count, or a list of band names. The backbone uses red, green and blue.
        classes: The class names, in index order.
        shrink: The factor by which images are downsampled before the backbone.
        blocks: The number of ResNet-18 blocks to keep, including the stem.
        frozen: The number of initial blocks that keep their ImageNet weights.
        pretrained: Whether training requires `satzoo.load_imagenet(model)` first. Otherwise all blocks are
            trained from a random initialization.
        width: The channel count of the feature pyramid.
        learning_rate: The learning rate of Adam.
        precision: The dtype policy of the inner layers: `"auto"`, `"float32"` or `"mixed_bfloat16"`.
        **kwargs: Arguments of `keras.Model`, such as `name`.

    Example:
        >>> tiles = satzoo.data.object_tiles("labeled_images")
        >>> model = satzoo.load_imagenet(satzoo.models.ObjectDetector(bands=3, classes=tiles.spec.classes))
        >>> model.compile()
        >>> history = model.fit(tiles, steps_per_epoch=500)
        >>> heatmaps = model.predict(images)["centres"]
    """

    task = "find_objects"
    data_kind = "boxes"
    loss_names = ("loss", "centres", "boxes")

    def __init__(
        self,
        bands: Bands = 3,
        *,
        classes: Annotated[Sequence[str], Field(min_length=1, max_length=1000)],
        shrink: Annotated[int, Field(ge=1, le=8)] = 2,
        blocks: Annotated[int, Field(ge=1, le=9)] = 6,
        frozen: Annotated[int, Field(ge=0, le=9)] = 2,
        pretrained: bool = True,
        width: Width = 64,
        learning_rate: PositiveFloat = 3e-3,
        precision: Precision = "auto",
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, precision, **kwargs)
        if isinstance(classes, str) or not 0 < len(set(map(normalize_class_name, classes))) == len(classes):
            raise InputError(
                "`classes` must be a list of distinct names, such as ['plane', 'ship']. "
                f"Received: classes={classes!r}."
            )
        self.classes, self.downsampling_factor = tuple(classes), shrink
        self.pretrained, self.learning_rate = pretrained, learning_rate
        self.normalizer = Standardiser(self.band_count)
        dtype = self.inner_dtype_policy
        self.backbone = Backbone("resnet18", blocks=blocks, frozen=frozen * pretrained, dtype=dtype)
        self.neck = build_feature_pyramid(self.backbone.widths, width, dtype)
        self.centre_layer = build_output_layer(width, len(classes), INITIAL_LOGIT)
        self.box_layer = build_output_layer(width, 4, [0, 0, 2, 2])
        min_stride, max_stride = self.backbone.strides[0], self.backbone.strides[-1]
        self.output_stride, self.stride = shrink * min_stride, shrink * max_stride
        # The neck adds up to five pixels of the coarsest feature map to the backbone's receptive radius.
        self.halo = self.stride * (-(-self.backbone.receptive_radius // max_stride) + 5)

    def create_default_optimizer(self) -> keras.Optimizer:
        return FusedAdam(self.learning_rate, beta_2=0.99)

    def call(self, images: Tensor) -> TensorDict:
        logits, boxes = self._compute_maps(images, training=False)
        return {"centres": ops.sigmoid(logits), "boxes": boxes}

    def serve(self, image: Tensor) -> TensorDict:  # type: ignore[override]
        return self(image)

    def get_batch_shapes(self) -> BatchShapes:
        return {"images": create_image_pattern(self.band_count), "objects": ("batch", "object_count", 5)}

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Tensor, Tensor]:
        images, objects = ops.cast(batch[0], "float32"), ops.cast(batch[1], "float32")
        if training:
            self.normalizer.update_statistics(images)
        return images, objects

    def compute_losses(self, batch: Sequence[Tensor], training: bool) -> tuple[TensorDict, Predictions]:
        images, objects = batch
        logits, boxes = self._compute_maps(images, training)
        heatmap, target_boxes, box_weights = self.encode_targets(objects, ops.shape(logits)[1:3])
        center_loss = compute_quality_focal_loss(logits, heatmap)
        box_loss = compute_box_loss(boxes, target_boxes, box_weights)
        return {"loss": center_loss + box_loss / 2, "centres": center_loss, "boxes": box_loss}, None

    def encode_targets(self, objects: Tensor, output_size: Sequence[Any]) -> tuple[Tensor, Tensor, Tensor]:
        """Return the target `centres` and `boxes` for `output_size` (rows, columns), and the box weights."""
        labels, corners = (
            ops.cast(objects[..., 0], "int32"),
            objects[:, None, None, :, 1:] / self.output_stride,
        )
        sizes = ops.maximum(corners[..., 2:] - corners[..., :2], 1 / self.output_stride)
        rows, columns = (ops.arange(size, dtype="int32") for size in output_size)
        pixel_centers = ops.cast(ops.stack(ops.meshgrid(columns, rows), -1), "float32") + 0.5
        offsets = (
            corners[..., :2] + sizes / 2 - pixel_centers[:, :, None]
        )  # [batch, rows, columns, objects, 2]
        sigmas = ops.clip(PEAK_SIGMA_FRACTION * sizes, *PEAK_SIGMA_RANGE)
        peaks = ops.exp(-ops.sum((offsets / sigmas) ** 2, -1) / 2)
        peaks *= ops.cast(labels >= 0, "float32")[:, None, None]
        # Each output pixel is assigned to the object with the highest peak there.
        assignments = ops.one_hot(primitives.argmax(peaks), ops.shape(peaks)[-1])
        heatmap = ops.einsum("brco,bok->brck", assignments * peaks, ops.one_hot(labels, len(self.classes)))
        encoded_boxes = ops.concatenate([offsets / sizes, ops.log(sizes) + ops.zeros_like(offsets)], -1)
        box_weights = ops.sum(assignments * peaks / ops.prod(sigmas, -1), -1, keepdims=True)
        return heatmap, ops.sum(assignments[..., None] * encoded_boxes, -2), box_weights

    def get_card_fields(self) -> dict[str, Any]:
        return super().get_card_fields() | {"classes": tuple(self.classes)}

    def adopt_dataset_spec(self, spec: DatasetSpec) -> None:
        super().adopt_dataset_spec(spec)
        data_classes = spec.classes or self.classes
        if [*map(normalize_class_name, data_classes)] != [*map(normalize_class_name, self.classes)]:
            raise InputError(
                f"The dataset has classes={list(data_classes)}, but the model has "
                f"classes={list(self.classes)}. Pass the same `classes` to both."
            )

    def get_transfer_weights(self, source: Self) -> list[np.ndarray]:
        """Copy the output weights of the classes that `source` has, and initialize the others."""
        source_indices = {normalize_class_name(name): index for index, name in enumerate(source.classes)}
        replacements = {}
        for weight, source_weight in zip(self.centre_layer.weights, source.centre_layer.weights, strict=True):
            replacements[id(source_weight)] = values = np.array(weight.numpy())
            for index, name in enumerate(map(normalize_class_name, self.classes)):
                if name in source_indices and weight.shape[:-1] == source_weight.shape[:-1]:
                    values[..., index] = source_weight.numpy()[..., source_indices[name]]
        return [replacements.get(id(weight), weight.numpy()) for weight in source.weights]

    def _compute_maps(self, images: Tensor, training: bool) -> tuple[Tensor, Tensor]:
        factor = self.downsampling_factor
        downsampled = ops.average_pool(pad_to_multiple(images, self.stride), factor, factor)
        features = self.neck(
            self.backbone(self.convert_to_rgb(downsampled), training=training), training=training
        )
        return self.centre_layer(features), self.box_layer(features)
