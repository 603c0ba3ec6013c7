"""An output layer based on linear spectral mixing."""

import keras
from keras import ops

from satzoo.backend import Tensor


class Mixture(keras.layers.Layer):
    """Maps logits to convex combinations of learned endmember spectra, such as snow and forest.

    No input can give a color outside their convex hull, and detail vanishes where one endmember dominates.
    The input is a list of logit tensors, whose results are concatenated along the channel axis.
    """

    def __init__(self, endmember_count: int, band_count: int) -> None:
        super().__init__(dtype="float32")
        initializer = keras.initializers.RandomNormal(stddev=1.5)
        self.endmembers = self.add_weight((1, 1, endmember_count, band_count), initializer)
        self.built = True

    def call(self, logit_maps: list[Tensor]) -> Tensor:
        mixtures = [ops.conv(ops.softmax(logits), self.endmembers.value) for logits in logit_maps]
        return ops.concatenate(mixtures, axis=-1)
