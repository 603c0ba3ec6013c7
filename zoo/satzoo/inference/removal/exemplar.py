"""Exemplar-based inpainting of the background under a removal mask.

A smooth fill has no edges, so the generator renders a blur. Copied patches give it real texture and continue
linear features. Patches are placed from the boundary inward (Criminisi et al. 2004) and Poisson-blended.
"""

from itertools import product

import numpy as np
from scipy import fft, ndimage

from satzoo.inference.removal.poisson import PoissonSolver
from satzoo.inference.windows import expand_slices

SEARCH_RADIUS = 96  # In pixels. It is extended if it contains no source patch.
BLOCK_SIZE = 128
PATCH_RADII = (16, 8, 4, 2)  # A smaller radius is used if no source patch of a larger one fits.
# Matching weight of the smooth initial fill. It penalizes objects in the copied part of a source patch.
INITIAL_FILL_WEIGHT = 0.12
COPIED_PIXEL_WEIGHT = 0.7  # Matching weight of pixels that earlier patches have filled.
ROUGHNESS_WEIGHT = 3.0  # Without a roughness channel, least squares always selects the smoothest patch.


def inpaint_background(
    image: np.ndarray,
    mask: np.ndarray,
    source_mask: np.ndarray,
    seed: int,
    copy_patches: bool = True,
    guide_band_count: int | None = None,
) -> np.ndarray:
    """Return `image` [H, W, C] with `mask` filled from the pixels in `source_mask`.

    If `copy_patches` is false, the fill is smooth. Patches are matched on the first `guide_band_count` bands
    (default: all). The remaining bands are copied from the same positions and do not affect the first ones.
    """
    result, rng = image.copy(), np.random.default_rng(seed)
    labels, source = ndimage.label(mask)[0], image * source_mask[..., None]
    guide_band_count = guide_band_count or image.shape[-1]
    band_groups = [slice(guide_band_count)]
    if guide_band_count < image.shape[-1]:
        band_groups.append(slice(guide_band_count, None))
    for label, bounds in enumerate(ndimage.find_objects(labels), 1):
        context = expand_slices(bounds, SEARCH_RADIUS)
        if not source_mask[context].any():
            context = np.s_[:, :]
        component = labels[context] == label
        solver = PoissonSolver(component, source_mask[context])
        offsets = None
        if copy_patches:
            initial_fill = solver.interpolate_region(source[context][..., :guide_band_count])
            offsets = _find_source_offsets(initial_fill, component, source_mask[context], rng)
        for bands in band_groups:
            group = source[context][..., bands]
            filled = (
                solver.interpolate_region(group) if offsets is None else solver.blend_patches(group, offsets)
            )
            result[context][component, bands] = filled[component]
    return result


def _find_source_offsets(
    initial_fill: np.ndarray, mask: np.ndarray, source_mask: np.ndarray, rng: np.random.Generator
) -> np.ndarray | None:
    """Return the offset [H, W, 2] from each pixel to its source, or None if no patch fits `source_mask`."""
    clearance = ndimage.distance_transform_cdt(np.pad(source_mask, 1))[1:-1, 1:-1]
    feasible_radii = [radius for radius in PATCH_RADII if (clearance > radius + 1).sum() >= 4 * radius**2]
    if not feasible_radii:
        return None
    mask_depth = ndimage.distance_transform_edt(mask).max()
    radius = min((size for size in feasible_radii if size >= 0.7 * mask_depth), default=feasible_radii[0])
    features = _compute_matching_features(initial_fill, mask, source_mask)
    inpainter = _ExemplarInpainter(features, mask, source_mask, clearance > radius + 1, radius)
    rows, columns = ndimage.find_objects(inpainter.unfilled.view(np.uint8))[0]
    # Filling block by block keeps the run time linear in the mask area.
    for top, left in product(
        range(rows.start, rows.stop, BLOCK_SIZE), range(columns.start, columns.stop, BLOCK_SIZE)
    ):
        bottom, right = min(top + BLOCK_SIZE, rows.stop), min(left + BLOCK_SIZE, columns.stop)
        inpainter.fill_block(np.s_[top:bottom, left:right], rng)
    return inpainter.offsets[radius:-radius, radius:-radius]


