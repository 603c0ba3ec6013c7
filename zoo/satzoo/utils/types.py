"""Type aliases for option values that several packages share."""

from typing import Generic, Literal, NamedTuple, TypeVar

Task = Literal["translate", "splice", "remove", "detect", "find_objects"]
DataKind = Literal["paired", "unpaired", "single", "boxes", "labelled"]
FlipMode = Literal["none", "horizontal", "both", "all"]

MAX_GROUP_COUNT = 4  # Of `data.groups`. A discriminator has this many outputs.

T = TypeVar("T")


class RowLabels(NamedTuple, Generic[T]):
    """The optional elements that follow the two images of a translator's batch. Each is [batch, 1, 1, 1]."""

    group_index: T  # The index in `data.groups` of both images.
    is_aligned: T  # 1 if the images are a pair, and 0 if they show different locations.
