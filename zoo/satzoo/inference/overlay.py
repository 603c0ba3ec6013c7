"""Sparse in-memory edits that are applied to the windows read from a scene."""

from typing import NamedTuple

import numpy as np
from rasterio.windows import Window, intersect

from satzoo.inference.windows import get_relative_slices


class _Patch(NamedTuple):
    window: Window
    mask: np.ndarray  # bool [H, W]
    values: np.ndarray  # [H, W, C]


class PatchOverlay:
    """A list of masked patches in scene coordinates. Later patches take precedence."""

    def __init__(self) -> None:
        self._patches: list[_Patch] = []

    def add_patch(self, window: Window, mask: np.ndarray, values: np.ndarray | None = None) -> None:
        """Add `values` [H, W, C] at `window`, where `mask` is true. Without `values`, store only the mask."""
        self._patches.append(_Patch(window, mask, np.zeros((*mask.shape, 0)) if values is None else values))

    def apply_patches(self, window: Window, image: np.ndarray) -> np.ndarray:
        """Write the patches into `image`, which covers `window`, and return the mask of the written pixels.

        If `image` has fewer channels than a patch, it receives the patch's first channels.
        """
        written = np.zeros(image.shape[:2], bool)
        for patch in self._patches:
            if intersect(patch.window, window):
                overlap = patch.window.intersection(window)
                source, target = (
                    get_relative_slices(overlap, patch.window),
                    get_relative_slices(overlap, window),
                )
                mask = patch.mask[source]
                image[target][mask] = patch.values[source][mask][:, : image.shape[-1]]
                written[target] |= mask
        return written

    def read(self, window: Window) -> np.ndarray:
        """Return the union of the patch masks in `window`. This implements the `Region` protocol."""
        return self.apply_patches(window, np.zeros((window.height, window.width, 0)))

    def discard_patches_above(self, row: int) -> None:
        """Release the patches that end at or before `row`."""
        self._patches = [patch for patch in self._patches if patch.window.row_off + patch.window.height > row]
