"""The standard Keras layers, for which only TensorFlow has faster training kernels."""

from keras.layers import BatchNormalization, Conv2D, Conv2DTranspose, LeakyReLU

__all__ = ["BatchNormalization", "Conv2D", "Conv2DTranspose", "LeakyReLU"]
