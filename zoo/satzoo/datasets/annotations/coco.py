"""Reader for COCO: one JSON file for many images, with polygons, run-length masks or boxes."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
import pydantic

from satzoo.datasets.annotations.objects import Annotations, LabeledShape
from satzoo.datasets.annotations.shapes import PolygonShape, RunLengthShape, Shape, parse_ring
from satzoo.rasters import Grid
from satzoo.utils.config import validate_settings
from satzoo.utils.errors import InputError

_BOOLEAN_ADAPTER = pydantic.TypeAdapter(bool)


class _ImageEntry(pydantic.BaseModel):
    id: int | str
    file_name: str
    width: int | None = None
    height: int | None = None


class _Category(pydantic.BaseModel):
    id: int | str
    name: str


class _Document(pydantic.BaseModel):
    images: list[_ImageEntry]
    categories: list[_Category]
    annotations: list[dict[str, Any]]  # For speed, these are validated only when their image is read.


class CocoFile:
    """A parsed COCO file, indexed by image."""

    def __init__(self, document: Any, path: Path) -> None:
        parsed, self.path = validate_settings(_Document, document, path), path
        self._class_by_id = {_normalize_id(category.id): category.name for category in parsed.categories}
        self._entries_by_stem = defaultdict[str, list[_ImageEntry]](list)
        self._records_by_image_id = defaultdict[str, list[dict[str, Any]]](list)
        for entry in parsed.images:
            self._entries_by_stem[PureWindowsPath(entry.file_name).stem.lower()].append(entry)
        for record in parsed.annotations:
            self._records_by_image_id[_normalize_id(record.get("image_id"))].append(record)

    def contains_image(self, image_path: Path) -> bool:
        """Return whether the file lists an image with the stem of `image_path`."""
        return bool(self._entries_by_stem.get(image_path.stem.lower()))

    def read_annotations(self, image_path: Path, grid: Grid) -> Annotations:
        """Return the annotations of `image_path`, whose grid is `grid`."""
        entry = self._find_entry(image_path)
        width, height = entry.width or grid.width, entry.height or grid.height
        if (width, height) != (grid.width, grid.height):
            if (height, width) == (grid.width, grid.height):
                fix = "Annotations must refer to the image after its EXIF orientation is applied."
            else:
                fix = "Use the image at its annotated size."
            raise InputError(
                f"{self.path} lists {entry.file_name} at {width}x{height} px, but {image_path} is "
                f"{grid.width}x{grid.height} px. {fix}"
            )
        return Annotations.from_shapes(
            grid, self.path, self._parse_records(entry, grid), self._class_by_id.values()
        )

    def _find_entry(self, image_path: Path) -> _ImageEntry:
        """Match by path suffix, else by file name, else by stem, since images are often converted."""
        entries = self._entries_by_stem.get(image_path.stem.lower(), [])
        absolute_path = PureWindowsPath(image_path.absolute())  # Ignores case and accepts both separators.
        entry_paths = [(PureWindowsPath(entry.file_name), entry) for entry in entries]
        matches = (
            [
                entry
                for path, entry in entry_paths
                if path.parts and PureWindowsPath(*absolute_path.parts[-len(path.parts) :]) == path
            ]
            or [entry for path, entry in entry_paths if path.name.lower() == absolute_path.name.lower()]
            or entries
        )
        if len(matches) != 1:
            raise InputError(
                f"{self.path} lists {len(matches) or 'no'} images named {image_path.name}. "
                "The image path must end with exactly one `file_name` in that file."
            )
        return matches[0]

    def _parse_records(self, entry: _ImageEntry, grid: Grid) -> Iterator[LabeledShape]:
        for record in self._records_by_image_id.get(_normalize_id(entry.id), ()):
            try:
                if shape := _parse_shape(record, grid):
                    class_name = self._class_by_id[_normalize_id(record["category_id"])]
                    yield LabeledShape(class_name, shape, _parse_crowd_flag(record))
            except (KeyError, TypeError, ValueError, OverflowError) as error:
                cause = f"missing key or category {error}" if isinstance(error, KeyError) else error
                raise InputError(
                    f"{self.path}: annotation {record.get('id')} is not valid COCO: {cause}."
                ) from None


def _normalize_id(identifier: object) -> str:
    """Tools that export from a data frame write the same id as 1, 1.0 or "1"."""
    return str(identifier).removesuffix(".0")


def _parse_crowd_flag(record: dict[str, Any]) -> bool:
    try:
        return _BOOLEAN_ADAPTER.validate_python(record.get("iscrowd") or False)
    except pydantic.ValidationError:
        raise ValueError(f"iscrowd must be 0 or 1, received {record['iscrowd']!r:.30}") from None


def _parse_shape(record: dict[str, Any], grid: Grid) -> Shape | None:
    segmentation = record.get("segmentation") or []
    if isinstance(segmentation, dict):
        return _parse_run_lengths(segmentation, grid)
    # Annotation tools can leave degenerate polygons of one or two points.
    rings = [parse_ring(np.reshape(values, (-1, 2))) for values in segmentation if len(values) >= 6]
    if not rings:
        rings = [_parse_box(record["bbox"])]
    # CVAT stores a rotated box as the unrotated box and an angle. Any other polygon is already rotated.
    if (degrees := _parse_rotation(record)) and len(rings) == 1 and _is_unrotated_box(rings[0], record):
        rings = [_rotate_box(rings[0], degrees)]
    return PolygonShape([[ring] for ring in rings])


def _parse_box(values: list[Any]) -> np.ndarray:
    if len(values) != 4:
        raise ValueError(f"bbox must be [x, y, width, height], received {values!r:.60}")
    x, y, width, height = map(float, values)
    return parse_ring([(x, y), (x + width, y), (x + width, y + height), (x, y + height)])


def _parse_rotation(record: dict[str, Any]) -> float:
    attributes = record.get("attributes")
    value = attributes.get("rotation") if isinstance(attributes, dict) else None
    try:
        degrees = float(value or 0)
    except (TypeError, ValueError):
        degrees = np.nan
    if not np.isfinite(degrees):
        raise ValueError(f"attributes.rotation must be a number of degrees, received {value!r:.30}")
    return degrees


def _is_unrotated_box(ring: np.ndarray, record: dict[str, Any]) -> bool:
    """Return whether `ring` consists of the corners of the record's `bbox`, to within half a pixel."""
    if not record.get("bbox"):
        return False
    is_near = (np.abs(ring[:, None] - _parse_box(record["bbox"])) <= 0.5).all(axis=-1)  # [point, corner]
    return bool(is_near.any(axis=0).all() and is_near.any(axis=1).all())


