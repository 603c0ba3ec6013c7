"""The training steps of the three GANs, in the order of their authors' PyTorch code."""

import random

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, l1_loss

from benchmarks.step_cases import BAND_COUNT, StepCase
from benchmarks.torch_networks import CoarseToFine, ScaleDiscriminators, UNet, build_patch_gan, build_resnet

POOL_SIZE = 50


class Gan:
    """Networks and optimizers on PyTorch's default device.

    `tuned` selects channels-last, fused Adam and, if the device has it, bfloat16. On a GPU it adds
    `torch.compile` and cuDNN autotuning.
    """

    def __init__(self, generators: nn.Module, discriminators: nn.Module, tuned: bool) -> None:
        self.generators, self.discriminators = generators, discriminators
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.device_type = "cuda" if torch.get_default_device().type == "cuda" else "cpu"
        self.uses_bfloat16 = tuned and (
            self.device_type == "cuda"
            or torch.cpu._is_avx512_bf16_supported()
            or torch.cpu._is_amx_tile_supported()
        )
        self.optimizers = []
        for network in (generators, discriminators):
            for layer in network.modules():
                if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                    nn.init.normal_(layer.weight, std=0.02)
            network.to(memory_format=self.layout)
            self.optimizers.append(
                torch.optim.Adam(network.parameters(), 2e-4, (0.5, 0.999), fused=tuned or None)
            )
            if tuned and self.device_type == "cuda":
                torch.backends.cudnn.benchmark = True
                for module in network if isinstance(network, nn.ModuleList) else [network]:
                    module.compile(dynamic=False)

    def train_step(self, first: Tensor, second: Tensor) -> None:
        """Update the generators and the discriminators once."""
        with torch.autocast(self.device_type, torch.bfloat16, self.uses_bfloat16, cache_enabled=False):
            self._update_networks(
                *(images.contiguous(memory_format=self.layout) for images in (first, second))
            )

    def _update_networks(self, first: Tensor, second: Tensor) -> None:
        raise NotImplementedError

    def _minimize_loss(self, optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
        with torch.autocast(self.device_type, enabled=False):
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()


class Pix2Pix(Gan):
    """pix2pix: cross-entropy and L1 losses."""

    def __init__(self, bands: int, tuned: bool) -> None:
        super().__init__(UNet(bands), build_patch_gan(2 * bands), tuned)

    def _update_networks(self, source: Tensor, target: Tensor) -> None:
        def discriminate(images: Tensor, real: int) -> Tensor:
            scores = self.discriminators(torch.cat([source, images], 1))
            return binary_cross_entropy_with_logits(scores, torch.full_like(scores, real))

        fake = self.generators(source)
        self.discriminators.requires_grad_(True)
        self._minimize_loss(
            self.optimizers[1], (discriminate(fake.detach(), 0) + discriminate(target, 1)) / 2
        )
        self.discriminators.requires_grad_(False)
        self._minimize_loss(self.optimizers[0], discriminate(fake, 1) + 100 * l1_loss(fake, target))


class CycleGAN(Gan):
    """CycleGAN: least-squares, cycle and identity losses, with an image pool."""

    def __init__(self, bands: int, tuned: bool) -> None:
        super().__init__(
            *(nn.ModuleList([build(bands), build(bands)]) for build in (build_resnet, build_patch_gan)), tuned
        )
        self.pools: list[list[Tensor]] = [[], []]

    def _update_networks(self, *real: Tensor) -> None:
        self.discriminators.requires_grad_(False)
        loss, fakes = 0, []
        for domain, (generator, discriminator) in enumerate(
            zip(self.generators, self.discriminators, strict=True)
        ):
            source, inverse = real[1 - domain], self.generators[1 - domain]
            fakes.append(generator(source))
            cycle, identity = (
                l1_loss(inverse(fakes[-1]), source),
                l1_loss(generator(real[domain]), real[domain]),
            )
            loss += compute_least_squares_loss(discriminator(fakes[-1]), 1) + 10 * cycle + 5 * identity
        self._minimize_loss(self.optimizers[0], loss)
        self.discriminators.requires_grad_(True)
        discriminator_losses = (
            compute_least_squares_loss(discriminator(images), 1)
            + compute_least_squares_loss(discriminator(query_pool(pool, fake.detach())), 0)
            for discriminator, images, fake, pool in zip(
                self.discriminators, real, fakes, self.pools, strict=True
            )
        )
        self._minimize_loss(self.optimizers[1], sum(discriminator_losses) / 2)


class Pix2PixHD(Gan):
    """pix2pixHD: least-squares and feature-matching losses. As in satzoo, generator is no VGG19 loss."""

    def __init__(self, bands: int, tuned: bool) -> None:
        super().__init__(CoarseToFine(bands), ScaleDiscriminators(2 * bands), tuned)

    def _update_networks(self, source: Tensor, target: Tensor) -> None:
        def discriminate(images: Tensor) -> list[list[Tensor]]:
            return self.discriminators(torch.cat([source, images], 1))

        fake = self.generators(source)
        self.discriminators.requires_grad_(True)
        on_real = discriminate(target)
        discriminator_losses = sum(
            compute_least_squares_loss(real[-1], 1) + compute_least_squares_loss(generated[-1], 0)
            for real, generated in zip(on_real, discriminate(fake.detach()), strict=True)
        )
        self.discriminators.requires_grad_(False)
        loss = 0
        for (*real_layers, _), (*fake_layers, scores) in zip(on_real, discriminate(fake), strict=True):
            distances = (l1_loss(a, b.detach()) for a, b in zip(fake_layers, real_layers, strict=True))
            loss += compute_least_squares_loss(scores, 1) + 10 * sum(distances) / len(real_layers) / len(
                on_real
            )
        self._minimize_loss(self.optimizers[0], loss)
        self.discriminators.requires_grad_(True)
        self._minimize_loss(self.optimizers[1], discriminator_losses / 2)


def create_random_pair(case: StepCase) -> list[Tensor]:
    """Return a source and a target batch on the default device."""
    return [torch.rand(case.batch_size, BAND_COUNT, case.size, case.size) for _ in range(2)]


GANS = {"pix2pix": Pix2Pix, "cyclegan": CycleGAN, "pix2pixhd": Pix2PixHD}


def compute_least_squares_loss(scores: Tensor, real: int) -> Tensor:
    """Return the mean squared distance of `scores` from the label `real`."""
    return (scores.float() - real).square().mean()


def query_pool(pool: list[Tensor], fake: Tensor) -> Tensor:
    """Store `fake` until the pool is full, then swap it for a stored image with probability 0.5."""
    if len(pool) < POOL_SIZE:
        pool.append(fake)
    elif random.random() < 0.5:
        index = random.randrange(POOL_SIZE)
        pool[index], fake = fake, pool[index]
    return fake
