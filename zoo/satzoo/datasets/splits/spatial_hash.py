"""Assignment of geographic locations to splits by spatial hashing.

The Earth is divided into grid cells of equal area, and a seeded hash of a cell's index selects its split.
The result depends only on the location, not on the acquisition date, the CRS or any other file.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping

from satzoo.rasters import Grid
from satzoo.rasters.geolocation import KM_PER_DEGREE, OUTLINE, compute_lon_lat
from satzoo.utils.errors import InputError

SPLITS = ("train", "validation", "test")
DEFAULT_CELL_SIZE_KM = 30.0

SplitWeights = Mapping[str, float]


def assign_split(
    grid: Grid, name: str, weights: SplitWeights, seed: int = 0, cell_size_km: float = DEFAULT_CELL_SIZE_KM
) -> str | None:
    """Return the split of the footprint of `grid`, or None if it intersects cells of several splits.

    Args:
        grid: The pixel grid of a scene or tile.
        name: Hashed instead of the location if `grid` is not geolocated.
        weights: The weight of each split, such as `{"train": 0.9, "validation": 0.1}`.
        seed: The seed of the hash.
        cell_size_km: The width and height of a grid cell.
    """
    outline = compute_lon_lat(grid, OUTLINE)
    if not outline:
        return _hash_to_split(name, weights, seed)
    splits = {_hash_to_split(index, weights, seed) for index in _iter_cell_indexes(outline, cell_size_km)}
    return splits.pop() if len(splits) == 1 else None


def _iter_cell_indexes(points: list[tuple[float, float]], cell_size_km: float) -> Iterator[tuple[int, int]]:
    """Yield the (row, column) of each grid cell that the bounding box of `points` intersects."""
    cell_degrees = cell_size_km / KM_PER_DEGREE
    longitudes, latitudes = zip(*points, strict=True)
    first_row, last_row = math.floor(min(latitudes) / cell_degrees), math.floor(max(latitudes) / cell_degrees)
    for row in range(first_row, last_row + 1):
        column_count = max(1, round(360 * math.cos(math.radians((row + 0.5) * cell_degrees)) / cell_degrees))
        first_column = math.floor(min(longitudes) / 360 * column_count)
        last_column = math.floor(max(longitudes) / 360 * column_count)
        yield from ((row, column % column_count) for column in range(first_column, last_column + 1))


def _hash_to_split(key: object, weights: SplitWeights, seed: int) -> str:
    if set(weights) - set(SPLITS) or min(weights.values(), default=0) < 0 or sum(weights.values()) <= 0:
        raise InputError(
            f"Split weights must have keys among {', '.join(SPLITS)}, be non-negative and have a positive "
            f"sum. Received: weights={dict(weights)}."
        )
    digest = hashlib.sha256(ascii((seed, key)).encode()).digest()
    remaining_weight = int.from_bytes(digest[:6]) / 2**48 * sum(weights.values())
    for split in SPLITS:
        remaining_weight -= weights.get(split, 0)
        if remaining_weight < 0:
            break
    return split
