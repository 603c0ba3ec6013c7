"""Lookup of the annotation file of an image, and dispatch on its format."""

import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from rasterio.windows import Window

from satzoo.datasets.annotations.coco import CocoFile
from satzoo.datasets.annotations.dota import read_dota
from satzoo.datasets.annotations.geojson import read_geojson
from satzoo.datasets.annotations.isaid import CLASS_BY_COLOR, ISAID_MASK_PATTERN, read_isaid
from satzoo.datasets.annotations.objects import Annotations
from satzoo.rasters import Grid, open_mask, open_raster
from satzoo.utils.errors import InputError
from satzoo.utils.split_names import infer_split

MAX_FILE_BYTES = 512 << 20
JSON_SUFFIXES = (".json", ".geojson")
# Roboflow writes `_annotations.coco.json`. CVAT and the COCO dataset write `instances_SUBSET.json`.
_COCO_FILE_PATTERN = re.compile(r"(_?annotations|.*\.coco|instances(_.*)?)\.json", re.IGNORECASE)


class Region(Protocol):
    """A set of pixels that can be read in windows."""

    def read(self, window: Window) -> np.ndarray:
        """Return a bool [H, W] mask of the pixels of `window` that are in the region."""


def read_annotations(path: str | Path, image: str | Path, grid: Grid | None = None) -> Annotations:
    """Read the object annotations of one image.

    Args:
        path: A COCO, GeoJSON, DOTA or iSAID file, or a directory that is searched recursively for one.
        image: The path of the image.
        grid: The grid of the image. If it is given, the image is not opened.

    Returns:
        The annotations that intersect the image, in pixel coordinates after EXIF orientation.

    Raises:
        InputError: If the annotation file is missing, ambiguous or invalid.

    Example:
        >>> cars = read_annotations("labelTxt", "images/P0706.png").of_class("small vehicle")
        >>> boxes = [car.box for car in cars]
    """
    if grid is None:
        with open_raster(image) as raster:
            grid = raster.grid
    return AnnotationReader(Path(path)).read_annotations(Path(image), grid)


def open_region(path: str | Path, grid: Grid) -> Region:
    """Open a mask raster or a GeoJSON file as a region of an image.

    Args:
        path: A `.json` or `.geojson` file with polygons, or a mask raster that covers `grid`.
        grid: The grid of the image.

    Returns:
        An object whose `read(window)` returns a bool [H, W] mask.

    Raises:
        InputError: If the file is invalid, or no polygon intersects the image.

    Example:
        >>> with open_raster("scene.tif") as scene:
        ...     mask = open_region("field.geojson", scene.grid).read(Window(0, 0, 512, 512))
    """
    path = Path(path)
    if path.suffix.lower() not in JSON_SUFFIXES:
        return open_mask(path, grid)
    _validate_file(path)
    region = Annotations.from_shapes(grid, path, read_geojson(_read_json(path), path, grid), ())
    if not region:
        expected = "(longitude, latitude)" if grid.crs else "(column, row) in pixels"
        raise InputError(f"No polygon in {path} intersects the image. Check that coordinates are {expected}.")
    return region


class AnnotationReader:
    """Reads the annotations of many images from a file or directory, which is listed and parsed only once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._coco_files: dict[Path, CocoFile] = {}
        # Hidden entries include the `._NAME` files of macOS and Jupyter's `.ipynb_checkpoints`.
        file_paths = sorted(
            file_path
            for file_path in (path.rglob("*") if path.is_dir() else ())
            if not any(name.startswith(".") for name in file_path.parts[len(path.parts) :])
        )
        self._coco_paths = [
            file_path for file_path in file_paths if _COCO_FILE_PATTERN.fullmatch(file_path.name)
        ]
        self._paths_by_name = defaultdict[str, list[Path]](list)
        for file_path in file_paths:
            self._paths_by_name[file_path.name.lower()].append(file_path)

    def read_annotations(self, image_path: Path, grid: Grid) -> Annotations:
        """Return the annotations of `image_path`, whose grid is `grid`."""
        path = self._find_annotation_file(image_path) if self.path.is_dir() else self.path
        _validate_file(path)
        if ISAID_MASK_PATTERN.fullmatch(path.name):
            return Annotations.from_shapes(grid, path, read_isaid(path, grid), CLASS_BY_COLOR.values())
        if path.suffix.lower() == ".txt":
            return Annotations.from_shapes(grid, path, read_dota(path), ())
        if path.suffix.lower() not in JSON_SUFFIXES:
            raise InputError(
                f"{path} is not COCO (.json), GeoJSON (.geojson), DOTA (.txt) or iSAID "
                "(_instance_id_RGB.png). Convert it to one of these formats."
            )
        document = self._load_json_file(path)
        if isinstance(document, CocoFile):
            return document.read_annotations(image_path, grid)
        return Annotations.from_shapes(grid, path, read_geojson(document, path, grid), ())

    def _load_json_file(self, path: Path) -> CocoFile | dict[str, Any]:
        """Return a cached `CocoFile`, or the parsed document if `path` is GeoJSON."""
        if path not in self._coco_files:
            _validate_file(path)
            document = _read_json(path)
            if "annotations" not in document and "images" not in document:
                return document
            self._coco_files[path] = CocoFile(document, path)
        return self._coco_files[path]

    def _find_annotation_file(self, image_path: Path) -> Path:
        """A file that is named after the image takes precedence over a COCO file."""
        stem = image_path.stem.lower()
        names = (f"{stem}_instance_id_rgb.png", f"{stem}.txt", f"{stem}.geojson")
        named_paths = next(filter(None, map(self._paths_by_name.get, names)), [])
        candidates = _exclude_other_splits(named_paths, image_path) or self._find_coco_files(image_path)
        if not candidates:
            raise InputError(
                f"{self.path} contains no annotations for {image_path.name}, such as {image_path.stem}.txt, "
                "annotations.json or _annotations.coco.json. Add the file, or pass its path."
            )
        if len(candidates) > 1:
            raise InputError(
                f"Both {candidates[0]} and {candidates[1]} may annotate {image_path.name}. "
                "Pass the path of one, or remove the other."
            )
        return candidates[0]

    def _find_coco_files(self, image_path: Path) -> list[Path]:
        """Return the COCO files of the image's split: if there are several, only those that list it."""
        paths = _exclude_other_splits(self._coco_paths, image_path)
        if len(paths) <= 1:
            return paths
        # The documented file name takes precedence over the names that annotation tools use.
        preferred_paths = [path for path in paths if path.name.lower() == "annotations.json"]
        return self._filter_by_image(preferred_paths, image_path) or self._filter_by_image(paths, image_path)

    def _filter_by_image(self, paths: Sequence[Path], image_path: Path) -> list[Path]:
        return [
            path
            for path in paths
            if isinstance(document := self._load_json_file(path), CocoFile)
            and document.contains_image(image_path)
        ]


def _exclude_other_splits(paths: Sequence[Path], image_path: Path) -> list[Path]:
    """If there are several `paths`, drop those in the directory of a different split than `image_path`."""
    if len(paths) <= 1 or (split := infer_split(image_path)) is None:
        return list(paths)
    return [path for path in paths if infer_split(path) in (split, None)]


def _validate_file(path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(
            f"{path} exceeds the annotation file limit of {MAX_FILE_BYTES >> 20} MiB. Split it by image."
        )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        document = json.loads(path.read_bytes())
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(document, dict) or not {"type", "images", "annotations"} & set(document):
        raise InputError(f"{path} is neither GeoJSON nor COCO: it has no `type` or `images` key.")
    return document