def _rotate_box(corners: np.ndarray, degrees: float) -> np.ndarray:
    """Rotate `corners` about their center, clockwise as displayed."""
    center = (corners.min(axis=0) + corners.max(axis=0)) / 2
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    # Rounding keeps multiples of 90 degrees exact, which the integer bounds depend on.
    return parse_ring(((corners - center) @ np.array([[cos, sin], [-sin, cos]]) + center).round(6))


def _parse_run_lengths(segmentation: dict[str, Any], grid: Grid) -> RunLengthShape | None:
    """Return None for an empty mask."""
    if (size := segmentation.get("size")) and list(size) != [grid.height, grid.width]:
        raise ValueError(f"its mask has size={size!r:.30}, expected [{grid.height}, {grid.width}]")
    counts = segmentation["counts"]
    lengths = np.array(_decode_counts(counts) if isinstance(counts, str) else counts, np.int64)
    if (lengths < 0).any() or lengths.sum() != grid.width * grid.height:
        raise ValueError(f"its run lengths do not sum to {grid.width}x{grid.height} px")
    runs = np.cumsum(lengths)[: len(lengths) // 2 * 2].reshape(-1, 2)
    runs = runs[runs[:, 0] < runs[:, 1]]
    return RunLengthShape(runs.ravel(), grid.height) if len(runs) else None


def _decode_counts(text: str) -> list[int]:
    """Decode compressed RLE: per character, a continuation bit and 5 bits of a signed value, LSB first."""
    lengths: list[int] = []
    value = shift = 0
    for character in text:
        continuation_bit, bits = divmod(ord(character) - ord("0"), 32)
        value += bits << shift
        shift += 5
        if not continuation_bit:
            value -= (bits >= 16) << shift
            # From the fourth run on, the value is the difference from the length two runs earlier.
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
        elif shift > 60:
            raise ValueError("its compressed run lengths are corrupt")
    return lengths
