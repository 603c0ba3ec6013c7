"""Object removal from a scene of any size: model-free planning, then windowed rendering."""

from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from satzoo.artifacts.predictors import Predictor
from satzoo.datasets.feature_images import COLOR_BLOCK_SIZE, FEATURE_RECEPTIVE_RADIUS
from satzoo.inference.inpainting import inpaint_mask
from satzoo.inference.overlay import PatchOverlay
from satzoo.inference.removal.exemplar import inpaint_background
from satzoo.inference.removal.render import blend_feathered, render_image
from satzoo.inference.removal.shadow_mask import MIN_MARGIN, compute_removal_mask
from satzoo.inference.removal.targets import RemovalTarget
from satzoo.inference.windows import WindowReader, expand_slices, expand_window, get_relative_slices
from satzoo.rasters import Grid, Pixels, fill_nodata, tile_windows
from satzoo.rasters.grid import translate_window
from satzoo.utils.errors import InputError
from satzoo.utils.progress import track_progress

WINDOW_SIZE = 1024
CONTEXT_MARGIN = 256
MAX_COMPONENT_PIXELS = 500_000
MAX_TOTAL_PIXELS = 20_000_000


@dataclass(frozen=True)
class RemovalPlan:
    """The removal mask of a scene with its inpainted background, ready for rendering by any removal model."""

    read_all_bands: WindowReader  # The model's bands come first.
    grid: Grid
    target: RemovalTarget
    background: PatchOverlay
    model_band_count: int | None = None  # None if the model takes all bands.

    def read(self, window: Window) -> Pixels:
        """Return the original pixels of `window` in the model's bands."""
        return self._select_model_bands(self.read_all_bands(window))

    def render_window(self, predictor: Predictor, window: Window, whole: bool) -> np.ndarray:
        """Return all bands of `window` without the objects.

        If `whole` is true, the model's bands are also generated outside the mask. The other bands keep the
        inpainted background. `window` must be aligned to the model's stride and to the color block size.
        """
        if predictor.card.task == "splice":  # It has already generated the background.
            reflectance = self.read_all_bands(window).reflectance
            self.background.apply_patches(window, reflectance)
            return reflectance
        alignment = np.lcm(COLOR_BLOCK_SIZE, predictor.card.stride)
        margin = int(-(-(predictor.card.halo + FEATURE_RECEPTIVE_RADIUS) // alignment) * alignment)
        context = expand_window(window, margin, self.grid)
        pixels = self.read_all_bands(context)
        mask = self.background.apply_patches(context, pixels.reflectance)
        model_pixels = self._select_model_bands(pixels)
        generated = render_image(predictor, model_pixels, self.target.retained or (), context)
        if not whole:
            generated = blend_feathered(generated, model_pixels.reflectance, mask)
        pixels.reflectance[..., : self.model_band_count] = generated
        return pixels.reflectance[get_relative_slices(window, context)]

    def _select_model_bands(self, pixels: Pixels) -> Pixels:
        return Pixels(np.ascontiguousarray(pixels.reflectance[..., : self.model_band_count]), pixels.valid)


def plan_removal(
    read: WindowReader,
    grid: Grid,
    target: RemovalTarget,
    seed: int,
    copy_patches: bool,
    model_band_count: int | None = None,
    inpainter: Predictor | None = None,
) -> RemovalPlan:
    """Compute the removal mask and inpaint its background. An invalid `target` fails here, before training.

    The model takes the first `model_band_count` bands that `read` returns (default: all). `inpainter` is a
    splice model that generates the background in those bands.
    """
    area_by_window = {
        window: int((selected & read(window).valid).sum())
        for window in tile_windows(grid.height, grid.width, WINDOW_SIZE)
        if (selected := target.region.read(window)).any()
    }
    total_area = sum(area_by_window.values())
    if not total_area:
        raise InputError("The region is empty or contains only nodata. In --mask, objects must be non-zero.")
    if total_area > MAX_TOTAL_PIXELS:
        raise InputError(
            f"The region has {total_area:,} pixels; the limit is {MAX_TOTAL_PIXELS:,}. Remove fewer objects."
        )
    plan = RemovalPlan(read, grid, target, PatchOverlay(), model_band_count)
    windows = [window for window, area in area_by_window.items() if area]
    for window in track_progress("Inpainting background", windows):
        _inpaint_window(plan, window, seed, copy_patches, inpainter)
    return plan


def _inpaint_window(
    plan: RemovalPlan, window: Window, seed: int, copy_patches: bool, inpainter: Predictor | None
) -> None:
    """Inpaint each object that intersects `window`. The output of earlier windows counts as background."""
    context = expand_window(window, CONTEXT_MARGIN, plan.grid)
    pixels = plan.read_all_bands(context)
    inpainted = plan.background.apply_patches(context, pixels.reflectance)
    selected = plan.target.region.read(context) & pixels.valid & ~inpainted
    labels = ndimage.label(selected)[0]
    objects = selected & np.isin(labels, np.unique(labels[get_relative_slices(window, context)]))
    other_objects = selected & ~objects
    if plan.target.protected:
        other_objects |= plan.target.protected.read(context) & ~objects
    model_pixels = Pixels(pixels.reflectance[..., : plan.model_band_count], pixels.valid)
    mask = compute_removal_mask(model_pixels, objects, other_objects)
    components = ndimage.label(mask)[0]
    source_mask = pixels.valid & ~mask & ~ndimage.binary_dilation(other_objects, iterations=MIN_MARGIN)
    if not source_mask.any() or np.bincount(components[mask]).max(initial=0) > MAX_COMPONENT_PIXELS:
        raise InputError(
            f"The region near row {window.row_off}, column {window.col_off} leaves no background to copy, "
            f"or has a connected component of over {MAX_COMPONENT_PIXELS:,} pixels. Select only the objects."
        )
    background = inpaint_background(
        fill_nodata(pixels), mask, source_mask, seed, copy_patches, plan.model_band_count
    )
    rng = np.random.default_rng([seed, window.row_off, window.col_off])
    for label, bounds in enumerate(ndimage.find_objects(components), 1):
        if inpainter:  # The objects that remain are passed as nodata, so that the model does not extend them.
            nearby = expand_slices(bounds, inpainter.card.halo)
            component, generated = (
                components[nearby] == label,
                background[nearby][..., : plan.model_band_count],
            )
            known = Pixels(generated, source_mask[nearby])
            generated[:] = inpaint_mask(inpainter, known, component, int(rng.integers(2**31)))
            source_mask[nearby] |= component
        plan.background.add_patch(
            translate_window(Window.from_slices(*bounds), context),
            components[bounds] == label,
            background[bounds].copy(),
        )
