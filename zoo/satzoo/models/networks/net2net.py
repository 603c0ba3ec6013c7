"""Function-preserving transfer of weights into a wider network."""

import numpy as np


def widen_weight(source: np.ndarray, initial: np.ndarray, factor: int) -> np.ndarray:
    """Return `initial` with `source` in every `factor`-th channel, and no new input to an existing output.

    Interleaving preserves the channels' positions when layers are concatenated. Channels whose count does not
    grow, such as one per band, must come last.
    """
    if source.shape == initial.shape:
        return source
    widened, indices_by_axis = initial.copy(), []
    for source_size, target_size in zip(source.shape, initial.shape, strict=True):
        indices, growing_count = np.arange(source_size), (target_size - source_size) // (factor - 1)
        indices_by_axis.append(indices + (factor - 1) * np.minimum(indices, growing_count))
    widened[..., indices_by_axis[-1]] = 0
    widened[np.ix_(*indices_by_axis)] = source
    return widened
