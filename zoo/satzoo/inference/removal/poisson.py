"""Poisson's equation on a masked region, with the adjacent known pixels as the boundary condition."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

NEIGHBOR_OFFSETS = ((0, 1), (1, 0), (0, -1), (-1, 0))
MAX_GRADIENT_MISMATCH = 0.12  # As a fraction of the mean brightness.
REGULARIZATION = 1e-6  # Gives a region without known neighbors the mean of all known pixels.


class PoissonSolver:
    """The factorized Laplacian of `mask` [H, W], with Dirichlet conditions where it borders `known_mask`."""

    def __init__(self, mask: np.ndarray, known_mask: np.ndarray) -> None:
        self._mask, self._known_mask = mask, known_mask
        unknown_count, unknown_indexes = int(mask.sum()), np.full(mask.shape, -1)
        unknown_indexes[mask] = np.arange(unknown_count)
        rows, columns = np.nonzero(mask)
        is_node = np.pad(mask | known_mask, 1)
        edges = []
        for dy, dx in NEIGHBOR_OFFSETS:
            has_neighbor = is_node[rows + 1 + dy, columns + 1 + dx]
            edges.append((np.flatnonzero(has_neighbor), rows[has_neighbor] + dy, columns[has_neighbor] + dx))
        # One entry per directed graph edge, from a masked pixel to one of its neighbors.
        self._start_indexes, *self._ends = (np.concatenate(arrays) for arrays in zip(*edges, strict=True))
        self._starts = rows[self._start_indexes], columns[self._start_indexes]
        end_indexes = unknown_indexes[*self._ends]
        self._is_interior = interior = end_indexes >= 0
        degree = sparse.diags(np.bincount(self._start_indexes, minlength=unknown_count) + REGULARIZATION)
        adjacency = sparse.coo_matrix(
            (np.ones(interior.sum()), (self._start_indexes[interior], end_indexes[interior])),
            (unknown_count, unknown_count),
        )
        self._factorization = splu((degree - adjacency).tocsc(), permc_spec="MMD_AT_PLUS_A")

    def interpolate_region(self, image: np.ndarray) -> np.ndarray:
        """Return `image` [H, W, C] with the mask filled by harmonic interpolation."""
        mean = image[self._known_mask].mean(axis=0)
        boundary_values = np.where(self._is_interior[:, None], 0, image[*self._ends] - mean)
        filled = image.copy()
        filled[self._mask] = mean + self._solve_system(boundary_values)
        return filled

    def blend_patches(self, image: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        """Return `image` with the mask copied from `offsets` [H, W, 2] away, and the seams blended."""
        filled = image.copy()
        filled[self._mask] = image[*(np.argwhere(self._mask) + offsets[self._mask]).T]
        start_offsets = offsets[*self._starts]
        end_offsets = np.where(self._is_interior[:, None], offsets[*self._ends], start_offsets)
        source_gradients = (
            image[*(self._starts + shift.T)] - image[*(self._ends + shift.T)]
            for shift in (start_offsets, end_offsets)
        )
        mismatch = sum(source_gradients) / 2 - (filled[*self._starts] - filled[*self._ends])
        # A large mismatch is the edge of a real object. Unclipped, its color would bleed into the mask.
        magnitude = np.abs(mismatch).max(axis=-1, keepdims=True)
        limit = MAX_GRADIENT_MISMATCH * np.abs(image[self._known_mask]).mean() + 1e-9
        filled[self._mask] += self._solve_system(mismatch * limit / np.maximum(magnitude, limit))
        return filled

    def _solve_system(self, edge_values: np.ndarray) -> np.ndarray:
        """Solve for the right-hand side that sums `edge_values` [edges, C] at each masked pixel."""
        unknown_count = self._factorization.shape[0]
        sums = [np.bincount(self._start_indexes, band, unknown_count) for band in edge_values.T]
        return self._factorization.solve(np.stack(sums, axis=-1))
