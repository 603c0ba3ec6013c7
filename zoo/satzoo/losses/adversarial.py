"""Adversarial losses on discriminator outputs."""

from collections.abc import Sequence

from keras import ops

from satzoo.backend import Tensor
from satzoo.losses.regression import compute_l1_loss, compute_weighted_mean


def compute_cross_entropy_loss(logits: Tensor, label: int) -> Tensor:
    """Return the binary cross-entropy for a `label` of 1 (real) or 0 (generated)."""
    return ops.mean(ops.softplus(-logits if label else logits))


def compute_gan_losses(generated_logits: Tensor, real_logits: Tensor) -> dict[str, Tensor]:
    """Return the generator's non-saturating loss as `adversarial`, and the `discriminator` loss."""
    loss_sum = compute_cross_entropy_loss(real_logits, 1) + compute_cross_entropy_loss(generated_logits, 0)
    return {"adversarial": compute_cross_entropy_loss(generated_logits, 1), "discriminator": loss_sum / 2}


def compute_least_squares_loss(scores: Tensor, label: int, weights: Tensor | None = None) -> Tensor:
    """Return the LSGAN loss for a `label` of 1 (real) or 0 (generated), optionally weighted per score."""
    return compute_weighted_mean(ops.square(scores - label), weights)


def compute_feature_matching_loss(generated: Sequence[Tensor], real: Sequence[Tensor]) -> Tensor:
    """Return the L1 distance between a discriminator's activations, averaged over its layers."""
    distances = (
        compute_l1_loss(ops.cast(generated_features - ops.stop_gradient(real_features), "float32"))
        for generated_features, real_features in zip(generated, real, strict=True)
    )
    return sum(distances) / max(len(real), 1)
