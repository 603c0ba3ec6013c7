"""Subclasses of Keras layers that select a faster kernel in training, with the same weights and outputs.

They keep Keras's class names, because a `.keras` file stores their weights under those names.
"""

import math
from collections.abc import Callable
from functools import partial

import keras
import tensorflow as tf

from satzoo.backend.tensorflow import conv_kernels, devices, winograd

ConvFunction = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]  # (images, kernel) -> outputs

# Below these thresholds, rearranging the images costs more time than it saves.
MIN_WIDE_CHANNEL_COUNT = 128  # for both input channels and filters
MIN_WINOGRAD_PIXEL_COUNT = 900
MIN_STRIDED_WINOGRAD_PIXEL_COUNT = 3800  # at the lower of the layer's two resolutions
MIN_CHANNEL_RATIO = 4  # between input channels and filters, for the kernels that specialize in few of either
MIN_LARGE_KERNEL_SIZE = 7


class Conv2D(keras.layers.Conv2D):
    """`keras.layers.Conv2D` with faster CPU training kernels."""

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        convolve = training and _supports_fast_path(self, images) and self._select_conv_function(images.shape)
        return _apply_conv_function(self, convolve, images) if convolve else super().call(images)

    def _select_conv_function(self, shape: tf.TensorShape) -> ConvFunction | None:
        (kernel_size, _, channel_count, filter_count), stride = self.kernel.shape, self.strides[0]
        pixel_count = math.prod(shape[:3])
        is_wide = min(channel_count, filter_count) >= MIN_WIDE_CHANNEL_COUNT
        if stride == 1 and not is_wide and self.compute_dtype == "float32":
            if channel_count >= MIN_CHANNEL_RATIO * filter_count:
                if devices.is_onednn_enabled():
                    return conv_kernels.convolve_with_column_filters
                return conv_kernels.convolve_as_transposed
            has_few_channels = filter_count >= MIN_CHANNEL_RATIO * channel_count
            if has_few_channels and kernel_size >= MIN_LARGE_KERNEL_SIZE and devices.is_onednn_enabled():
                return conv_kernels.convolve_with_column_channels
        if stride == 1 and kernel_size in (3, 4) and is_wide and pixel_count >= MIN_WINOGRAD_PIXEL_COUNT:
            return winograd.convolve
        if _supports_strided_winograd(self, pixel_count // 4) and shape[1] % 2 == shape[2] % 2 == 0:
            return winograd.convolve_strided
        return partial(conv_kernels.convolve_im2col, stride=stride) if _has_large_kernel(self) else None


class Conv2DTranspose(keras.layers.Conv2DTranspose):
    """`keras.layers.Conv2DTranspose` with faster CPU training kernels."""

    def call(self, images: tf.Tensor, training: bool = False) -> tf.Tensor:
        if not (training and _supports_fast_path(self, images) and _has_large_kernel(self)):
            return super().call(images)
        if _supports_strided_winograd(self, math.prod(images.shape[:3])):
            return _apply_conv_function(self, winograd.convolve_transposed, images)
        convolve = partial(conv_kernels.convolve_transposed_im2col, stride=self.strides[0])
        return _apply_conv_function(self, convolve, images)


class LeakyReLU(keras.layers.LeakyReLU):
    """Computes its gradient from its output. Reading the input makes oneDNN's fusion log an error."""

    def call(self, features: tf.Tensor, training: bool = False) -> tf.Tensor:
        @tf.custom_gradient
        def apply_leaky_relu(features: tf.Tensor) -> tuple[tf.Tensor, Callable]:
            output = tf.nn.leaky_relu(features, self.negative_slope)
            return output, lambda upstream: tf.raw_ops.LeakyReluGrad(
                gradients=upstream, features=output, alpha=self.negative_slope
            )

        return apply_leaky_relu(features) if training else super().call(features)


class BatchNormalization(keras.layers.BatchNormalization):
    """Trains with a single fused operator, which is much faster to trace."""

    def call(self, images: tf.Tensor, training: bool | None = None, mask: None = None) -> tf.Tensor:
        if not (training and self.trainable) or self.synchronized:
            return super().call(images, training, mask)
        normalized, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            images, self.gamma.value, self.beta.value, epsilon=self.epsilon
        )
        pixel_count = tf.cast(tf.size(images) // images.shape[-1], tf.float32)
        variance *= (pixel_count - 1) / pixel_count  # Keras does not apply Bessel's correction.
        for moving_value, batch_value in ((self.moving_mean, mean), (self.moving_variance, variance)):
            moving_value.assign(self.momentum * moving_value.value + (1 - self.momentum) * batch_value)
        return normalized


def _supports_fast_path(layer: keras.Layer, images: tf.Tensor) -> bool:
    """Assumes a square kernel, "same" padding, and no dilation or groups, as `ConvBlockFactory` creates."""
    has_overlap = layer.kernel_size[0] > layer.strides[0]
    return has_overlap and images.shape.is_fully_defined() and devices.trains_on_cpu()


def _has_large_kernel(layer: keras.Layer) -> bool:
    min_channel_count, max_channel_count = sorted(layer.kernel.shape[2:])
    return min_channel_count >= MIN_WIDE_CHANNEL_COUNT // 2 and max_channel_count >= MIN_WIDE_CHANNEL_COUNT


def _supports_strided_winograd(layer: keras.Layer, pixel_count: int) -> bool:
    is_large = pixel_count >= MIN_STRIDED_WINOGRAD_PIXEL_COUNT and _has_large_kernel(layer)
    return is_large and (layer.kernel_size[0], layer.strides[0]) == (4, 2)


def _apply_conv_function(layer: keras.Layer, convolve: ConvFunction, images: tf.Tensor) -> tf.Tensor:
    outputs = convolve(images, tf.convert_to_tensor(layer.kernel))
    return layer.activation(tf.nn.bias_add(outputs, layer.bias) if layer.use_bias else outputs)
