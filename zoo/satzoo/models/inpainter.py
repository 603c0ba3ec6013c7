"""The base class of the inpainting models, which `satzoo splice` uses."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import ops

from satzoo.backend import Tensor, primitives
from satzoo.backend.batch_shapes import BatchShapes, create_image_pattern
from satzoo.models.base import TensorDict, ZooModel
from satzoo.ops.image import pad_symmetric, resize_like
from satzoo.ops.local_statistics import compand_reflectance, invert_companding
from satzoo.utils.errors import InputError


class Inpainter(ZooModel):
    """Replaces the masked pixels of an image with generated ones.

    It is fitted on batches of images, and predicts from `{"image": ..., "mask": ..., "seed": ...}`. `mask` is
    [batch, height, width, 1] and non-zero at the pixels to replace. `seed` has one int32 per image.
    """

    task = "splice"
    data_kind = "single"
    optional_batch_elements = ("target",)
    halo = 64
    stride = 1

    def inpaint(self, companded: Tensor, mask: Tensor, seeds: Tensor) -> Tensor:
        """Return companded values for the pixels where `mask` is 1, at which `companded` is zero."""
        raise NotImplementedError

    def call(self, inputs: Mapping[str, Tensor]) -> Tensor:
        if not isinstance(inputs, Mapping):
            raise InputError(
                f'{type(self).__name__} predicts from {{"image": ..., "mask": ..., "seed": ...}}. '
                f"Received: an input of type {type(inputs).__name__}."
            )
        images, is_masked = inputs["image"], ops.cast(inputs["mask"], "float32") != 0
        companded = compand_reflectance(ops.where(is_masked, 0.0, images))
        generated = self.inpaint(companded, ops.cast(is_masked, "float32"), ops.cast(inputs["seed"], "int32"))
        return primitives.ensure_shape(
            ops.where(is_masked, invert_companding(generated), images), images.shape
        )

    def get_batch_shapes(self) -> BatchShapes:
        """The images are their own target. A second element is ignored, so it must not be a mask."""
        return dict.fromkeys(("images", "target"), create_image_pattern(self.band_count))

    def preprocess_batch(self, batch: Any, training: bool) -> Any:
        """Return the companded images."""
        images, _, _ = keras.utils.unpack_x_y_sample_weight(batch)
        return compand_reflectance(ops.cast(images, "float32"))

    def get_input_signature(self) -> dict[str, keras.InputSpec]:
        return super().get_input_signature() | {
            "mask": keras.InputSpec("float32", (None, None, None, 1)),
            "seed": keras.InputSpec("int32", (None,)),
        }

    def serve(self, **inputs: Tensor) -> TensorDict:
        return {"generated": self(inputs)}

    def get_serving_inputs(self, batch: Any) -> TensorDict:
        """Mask the center of each image, over half of its height and width."""
        images = super().get_serving_inputs(batch)["image"]
        batch_size, height, width, _ = images.shape
        mask = np.zeros((batch_size, height, width, 1), np.float32)
        mask[:, height // 4 : height - height // 4, width // 4 : width - width // 4] = 1
        return {"image": images, "mask": mask, "seed": np.arange(batch_size, dtype=np.int32)}


def pad_training_images(images: Tensor, multiple: int) -> Tensor:
    """Mirror `images` up to a multiple of `multiple`, and keep their height and width static."""
    padded_size = (size + -size % multiple for size in images.shape[1:3])
    return primitives.ensure_shape(pad_symmetric(images, 0, multiple), (None, *padded_size, None))


def draw_random_masks(
    images: Tensor, seed: keras.random.SeedGenerator | int, radius_range: tuple[float, float]
) -> Tensor:
    """Draw one disk with an irregular edge per image. `radius_range` is in fractions of the image size."""
    batch_size, (height, width) = ops.shape(images)[0], images.shape[1:3]
    row, column, radius = ops.unstack(keras.random.uniform((3, batch_size, 1, 1, 1), seed=seed))
    rows, columns = ops.linspace(0.0, 1.0, height)[:, None, None], ops.linspace(0.0, 1.0, width)[:, None]
    distance = ops.sqrt((rows - 0.3 - 0.4 * row) ** 2 + (columns - 0.3 - 0.4 * column) ** 2)
    distortion = resize_like(keras.random.uniform((batch_size, 6, 6, 1), 0.7, 1.3, seed=seed), images)
    min_radius, max_radius = radius_range
    return ops.cast(distance * distortion < min_radius + (max_radius - min_radius) * radius, "float32")
