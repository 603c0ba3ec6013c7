"""Crops of real imagery, and the edits and publication steps that `benchmarks.checks` applies to them."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from rasterio.windows import Window

from satzoo.rasters import Grid, list_rasters, open_raster
from satzoo.rasters.display import RGB
from satzoo.transforms.degradations import quantize_image
from satzoo.transforms.retouching import blur_randomly, composite_feathered, fit_donor, inpaint_randomly
from satzoo.transforms.tone import jitter_tone, render_true_color
from satzoo.transforms.warping import warp_randomly

RGBN = (*RGB, "nir")
CROP_SIZE = 256
EDIT_SIZES = (48, 85)
MAX_FEATHER_SIGMA = 3
CLONE_TRANSFORMS = ("flipped", "rotated", "scaled", "rotated and scaled")
EDIT_KINDS = ("clone", "paste", "inpaint", "blur")


class Crop(NamedTuple):
    """A window of a source file: red, green and blue, then near infrared if it has more than 8 bits."""

    path: Path
    image: np.ndarray
    grid: Grid
    is_8_bit: bool


def sample_crops(directory: Path, rng: np.random.Generator) -> Iterator[Crop]:
    """Yield random crops without nodata, taking the subdirectories in turn."""
    paths_by_source = defaultdict(list)
    for path in list_rasters(directory):
        with open_raster(path) as scene:
            if min(scene.height, scene.width) >= CROP_SIZE:
                paths_by_source[path.parent].append(path)
    for paths in cycle(paths_by_source.values()):
        with open_raster(path := paths[rng.integers(len(paths))]) as scene:
            is_8_bit = scene.dtype == np.uint8
            left, top = rng.integers(np.add((scene.width, scene.height), 1 - CROP_SIZE)).tolist()
            bands = scene.find_bands(RGB if is_8_bit else RGBN)
            image, valid = scene.read(window := Window(left, top, CROP_SIZE, CROP_SIZE), bands)
        if valid.all():
            yield Crop(path, image, scene.grid.crop(window), is_8_bit)


def render_crop(crop: Crop, rng: np.random.Generator) -> np.ndarray:
    """Return the crop as 8-bit true color."""
    return crop.image if crop.is_8_bit else quantize_image(render_true_color(crop.image[..., :3], rng), True)


def apply_clone(
    image: np.ndarray, transform: str, rng: np.random.Generator, sizes: Sequence[int] = EDIT_SIZES
) -> tuple[np.ndarray, np.ndarray]:
    """Return `image` with a feathered clone, and its mask. `transform` names its geometry."""
    size, length = rng.uniform(*sizes), len(image)
    zoom = 1 + rng.choice([-1, 1]) * rng.uniform(0.05, 0.2) if "scaled" in transform else 1
    margin = int(size * 0.65)
    while (
        np.abs(np.subtract(*(centers := rng.integers(margin, length - margin, (2, 2))))).max() < size * 1.15
    ):
        pass
    source, target = centers
    linear = cv2.getRotationMatrix2D((0, 0), rng.uniform(5, 355) * ("rotated" in transform), zoom)[:, :2]
    if transform == "flipped":
        linear = np.diag(rng.permutation([1.0, -1.0]))
    interpolation = (cv2.INTER_LINEAR, cv2.INTER_CUBIC)[rng.integers(2)]
    matrix = np.column_stack([linear, target - linear @ source])
    fill = cv2.warpAffine(image, matrix, (length, length), flags=interpolation, borderMode=cv2.BORDER_REFLECT)
    mask = _create_mask(length, target, size, rng)
    return composite_feathered(image, fill, mask, rng.uniform(1, MAX_FEATHER_SIGMA)), mask


def _apply_edit(
    image: np.ndarray, kind: str, donor: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return `image` with an edit of one of EDIT_KINDS, and its mask. A paste comes from `donor`."""
    if kind == "clone":
        return apply_clone(image, "shifted", rng)
    size = rng.uniform(*EDIT_SIZES)
    mask = _create_mask(len(image), rng.integers(size / 2, len(image) - size / 2, 2), size, rng)
    match kind:
        case "paste":
            fill = fit_donor(donor, image, mask, rng)
        case "inpaint":
            fill = inpaint_randomly(image, mask, rng)
        case _:
            fill = blur_randomly(image, rng)
    return composite_feathered(image, fill, mask, rng.uniform(1, MAX_FEATHER_SIGMA)), mask


def create_published_pair(
    image: np.ndarray, kind: str, donor: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return an unedited picture, an edited one, and the mask of an edit that the cropping has spared."""
    unedited, _ = _publish_picture(image, np.zeros(image.shape[:2], bool), rng)
    while True:
        edited, mask = _publish_picture(*_apply_edit(image, kind, donor, rng), rng)
        if mask.any() and mask.sum() == mask[1:-1, 1:-1].sum():
            return unedited, edited, mask


def _publish_picture(
    image: np.ndarray, mask: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Rescale by 0.7 to 1.5, rotate one picture in four, crop, and apply a tone curve. `mask` follows."""
    zoom, degrees = (
        np.exp(rng.uniform(np.log(0.7), np.log(1.5))),
        rng.uniform(-180, 180) * (rng.random() < 0.25),
    )
    size = int(len(image) * zoom * (0.7 if degrees else 0.9))
    warped = warp_randomly(np.dstack([image, mask.astype(np.float32)]), size, zoom, degrees, rng)
    return quantize_image(jitter_tone(warped[..., :3], rng), True), warped[..., 3] > 0.5


def _create_mask(length: int, center: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    """Return a disk or a square that is `size` pixels across."""
    offsets = np.indices((length, length))[::-1] - center[:, None, None]
    return np.linalg.norm(offsets, (2, np.inf)[rng.integers(2)], axis=0) <= size / 2
