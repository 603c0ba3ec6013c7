"""Losses on high-frequency detail.

An L1 loss is minimized by the median of all plausible textures, which is smooth. A discriminator restores the
detail only slowly. Matching the power of each band and octave directly converges within seconds.
"""

from collections.abc import Sequence

import numpy as np
from keras import ops

from satzoo.backend import Tensor, primitives
from satzoo.losses.regression import compute_l1_loss
from satzoo.ops.image import apply_box_filter, crop_at, crop_border, downsample

OCTAVE_COUNT = 4
MIN_VARIANCE = 1e-5  # of normalized detail


def compute_texture_loss(
    generated: Tensor,
    real: Tensor,
    mask: Tensor | None = None,
    gains: Sequence[float] = (1,) * OCTAVE_COUNT,
) -> Tensor:
    """Compare the band covariances of the detail in each octave, both per batch and per image.

    For unpaired batches, the per-image term pulls each generated image towards the typical real one.

    Args:
        generated: The generated images.
        real: The real images.
        mask: 1 at the pixels to include. The default includes all pixels.
        gains: Factors on the target amplitude of each octave, finest first.
    """
    mask = ops.ones_like(real[..., :1]) if mask is None else mask
    actual, target = _compute_detail_covariances(generated, mask), _compute_detail_covariances(real, mask)
    target *= np.array([gains[0], gains[0], *gains], np.float32)[: target.shape[1], None, None] ** 2
    batch_distance = _compute_covariance_distance(ops.mean(actual, axis=0), ops.mean(target, axis=0))
    return (batch_distance + _compute_covariance_distance(actual, target)) / 2


def compute_autocorrelation_loss(generated: Tensor, real: Tensor) -> Tensor:
    """Compare the spatial autocorrelation of the high-frequency residual, which reveals ripples."""

    def compute_autocorrelation(images: Tensor) -> Tensor:
        residual = images - apply_box_filter(images, 3)
        center = crop_border(residual, 2)
        corners = [(row, column) for row in range(3) for column in range(5) if (row, column) <= (2, 2)]
        products = [ops.mean(center * crop_at(residual, *corner, 4), (1, 2, 3)) for corner in corners]
        return ops.stack(products[:-1]) / (products[-1] + MIN_VARIANCE)

    differences = ops.abs(compute_autocorrelation(generated) - compute_autocorrelation(real))
    return ops.mean(ops.sum(differences, axis=0)) / 4


def compute_local_power_loss(generated: Tensor, real: Tensor) -> Tensor:
    """Compare the amplitude of detail block by block, so that snow stays smooth and forest stays textured."""

    def compute_log_amplitude(images: Tensor) -> Tensor:
        blurred = apply_box_filter(images, 3)
        detail = ops.concatenate([images - blurred, blurred - apply_box_filter(blurred, 5)], -1)
        return ops.log(downsample(detail**2, 4) + 10 * MIN_VARIANCE) / 2

    return compute_l1_loss(compute_log_amplitude(generated) - compute_log_amplitude(real))


def compute_structure_loss(generated: Tensor, source: Tensor) -> Tensor:
    """Return one minus the correlation of the gradient magnitudes, which is zero if no edge has moved."""

    def compute_edge_map(images: Tensor) -> Tensor:
        blurred = ops.average_pool(images, 2, 1)
        diagonal, antidiagonal = (
            crop_at(blurred, 1, left, 1) - crop_at(blurred, 0, 1 - left, 1) for left in (1, 0)
        )
        magnitude = ops.sqrt(ops.sum(diagonal**2 + antidiagonal**2, axis=-1) + 1e-8)
        return ops.normalize(magnitude - ops.mean(magnitude, (1, 2), keepdims=True), (1, 2), epsilon=1e-6)

    return 1 - ops.mean(ops.sum(compute_edge_map(generated) * compute_edge_map(source), axis=(1, 2)))


def compute_border_loss(generated: Tensor, real: Tensor, mask: Tensor) -> Tensor:
    """Compare the total variation across the boundary of `mask`, as the absolute log ratio per image."""

    def compute_boundary_variation(images: Tensor) -> Tensor:
        horizontal = (images[:, :, 1:] - images[:, :, :-1]) * (mask[:, :, 1:] - mask[:, :, :-1])
        vertical = (images[:, 1:] - images[:, :-1]) * (mask[:, 1:] - mask[:, :-1])
        return ops.sum(ops.abs(horizontal), (1, 2, 3)) + ops.sum(ops.abs(vertical), (1, 2, 3)) + 1e-3

    return compute_l1_loss(ops.log(compute_boundary_variation(generated) / compute_boundary_variation(real)))


def _compute_detail_covariances(images: Tensor, mask: Tensor) -> Tensor:
    """Return [batch, filters, bands, bands] for both finite differences and a Laplacian pyramid's levels."""
    covariances = [
        _compute_covariance(images[:, :, 1:] - images[:, :, :-1], mask[:, :, 1:]),
        _compute_covariance(images[:, 1:] - images[:, :-1], mask[:, 1:]),
    ]
    for _ in range(OCTAVE_COUNT):
        if min(images.shape[1] or 3, images.shape[2] or 3) < 3:
            break
        blurred, mask = ops.average_pool(ops.average_pool(images, 2, 1), 2, 1), crop_border(mask, 1)
        covariances.append(_compute_covariance(crop_border(images, 1) - blurred, mask))
        images, mask = blurred[:, ::2, ::2], mask[:, ::2, ::2]
    return ops.stack(covariances, axis=1)


def _compute_covariance(detail: Tensor, mask: Tensor) -> Tensor:
    pixels = ops.reshape(detail * mask, (ops.shape(detail)[0], -1, detail.shape[-1]))
    return primitives.matmul(pixels, pixels, transpose_a=True) / ops.maximum(
        ops.sum(mask, (1, 2))[:, None], 1
    )


def _compute_covariance_distance(actual: Tensor, target: Tensor) -> Tensor:
    """Return the L1 distance of the bands' log amplitudes plus that of their correlation matrices."""
    factor_pairs = zip(_factor_covariance(actual), _factor_covariance(target), strict=True)
    return sum(
        compute_l1_loss(actual_factor - target_factor) for actual_factor, target_factor in factor_pairs
    )


def _factor_covariance(covariance: Tensor) -> tuple[Tensor, Tensor]:
    amplitude = ops.sqrt(ops.diagonal(covariance, axis1=-2, axis2=-1) + MIN_VARIANCE)
    return ops.log(amplitude), covariance / (amplitude[..., None] * amplitude[..., None, :])
