"""A wavefront schedule: an autoregressive scan that processes many pixels per step.

In the row above, a pixel depends on at most one column to its right. All pixels with the same
`column + 2 * row` are therefore independent of each other. A 512 x 512 image takes 1,534 wavefronts instead
of 262,144 steps in raster order, with the same result.
"""

from collections.abc import Callable

import numpy as np
import tensorflow as tf

# For m pixels with n neighbors each:
# (flat indices [m], cached rows of the neighbors [m, n, cache_width], whether each neighbor exists [m, n])
# -> (rows to cache [m, cache_width], results [m, result_width])
StepFunction = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]


def require_support() -> None:
    """Do nothing, because this backend can run `scan_pixels`."""


def scan_pixels(
    is_active: tf.Tensor, offsets: np.ndarray, step: StepFunction, cache_width: int, result_width: int
) -> tf.Tensor:
    """Call `step` on every wavefront of active pixels.

    Args:
        is_active: Boolean [batch, height, width].
        offsets: The (row, column) offsets [n, 2] of a pixel's neighbors, all in earlier wavefronts.
        step: Computes one wavefront. See `StepFunction`.
        cache_width: The number of values that `step` caches per pixel.
        result_width: The number of results of `step` per pixel.

    Returns:
        The results as [batch, height, width, result_width], with zeros at inactive pixels.
    """
    radius = int(np.abs(offsets).max())
    batch_size, height, width = tf.unstack(tf.shape(is_active))
    pixel_count = batch_size * height * width
    # The first pixel is always active, because TFLite cannot scatter an empty tensor.
    is_active = tf.reshape(is_active, [-1]) | (tf.range(pixel_count) == 0)
    indices = tf.cast(tf.where(is_active)[:, 0], tf.int32)
    wavefronts = indices % width + 2 * (indices // width % height)
    sorted_keys, order = tf.math.top_k(-wavefronts, tf.size(wavefronts))
    indices = tf.gather(indices, order)
    ranks = tf.range(tf.size(indices))
    boundaries = tf.cast(tf.where(sorted_keys[1:] != sorted_keys[:-1])[:, 0], tf.int32) + 1
    starts = tf.concat([[0], boundaries, [tf.size(indices)]], 0)

    # Each pixel's rank in the scan order, or -1, on a grid padded so that neighbors have constant offsets.
    rank_map = tf.scatter_nd(indices[:, None], ranks + 1, [pixel_count])
    rank_map = tf.reshape(rank_map, (batch_size, height, width))
    rank_map = tf.reshape(tf.pad(rank_map, [(0, 0), (radius, 0), (radius, radius)]), [-1]) - 1
    padded_rows = indices // width + (indices // (width * height) + 1) * radius
    padded_indices = padded_rows * (width + 2 * radius) + indices % width + radius
    row_offsets, column_offsets = offsets.T
    flat_offsets = row_offsets * (width + 2 * radius) + column_offsets

    def process_wavefront(
        wavefront: tf.Tensor, cache: tf.Tensor, results: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        start, stop = starts[wavefront], starts[wavefront + 1]
        neighbor_ranks = tf.gather(rank_map, padded_indices[start:stop, None] + flat_offsets)
        cached_rows = tf.gather(cache, tf.maximum(neighbor_ranks - start + tf.shape(cache)[0], 0))
        new_rows, new_results = step(indices[start:stop], cached_rows, neighbor_ranks >= 0)
        # No neighbor is more than 3 * radius wavefronts earlier.
        cache_size = stop - starts[tf.maximum(wavefront + 1 - 3 * radius, 0)]
        cache = tf.concat([cache, new_rows], 0)[-cache_size:]
        return wavefront + 1, cache, tf.concat([results, new_results], 0)

    *_, results = tf.while_loop(
        lambda wavefront, *_: wavefront < tf.size(starts) - 1,
        process_wavefront,
        (tf.constant(0), tf.zeros((1, cache_width)), tf.zeros((1, result_width))),
        tuple(map(tf.TensorShape, ((), (None, cache_width), (None, result_width)))),
        parallel_iterations=1,
    )
    pixel_results = tf.scatter_nd(indices[:, None], results[1:], (pixel_count, result_width))
    return tf.reshape(pixel_results, (batch_size, height, width, result_width))
