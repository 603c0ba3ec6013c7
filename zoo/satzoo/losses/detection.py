"""Losses of the forgery detectors and the object detector.

A forgery mask is 1 at forged pixels, 0 at pristine pixels, and -1 throughout a forged image without a mask.
"""

from keras import ops

from satzoo.backend import Tensor
from satzoo.ops.forensic_features import compute_evidence, compute_max_evidence
from satzoo.ops.image import apply_box_filter

EPSILON = 1e-8


def compute_pixel_loss(logits: Tensor, masks: Tensor, border_weight: float = 0) -> Tensor:
    """Return the cross-entropy of labeled pixels, with `border_weight` added within 2 px of a mask's edge."""
    is_labeled = ops.cast(masks >= 0, "float32")
    cross_entropy = is_labeled * ops.binary_crossentropy(is_labeled * masks, logits, from_logits=True)
    is_border = ops.cast(ops.abs(apply_box_filter(masks, 5) - masks) > 0.01, "float32")
    return ops.mean(cross_entropy * (1 + border_weight * is_border))


def compute_image_level_loss(image_logits: Tensor, masks: Tensor) -> Tensor:
    """Return the cross-entropy of one logit per image. An image is forged if its mask is not all zero."""
    is_forged = ops.cast(ops.any(masks != 0, axis=(1, 2, 3)), "float32")
    return ops.mean(ops.binary_crossentropy(is_forged, image_logits, from_logits=True))


def compute_max_evidence_loss(logits: Tensor, masks: Tensor) -> Tensor:
    """Return the image-level loss of the maximum evidence.

    It penalizes the strongest false positive of a pristine image, which barely affects a mean over pixels.
    """
    max_evidence = compute_max_evidence(compute_evidence(logits))
    return compute_image_level_loss(2 * ops.log(2 * max_evidence + EPSILON), masks)


def compute_quality_focal_loss(logits: Tensor, heatmap: Tensor) -> Tensor:
    """Return the quality focal loss (Li et al. 2020), which downweights predictions close to `heatmap`."""
    losses = (ops.sigmoid(logits) - heatmap) ** 2 * ops.binary_crossentropy(heatmap, logits, from_logits=True)
    return ops.sum(losses) / (ops.sum(heatmap) + 1)


def compute_box_loss(boxes: Tensor, target_boxes: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted L1 distance between encoded boxes."""
    return ops.sum(weights * ops.abs(boxes - target_boxes)) / (ops.sum(weights) + 1)


def compute_localization_losses(
    logits: Tensor, masks: Tensor, border_weight: float, image_loss_weight: float
) -> dict[str, Tensor]:
    """Return the pixel loss as `pixels`, the image-level loss as `verdicts`, and their weighted sum."""
    pixel_loss = compute_pixel_loss(logits, masks, border_weight)
    image_loss = compute_max_evidence_loss(logits, masks)
    return {"loss": pixel_loss + image_loss_weight * image_loss, "pixels": pixel_loss, "verdicts": image_loss}