class _ExemplarInpainter:
    """Places patches of one radius. All arrays are padded by `radius`, so every patch is in bounds."""

    def __init__(
        self,
        features: np.ndarray,
        mask: np.ndarray,
        source_mask: np.ndarray,
        source_centers: np.ndarray,
        radius: int,
    ) -> None:
        self.unfilled, self._source_centers = np.pad(mask, radius), np.pad(source_centers, radius)
        self.offsets, self._radius = np.zeros((*self.unfilled.shape, 2), int), radius
        self._features = np.pad(features, ((radius, radius), (radius, radius), (0, 0)))
        self._weights = np.pad(source_mask + np.float32(INITIAL_FILL_WEIGHT) * mask, radius)
        self._disk = np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius

    def fill_block(self, block: tuple[slice, ...], rng: np.random.Generator) -> None:
        """Copy patches until `block` has no unfilled pixel."""
        search_radius = SEARCH_RADIUS
        while self._source_centers[expand_slices(block, search_radius)].sum() < 4 * self._radius**2:
            search_radius *= 2
        search_area = expand_slices(block, search_radius + self._radius)
        matcher = _PatchMatcher(self._features[search_area], self._source_centers[search_area], self._radius)
        while self.unfilled[block].any():
            target = self._select_next_target(block)
            patch = self._get_patch_slices(target)
            source = matcher.find_match(self._features[patch], self._weights[patch], rng)
            self._copy_patch(source + _get_origin(search_area), target)

    def _select_next_target(self, block: tuple[slice, ...]) -> np.ndarray:
        """Return the unfilled pixel with the highest priority: known neighbors plus incoming edges."""
        context, radius = expand_slices(block, self._radius), self._radius
        unfilled, confidence = self.unfilled[context], self._weights[context] * ~self.unfilled[context]
        edges = np.hypot(*np.gradient(self._features[context][..., 0])) * confidence
        priority = ndimage.uniform_filter(confidence + edges / (3 * edges.mean() + 1e-9), radius + 1)
        candidates = np.where(unfilled, priority, -1)[radius:-radius, radius:-radius]
        return np.unravel_index(candidates.argmax(), candidates.shape) + _get_origin(block)

    def _copy_patch(self, source: np.ndarray, target: np.ndarray) -> None:
        patch = self._get_patch_slices(target)
        copied = self.unfilled[patch] & self._disk
        self._features[patch][copied] = self._features[self._get_patch_slices(source)][copied]
        self.offsets[patch][copied] = source - target
        self._weights[patch][copied] = COPIED_PIXEL_WEIGHT
        self.unfilled[patch][copied] = False

    def _get_patch_slices(self, center: np.ndarray) -> tuple[slice, ...]:
        return tuple(slice(index - self._radius, index + self._radius + 1) for index in center)


def _get_origin(slices: tuple[slice, ...]) -> np.ndarray:
    return np.array([extent.start for extent in slices])


def _compute_matching_features(image: np.ndarray, mask: np.ndarray, source_mask: np.ndarray) -> np.ndarray:
    """Return the first three principal components of the bands, and the local roughness."""
    centered = image - image[source_mask].mean(axis=0)
    components = centered @ np.linalg.eigh(centered[source_mask].T @ centered[source_mask])[1][:, :-4:-1]
    interior = ndimage.binary_erosion(source_mask).astype(np.float32)
    residual = np.abs(components[..., 0] - ndimage.uniform_filter(components[..., 0], 3)) * interior
    local_roughness, extrapolated_roughness = (
        ndimage.gaussian_filter(residual, sigma) / (ndimage.gaussian_filter(interior, sigma) + 1e-9)
        for sigma in (2, 12)
    )
    roughness = np.where(mask, extrapolated_roughness, local_roughness)
    return np.dstack([components, ROUGHNESS_WEIGHT * roughness]).astype(np.float32)


class _PatchMatcher:
    """Computes the weighted squared difference between a patch and all source patches with FFTs."""

    def __init__(self, features: np.ndarray, source_centers: np.ndarray, radius: int) -> None:
        self._radius, self._is_candidate = radius, source_centers[radius:-radius, radius:-radius]
        self._fft_shape = [fft.next_fast_len(size, real=True) for size in source_centers.shape]
        self._spectra = self._compute_spectra(np.dstack([-2 * features, (features**2).sum(axis=-1)]))

    def find_match(self, patch: np.ndarray, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the center of a source patch, drawn from those within 5% of the minimum cost."""
        kernels = self._compute_spectra(np.dstack([patch * weights[..., None], weights]))
        height, width = self._is_candidate.shape
        costs = fft.irfft2((self._spectra * kernels.conj()).sum(axis=0), self._fft_shape)
        costs = costs[:height, :width] + (weights[..., None] * patch**2).sum()
        costs = np.where(self._is_candidate, costs, np.inf)
        matches = np.flatnonzero(costs <= costs.min() + 0.05 * abs(costs.min()))
        return np.add(np.unravel_index(rng.choice(matches), costs.shape), self._radius)

    def _compute_spectra(self, image: np.ndarray) -> np.ndarray:
        return fft.rfft2(np.moveaxis(image, -1, 0).astype(np.float32), self._fft_shape)
