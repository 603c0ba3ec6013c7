"""Matching of a scene's keypoints with each other, which yields the candidates for clones."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from satzoo.inference.checks.keypoints import MIRROR_INDEXES, SCALES, Keypoints

MIN_CELL_SIZE, PROBE_COUNT = 256, 2  # Of the inverted file index.
BATCH_SIZE = 2048
MIN_DISTANCE = 16  # Pixels between a point and its copy.
MIN_SIMILARITY = 0.7
MAX_MATCH_COUNT = 200_000
NEIGHBOR_RADIUS, NEIGHBOR_COUNT = 24, 10
POSITION_TOLERANCE, LINEAR_TOLERANCE = 2, 0.3  # Pixels, and a difference of complex factors.


class Candidate(NamedTuple):
    """A hypothesis that the surroundings of `position` reappear under the affine map `matrix`."""

    position: np.ndarray  # (x, y)
    matrix: np.ndarray


class _Matches(NamedTuple):
    """Each match maps z to `targets + factors * (z - sources)`, with the conjugate offset if flipped."""

    sources: np.ndarray
    targets: np.ndarray
    factors: np.ndarray
    similarities: np.ndarray
    is_flipped: np.ndarray

    def select(self, indexes: np.ndarray) -> "_Matches":
        return _Matches(*(values[indexes] for values in self))


def iterate_candidates(keypoints: Keypoints) -> Iterator[Candidate]:
    """Yield the matches, starting with those that their neighbors support best. Each yields once."""
    matches = _match_keypoints(keypoints)
    if not len(matches.sources):
        return
    neighbors, is_consistent = _find_consistent_neighbors(matches)
    weights = (1 / (1.02 - matches.similarities) - 1 / (1.02 - MIN_SIMILARITY) + 1)[neighbors] * is_consistent
    is_used = np.zeros(len(neighbors), bool)
    for index in np.argsort(-weights.sum(axis=1), kind="stable"):
        group = neighbors[index, is_consistent[index]]
        if not is_used[group].any():
            yield _fit_candidate(matches.select(group))
        is_used[group] = True


def _match_keypoints(keypoints: Keypoints) -> _Matches:
    """Return the best match of each keypoint at each scale, with and without a flip."""
    positions, frames, descriptors = keypoints
    index, parts = _InvertedIndex(descriptors[:, 0]), []
    for scale_index in range(len(SCALES)):
        for is_flipped in (False, True):
            queries = descriptors[:, scale_index]
            nearest, similarities = index.search(queries[:, MIRROR_INDEXES] if is_flipped else queries)
            source_frames = frames[:, scale_index]
            factors = frames[nearest, 0] / (source_frames.conj() if is_flipped else source_frames)
            parts.append(
                (positions, positions[nearest], factors, similarities, np.full(len(nearest), is_flipped))
            )
    matches = _Matches(*map(np.concatenate, zip(*parts, strict=True)))
    is_distant = np.abs(matches.targets - matches.sources) >= MIN_DISTANCE
    matches = matches.select(is_distant & (matches.similarities >= MIN_SIMILARITY))
    matches = matches.select(np.argsort(-matches.similarities, kind="stable")[:MAX_MATCH_COUNT])
    return _remove_duplicates(matches)


def _remove_duplicates(matches: _Matches) -> _Matches:
    """A pair can match in both directions and at both scales. Keep its first match, from left to right."""
    sources, targets, factors, similarities, is_flipped = matches
    is_reversed = sources.real > targets.real
    inverse_factors = 1 / np.where(is_flipped, factors.conj(), factors)
    sources, targets, factors = np.where(
        is_reversed, [targets, sources, inverse_factors], [sources, targets, factors]
    )
    keys = sources.astype(complex) + np.pi * targets.astype(complex)  # Distinct for distinct pairs.
    _, indexes = np.unique(keys, return_index=True)
    return _Matches(sources, targets, factors, similarities, is_flipped).select(indexes)


class _InvertedIndex:
    """Approximate nearest neighbors: a query is compared with the members of its nearest cells only."""

    def __init__(self, descriptors: np.ndarray) -> None:
        self._descriptors = descriptors
        self._cell_size = max(MIN_CELL_SIZE, math.isqrt(len(descriptors)))
        self._centroids = descriptors[:: self._cell_size].copy()
        self._members = self._assign_cells(descriptors, 1)

    def search(self, queries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return for each query i the most similar descriptor other than i, and the dot product."""
        nearest, best = np.zeros(len(queries), int), np.zeros(len(queries), np.float32)
        for members, probes in zip(self._members, self._assign_cells(queries, PROBE_COUNT), strict=True):
            # Only a periodic synthetic pattern overfills a cell, and its members are interchangeable.
            members = members[:: 1 + len(members) // (8 * self._cell_size)]
            cell = self._descriptors[members].T
            for start in range(0, len(probes) if len(members) else 0, BATCH_SIZE):
                batch = probes[start : start + BATCH_SIZE]
                similarities = queries[batch] @ cell
                similarities[*np.intersect1d(batch, members, True, return_indices=True)[1:]] = 0
                columns = similarities.argmax(axis=1)
                maxima = similarities[np.arange(len(batch)), columns]
                is_better = maxima > best[batch]
                nearest[batch[is_better]], best[batch[is_better]] = (
                    members[columns[is_better]],
                    maxima[is_better],
                )
        return nearest, best

    def _assign_cells(self, vectors: np.ndarray, cell_count: int) -> list[np.ndarray]:
        """Return for each cell the indexes of the `vectors` that have it among their `cell_count` nearest."""
        cells = np.zeros((len(vectors), min(cell_count, len(self._centroids))), int)
        for start in range(0, len(vectors), BATCH_SIZE):
            similarities = vectors[start : start + BATCH_SIZE] @ self._centroids.T
            for column in cells[start : start + BATCH_SIZE].T:
                column[:] = similarities.argmax(axis=1)
                similarities[np.arange(len(column)), column] = -np.inf
        indexes = np.argsort(cells, axis=None, kind="stable") // max(cells.shape[1], 1)
        return np.split(indexes, np.cumsum(np.bincount(cells.ravel(), minlength=len(self._centroids))))[:-1]


def _find_consistent_neighbors(matches: _Matches) -> tuple[np.ndarray, np.ndarray]:
    """Return the nearest matches [N, K], starting with the match itself, and whether they share its map."""
    sources, targets, factors, _, is_flipped = matches
    points = np.column_stack([sources.real, sources.imag, targets.real, targets.imag, is_flipped * 1e6])
    distances, neighbors = KDTree(points, balanced_tree=False).query(
        points, NEIGHBOR_COUNT, distance_upper_bound=NEIGHBOR_RADIUS
    )
    is_found = np.isfinite(distances)
    neighbors = np.where(is_found, neighbors, 0)
    offsets = sources[neighbors] - sources[:, None]
    offsets = np.where(is_flipped[:, None], offsets.conj(), offsets)
    mean_factors = (factors[neighbors] + factors[:, None]) / 2
    errors = np.abs(targets[neighbors] - targets[:, None] - mean_factors * offsets)
    is_aligned = errors < POSITION_TOLERANCE + LINEAR_TOLERANCE / 3 * np.abs(offsets)
    return neighbors, is_found & is_aligned & (
        np.abs(factors[neighbors] - factors[:, None]) < LINEAR_TOLERANCE
    )


def _fit_candidate(group: _Matches) -> Candidate:
    """Fit one similarity transform to the positions of `group`, with its factors as a prior."""
    source, target, sign = group.sources.mean(), group.targets.mean(), -1 if group.is_flipped[0] else 1
    offsets = (group.sources - source).real + 1j * sign * (group.sources - source).imag
    prior_weight = 25  # In square pixels: a factor is as precise as a pair of points 5 pixels apart.
    factor = (np.vdot(offsets, group.targets - target) + prior_weight * group.factors.sum()) / (
        np.vdot(offsets, offsets).real + prior_weight * len(offsets)
    )
    linear = np.array([[factor.real, -sign * factor.imag], [factor.imag, sign * factor.real]], float)
    position = np.array([source.real, source.imag], float)
    translation = (target.real, target.imag) - linear @ position
    return Candidate(position, np.vstack([np.column_stack([linear, translation]), (0, 0, 1)]))
