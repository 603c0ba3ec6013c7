"""Annotated objects, with selection by class and windowed rasterization."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from rasterio.windows import Window

from satzoo.datasets.annotations.shapes import Box, Shape
from satzoo.rasters import Grid
from satzoo.utils.class_names import normalize_class_name
from satzoo.utils.config import format_suggestion
from satzoo.utils.errors import InputError


class LabeledShape(NamedTuple):
    """An object as parsed from an annotation file, before it is clipped to the image."""

    class_name: str
    shape: Shape
    is_crowd: bool = False


@dataclass(frozen=True)
class Annotation:
    """One annotated object or crowd region.

    Attributes:
        class_name: The class, as spelled in the annotation file.
        box: The bounding box (x0, y0, x1, y1) in pixels, clipped to the image.
        shape: The polygons or the run-length mask.
        is_crowd: COCO's `iscrowd`: the shape covers many objects that are not annotated individually.

    Example:
        >>> boxes = [car.box for car in read_annotations("labels.json", "image.png") if not car.is_crowd]
    """

    class_name: str
    box: Box
    shape: Shape
    is_crowd: bool = False

    def read(self, window: Window) -> np.ndarray:
        """Return a bool [H, W] mask of the pixels of `window` that the object covers."""
        return _rasterize_objects([self], window)


@dataclass(frozen=True)
class Annotations:
    """The annotations of one image, as returned by `read_annotations`. Iteration yields each `Annotation`.

    Attributes:
        source: The annotation file.
        objects: The objects and crowd regions that intersect the image.
        classes: All class names in the file, including those that do not occur in this image.

    Example:
        >>> annotations = read_annotations("labelTxt", "images/P0706.png")
        >>> ship_count = len(annotations.of_class("ship"))
    """

    source: Path
    objects: tuple[Annotation, ...]
    classes: frozenset[str]

    @classmethod
    def from_shapes(
        cls, grid: Grid, source: Path, shapes: Iterable[LabeledShape], classes: Iterable[str]
    ) -> Self:
        """Create annotations from the `shapes` that intersect `grid`."""
        objects, class_names = [], set(classes)
        for class_name, shape, is_crowd in shapes:
            class_names.add(class_name)
            if box := _intersect_boxes(shape.get_bounds(), (0, 0, grid.width, grid.height)):
                objects.append(Annotation(class_name, box, shape, is_crowd))
        return cls(source, tuple(objects), frozenset(class_names))

    def of_class(self, *names: str) -> Self:
        """Select annotations by class.

        Args:
            *names: Class names. Case is ignored, and spaces, dashes and underscores are equivalent.

        Returns:
            The annotations of these classes, possibly none.

        Raises:
            InputError: If a name is not in `classes`.

        Example:
            >>> vehicles = annotations.of_class("small vehicle", "large vehicle")
        """
        known_names = set(map(normalize_class_name, self.classes))
        for name in names:
            if (normalized_name := normalize_class_name(name)) not in known_names:
                hint = (
                    format_suggestion(normalized_name, known_names)
                    if known_names
                    else "It contains no objects."
                )
                raise InputError(f"{self.source} has no class {name!r}. {hint}")
        selected_names = set(map(normalize_class_name, names))
        objects = (
            annotation for annotation in self if normalize_class_name(annotation.class_name) in selected_names
        )
        return replace(self, objects=tuple(objects))

    def read(self, window: Window) -> np.ndarray:
        """Rasterize the union of the annotations.

        Args:
            window: A window of the image.

        Returns:
            A bool [H, W] mask of the pixels whose center is inside any annotation.

        Example:
            >>> mask = annotations.read(Window(0, 0, 512, 512))
        """
        return _rasterize_objects(self.objects, window)

    def __iter__(self) -> Iterator[Annotation]:
        return iter(self.objects)

    def __len__(self) -> int:
        return len(self.objects)


def _rasterize_objects(objects: Iterable[Annotation], window: Window) -> np.ndarray:
    left, top, width, height = map(int, window.flatten())
    mask = np.zeros((height, width), bool)
    for annotation in objects:
        if intersection := _intersect_boxes(annotation.box, (left, top, left + width, top + height)):
            x0, y0, x1, y1 = intersection
            object_mask = annotation.shape.read(Window(x0, y0, x1 - x0, y1 - y0))
            mask[y0 - top : y1 - top, x0 - left : x1 - left] |= object_mask
    return mask


def _intersect_boxes(first: Box, second: Box) -> Box | None:
    x0, y0 = max(first[0], second[0]), max(first[1], second[1])
    x1, y1 = min(first[2], second[2]), min(first[3], second[3])
    return (x0, y0, x1, y1) if x0 < x1 and y0 < y1 else None
