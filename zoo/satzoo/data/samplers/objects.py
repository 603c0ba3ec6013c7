"""Random crops around annotated objects."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from rasterio.windows import Window
from skimage.transform import warp

from satzoo.data.samplers.cache import ByteLimitedCache
from satzoo.datasets.labeled_images import LabeledImageDataset
from satzoo.rasters import fill_nodata
from satzoo.utils.types import FlipMode

CACHE_BYTES = 1 << 30
BACKGROUND_PROBABILITY = 0.3  # Of a crop at a uniformly random position.
MAX_SHIFT = 0.35  # Of the selected object from the crop's center, as a fraction of the crop size.
ZOOM_RANGE = 0.6, 1.5
MAX_GAIN, MAX_TINT, MAX_HAZE = 0.3, 0.08, 0.3
MIN_PADDED_COUNT = 8


class ObjectSampler:
    """With `augment`, crops vary in scale, brightness and color. `flips="all"` rotates by any angle."""

    def __init__(
        self,
        dataset: LabeledImageDataset,
        classes: Sequence[str],
        crop_size: int,
        flips: FlipMode,
        augment: bool,
    ) -> None:
        self.dataset, self.classes = dataset, classes
        self.crop_size, self.flips, self.augment = crop_size, flips, augment
        self._objects = [image.select_objects(classes) for image in dataset.images]
        self._polygons = [
            [annotation.shape.get_points() for _, annotation in objects] for objects in self._objects
        ]
        # The bounds of a rotated box exceed those of the rotated object, so an image that has only
        # axis-aligned boxes is rotated by right angles.
        self._allows_any_angle = [not all(map(_is_axis_aligned_box, polygons)) for polygons in self._polygons]
        self._anchors = [
            (image_index, class_index, annotation.box)
            for image_index, objects in enumerate(self._objects)
            for class_index, annotation in objects
        ]
        class_indices = np.array([class_index for _, class_index, _ in self._anchors], int)
        weights = np.bincount(class_indices)[class_indices] ** -0.5  # Oversamples rare classes.
        self._anchor_probabilities = weights / weights.sum()
        self._crowd_regions = [image.select_crowd_regions(classes) for image in dataset.images]
        self._cache = ByteLimitedCache[np.ndarray](CACHE_BYTES)
        self._indices_with_nodata: set[int] = set()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.dataset, self.classes, self.crop_size, self.flips, self.augment)

    def sample_batch(self, batch_size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return images [batch_size, size, size, bands] and objects [batch_size, count, 5].

        Object lists are padded with -1 to a power of two, which limits how often JAX compiles the step.
        """
        images, object_lists = zip(*(self._sample_crop(rng) for _ in range(batch_size)), strict=True)
        padded_count = 1 << (max(MIN_PADDED_COUNT, *map(len, object_lists)) - 1).bit_length()
        objects = np.full((batch_size, padded_count, 5), -1, np.float32)
        for padded_rows, rows in zip(objects, object_lists, strict=True):
            padded_rows[: len(rows)] = np.reshape(rows, (-1, 5))
        return np.stack(images), objects

    def _sample_crop(self, rng: np.random.Generator) -> tuple[np.ndarray, list[list[float]]]:
        image_index, center = self._sample_center(rng)
        image_to_crop = self._sample_orientation(self._allows_any_angle[image_index], rng)
        if self.augment:
            image_to_crop *= np.exp(rng.uniform(*np.log(ZOOM_RANGE)))
        rows = []
        for (class_index, _), polygon in zip(
            self._objects[image_index], self._polygons[image_index], strict=True
        ):
            points = (polygon - center) @ image_to_crop.T + self.crop_size / 2
            lower, upper = points.min(axis=0), points.max(axis=0)
            if (upper > 0).all() and (lower < self.crop_size).all():
                rows.append([class_index, *lower, *upper])
        crop = self._warp_crop(image_index, center, np.linalg.inv(image_to_crop))
        return _jitter_color(crop, rng) if self.augment else crop, rows

    def _sample_center(self, rng: np.random.Generator) -> tuple[int, np.ndarray]:
        """Return an image index, and the (x, y) of the crop's center in that image."""
        if rng.random() < BACKGROUND_PROBABILITY or not self._anchors:
            image_index = int(rng.integers(len(self._objects)))
            center = rng.random(2) * self._get_image_size(image_index)
        else:
            image_index, _, box = self._anchors[rng.choice(len(self._anchors), p=self._anchor_probabilities)]
            center = np.reshape(box, (2, 2)).mean(axis=0) + rng.uniform(-1, 1, 2) * MAX_SHIFT * self.crop_size
        image_size = self._get_image_size(image_index)
        margin = np.minimum(self.crop_size * (0.5 - MAX_SHIFT / 2), image_size / 2)
        return image_index, center.clip(margin, image_size - margin)

    def _sample_orientation(self, allows_any_angle: bool, rng: np.random.Generator) -> np.ndarray:
        quarter_turns = rng.uniform(0, 4) if allows_any_angle else rng.integers(4)
        angle = {"all": quarter_turns, "both": quarter_turns // 2 * 2}.get(self.flips, 0) * np.pi / 2
        x_sign = -1 if self.flips != "none" and rng.random() < 0.5 else 1
        return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]) * (x_sign, 1)

    def _warp_crop(self, image_index: int, center: np.ndarray, crop_to_image: np.ndarray) -> np.ndarray:
        """Pad with the mean color, because reflection would show objects that have no annotation."""
        radius = np.abs(crop_to_image).sum(axis=1) * self.crop_size / 2 + 1
        lower = np.maximum(center - radius, 0).astype(int)
        upper = np.minimum(center + radius + 1, self._get_image_size(image_index)).astype(int)
        window = Window(*lower.tolist(), *(upper - lower).tolist())
        pixels = self._erase_crowd_regions(self._read_window(image_index, window), image_index, window)
        matrix = np.eye(3)  # The origin of `warp` is the center of the first pixel.
        matrix[:2, :2] = crop_to_image
        matrix[:2, 2] = center - lower - 0.5 + crop_to_image.sum(axis=1) * (1 - self.crop_size) / 2
        bands = [np.ascontiguousarray(pixels[..., index], np.float32) for index in range(pixels.shape[-1])]
        shape = self.crop_size, self.crop_size
        return np.stack(
            [warp(band, matrix, output_shape=shape, order=1, cval=band.mean(), clip=False) for band in bands],
            -1,
        )

    def _erase_crowd_regions(self, pixels: np.ndarray, image_index: int, window: Window) -> np.ndarray:
        """Fill COCO `iscrowd` regions with the mean color, because they are neither object nor background."""
        is_erased = np.zeros(pixels.shape[:2], bool)
        for _, region in self._crowd_regions[image_index]:
            is_erased |= region.read(window)
        if not is_erased.any():
            return pixels
        for _, annotation in self._objects[image_index]:
            is_erased &= ~annotation.read(window)
        return np.where(is_erased[..., None], pixels.mean(axis=(0, 1), dtype=np.float32), pixels)

    def _read_window(self, image_index: int, window: Window) -> np.ndarray:
        """Return float16, which is precise enough for detection and doubles the cache's capacity."""
        image = self.dataset.images[image_index]
        byte_count = np.float16().itemsize * image.grid.height * image.grid.width * len(self.dataset.bands)
        is_unread = self._cache.get(image_index) is None and image_index not in self._indices_with_nodata
        if is_unread and self._cache.has_capacity(byte_count):
            pixels = self.dataset.read(image)
            if pixels.valid.all():
                self._cache.put(image_index, pixels.reflectance.astype(np.float16), byte_count)
            else:  # Nodata is filled per crop, so that a crop does not depend on what is cached.
                self._indices_with_nodata.add(image_index)
        if (cached := self._cache.get(image_index)) is not None:
            return cached[window.toslices()]
        return fill_nodata(self.dataset.read(image, window)).astype(np.float16)

    def _get_image_size(self, image_index: int) -> np.ndarray:
        grid = self.dataset.images[image_index].grid
        return np.array([grid.width, grid.height])


def _is_axis_aligned_box(points: np.ndarray) -> bool:
    return all(len(np.unique(coordinates)) <= 2 for coordinates in points.T)


def _jitter_color(crop: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    gain = np.exp(rng.uniform(-MAX_GAIN, MAX_GAIN) + rng.uniform(-MAX_TINT, MAX_TINT, crop.shape[-1]))
    haze = rng.uniform(-MAX_HAZE, MAX_HAZE)
    return crop * (gain * (1 - haze)).astype(np.float32) + np.float32(haze * crop.mean())
