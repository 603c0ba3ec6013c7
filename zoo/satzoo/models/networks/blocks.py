"""The builder of convolutional blocks that all networks use."""

from dataclasses import dataclass
from typing import Any, Literal

import keras
from keras import KerasTensor, layers

from satzoo import backend


@dataclass
class ConvBlockFactory:
    """Applies new layers to symbolic tensors, with one dtype policy, normalization and activation.

    Attributes:
        dtype: The dtype policy of the layers.
        normalization: The normalization after each convolution.
        negative_slope: The slope of the leaky ReLU. With 0, the activation is a ReLU.
    """

    dtype: str
    normalization: Literal["none", "batch"] = "none"
    negative_slope: float = 0.2

    def apply_conv(
        self,
        x: KerasTensor,
        filter_count: int,
        kernel_size: int,
        stride: int = 1,
        *,
        transposed: bool = False,
        **options: Any,
    ) -> KerasTensor:
        """Apply a convolution with "same" padding. `options` are passed to the Keras layer."""
        # Without normalization, the small initial weights of the papers would make the activations vanish.
        initializer = (
            "glorot_uniform" if self.normalization == "none" else keras.initializers.RandomNormal(stddev=0.02)
        )
        options = {"dtype": self.dtype, "kernel_initializer": initializer, **options}
        layer_class = backend.layers.Conv2DTranspose if transposed else backend.layers.Conv2D
        return layer_class(filter_count, kernel_size, stride, "same", **options)(x)

    def apply_batch_norm(self, x: KerasTensor, *, fused: bool = False, **options: Any) -> KerasTensor:
        """Apply batch normalization. `fused` selects the backend's training kernel instead of Keras's."""
        layer_class = backend.layers.BatchNormalization if fused else layers.BatchNormalization
        # Keras's default momentum of 0.99 converges too slowly for a short run.
        return layer_class(momentum=0.9, epsilon=1e-5, dtype=self.dtype, **options)(x)

    def apply_activation(self, x: KerasTensor) -> KerasTensor:
        """Apply the leaky ReLU, or a ReLU if `negative_slope` is 0."""
        if not self.negative_slope:
            return self.apply_relu(x)
        return backend.layers.LeakyReLU(self.negative_slope, dtype=self.dtype)(x)

    def apply_relu(self, x: KerasTensor, max_value: float | None = None) -> KerasTensor:
        """Apply a ReLU, optionally clipped at `max_value`."""
        return layers.ReLU(max_value, dtype=self.dtype)(x)

    def apply_conv_norm(
        self, x: KerasTensor, filter_count: int, kernel_size: int, stride: int = 1, **options: Any
    ) -> KerasTensor:
        """Apply a convolution and the normalization."""
        x = self.apply_conv(
            x, filter_count, kernel_size, stride, use_bias=self.normalization == "none", **options
        )
        return self.apply_batch_norm(x, fused=True) if self.normalization == "batch" else x

    def apply_block(
        self, x: KerasTensor, filter_count: int, kernel_size: int, stride: int = 1, **options: Any
    ) -> KerasTensor:
        """Apply a convolution, the normalization and the activation."""
        return self.apply_activation(self.apply_conv_norm(x, filter_count, kernel_size, stride, **options))

    def apply_residual_blocks(self, x: KerasTensor, block_count: int) -> KerasTensor:
        """Apply `block_count` residual blocks of two 3 x 3 convolutions."""
        width = x.shape[-1]
        for _ in range(block_count):
            x = self.add(x, self.apply_conv_norm(self.apply_block(x, width, 3), width, 3))
        return x

    def apply_upsampling_block(self, x: KerasTensor, skip: KerasTensor, kernel_size: int = 3) -> KerasTensor:
        """Upsample `x` and merge it with `skip`, without the checkerboard of a transposed convolution."""
        width = skip.shape[-1]
        return self.apply_block(
            self.add(self.upsample(self.apply_conv(x, width, 1)), skip), width, kernel_size
        )

    def upsample(self, x: KerasTensor) -> KerasTensor:
        """Double the height and width with bilinear interpolation."""
        return layers.UpSampling2D(interpolation="bilinear", dtype=self.dtype)(x)

    def add(self, *tensors: KerasTensor) -> KerasTensor:
        """Sum `tensors` elementwise."""
        return layers.Add(dtype=self.dtype)(list(tensors))

    def concatenate(self, *tensors: KerasTensor) -> KerasTensor:
        """Concatenate `tensors` along the channel axis."""
        return layers.Concatenate(dtype=self.dtype)(list(tensors))
