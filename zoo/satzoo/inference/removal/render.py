"""Rendering of an image from its feature image with a removal model."""

from collections.abc import Iterable

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from satzoo.artifacts.predictors import Predictor
from satzoo.datasets.annotations import Annotation
from satzoo.datasets.feature_images import feature_image
from satzoo.inference.removal.exemplar import inpaint_background
from satzoo.rasters import Pixels, fill_nodata

FEATHER_WIDTH = 2  # pixels


def remove_objects(predictor: Predictor, pixels: Pixels, mask: np.ndarray, seed: int = 0) -> np.ndarray:
    """Return an in-memory image with generated background in `mask` [H, W], in one model call."""
    background = inpaint_background(fill_nodata(pixels), mask, pixels.valid & ~mask, seed)
    return blend_feathered(render_image(predictor, Pixels(background, pixels.valid)), background, mask)


def render_image(
    predictor: Predictor, pixels: Pixels, objects: Iterable[Annotation] = (), window: Window | None = None
) -> np.ndarray:
    """Return the model's reconstruction of `pixels`, which cover `window` of the image that has `objects`."""
    features = feature_image(str(predictor.card.features), fill_nodata(pixels), objects, window)
    return predictor(image=features[None])["generated"][0]


def blend_feathered(generated: np.ndarray, background: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return `generated` inside `mask` and `background` outside, with a linear ramp inside the boundary.

    The ramp leaves no seam, because the inpainted `background` is continuous with the original pixels.
    """
    depth = np.full(mask.shape, np.inf) if mask.all() else ndimage.distance_transform_cdt(mask)
    alpha = np.minimum(depth / (FEATHER_WIDTH + 1), 1).astype(np.float32)[..., None]
    return np.where(mask[..., None], background + alpha * (generated - background), background)
