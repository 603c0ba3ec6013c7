"""Splitting by location, where a location is a cluster of nearby scenes. `forge` uses this algorithm."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Generic, TypeVar

import numpy as np
from rasterio.windows import Window
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from satzoo.datasets.splits.overlap import grids_overlap
from satzoo.datasets.splits.spatial_hash import SPLITS
from satzoo.rasters import Grid
from satzoo.rasters.geolocation import CENTER, KM_PER_DEGREE, compute_lon_lat
from satzoo.utils.hashing import compute_digest

EARTH_RADIUS_KM = np.degrees(KM_PER_DEGREE)
MIN_SPLIT_WEIGHT = 1e-9  # Replaces a weight of 0, since weights are divisors.


@dataclass(frozen=True, eq=False, kw_only=True)
class SceneRegion:
    """A window of a scene that belongs to at most one split."""

    path: Path
    name: str
    domain: str
    grid: Grid  # of the entire scene
    window: Window
    zoom: float  # output pixels per source pixel
    resolution: float | None  # meters per output pixel; None without a georeference
    split: str | None  # Before splitting, the split that the directory name specifies.
    location_id: str = ""

    @property
    def source_resolution(self) -> float | None:
        """Meters per source pixel."""
        return self.resolution and self.resolution * self.zoom

    def to_source_size(self, size: int) -> int:
        """Convert a length from output pixels to source pixels."""
        return round(size / self.zoom)


RegionT = TypeVar("RegionT", bound=SceneRegion)


@dataclass(frozen=True)
class ClusterSplit(Generic[RegionT]):
    """The result of `split_by_location`."""

    regions: list[RegionT]
    skipped: dict[str, str]  # reason by scene name
    notes: list[str]  # possible leakage between splits


def assign_locations(
    regions: Sequence[RegionT], max_distance_km: float, name_patterns: Sequence[str]
) -> list[RegionT]:
    """Return `regions` with `location_id` set by single-linkage clustering.

    Two scenes are linked if their circumscribed circles are at most `max_distance_km` apart, if their file
    names match the same one of `name_patterns`, or if they have no georeference and the same file stem.
    """
    centers = [(compute_lon_lat(region.grid, CENTER) or [(np.nan, np.nan)])[0] for region in regions]
    lon, lat = np.radians(centers).T
    points = EARTH_RADIUS_KM * np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    radii_km = np.array([_compute_radius_km(region) for region in regions])
    name_keys = [_get_name_key(region, name_patterns) for region in regions]
    name_groups = np.unique(name_keys, return_inverse=True)[1]
    adjacency = [
        (np.linalg.norm(points - point, axis=1) <= max_distance_km + radii_km + radius_km)
        | (name_groups == name_group)
        for point, radius_km, name_group in zip(points, radii_km, name_groups, strict=True)
    ]
    components = connected_components(csr_array(np.array(adjacency)), directed=False)[1]
    location_ids: dict[int, str] = {}  # the name of the first scene of each component
    return [
        replace(region, location_id=location_ids.setdefault(component, region.name))
        for region, component in zip(regions, components, strict=True)
    ]


def split_by_location(
    regions: Sequence[RegionT], weights: Mapping[str, float], crop_size: int, seed: int
) -> ClusterSplit[RegionT]:
    """Distribute the locations of `regions` over the splits of `weights`.

    Regions that already belong to the validation or test split stay in it, and that split receives no others.
    With fewer locations than splits, each scene is divided into column ranges of at least `crop_size` pixels.
    """
    fixed_splits = {region.split for region in regions} - {None, "train"}
    assigned = [region for region in regions if region.split in fixed_splits]
    unassigned = [region for region in regions if region.split not in fixed_splits]
    weights = {
        split: weight or MIN_SPLIT_WEIGHT for split, weight in weights.items() if split not in fixed_splits
    }
    if weights and len({region.location_id for region in unassigned}) >= len(weights):
        assigned += _distribute_locations(unassigned, weights, seed)
    elif weights:
        assigned += [strip for region in unassigned for strip in _split_columns(region, weights, crop_size)]
    disjoint_regions, skipped = _remove_overlaps(assigned)

    notes = []
    location_splits = {(region.location_id, region.split) for region in disjoint_regions}
    split_counts = Counter(location_id for location_id, _ in location_splits)
    if shared_ids := sorted(location_id for location_id, count in split_counts.items() if count > 1):
        notes.append(
            f"{len(shared_ids)} location(s), such as {shared_ids[0]}, have adjacent imagery in two splits."
        )
    if unlocated_count := sum(region.resolution is None for region in regions):
        notes.append(
            f"{unlocated_count} scene(s) have no georeference; their resolution and overlap are unchecked."
        )
    return ClusterSplit(disjoint_regions, skipped, notes)


def _compute_radius_km(region: SceneRegion) -> float:
    return (region.source_resolution or 0) * np.hypot(region.grid.height, region.grid.width) / 2000


def _get_name_key(region: SceneRegion, name_patterns: Sequence[str]) -> str:
    matches = (pattern for pattern in name_patterns if fnmatch(region.path.name, pattern))
    return next(matches, region.name if region.resolution else region.path.stem.lower())


def _distribute_locations(
    regions: Sequence[RegionT], weights: Mapping[str, float], seed: int
) -> list[RegionT]:
    """Assign locations greedily for each domain, rarest first, so that every split contains every domain."""
    scene_counts = Counter(region.location_id for region in regions)
    locations_by_domain = defaultdict[str, set[str]](set)
    for region in regions:
        locations_by_domain[region.domain].add(region.location_id)
    split_by_id: dict[str, str] = {}
    for _, location_ids in sorted(locations_by_domain.items(), key=lambda item: (len(item[1]), item[0])):
        # The location with the most scenes is assigned first, and therefore to the split of highest weight.
        largest_id = max(sorted(location_ids), key=scene_counts.__getitem__)
        pending_ids = location_ids - set(split_by_id)
        for location_id in sorted(
            pending_ids, key=lambda name: (name != largest_id, compute_digest(seed, name))
        ):
            domain_counts, used_splits = (
                Counter(map(split_by_id.get, location_ids)),
                set(split_by_id.values()),
            )
            split_by_id[location_id] = min(
                weights,
                key=lambda split: (
                    domain_counts[split] / weights[split],
                    split in used_splits,
                    -weights[split],
                ),
            )
    return [replace(region, split=split_by_id[region.location_id]) for region in regions]


def _split_columns(region: RegionT, weights: Mapping[str, float], crop_size: int) -> list[RegionT]:
    """Return one column range per split, left to right. Too narrow a scene goes to the first split."""
    min_width = region.to_source_size(crop_size)
    extra_width = region.grid.width - len(weights) * min_width
    if extra_width < 0:
        return [replace(region, split=next(iter(weights)))]
    strips, left = [], 0
    for split, weight in weights.items():
        width = min_width + int(extra_width * weight / sum(weights.values()))
        strips.append(replace(region, split=split, window=Window(left, 0, width, region.grid.height)))
        left += width
    return strips


def _remove_overlaps(regions: Sequence[RegionT]) -> tuple[list[RegionT], dict[str, str]]:
    """Drop each region that overlaps one of an earlier split. Return the others, and the reasons by name."""
    regions_by_location = defaultdict[str, list[RegionT]](list)
    skipped = {}
    for region in sorted(regions, key=lambda region: (SPLITS.index(str(region.split)), region.name)):
        neighbors, footprint = regions_by_location[region.location_id], region.grid.crop(region.window)
        conflicts = (
            neighbor
            for neighbor in neighbors
            if neighbor.split != region.split
            and grids_overlap(footprint, neighbor.grid.crop(neighbor.window))
        )
        if conflict := next(conflicts, None):
            skipped[region.name] = f"it overlaps {conflict.name}, which is in the {conflict.split} split."
        else:
            neighbors.append(region)
    return [region for neighbors in regions_by_location.values() for region in neighbors], skipped
