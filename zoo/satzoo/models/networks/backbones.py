"""ImageNet networks with the layout, padding and layer names of timm, so that they can load its weights."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Literal

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from satzoo.backend import Tensor
from satzoo.models.networks.blocks import ConvBlockFactory

Architecture = Literal["resnet18", "resnet50", "mobilenetv2"]

IMAGENET_MEAN = np.array([0.485, 0.456, 0.406], np.float32)
IMAGENET_STD = np.array([0.229, 0.224, 0.225], np.float32)
IMAGENET_CLASS_COUNT = 1000


class Backbone(layers.Layer):
    """An ImageNet feature extractor for RGB images of any size, with values from 0 to 1.

    Calling it returns a list with the last feature map at each of `strides`, whose channel counts are
    `widths`. Its weights are random until `satzoo.load_imagenet` loads them.

    Args:
        architecture: `"resnet18"`, `"resnet50"` or `"mobilenetv2"`.
        blocks: The number of blocks to keep, including the stem. The default keeps all: 9 for ResNet-18,
            17 for ResNet-50 and 19 for MobileNetV2.
        frozen: The number of initial blocks that are not trained.
        classifier: Whether to add the output layer that `compute_logits` requires.
        dtype: The dtype policy of the inner layers.

    Example:
        >>> backbone = satzoo.load_imagenet(satzoo.models.Backbone("resnet18", blocks=5))
        >>> feature_maps = backbone(np.zeros((1, 224, 224, 3), "float32"))
    """

    def __init__(
        self,
        architecture: Architecture,
        *,
        blocks: int | None = None,
        frozen: int = 0,
        classifier: bool = False,
        dtype: str = "float32",
    ) -> None:
        super().__init__(dtype="float32")
        self.architecture = architecture
        factory, images = _TimmBlockFactory(dtype, trainable=not frozen), keras.Input((None, None, 3))
        features_by_stride = {}
        block_outputs = islice(_BLOCK_GENERATORS[architecture](factory, images), blocks)
        for block_count, features in enumerate(block_outputs, start=1):
            features_by_stride[factory.total_stride] = features
            factory.trainable = block_count >= frozen
        self.network = keras.Model(images, list(features_by_stride.values()))
        self.strides, self.receptive_radius = tuple(features_by_stride), factory.receptive_radius
        self.widths = tuple(features.shape[-1] for features in features_by_stride.values())
        if classifier:
            self.classifier = layers.Dense(IMAGENET_CLASS_COUNT, dtype="float32", name="classifier")
            self.classifier.build((None, self.widths[-1]))
        # This flag is a weight, so that copies, checkpoints and saved files include it.
        self.weights_loaded = self.add_weight((), "zeros", trainable=False, name="weights_loaded")
        self.built = True

    def call(self, rgb: Tensor, training: bool = False) -> list[Tensor]:
        return keras.tree.flatten(self.network((rgb - IMAGENET_MEAN) / IMAGENET_STD, training=training))

    def compute_pooled_features(self, rgb: Tensor, training: bool = False) -> Tensor:
        """Return the spatial mean of the last feature map, as [batch, widths[-1]]."""
        return ops.mean(ops.cast(self(rgb, training=training)[-1], "float32"), axis=(1, 2))

    def compute_logits(self, rgb: Tensor) -> Tensor:
        """Return the logits of the ImageNet classes, as [batch, 1000]."""
        return self.classifier(self.compute_pooled_features(rgb))


@dataclass
class _TimmBlockFactory(ConvBlockFactory):
    """Adds timm's padding and layer names, and tracks the stride and receptive field of the layers so far."""

    trainable: bool = True
    total_stride: int = 1
    receptive_radius: int = 0

    def apply_named_conv_norm(
        self,
        x: KerasTensor,
        names: tuple[str, str],
        filter_count: int | None,
        kernel_size: int,
        stride: int = 1,
    ) -> KerasTensor:
        """Apply a convolution, which is depthwise if `filter_count` is None, and batch normalization."""
        conv_name, norm_name = names
        layer_class = layers.DepthwiseConv2D if filter_count is None else partial(layers.Conv2D, filter_count)
        x, padding = self._apply_padding(x, kernel_size, stride)
        options = {"use_bias": False, "name": conv_name, "dtype": self.dtype, "trainable": self.trainable}
        x = layer_class(kernel_size, stride, padding, **options)(x)
        return self.apply_batch_norm(x, name=norm_name, trainable=self.trainable)

    def apply_max_pool(self, x: KerasTensor) -> KerasTensor:
        """Apply 3 x 3 max pooling with stride 2. It pads with zeros, so `x` must be non-negative."""
        x, padding = self._apply_padding(x, 3, 2)
        return layers.MaxPooling2D(3, 2, padding, dtype=self.dtype)(x)

    def _apply_padding(self, x: KerasTensor, kernel_size: int, stride: int) -> tuple[KerasTensor, str]:
        """Pad symmetrically like PyTorch. With a stride, Keras's "same" pads more at the bottom and right."""
        if kernel_size == 1:  # A strided 1 x 1 convolution is a shortcut, whose stride is already counted.
            return x, "valid"
        self.receptive_radius += kernel_size // 2 * self.total_stride
        self.total_stride *= stride
        if stride == 1:
            return x, "same"
        return layers.ZeroPadding2D(kernel_size // 2, dtype=self.dtype)(x), "valid"


def _generate_resnet_blocks(
    depths: tuple[int, ...], uses_bottleneck: bool, factory: _TimmBlockFactory, x: KerasTensor
) -> Iterator[KerasTensor]:
    apply_conv_norm = factory.apply_named_conv_norm
    x = factory.apply_max_pool(factory.apply_relu(apply_conv_norm(x, ("conv1", "bn1"), 64, 7, 2)))
    yield x
    for stage, depth in enumerate(depths):
        for index in range(depth):
            name, width, stride = f"layer{stage + 1}.{index}", 64 << stage, 2 if stage and not index else 1
            conv_shapes = (  # (filter_count, kernel_size, stride)
                [(width, 1, 1), (width, 3, stride), (4 * width, 1, 1)]
                if uses_bottleneck
                else [(width, 3, stride), (width, 3, 1)]
            )
            shortcut = x
            for number, conv_shape in enumerate(conv_shapes, start=1):
                x = apply_conv_norm(x, (f"{name}.conv{number}", f"{name}.bn{number}"), *conv_shape)
                x = factory.apply_relu(x) if number < len(conv_shapes) else x
            if shortcut.shape[-1] != x.shape[-1]:
                names = f"{name}.downsample.0", f"{name}.downsample.1"
                shortcut = apply_conv_norm(shortcut, names, x.shape[-1], 1, stride)
            x = factory.apply_relu(factory.add(x, shortcut))
            yield x


def _generate_mobilenet_v2_blocks(factory: _TimmBlockFactory, x: KerasTensor) -> Iterator[KerasTensor]:
    apply_conv_norm, apply_relu6 = factory.apply_named_conv_norm, partial(factory.apply_relu, max_value=6)
    x = apply_relu6(apply_conv_norm(x, ("conv_stem", "bn1"), 32, 3, 2))
    yield x
    x = apply_relu6(apply_conv_norm(x, ("blocks.0.0.conv_dw", "blocks.0.0.bn1"), None, 3))
    x = apply_conv_norm(x, ("blocks.0.0.conv_pw", "blocks.0.0.bn2"), 16, 1)
    yield x
    stages = ((24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1))
    for stage, (width, depth, first_stride) in enumerate(stages, start=1):
        for index in range(depth):
            name, shortcut, stride = f"blocks.{stage}.{index}", x, 1 if index else first_stride
            x = apply_relu6(apply_conv_norm(x, (f"{name}.conv_pw", f"{name}.bn1"), 6 * x.shape[-1], 1))
            x = apply_relu6(apply_conv_norm(x, (f"{name}.conv_dw", f"{name}.bn2"), None, 3, stride))
            x = apply_conv_norm(x, (f"{name}.conv_pwl", f"{name}.bn3"), width, 1)
            x = factory.add(x, shortcut) if index else x
            yield x
    yield apply_relu6(apply_conv_norm(x, ("conv_head", "bn2"), 1280, 1))


_BLOCK_GENERATORS: dict[str, Callable[[_TimmBlockFactory, KerasTensor], Iterator[KerasTensor]]] = {
    "resnet18": partial(_generate_resnet_blocks, (2, 2, 2, 2), False),
    "resnet50": partial(_generate_resnet_blocks, (3, 4, 6, 3), True),
    "mobilenetv2": _generate_mobilenet_v2_blocks,
}
