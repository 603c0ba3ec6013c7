"""Forgery methods that use no learned model."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage
from skimage.restoration import inpaint_biharmonic

MAX_SHIFT_CANDIDATE_COUNT = 24


def apply_copy_move(image: np.ndarray, mask: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Return `image` shifted so that the region that best matches the boundary of `mask` lies under it.

    Return None if no sampled source region is disjoint from the mask.
    """
    rows, columns = np.nonzero(mask)
    min_shift, max_shift = (-rows.min(), -columns.min()), np.subtract(mask.shape, (rows.max(), columns.max()))
    shifts = rng.integers(min_shift, max_shift, (4 * MAX_SHIFT_CANDIDATE_COUNT, 2))
    disjoint_shifts = [shift for shift in shifts if not mask[rows + shift[0], columns + shift[1]].any()]
    candidates = [np.roll(image, -shift, (0, 1)) for shift in disjoint_shifts[:MAX_SHIFT_CANDIDATE_COUNT]]
    return candidates[select_best_candidate(image, mask, candidates)] if candidates else None


def select_best_candidate(image: np.ndarray, mask: np.ndarray, candidates: Sequence[np.ndarray]) -> int:
    """Return the index of the candidate with the least visible seam, by L1 error on the mask boundary."""
    boundary = mask & ~ndimage.binary_erosion(mask, iterations=2)
    return int(np.argmin([np.abs(candidate[boundary] - image[boundary]).mean() for candidate in candidates]))


def inpaint_region(image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Fill `mask` by biharmonic interpolation."""
    return inpaint_biharmonic(image, mask, channel_axis=-1)
