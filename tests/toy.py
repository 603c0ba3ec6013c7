"""A minimal detector for export tests, with every layer type that int8 quantization converts."""

import keras
import numpy as np
import tensorflow as tf
from keras import layers

from satzoo.models import ZooModel

# Each value of `flaw` makes the `score` output violate the serving signature in one way.
SCORE_TRANSFORMS = {
    None: lambda score: score,
    "float16": lambda score: tf.cast(score, tf.float16),
    "scalar": tf.reduce_mean,
    "doubled": lambda score: tf.concat([score, score], 0),
    "mixed": lambda score: score + tf.cast(tf.shape(score)[0], tf.float32),
}


@keras.saving.register_keras_serializable("tests")
class ToyDetector(ZooModel):
    task, data_kind, loss_names, halo, stride = "detect", "labelled", ("loss",), 4, 2

    def __init__(self, bands=4, *, width=40, flaw=None, **kwargs):
        super().__init__(bands, "float32", **kwargs)
        self.flaw = flaw
        self.encoder = keras.Sequential(
            [
                keras.Input((None, None, self.band_count)),
                layers.Conv2D(width, 3, padding="same", activation="relu"),
                layers.Conv2D(width, 3, 2, "same", activation="relu"),
                layers.Conv2DTranspose(width, 2, 2, "same"),
            ]
        )
        self.head = keras.Sequential(
            [keras.Input((width,)), layers.Dense(width, "relu"), layers.Dense(1, "sigmoid")]
        )
        rng = np.random.default_rng(0)
        self.set_weights([rng.normal(0, 0.12, weight.shape) for weight in self.weights])

    def serve(self, image):
        features = self.encoder(image)
        pixels = self.head(tf.reshape(features, (-1, features.shape[-1])))
        probability = tf.reshape(pixels, (*tf.unstack(tf.shape(features)[:3]), 1))
        return {
            "probability": probability,
            "score": SCORE_TRANSFORMS[self.flaw](tf.reduce_mean(probability, (1, 2, 3))),
        }
