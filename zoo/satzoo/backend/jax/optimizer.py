"""The standard Keras Adam, whose update XLA fuses."""

from keras.optimizers import Adam

__all__ = ["Adam"]
