"""Elementwise functions, written with TFLite builtin operators only."""

from keras import ops

from satzoo.backend import Tensor


def apply_soft_sqrt(values: Tensor) -> Tensor:
    """Compress heavy tails with a function that is linear near zero and a signed square root far from it."""
    return values * ops.rsqrt(1 + ops.abs(values))


def invert_soft_sqrt(values: Tensor) -> Tensor:
    """Compute the inverse of `apply_soft_sqrt`."""
    return values * (ops.abs(values) + ops.sqrt(values**2 + 4)) / 2


def apply_softplus(logits: Tensor) -> Tensor:
    """Approximate softplus to 1%. TFLite's log(1 + exp(x)) overflows for large x and is 0 for small x."""
    tail = ops.exp(-ops.abs(logits))
    return ops.relu(logits) + tail * (6 + tail) / (6 + 4 * tail)  # the Padé approximant of log(1 + tail)


def apply_asinh(values: Tensor) -> Tensor:
    """Compute the inverse hyperbolic sine, which TFLite lacks."""
    return ops.sign(values) * ops.log(ops.abs(values) + ops.sqrt(values**2 + 1))
