"""The reference iGPT sampler, which reruns the network on all preceding pixels for every pixel."""

from collections.abc import Iterable

import tensorflow as tf

from satzoo.layers.transformer import create_window_attention
from satzoo.models import ImageGPT
from satzoo.ops.elementwise import invert_soft_sqrt
from satzoo.ops.image import flatten_pixels
from satzoo.ops.local_statistics import compute_local_statistics


class UncachedSampler:
    """Samples pixels of one square image, `companded`, from a model with `palette_of="colours"`."""

    def __init__(self, model: ImageGPT, companded: tf.Tensor, mask: tf.Tensor) -> None:
        self.model, self.companded = model, companded
        self.statistics = compute_local_statistics(companded, tf.convert_to_tensor(mask))
        self.biases = model.compute_causal_biases(companded.shape[1])

    def sample(self, positions: Iterable[int]) -> tf.Tensor:
        """Return the image with new values at the flat indices `positions`."""
        companded = self.companded
        for position in positions:
            companded = self._sample_pixel(companded, tf.constant(position, tf.int32))
        return companded

    def compute_logits(self, companded: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        """Return the palette logits of the pixel at the flat index `position`."""
        model, length = self.model, position + 1
        tokens = model.embed(model.compute_teacher_forced_inputs(companded, self.statistics)[0][0, :length])
        for block, bias in zip(model.blocks, self.biases, strict=True):
            causal = tf.slice(bias, (0, 0, 0), (-1, length, length))
            tokens = block.transform_tokens(tokens, create_window_attention(length, model.head_count, causal))
        return model.to_logits(model.final_norm(tokens[-1:]))

    @tf.function(autograph=False)
    def _sample_pixel(self, companded: tf.Tensor, position: tf.Tensor) -> tf.Tensor:
        entry = tf.random.categorical(self.compute_logits(companded, position), 1, tf.int32)[0]
        color = invert_soft_sqrt(self.model.palette.decode(entry, tf.random.normal((1, companded.shape[-1]))))
        return tf.reshape(
            tf.tensor_scatter_nd_update(flatten_pixels(companded), [[position]], color), companded.shape
        )
