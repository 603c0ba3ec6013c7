"""Reader for iSAID: two RGB masks per image, one colored by class and one colored by instance."""

import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from satzoo.datasets.annotations.objects import LabeledShape
from satzoo.datasets.annotations.shapes import RunLengthShape
from satzoo.rasters import Grid, Raster, open_raster
from satzoo.utils.errors import InputError

CLASS_BY_COLOR = {
    (0, 0, 63): "ship",
    (0, 63, 63): "storage_tank",
    (0, 63, 0): "baseball_diamond",
    (0, 63, 127): "tennis_court",
    (0, 63, 191): "basketball_court",
    (0, 63, 255): "ground_track_field",
    (0, 127, 63): "bridge",
    (0, 127, 127): "large_vehicle",
    (0, 0, 127): "small_vehicle",
    (0, 0, 191): "helicopter",
    (0, 0, 255): "swimming_pool",
    (0, 191, 127): "roundabout",
    (0, 127, 191): "soccer_field",
    (0, 127, 255): "plane",
    (0, 100, 155): "harbor",
}
ISAID_MASK_PATTERN = re.compile(r"(?P<image>.*)_instance_(color|id)_RGB\.png", re.IGNORECASE)
# The official distribution stores the two mask types in these sibling directories.
_DIRECTORY_BY_MASK_TYPE = {"color": "Semantic_masks", "id": "Instance_masks"}
_ROWS_PER_READ = 256


def read_isaid(path: Path, grid: Grid) -> Iterator[LabeledShape]:
    """Yield the instances of the image with `grid`. `path` is either of its two masks."""
    coordinates_by_colors = defaultdict[tuple[int, ...], list[np.ndarray]](list)
    with (
        _open_color_mask(path, "color", grid) as class_mask,
        _open_color_mask(path, "id", grid) as instance_mask,
    ):
        for top in range(0, grid.height, _ROWS_PER_READ):
            window = Window(0, top, grid.width, min(_ROWS_PER_READ, grid.height - top))
            channels = [mask.read_digital_numbers(window, (0, 1, 2)) for mask in (class_mask, instance_mask)]
            for colors, rows, columns in _group_pixels_by_color(np.concatenate(channels)):
                coordinates_by_colors[colors].append(np.array([rows + top, columns], np.int32))
    for colors, coordinates in sorted(coordinates_by_colors.items()):
        rows, columns = np.concatenate(coordinates, axis=1)
        class_name = CLASS_BY_COLOR.get((colors[0], colors[1], colors[2]))
        if class_name is None:
            raise InputError(
                f"{class_mask.path} contains the color {colors[:3]}, which is not an iSAID class. "
                "Use the original file, since resampling interpolates the colors."
            )
        yield LabeledShape(class_name, RunLengthShape.from_pixels(rows, columns, grid.height))


def _group_pixels_by_color(channels: np.ndarray) -> Iterator[tuple[tuple[int, ...], np.ndarray, np.ndarray]]:
    """Yield (values, rows, columns) for each distinct pixel value, except the black background.

    `channels` is [6, H, W]: the RGB of the class mask, followed by the RGB of the instance mask.
    """
    rows, columns = np.nonzero(channels[:3].any(axis=0))
    packed_values = 256 ** np.arange(6, dtype=np.int64) @ channels[:, rows, columns]
    sorted_indexes = np.argsort(packed_values)
    for group in np.split(sorted_indexes, np.flatnonzero(np.diff(packed_values[sorted_indexes])) + 1):
        if len(group):
            yield tuple(channels[:, rows[group[0]], columns[group[0]]].tolist()), rows[group], columns[group]


def _open_color_mask(known_path: Path, mask_type: str, grid: Grid) -> Raster:
    """Open the mask of `mask_type` ("color" or "id") for the same image as the mask `known_path`."""
    file_name = ISAID_MASK_PATTERN.sub(rf"\g<image>_instance_{mask_type}_RGB.png", known_path.name)
    sibling_directory = (
        known_path.absolute().parent.parent.parent / _DIRECTORY_BY_MASK_TYPE[mask_type] / "images"
    )
    candidates = (
        path for directory in (known_path.parent, sibling_directory) for path in directory.glob("*")
    )
    path = next((candidate for candidate in candidates if candidate.name.lower() == file_name.lower()), None)
    if path is None:
        raise InputError(f"{known_path} requires {file_name}. Put both masks in one directory.")
    raster = open_raster(path)
    if raster.grid.full_window != grid.full_window or len(raster.bands) != 3 or raster.dtype != np.uint8:
        raster.close()
        raise InputError(
            f"{path} must be an 8-bit RGB mask with the image size, {grid.width}x{grid.height} px."
        )
    return raster
