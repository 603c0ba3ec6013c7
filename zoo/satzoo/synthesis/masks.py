"""Selection of the region to forge: a watershed segment or an annotated object."""

from collections.abc import Iterable

import numpy as np
from rasterio.windows import Window

from satzoo.datasets.annotations import Annotation
from satzoo.inference.removal import compute_removal_mask
from satzoo.inference.watershed import select_regions
from satzoo.rasters import Grid, Pixels
from satzoo.synthesis.config import Masks
from satzoo.synthesis.crops import Crop, sample_window
from satzoo.synthesis.sources import SourceScene
from satzoo.utils.class_names import normalize_class_name

MIN_SEGMENT_AREA = 16  # pixels
WINDOW_CANDIDATE_COUNT = 200


def create_segment_mask(crop: Crop, settings: Masks, rng: np.random.Generator) -> np.ndarray:
    """Return a watershed segment whose target area fraction is log-uniform in `settings.share`."""
    size = len(crop.image)
    pixels, grid = Pixels(crop.image, crop.pixels.valid[crop.image_slices]), Grid(size, size)
    area = max(MIN_SEGMENT_AREA, round(size**2 * np.exp(rng.uniform(*np.log(settings.share)))))
    return select_regions(lambda _: pixels, grid, 1, area, int(rng.integers(2**31))).read(grid.full_window)


def create_object_mask(crop: Crop, target: Annotation) -> np.ndarray:
    """Return the mask of `target`, its shadow and a margin, excluding all other annotated pixels."""
    assert crop.scene.objects is not None
    target_mask, annotated_mask = crop.rasterize_region(target), crop.rasterize_region(crop.scene.objects)
    return compute_removal_mask(crop.pixels, target_mask, annotated_mask)[crop.image_slices]


def find_removable_objects(scene: SourceScene, settings: Masks, size: int) -> list[Annotation]:
    """Return the objects of `settings.classes` whose bounding square is within `settings.share` of an image.

    Crowd regions are excluded, since they do not outline a single object.
    """
    max_length = scene.to_source_size(size) * settings.share[1] ** 0.5
    class_names = set(map(normalize_class_name, settings.classes))
    return [
        annotation
        for annotation in _select_centered_objects(scene.objects or (), scene.window)
        if (not class_names or normalize_class_name(annotation.class_name) in class_names)
        and np.subtract(annotation.box[2:], annotation.box[:2]).max() <= max_length
    ]


def count_objects(scene: SourceScene, window: Window, excluded: Annotation | None = None) -> int:
    """Count the objects whose center is in `window`, except `excluded` and crowd regions."""
    return sum(
        annotation is not excluded for annotation in _select_centered_objects(scene.objects or (), window)
    )


def find_count_matched_window(
    scene: SourceScene, window: Window, removed: Annotation, size: int, rng: np.random.Generator
) -> Window:
    """Return a window near `window` with the object count that `window` has without `removed`.

    It serves as the pristine counterpart of a removal, so that the object count does not predict the label.
    """
    expected_count = count_objects(scene, window, removed)

    def compute_cost(candidate: Window) -> tuple[int, int]:
        distance = abs(candidate.col_off - window.col_off) + abs(candidate.row_off - window.row_off)
        return abs(count_objects(scene, candidate) - expected_count), distance // (window.width // 2)

    return min((sample_window(scene, size, rng) for _ in range(WINDOW_CANDIDATE_COUNT)), key=compute_cost)


def _select_centered_objects(annotations: Iterable[Annotation], window: Window) -> list[Annotation]:
    """Return the single objects whose box center is in `window`."""
    left, top, width, height = window.flatten()
    return [
        annotation
        for annotation in annotations
        if not annotation.is_crowd
        and 0 <= (annotation.box[0] + annotation.box[2]) / 2 - left < width
        and 0 <= (annotation.box[1] + annotation.box[3]) / 2 - top < height
    ]
