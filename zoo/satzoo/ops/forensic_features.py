"""Fixed forensic features, which a small detector could not learn from a few scenes. All are float32."""

import numpy as np
from keras import ops

from satzoo.backend import Tensor, primitives
from satzoo.ops.elementwise import apply_soft_sqrt, apply_softplus
from satzoo.ops.image import apply_box_filter, apply_coarse_box_filter, downsample

EVIDENCE_BLOCK_SIZE = 8  # in pixels
MIN_MAGNITUDE = 1e-4  # in reflectance: one Sentinel-2 digital number
TYPICAL_MAGNITUDE = 1e-2
CONTRAST_WINDOW_SIZE = 9  # in blocks


def apply_laplacian(images: Tensor) -> Tensor:
    """Apply the Laplacian without padding. As nested differences, it is exactly zero on a constant image."""
    vertical = images[:, 1:, 1:-1] - images[:, :-1, 1:-1]
    horizontal = images[:, 1:-1, 1:] - images[:, 1:-1, :-1]
    return (vertical[:, 1:] - vertical[:, :-1]) + (horizontal[:, :, 1:] - horizontal[:, :, :-1])


def compute_log_magnitude(magnitudes: Tensor) -> Tensor:
    """Take the logarithm, so that ratios of magnitudes, which are contrast invariant, become differences."""
    return ops.log((magnitudes + MIN_MAGNITUDE) / TYPICAL_MAGNITUDE)


def subtract_local_mean(features: Tensor, window_size: int) -> Tensor:
    """Subtract the mean of each window. A realistic forgery can still differ from its neighborhood."""
    return features - apply_box_filter(features, window_size)


def append_local_contrast(features: Tensor) -> Tensor:
    """Concatenate `features` with their difference from the local mean, which doubles the channel count."""
    return ops.concatenate([features, subtract_local_mean(features, CONTRAST_WINDOW_SIZE)], -1)


def compute_evidence(logits: Tensor) -> Tensor:
    """Average the softplus of pixel logits over 3 x 3 blocks, giving one non-negative value per block."""
    return apply_box_filter(downsample(apply_softplus(logits), EVIDENCE_BLOCK_SIZE), 3)


def compute_max_evidence(evidence: Tensor) -> Tensor:
    """Return the maximum evidence of each image, as [batch]."""
    return primitives.reduce_max(evidence, 3)


def compute_periodicity(residual: Tensor, window_size: int) -> Tensor:
    """Measure whether differences at even and odd pixels differ in magnitude, as they do after upsampling.

    Returns:
        For each block, axis and band, the consistency of that asymmetry over `window_size` x `window_size`
        blocks, from 0 to 1. Without a periodic pattern it is about `1 / window_size`.
    """
    packed, identity = ops.space_to_depth(residual, 2), np.eye(residual.shape[-1])
    kernels = (np.kron(_create_difference_kernel(parity), identity).astype(np.float32) for parity in (0, 1))
    even, odd = (ops.abs(ops.conv(packed, kernel, padding="same")) for kernel in kernels)
    asymmetry = downsample((even - odd) / (even + odd + MIN_MAGNITUDE), EVIDENCE_BLOCK_SIZE // 2)
    mean_asymmetry = ops.abs(apply_box_filter(asymmetry, window_size))
    return mean_asymmetry * ops.rsqrt(apply_box_filter(asymmetry * asymmetry, window_size) + 1e-4)


def compute_color_contrast(images: Tensor) -> Tensor:
    """Return each band's deviation from its 20 px mean, divided by the mean deviation, at half resolution."""
    downsampled = downsample(images)
    deviation = downsampled - apply_coarse_box_filter(downsampled, 2, 5)
    mean_deviation = apply_coarse_box_filter(ops.abs(deviation), 2, 5)
    return apply_soft_sqrt(deviation / (mean_deviation + 3 * MIN_MAGNITUDE))


def _create_difference_kernel(parity: int) -> np.ndarray:
    """Return a kernel on 2 x 2 blocks for the vertical and horizontal differences from index `parity`."""
    kernel = np.zeros((parity + 1, parity + 1, 2, 2, 2))
    for index, sign in ((parity, -1), (parity + 1, 1)):
        kernel[index // 2, 0, index % 2, 0, 0] = kernel[0, index // 2, 0, index % 2, 1] = sign
    return kernel.reshape(parity + 1, parity + 1, 4, 2)
