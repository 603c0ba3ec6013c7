"""The reference networks in PyTorch, with the same layers as satzoo's `architecture="reference"`.

At batch size 1, their batch normalization equals the instance normalization of the original networks.
"""

from itertools import pairwise

import torch
from torch import Tensor, nn

PATCH_FILTERS = (64, 128, 256, 512)
NEGATIVE_SLOPE = 0.2


def build_conv_block(
    inputs: int, outputs: int, kernel: int, stride: int = 1, *, up: bool = False
) -> nn.Sequential:
    """Build a convolution with batch normalization and leaky ReLU."""
    padding = (kernel - 1) // 2
    convolution = (
        nn.ConvTranspose2d(inputs, outputs, kernel, stride, padding, kernel % 2, bias=False)
        if up
        else nn.Conv2d(inputs, outputs, kernel, stride, padding, bias=False)
    )
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True))


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions with a skip connection."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = build_conv_block(channels, channels, 3) + build_conv_block(channels, channels, 3)[:-1]

    def forward(self, x: Tensor) -> Tensor:
        return x + self.branch(x)


class UNet(nn.Module):
    """The pix2pix generator."""

    WIDTHS = (64, 128, 256, 512, 512, 512, 512, 512)

    def __init__(self, bands: int) -> None:
        super().__init__()
        *outer, inner = self.WIDTHS
        self.first = nn.Conv2d(bands, outer[0], 4, 2, 1)
        self.down = nn.ModuleList(build_conv_block(a, b, 4, 2)[:-1] for a, b in pairwise(outer))
        self.down.append(nn.Conv2d(outer[-1], inner, 4, 2, 1))
        self.up = nn.ModuleList()
        for depth, width in enumerate(reversed(outer)):
            self.up.append(build_conv_block(inner, width, 4, 2, up=True)[:-1])
            if 1 <= depth <= 3:
                self.up[-1].append(nn.Dropout(0.5))
            inner = 2 * width
        self.last = nn.ConvTranspose2d(inner, bands, 4, 2, 1)

    def forward(self, images: Tensor) -> Tensor:
        skips = [self.first(images)]
        for level in self.down:
            skips.append(level(nn.functional.leaky_relu(skips[-1], NEGATIVE_SLOPE)))
        x = skips.pop()
        for level in self.up:
            x = torch.cat([skips.pop(), level(x.relu())], 1)
        return self.last(x.relu())


def build_resnet_body(bands: int, width: int, levels: int, depth: int) -> nn.Sequential:
    """Build the encoder, the residual blocks and the decoder, without an output layer."""
    widths = [width * 2**level for level in range(levels)]
    return nn.Sequential(
        build_conv_block(bands, width, 7),
        *(build_conv_block(channels, 2 * channels, 3, 2) for channels in widths),
        *(ResidualBlock(2 * widths[-1]) for _ in range(depth)),
        *(build_conv_block(2 * channels, channels, 3, 2, up=True) for channels in reversed(widths)),
    )


def build_resnet(bands: int) -> nn.Sequential:
    """Build the CycleGAN generator."""
    return build_resnet_body(bands, 64, levels=2, depth=6).append(nn.Conv2d(64, bands, 7, padding=3))


class CoarseToFine(nn.Module):
    """The pix2pixHD generator."""

    def __init__(self, bands: int) -> None:
        super().__init__()
        self.coarse = nn.Sequential(nn.AvgPool2d(2), build_resnet_body(bands, 64, levels=4, depth=9))
        self.local = build_conv_block(bands, 32, 7) + build_conv_block(32, 64, 3, 2)
        self.enhancer = nn.Sequential(
            *(ResidualBlock(64) for _ in range(3)),
            build_conv_block(64, 32, 3, 2, up=True),
            nn.Conv2d(32, bands, 7, padding=3),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.enhancer(self.local(images) + self.coarse(images))


def build_patch_gan(channels: int) -> nn.Sequential:
    """Build the 70 x 70 PatchGAN."""
    first, *_, last = PATCH_FILTERS
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(channels, first, 4, 2, 1), nn.LeakyReLU(NEGATIVE_SLOPE, inplace=True)),
        *(build_conv_block(a, b, 4, 1 if b == last else 2) for a, b in pairwise(PATCH_FILTERS)),
        nn.Conv2d(last, 1, 4, padding=1),
    )


class ScaleDiscriminators(nn.Module):
    """The three PatchGANs of pix2pixHD."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.discriminators = nn.ModuleList(build_patch_gan(channels) for _ in range(3))

    def forward(self, images: Tensor) -> list[list[Tensor]]:
        """Return, per scale, the activations of the PatchGAN's layers followed by its scores."""
        scales = []
        for discriminator in self.discriminators:
            activations = [images]
            for layer in discriminator:
                activations.append(layer(activations[-1]))
            scales.append(activations[1:])
            images = nn.functional.avg_pool2d(images, 2)
        return scales
