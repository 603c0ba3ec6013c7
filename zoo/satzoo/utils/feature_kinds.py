"""The kinds of feature image that a removal model takes as input, and their channel layout."""

from typing import Literal

FeatureKind = Literal["canny", "segmentation", "plain_canny", "plain_segmentation"]

LINE_CHANNEL_COUNT = 3
# Additional bands get separate edge channels, because infrared and visible edges cancel in a single mean.
VISIBLE_BAND_COUNT = 3


def has_color(kind: str) -> bool:
    """Return whether feature images of `kind` end with one low-resolution color channel per band."""
    return not kind.startswith("plain_")


def requires_labels(kind: str | None) -> bool:
    """Return whether feature images of `kind` are rendered from object annotations."""
    return kind in ("segmentation", "plain_segmentation")


def count_feature_channels(kind: str, band_count: int) -> int:
    """Return the channel count of the feature image of `kind` for an image with `band_count` bands."""
    group_count = 2 if kind.endswith("canny") and band_count > VISIBLE_BAND_COUNT else 1
    return group_count * LINE_CHANNEL_COUNT + band_count * has_color(kind)
