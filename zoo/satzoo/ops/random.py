"""Pseudorandom numbers that are a function of a seed and a pixel's position.

The backends' seeded generators are not TFLite operators, and an export must give the same output as Keras.
"""

from functools import cache
from typing import Literal

import numpy as np
from keras import ops

from satzoo.backend import Tensor, primitives

HASH_MODULUS = 46337  # A prime whose square fits in an int32, and whose residues are permuted by cubing.
MAX_SAMPLE_COUNT = 4096


def hash_pixels(seeds: Tensor, height: Tensor | int, width: Tensor | int) -> Tensor:
    """Return int32 hashes [batch, height, width] of each image's seed and each pixel's position."""
    seeds = seeds[:, None, None]
    row_hashes = _hash_integers(_hash_integers(seeds) + ops.arange(height, dtype="int32")[:, None])
    row_hashes = _hash_integers(row_hashes + seeds // HASH_MODULUS)
    return _hash_integers(row_hashes + ops.arange(width, dtype="int32"))


def draw_samples(distribution: Literal["normal", "gumbel"], hashes: Tensor, count: int) -> Tensor:
    """Return `count` samples of `distribution` per hash, along a new last axis."""
    indices = ops.expand_dims(hashes, -1) + ops.arange(count, dtype="int32")
    return primitives.gather(_get_sample_table(distribution), indices)


def _hash_integers(keys: Tensor) -> Tensor:
    keys = (keys % HASH_MODULUS + 12345) % HASH_MODULUS
    return keys * keys % HASH_MODULUS * keys % HASH_MODULUS


@cache
def _get_sample_table(distribution: str) -> np.ndarray:
    # Unlike `default_rng`, `RandomState` gives the same numbers in every version of NumPy.
    draw = getattr(np.random.RandomState(0), distribution)
    return draw(size=HASH_MODULUS + MAX_SAMPLE_COUNT).astype(np.float32)
