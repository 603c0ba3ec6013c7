"""Pixelwise regression losses."""

from keras import ops

from satzoo.backend import Tensor


def compute_l1_loss(error: Tensor) -> Tensor:
    """Return the mean absolute value of `error`."""
    return ops.mean(ops.abs(error))


def compute_quantile_loss(error: Tensor, quantile: float) -> Tensor:
    """Return twice the pinball loss of `error`, prediction minus target. With 0.5 it is the L1 loss."""
    return compute_l1_loss(error) - (2 * quantile - 1) * ops.mean(error)


def compute_weighted_mean(values: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return the mean of `values`, weighted by `weights`, which must broadcast to their shape."""
    if weights is None:
        return ops.mean(values)
    return ops.mean(values * weights) / (ops.mean(weights) + 1e-6)
