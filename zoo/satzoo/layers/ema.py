"""A generator network paired with an exponential moving average (EMA) of its weights."""

from collections.abc import Iterator

import keras
from keras import ops

from satzoo.backend import Tensor, primitives
from satzoo.ops.image import crop_like, is_size_multiple, pad_symmetric

MAX_STRIDE_WITH_DEFAULT_MARGIN = 32  # Networks up to this stride get a margin of at least one stride.


class Generator(keras.layers.Layer):
    """Trains `network`, and predicts with `average`, a float32 copy that holds the EMA of its weights.

    It accepts images of any size. In inference they are mirror-padded, which keeps the artifacts of zero
    padding out of the result.

    Args:
        network: The network to train.
        average: A float32 network with the same layers. Its weights are replaced.
        stride: The number that the height and width of the networks' input must be divisible by.
        decay: The decay of the EMA. With 0, `average` has the latest weights.
        margin: The minimum padding in inference, in pixels.
    """

    def __init__(
        self, network: keras.Model, average: keras.Model, stride: int, decay: float, margin: int = 0
    ) -> None:
        super().__init__(dtype="float32")
        self.network, self.average, self.stride, self.decay = network, average, stride, decay
        self.average.trainable = False
        for averaged, latest in self._iterate_weight_pairs():
            if decay:
                averaged.assign(latest.numpy())  # Not `latest.value`, whose buffer JAX would share.
            else:
                primitives.mirror_variable(averaged, latest)
        min_stride_count = 1 if self.stride <= MAX_STRIDE_WITH_DEFAULT_MARGIN else 0
        self.margin = max(-(-margin // self.stride), min_stride_count) * self.stride
        self.built = True

    def call(self, images: Tensor, training: bool = False) -> Tensor:
        if training and is_size_multiple(images, self.stride):
            return self.network(images, training=True)
        network, margin = (self.network, 0) if training else (self.average, self.margin)
        outputs = network(pad_symmetric(images, margin, self.stride), training=training)
        return crop_like(outputs, images, margin)

    def update_average(self, step_count: keras.Variable) -> None:
        """Update `average` after the optimizer step that brought the total to `step_count`."""
        if not self.decay:
            for averaged, latest in self._iterate_weight_pairs():
                primitives.mirror_variable(averaged, latest)
            return
        # The decay starts low, so that the random initialization does not dominate a short run.
        step = ops.cast(step_count, "float32")
        update_weight = 1 - ops.minimum(self.decay, step / (step + 9))
        for averaged, latest in self._iterate_weight_pairs():
            value = ops.stop_gradient(averaged.value)
            averaged.assign(value + update_weight * (latest.value - value))

    def _iterate_weight_pairs(self) -> Iterator[tuple[keras.Variable, keras.Variable]]:
        for averaged, latest in zip(self.average.layers, self.network.layers, strict=True):
            yield from zip(averaged.weights, latest.weights, strict=True)
