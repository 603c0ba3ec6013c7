"""The images that the report's viewer shows for one scene."""

import base64
import io
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from PIL import Image
from rasterio.windows import Window

from satzoo.inference.checks.outcome import MapLayer
from satzoo.inference.checks.reading import get_resize_matrix, resample_scene, resample_window
from satzoo.inference.checks.registration import Registration
from satzoo.inference.detection.maps import CombiningWriter, ReducedMap, write_empty_map
from satzoo.inference.detection.polygons import Region
from satzoo.rasters import Grid, Raster, fit_stretch, to_rgb
from satzoo.rasters.display import RGB, select_display_bands

MAX_OVERVIEW_SIZE = 2048
CROP_SIZE, MAX_CROP_COUNT = 512, 4  # Full-resolution crops around the top regions of a reduced scene.
MAX_LOSSLESS_PIXELS, JPEG_QUALITY = 512**2, 92
FORGERY_COLOR, CHANGE_COLOR = (255, 0, 96), (0, 200, 255)


class ViewerImage(NamedTuple):
    """An encoded image that covers `window` of the scene."""

    window: Window
    data_url: str


class ScenePreview(NamedTuple):
    """The layers of the viewer. Each has an overview, followed by any full-resolution crops."""

    scene: list[ViewerImage]
    reference: list[ViewerImage]
    forgery_map: list[ViewerImage]
    change_map: list[ViewerImage]


def create_reduced_map(grid: Grid) -> ReducedMap:
    """Return an empty map at the resolution of the overview."""
    return ReducedMap(grid, _compute_overview_step(grid))


def render_scene(scene: Raster, regions: Sequence[Region]) -> list[ViewerImage]:
    """Return the displayed bands of `scene`."""
    read = partial(resample_window, scene, select_display_bands(scene.band_names))
    return _render_windows(read, scene.grid, regions, scene.dtype == np.uint8)


def render_reference(
    reference: Raster, registration: Registration, grid: Grid, regions: Sequence[Region]
) -> list[ViewerImage]:
    """Return the displayed bands of `reference`, resampled to the scene's `grid`."""

    def read_registered(window: Window, shape: tuple[int, int]) -> np.ndarray:
        positions = registration.map_grid(get_resize_matrix(window, shape), shape)
        return resample_scene(reference, select_display_bands(reference.band_names), positions)

    return _render_windows(read_registered, grid, regions, reference.dtype == np.uint8)


def render_map(
    reduced_map: ReducedMap, grid: Grid, color: tuple[int, int, int] = FORGERY_COLOR
) -> ViewerImage:
    """Return an image of `color` whose opacity is the map's value."""
    image = Image.new("RGBA", reduced_map.values.shape[::-1], color)
    image.putalpha(
        Image.fromarray(np.rint(reduced_map.values * 15).astype(np.uint8) * 17)
    )  # 16 levels compress.
    step = _compute_overview_step(grid)
    return ViewerImage(Window(0, 0, image.width * step, image.height * step), _encode_image(image, "png"))


def render_change_map(scene: Raster, layers: Sequence[MapLayer]) -> ViewerImage:
    """Return the change map that `layers` form."""
    reduced_map = create_reduced_map(scene.grid)
    write_empty_map(scene, CombiningWriter([reduced_map], layers))
    return render_map(reduced_map, scene.grid, CHANGE_COLOR)


def _compute_overview_step(grid: Grid) -> int:
    return -(-max(grid.height, grid.width) // MAX_OVERVIEW_SIZE)


def _render_windows(
    read: Callable[[Window, tuple[int, int]], np.ndarray],
    grid: Grid,
    regions: Sequence[Region],
    is_8_bit: bool,
) -> list[ViewerImage]:
    """Keep the tones of 8-bit imagery, and give any other one stretch."""
    step = _compute_overview_step(grid)
    images = {grid.full_window: read(grid.full_window, (-(-grid.height // step), -(-grid.width // step)))}
    for region in regions[: MAX_CROP_COUNT if step > 1 else 0]:
        left, top = (
            ((region.rings[0].min(axis=0) + region.rings[0].max(axis=0) - CROP_SIZE) / 2).astype(int).tolist()
        )
        window = Window(left, top, CROP_SIZE, CROP_SIZE).intersection(grid.full_window)
        images[window] = read(window, (window.height, window.width))
    stretch = fit_stretch([images[grid.full_window]], RGB)

    def encode_values(values: np.ndarray) -> str:
        rgb = (
            np.nan_to_num(values).round().clip(0, 255).astype(np.uint8)
            if is_8_bit
            else to_rgb(values, RGB, stretch)
        )
        return _encode_image(
            Image.fromarray(rgb), "png" if rgb[..., 0].size <= MAX_LOSSLESS_PIXELS else "jpeg"
        )

    return [ViewerImage(window, encode_values(values)) for window, values in images.items()]


def _encode_image(image: Image.Image, image_format: str) -> str:
    buffer = io.BytesIO()
    image.save(buffer, image_format, quality=JPEG_QUALITY, subsampling=0)
    return f"data:image/{image_format};base64,{base64.b64encode(buffer.getvalue()).decode()}"
