"""A k-means palette that is estimated during training."""

import keras
from keras import ops

from satzoo.backend import Tensor, distribute, primitives

RESEED_STRIDE = 7919  # A prime, so that reseeded centroids come from pixels all over the batch.
COUNT_DECAY = 0.9  # Discounts the inaccurate assignments of the first batches.


class Palette(keras.layers.Layer):
    """A vector quantizer with `size` entries, fitted by mini-batch k-means (Sculley 2010).

    It also tracks the variance of each cluster, for dequantization. It is frozen after `MAX_BATCH_COUNT`
    batches.
    """

    MAX_BATCH_COUNT = 60

    def __init__(self, size: int, band_count: int) -> None:
        super().__init__(dtype="float32")
        self.size = size
        self.centroids = self.add_weight((size, band_count), "random_normal", trainable=False)
        self.variances = self.add_weight((size, band_count), "zeros", trainable=False)
        self.counts = self.add_weight((size,), "zeros", trainable=False)
        self.batch_count = self.add_weight((), "zeros", dtype="int32", trainable=False)
        self.built = True

    def encode(self, values: Tensor) -> Tensor:
        """Return the index of the nearest centroid for each row of `values` [count, bands]."""
        return _find_nearest_centroids(values, self.centroids.value)

    def decode(self, indices: Tensor, noise: Tensor) -> Tensor:
        """Sample a value from each indexed cluster, given standard normal `noise`."""
        centroids = primitives.gather(self.centroids.value, indices)
        return centroids + noise * primitives.gather(ops.sqrt(self.variances.value), indices)

    def update_statistics(self, values: Tensor) -> None:
        """Run one k-means step on `values` [count, bands], unless the palette is frozen."""
        values = distribute.all_gather(values)
        current = [ops.stop_gradient(variable.value) for variable in self.weights]
        updated = ops.cond(
            self.batch_count.value < self.MAX_BATCH_COUNT,
            lambda: self._merge_batch(values, *current),
            lambda: current,
        )
        for variable, value in zip(self.weights, updated, strict=True):
            variable.assign(value)

    def _merge_batch(
        self, values: Tensor, centroids: Tensor, variances: Tensor, counts: Tensor, batch_count: Tensor
    ) -> list[Tensor]:
        """Return the new value of every weight, in order."""
        # Empty clusters, which initially are all of them, are reseeded from this batch.
        seed_indices = (ops.arange(self.size, dtype="int32") * RESEED_STRIDE + batch_count) % ops.shape(
            values
        )[0]
        centroids = ops.where(counts[:, None] < 0.5, primitives.gather(values, seed_indices), centroids)
        assignments = ops.one_hot(_find_nearest_centroids(values, centroids), self.size)
        offsets = values - assignments @ centroids
        counts = COUNT_DECAY * counts + ops.sum(assignments, axis=0)
        sample_weights = assignments / ops.maximum(counts, 1)
        centroids += primitives.matmul(sample_weights, offsets, transpose_a=True)
        variances *= 1 - ops.sum(sample_weights, axis=0)[:, None]
        variances += primitives.matmul(sample_weights, offsets**2, transpose_a=True)
        return [centroids, variances, counts, batch_count + 1]


def _find_nearest_centroids(values: Tensor, centroids: Tensor) -> Tensor:
    similarity = primitives.matmul(values, centroids, transpose_b=True) - ops.sum(centroids**2, -1) / 2
    return primitives.argmax(similarity)
