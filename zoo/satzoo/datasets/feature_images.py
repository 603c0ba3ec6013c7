"""The input of a removal model: a Canny feature image (CFI) or a segmentation feature image (SFI).

The line channels come first. Unless the kind starts with `plain_`, the block-averaged bands follow.
"""

import zlib
from collections.abc import Iterable

import numpy as np
from rasterio.windows import Window
from scipy import ndimage
from skimage.feature import canny
from skimage.transform import rescale

from satzoo.datasets.annotations import Annotation
from satzoo.rasters.grid import reduce_blocks
from satzoo.utils.class_names import normalize_class_name
from satzoo.utils.feature_kinds import LINE_CHANNEL_COUNT, VISIBLE_BAND_COUNT, has_color, requires_labels

COLOR_BLOCK_SIZE = 8  # pixels
FEATURE_RECEPTIVE_RADIUS = 2 * COLOR_BLOCK_SIZE
CANNY_SIGMA = 0.6
CANNY_THRESHOLDS = (0.02, 0.04)  # Sobel response to log brightness; a brightness step of about 1%


def feature_image(
    kind: str, image: np.ndarray, objects: Iterable[Annotation] = (), window: Window | None = None
) -> np.ndarray:
    """Compute the feature image that a removal model takes as its `image` input.

    Args:
        kind: `"canny"`, `"segmentation"`, `"plain_canny"` or `"plain_segmentation"`.
        image: Reflectance of shape [H, W, C].
        objects: The annotations of the scene. Used only by the segmentation kinds.
        window: The position of `image` in the scene, by default the top left corner.

    Returns:
        A float32 array [H, W, F]: three line channels, three more for the Canny edges of any bands after the
        third, and then, unless `kind` is plain, C channels of block-averaged color.

    Example:
        >>> feature_image("canny", np.zeros((64, 64, 3), np.float32)).shape
        (64, 64, 6)
    """
    if requires_labels(kind):
        lines = _draw_object_outlines(objects, window or Window(0, 0, image.shape[1], image.shape[0]))
    else:
        # Visible and infrared edges can cancel in a common mean, so each group has its own channels.
        band_groups = (bands for bands in np.split(image, [VISIBLE_BAND_COUNT], axis=-1) if bands.size)
        lines = np.dstack([_detect_edges(bands, include_gradients=has_color(kind)) for bands in band_groups])
    channel_groups = [lines, compute_coarse_color(image)] if has_color(kind) else [lines]
    return np.concatenate(channel_groups, axis=-1, dtype=np.float32)


def compute_coarse_color(image: np.ndarray) -> np.ndarray:
    """Average `image` over blocks of `COLOR_BLOCK_SIZE` pixels, and upsample bilinearly to its shape."""
    block_means = reduce_blocks(np.mean, image, COLOR_BLOCK_SIZE)
    upsampled = rescale(block_means, COLOR_BLOCK_SIZE, order=1, mode="edge", channel_axis=-1)
    return upsampled[: image.shape[0], : image.shape[1]]


def _detect_edges(image: np.ndarray, include_gradients: bool) -> np.ndarray:
    """Return the edge map, and the vertical and horizontal brightness gradients on the edges (or zeros)."""
    brightness = np.pad(image.mean(axis=-1), 1, mode="edge")
    # On a log scale, the same thresholds apply to a dark Sentinel-2 scene and a bright photograph.
    edges = canny(np.log(np.maximum(brightness, 0) + 0.05), CANNY_SIGMA, *CANNY_THRESHOLDS, mode="nearest")
    gradients = [edges * include_gradients * gradient for gradient in np.gradient(brightness)]
    return np.stack([edges, *gradients], axis=-1)[1:-1, 1:-1]


def _draw_object_outlines(objects: Iterable[Annotation], window: Window) -> np.ndarray:
    """Return the outline map, and the cosine and sine of an angle that is hashed from each class name."""
    lines = np.zeros((window.height, window.width, LINE_CHANNEL_COUNT), np.float32)
    for annotation in objects:
        if (mask := annotation.read(window)).any():
            angle = zlib.crc32(normalize_class_name(annotation.class_name).encode()) % 360 * np.pi / 180
            lines[mask] = 1, np.cos(angle), np.sin(angle)
            box_slices = ndimage.find_objects(mask.view(np.uint8))[0]
            lines[box_slices][ndimage.binary_erosion(mask[box_slices]), 0] = 0
    return lines
