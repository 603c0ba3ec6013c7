"""A directory of images with object annotations, in COCO, Roboflow, DOTA, iSAID or GeoJSON layout."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from rasterio.windows import Window

from satzoo.datasets.annotations import Annotation, Annotations
from satzoo.datasets.annotations.isaid import ISAID_MASK_PATTERN
from satzoo.datasets.annotations.reading import AnnotationReader
from satzoo.rasters import FROM_METADATA, Grid, Pixels, ReadOptions, open_raster, require_rasters
from satzoo.utils.band_names import normalize_band_name
from satzoo.utils.class_names import normalize_class_name
from satzoo.utils.config import format_suggestion
from satzoo.utils.errors import InputError
from satzoo.utils.progress import track_progress


class LabeledImage(NamedTuple):
    """The path, grid and annotations of one image."""

    path: Path
    grid: Grid
    annotations: Annotations

    def select_objects(self, classes: Sequence[str]) -> list[tuple[int, Annotation]]:
        """Return (index into `classes`, annotation) for each single object of `classes`."""
        return self._select_annotations(classes, is_crowd=False)

    def select_crowd_regions(self, classes: Sequence[str]) -> list[tuple[int, Annotation]]:
        """Return (index into `classes`, annotation) for each COCO `iscrowd` region of `classes`."""
        return self._select_annotations(classes, is_crowd=True)

    def _select_annotations(self, classes: Sequence[str], is_crowd: bool) -> list[tuple[int, Annotation]]:
        index_by_name = {normalize_class_name(name): index for index, name in enumerate(classes)}
        return [
            (index_by_name[name], annotation)
            for annotation in self.annotations
            if annotation.is_crowd == is_crowd
            and (name := normalize_class_name(annotation.class_name)) in index_by_name
        ]


@dataclass(frozen=True)
class LabeledImageDataset:
    """Annotated images and their read options."""

    directory: Path
    images: Sequence[LabeledImage]
    bands: tuple[str | None, ...]
    options: ReadOptions

    @classmethod
    def open(
        cls,
        directory: str | Path,
        bands: Sequence[str | None] | None = None,
        options: ReadOptions = FROM_METADATA,
    ) -> Self:
        """Read the annotations of all images in `directory`, recursively.

        `bands` defaults to all bands of the first image.
        """
        directory, images = Path(directory), []
        paths = require_rasters(directory, exclude=lambda path: ISAID_MASK_PATTERN.fullmatch(path.name))
        reader = AnnotationReader(directory)
        for path in track_progress("Reading labels", paths):
            with open_raster(path, options) as raster:
                bands = bands or raster.band_names
                raster.find_bands(bands)
                images.append(LabeledImage(path, raster.grid, reader.read_annotations(path, raster.grid)))
        return cls(
            directory, images, tuple(normalize_band_name(band) or band for band in bands or ()), options
        )

    @property
    def class_counts(self) -> Counter[str]:
        """The number of single objects by normalized class name. Crowd regions are not counted."""
        annotations = (annotation for image in self.images for annotation in image.annotations)
        return Counter(
            normalize_class_name(annotation.class_name)
            for annotation in annotations
            if not annotation.is_crowd
        )

    @property
    def paths(self) -> list[Path]:
        """The image and annotation files, without duplicates."""
        paths = (path for image in self.images for path in (image.path, image.annotations.source))
        return list(dict.fromkeys(paths))

    def read(self, image: LabeledImage, window: Window | None = None) -> Pixels:
        """Read `window` of `image`, by default all of it."""
        with open_raster(image.path, self.options) as raster:
            return raster.read(window, raster.find_bands(self.bands))

    def validate_classes(self, classes: Sequence[str]) -> None:
        """Raise InputError if one of `classes` has no single object."""
        class_counts = self.class_counts
        for name in classes:
            if normalize_class_name(name) in class_counts:
                continue
            if any(image.select_crowd_regions([name]) for image in self.images):
                hint = (
                    "All of its annotations have iscrowd=1. Set iscrowd=0 on those that outline one object."
                )
            elif class_counts:
                hint = format_suggestion(normalize_class_name(name), class_counts)
            else:
                hint = "It contains no objects."
            raise InputError(f"{self.directory} has no object of the class {name!r} (model.classes). {hint}")
