"""A replay buffer of generated images, which keeps a discriminator from forgetting earlier artifacts."""

from typing import Any

import keras
import numpy as np
from keras import ops

from satzoo.backend import Tensor, distribute, primitives


class FakePool(keras.layers.Layer):
    """Stores `capacity` images of up to `image_size` x `image_size` pixels.

    The images are variables, so checkpoints include them.
    """

    def __init__(self, capacity: int, image_size: int, band_count: int) -> None:
        super().__init__(dtype="float32")
        self.capacity, self.image_size = capacity, image_size
        self.images = self.add_weight(
            (capacity, image_size, image_size, band_count), "zeros", trainable=False
        )
        self.image_count = self.add_weight((), "zeros", dtype="int32", trainable=False)
        self.seed_generator = keras.random.SeedGenerator()
        self.built = True

    def exchange_images(self, local_images: Tensor) -> Tensor:
        """Store images until the pool is full. Then swap each for a stored one with probability 0.5."""
        if not self.capacity:
            return local_images
        images = distribute.all_gather(local_images)  # Every replica exchanges the same global batch.
        batch_size, height, width, _ = ops.shape(images)
        image_count = ops.stop_gradient(self.image_count.value)
        random_start = keras.random.randint((), 0, self.capacity, seed=self.seed_generator)
        start = distribute.all_gather(
            ops.where(image_count < self.capacity, image_count, random_start)[None]
        )[0]
        indices = (start + ops.arange(batch_size, dtype="int32")) % self.capacity
        stored = primitives.gather(self.images.value, indices)
        is_empty = (indices >= image_count)[:, None, None, None]
        uniform = keras.random.uniform((ops.shape(local_images)[0], 1, 1, 1), seed=self.seed_generator)
        is_swapped = ~is_empty & (distribute.all_gather(uniform) < 0.5)
        padded = ops.pad(
            images, [(0, 0), (0, self.image_size - height), (0, self.image_size - width), (0, 0)]
        )
        primitives.assign_rows(self.images, indices, ops.where(is_empty | is_swapped, padded, stored))
        self.image_count.assign(ops.minimum(image_count + batch_size, self.capacity))
        exchanged = ops.where(is_swapped, stored[:, :height, :width], images)
        return distribute.get_local_shard(exchanged, local_images)

    def save_own_variables(self, store: Any) -> None:
        """Save only the stored images, so that an empty pool adds nothing to the file."""
        store["images"] = self.images.numpy()[: self.image_count.numpy()]

    def load_own_variables(self, store: Any) -> None:
        """Load the images that `save_own_variables` saved."""
        images = store["images"][...]
        self.images.assign(np.pad(images, [(0, self.capacity - len(images)), (0, 0), (0, 0), (0, 0)]))
        self.image_count.assign(len(images))
