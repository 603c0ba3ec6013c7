"""Windowed object detection on a scene of any size."""

import math
from bisect import bisect
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from satzoo.artifacts.predictors import ModelLike, Predictor, open_predictor
from satzoo.inference.windows import WindowReader, expand_window
from satzoo.metrics.boxes import compute_box_iou
from satzoo.rasters import Grid, Pixels, ReadOptions, fill_nodata, open_raster, tile_windows
from satzoo.utils.errors import InputError

DEFAULT_SCORE_THRESHOLD = 0.4
DEFAULT_WINDOW_SIZE = 1536
MAX_IOU = 0.45  # Above this overlap, the lower-scoring of two boxes of one class is suppressed.
MAX_ZOOM = 8
MAX_LOG_BOX_SIZE = 10


class FoundObject(NamedTuple):
    """One object detection."""

    class_name: str
    score: float  # in [0, 1]
    box: tuple[float, float, float, float]  # x0, y0, x1, y1 in pixels, clipped to the image


def find_objects(
    model: ModelLike,
    source: str | Path | Pixels | np.ndarray,
    *,
    threshold: float = DEFAULT_SCORE_THRESHOLD,
    zoom: int = 1,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    window_size: int = DEFAULT_WINDOW_SIZE,
) -> list[FoundObject]:
    """Detect the objects in an image.

    Args:
        model: An object detector: a bundled model's name, an export path, or a Keras model.
        source: A raster path, or float reflectance [H, W, C] in the model's band order.
        threshold: The minimum score of a returned object, in (0, 1].
        zoom: An integer upsampling factor from 1 to 8, for objects smaller than those in the training data.
        bands: The file's band names in order. Overrides its metadata.
        scale: Reflectance per digital number. Overrides the file's metadata.
        offset: Reflectance added after scaling. Overrides the file's metadata.
        window_size: The window size in pixels. It affects memory use, not the result.

    Returns:
        `(class_name, score, box)` tuples in descending score order. `box` is (x0, y0, x1, y1) in pixels.

    Example:
        >>> for class_name, score, box in satzoo.find_objects("objects_aerial", "airport.png"):
        ...     print(class_name, score, box)
    """
    if not 0 < threshold <= 1:
        raise InputError(f"threshold={threshold} must be above 0 and at most 1.")
    if zoom not in range(1, MAX_ZOOM + 1):
        raise InputError(f"zoom={zoom} must be an integer from 1 to {MAX_ZOOM}.")
    predictor = open_predictor(model, task="find_objects")
    scan = partial(_scan_windows, predictor, threshold=threshold, zoom=int(zoom), window_size=window_size)
    if isinstance(source, str | Path):
        with open_raster(source, ReadOptions(bands, scale, offset)) as scene:
            return scan(partial(scene.read, bands=scene.find_bands(predictor.card.bands)), scene.grid)
    pixels = _convert_to_pixels(source, len(predictor.card.bands))
    return scan(
        lambda window: Pixels(*(array[window.toslices()] for array in pixels)), Grid(*pixels.valid.shape)
    )


def _convert_to_pixels(source: Pixels | np.ndarray, band_count: int) -> Pixels:
    image = source.reflectance if isinstance(source, Pixels) else np.asarray(source)
    if image.dtype.kind != "f" or image.shape[2:] != (band_count,):
        raise InputError(
            f"`source` must be float reflectance of shape [height, width, {band_count}] (8-bit values "
            f"divided by 255). Received: dtype={image.dtype}, shape={list(image.shape)}."
        )
    return source if isinstance(source, Pixels) else Pixels(image, np.isfinite(image).all(axis=-1))


def _scan_windows(
    predictor: Predictor, read: WindowReader, grid: Grid, *, threshold: float, zoom: int, window_size: int
) -> list[FoundObject]:
    card, detections = predictor.card, []
    # The peak test compares neighboring outputs, whose receptive fields extend one stride further.
    halo = math.ceil((card.halo + card.stride) / zoom / card.stride) * card.stride
    aligned_size = math.ceil(window_size / zoom / card.stride) * card.stride
    for window in tile_windows(grid.height, grid.width, aligned_size):
        context = expand_window(window, halo, grid)
        pixels = read(context)
        if not pixels.valid.any():
            continue
        (top, bottom), (left, right) = window.toranges()
        origin = np.array([context.col_off, context.row_off])
        image = _upsample_image(fill_nodata(pixels), zoom)
        for class_index, score, peak, box in _decode_peaks(predictor, image, threshold):
            x, y = peak // zoom + origin
            if left <= x < right and top <= y < bottom and pixels.valid[y - origin[1], x - origin[0]]:
                x0, y0, x1, y1 = (box / zoom + origin).clip(0, (grid.width, grid.height)).ravel().tolist()
                if x0 < x1 and y0 < y1:
                    detections.append(FoundObject(card.classes[class_index], score, (x0, y0, x1, y1)))
    return suppress_duplicates(detections)


def _upsample_image(image: np.ndarray, zoom: int) -> np.ndarray:
    if zoom > 1:
        from scipy import ndimage  # Deferred: the import is slow.

        bands = np.moveaxis(image.astype(np.float32), -1, 0)
        image = np.dstack(
            [ndimage.zoom(band, zoom, order=1, mode="nearest", grid_mode=True) for band in bands]
        )
    return np.ascontiguousarray(image, np.float32)


def _decode_peaks(
    predictor: Predictor, image: np.ndarray, threshold: float
) -> Iterator[tuple[int, float, np.ndarray, np.ndarray]]:
    """Yield the class index, score, block origin (x, y) and box corners [2, 2] of each heatmap maximum."""
    outputs, stride = predictor(image=image[None]), predictor.card.stride
    heatmap, boxes = outputs["centres"][0], outputs["boxes"][0]
    block_size = math.ceil(len(image) / stride) * stride // len(heatmap)
    padded = np.pad(heatmap, ((1, 1), (1, 1), (0, 0)))
    for row, column, class_index in np.argwhere(heatmap >= threshold):
        score = float(heatmap[row, column, class_index])
        if score >= padded[row : row + 3, column : column + 3, class_index].max():
            peak = np.array([column, row]) * block_size
            box_size = np.exp(np.minimum(boxes[row, column, 2:], MAX_LOG_BOX_SIZE)) * block_size
            center = peak + block_size / 2 + boxes[row, column, :2] * box_size
            yield class_index, score, peak, np.array([center - box_size / 2, center + box_size / 2])


def suppress_duplicates(detections: Sequence[FoundObject]) -> list[FoundObject]:
    """Apply per-class non-maximum suppression, and return the rest in descending score order."""
    if not detections:
        return []
    ranked = sorted(detections, key=lambda detection: (-detection.score, detection))
    boxes = np.array([detection.box for detection in ranked])
    class_names = np.array([detection.class_name for detection in ranked])
    is_kept = np.ones(len(ranked), bool)
    # Only boxes with a nearby left edge can overlap, so a large scene needs no all-pairs comparison.
    order = np.argsort(boxes[:, 0])
    left_edges, max_width = boxes[order, 0].tolist(), (boxes[:, 2] - boxes[:, 0]).max()
    for index, (class_name, _, box) in enumerate(ranked):
        if is_kept[index]:
            candidates = order[bisect(left_edges, box[0] - max_width) : bisect(left_edges, box[2])]
            candidates = candidates[(candidates > index) & (class_names[candidates] == class_name)]
            is_kept[candidates[compute_box_iou(boxes[index], boxes[candidates])[0] > MAX_IOU]] = False
    return list(compress(ranked, is_kept))
