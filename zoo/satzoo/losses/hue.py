"""A histogram matching loss: the greenest pixels of one domain map to the greenest of the other.

A discriminator that is trained on a few scenes accepts any one of their hues, however overrepresented. This
loss requires the whole distribution.
"""

from keras import ops

from satzoo.backend import Tensor
from satzoo.layers.hue_histogram import HueRanks, compute_hues
from satzoo.losses.regression import compute_l1_loss

GLOBAL_RANK_WEIGHT = 0.4  # How much of a crop's mean rank within its domain is preserved.
MIN_NORMAL_SCORE_STD = 0.1  # Limits the contrast stretch of a uniform crop.


def compute_hue_loss(
    generated: Tensor, source: Tensor, target_histogram: HueRanks, source_histogram: HueRanks
) -> Tensor:
    """Return the distance of each generated hue from the target domain's hue at the source pixel's rank.

    The most discriminative hue mostly uses the rank within the crop. Otherwise a scene that is slightly
    greener than the training scenes would become uniform scrub. The other hues use the rank within the
    domain, which lets the inverse generator reconstruct the scene.
    """
    actual, ranks = compute_hues(generated), source_histogram.compute_ranks(compute_hues(source))
    selector = target_histogram.select_discriminative_hue(source_histogram)
    target = target_histogram.compute_quantiles(ranks + selector * (_compute_crop_ranks(ranks) - ranks))
    # Without the sorted term, each block would converge to the median, and rare land covers would vanish.
    actual_selected, target_selected = (
        ops.reshape(ops.tensordot(hues, selector, 1), (ops.shape(hues)[0], -1)) for hues in (actual, target)
    )
    return compute_l1_loss(actual - target) + compute_l1_loss(
        ops.sort(actual_selected) - ops.sort(target_selected)
    )


def _compute_crop_ranks(ranks: Tensor) -> Tensor:
    """Blend ranks within the crop and within the domain as normal scores, so that they remain uniform."""
    scores = 2**0.5 * ops.erfinv(2 * ops.clip(ranks, 1e-3, 1 - 1e-3) - 1)
    mean, variance = ops.moments(scores, axes=(1, 2), keepdims=True)
    local_scores = (scores - mean) * ops.rsqrt(variance + MIN_NORMAL_SCORE_STD**2)
    blended = GLOBAL_RANK_WEIGHT * mean + (1 - GLOBAL_RANK_WEIGHT**2) ** 0.5 * local_scores
    return (1 + ops.erf(blended / 2**0.5)) / 2
