"""Reading of source crops, with the surrounding context that models require."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from rasterio import Affine
from rasterio.windows import Window

from satzoo.datasets.annotations import Annotation, Region
from satzoo.inference.windows import expand_window
from satzoo.rasters import Grid, Pixels, ReadOptions, fill_nodata, open_raster
from satzoo.rasters.units import Units, to_digital_numbers, to_reflectance
from satzoo.synthesis.sources import SourceScene
from satzoo.transforms.degradations import resize_image
from satzoo.transforms.tone import render_true_color
from satzoo.utils.hashing import compute_digest

DISPLAY_UNITS = Units(1 / 255, 0.0, "rendering")


@dataclass(frozen=True)
class Crop:
    """A square image and its context, at the output resolution."""

    scene: SourceScene
    window: Window  # of the image, in source pixels
    context_window: Window  # of `pixels`, in source pixels
    pixels: Pixels  # the image and its context
    image_slices: tuple[slice, slice]  # of the image within `pixels`
    units: Sequence[Units]  # of each source band
    dtype: np.dtype  # of the source file

    @property
    def image(self) -> np.ndarray:
        """The reflectance [H, W, C] without context."""
        return self.pixels.reflectance[self.image_slices]

    @property
    def is_valid(self) -> bool:
        """Whether the image is free of nodata."""
        return bool(self.pixels.valid[self.image_slices].all())

    @property
    def grid(self) -> Grid:
        """The grid of the image. A rescaled image keeps an affine georeference but not control points."""
        grid, size = self.scene.grid.crop(self.window), len(self.image)
        if grid.width == size:
            return grid
        if grid.gcps or not grid.georeferenced:
            return Grid(size, size)
        (a, b, c, d, e, f), scale = grid.transform[:6], grid.width / size
        return Grid(size, size, grid.crs, Affine(a * scale, b * scale, c, d * scale, e * scale, f))

    def quantize_reflectance(self, reflectance: np.ndarray) -> np.ndarray:
        """Quantize to the source file's values, so that the value range does not reveal the label."""
        bands = zip(np.moveaxis(reflectance, -1, 0), self.units, strict=True)
        digital_numbers = np.array(
            [to_digital_numbers(band, units, self.dtype, None) for band, units in bands]
        )
        return to_reflectance(digital_numbers, list(self.units), np.ones(digital_numbers.shape[1:], bool))

    def rasterize_region(self, region: Region) -> np.ndarray:
        """Return `region` as a boolean mask with the shape of `pixels.valid`."""
        source_mask = region.read(self.context_window)[..., None].astype(np.float32)
        return resize_image(source_mask, *self.pixels.valid.shape)[..., 0] > 0.5


@dataclass(frozen=True)
class CropReader:
    """Reads `bands` of source scenes. Thread-safe, since each call opens its own file handle."""

    bands: Sequence[str | None]
    options: ReadOptions
    renders_true_color: bool = False  # Whether scenes of more than 8 bits become 8-bit pictures.

    def read_crop(self, scene: SourceScene, window: Window, size: int, margin: int = 0) -> Crop:
        """Read `window`, resampled to `size` pixels, with up to `margin` output pixels of context.

        The context is clipped to `scene.window`, because the pixels outside it can belong to another split.
        """
        context = expand_window(window, scene.to_source_size(margin), scene.grid).intersection(scene.window)
        with open_raster(scene.path, self.options) as raster:
            band_indexes = raster.find_bands(self.bands)
            pixels, dtype = raster.read(context, band_indexes), raster.dtype
            units = [band.units for band in raster.select_bands(band_indexes)]
        zoom = size / window.width
        height, width = round(context.height * zoom), round(context.width * zoom)
        top = min(round((window.row_off - context.row_off) * zoom), height - size)
        left = min(round((window.col_off - context.col_off) * zoom), width - size)
        crop = Crop(scene, window, context, pixels, np.s_[top : top + size, left : left + size], units, dtype)
        if self.renders_true_color and dtype.itemsize > 1:
            rng = np.random.default_rng(int(compute_digest(scene.name, window.flatten()), 16))
            crop = replace(crop, units=[DISPLAY_UNITS] * len(units), dtype=np.dtype(np.uint8))
            pixels = Pixels(
                crop.quantize_reflectance(render_true_color(fill_nodata(pixels), rng)), pixels.valid
            )
            crop = replace(crop, pixels=pixels)
        if zoom == 1:
            return crop
        valid = resize_image(pixels.valid[..., None].astype(np.float32), height, width)[..., 0] > 0.99
        reflectance = crop.quantize_reflectance(resize_image(fill_nodata(pixels), height, width))
        return replace(crop, pixels=Pixels(reflectance, valid))


def sample_window(
    scene: SourceScene, size: int, rng: np.random.Generator, target: Annotation | None = None
) -> Window:
    """Sample a window of `size` output pixels that contains as much of `target` as possible, if given."""
    source_size, (left, top, width, height) = scene.to_source_size(size), scene.window.flatten()
    min_offset, max_offset = np.array([left, top]), np.array([left + width, top + height]) - source_size
    if target:
        target_offsets = np.sort([np.subtract(target.box[2:], source_size), target.box[:2]], axis=0)
        min_offset, max_offset = target_offsets.clip(min_offset, max_offset)
    return Window(*rng.integers(min_offset, max_offset, endpoint=True).tolist(), source_size, source_size)
