"""One open raster file, which contains all bands of a scene or only some of them."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import IO, cast

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetReader
from rasterio.windows import Window

from satzoo.rasters.formats.exif import UPRIGHT, read_orientation
from satzoo.rasters.formats.metadata import AssetMetadata
from satzoo.rasters.formats.vrt import list_vrt_sources
from satzoo.rasters.gdal import ARCHIVE_OPTIONS, GDAL_ERRORS, open_dataset, translate_read_errors
from satzoo.rasters.grid import Grid, compute_pixel_mapping
from satzoo.rasters.remote.url import Source, Url
from satzoo.rasters.units import Units, get_default_units
from satzoo.utils.band_names import normalize_band_name
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest

_ALPHA_SAMPLE_SIZE = 64
_ALPHA_SAMPLES_PER_AXIS = 4
# A band that is tagged alpha is image data if both fractions are exceeded; see `_is_opacity`.
_MAX_TRANSLUCENT_FRACTION = 0.5
_MAX_TEXTURED_FRACTION = 0.05


class RasterFile:
    """A GDAL dataset with its grid, units and masks. Band indexes start at 1, as in GDAL.

    `grid` and the read methods apply the EXIF orientation, and `dataset` does not. The orientation of a
    georeferenced file is ignored, because its georeference describes the stored pixels.

    Args:
        path: The raster file, or the zip or tar archive that contains `member`.
        member: The name of the raster inside the archive.
        dataset: An open dataset to wrap. `path` is then only a name for messages.
    """

    grid: Grid

    def __init__(
        self, path: Source, member: str | None = None, *, dataset: DatasetReader | None = None
    ) -> None:
        self._stored_path = cast(Path, path)  # RemoteFile overrides every method that uses it.
        self.path: Source = self._stored_path / member if member else path
        self._gdal_options = ARCHIVE_OPTIONS if member else {}
        with translate_read_errors(self.path, **self._gdal_options):
            self.dataset = open_dataset(self._stored_path, member) if dataset is None else dataset
            self._read_header()
        self._orientation = UPRIGHT
        if dataset is None and not member:
            self._apply_orientation()

    def _apply_orientation(self) -> None:
        if not self.grid.georeferenced:
            with self.open_bytes() as file:
                self._orientation = read_orientation(file, self.dataset.driver)
            if self._orientation.transpose:
                self.grid = Grid(self.grid.width, self.grid.height, self.grid.crs)

    def _read_header(self) -> None:
        """Set the attributes that follow from the header of `self.dataset`."""
        dataset = self.dataset
        self.grid = Grid.from_dataset(dataset)
        if self.grid.transform.is_degenerate or not np.isfinite(self.grid.transform[:6]).all():
            raise InputError(
                f"{self.path} has an invalid geotransform: the pixel size is 0 or NaN. Export it again."
            )
        if len(set(dataset.dtypes)) > 1:
            raise InputError(
                f"{self.path} has bands of different data types ({', '.join(dataset.dtypes)}). "
                "Convert them to one type."
            )
        self.dtype = np.dtype(dataset.dtypes[0])
        self.color_interpretations = _read_color_interpretations(dataset)
        self.labels: tuple[str | None, ...] = dataset.descriptions
        self._units = list(zip(dataset.scales, dataset.offsets, strict=True))
        self._provider_units: Units | None = None
        # GDAL's mask handles nodata values that differ by band, such as the transparent color of a PNG.
        has_common_nodata = len(set(map(repr, dataset.nodatavals))) == 1
        self.nodata: float | None = dataset.nodata if has_common_nodata else None
        self.has_mask = not has_common_nodata or set(dataset.mask_flag_enums[0]) <= {MaskFlags.per_dataset}

    @cached_property
    def alpha_indexes(self) -> list[int]:
        """The bands that are opacity masks. Assign to it to override the detection.

        GDAL tags the last of any four 8-bit bands as alpha, including the near infrared of NAIP. A tagged
        band therefore counts only if it has no band name and its values look like opacity.
        """
        return [
            index
            for index in self.tagged_alpha_indexes
            if not normalize_band_name(self.labels[index - 1]) and _is_opacity(self._sample_band(index))
        ]

    @property
    def tagged_alpha_indexes(self) -> list[int]:
        """The bands after the first whose color interpretation is alpha."""
        indexed = enumerate(self.color_interpretations, 1)
        return [index for index, color in indexed if color == ColorInterp.alpha and index > 1]

    @property
    def has_mask_or_alpha(self) -> bool:
        """Whether `read_mask` can mark a pixel as invalid."""
        return self.has_mask or bool(self.alpha_indexes)

    @property
    def paths(self) -> list[Path]:
        """The local path of the file and, for a VRT, the paths of its sources. Empty for a URL."""
        if isinstance(self.path, Url):
            return []
        return [self.path, *(list_vrt_sources(self.path) if self.dataset.driver == "VRT" else ())]

    @property
    def revision(self) -> str | None:
        """A digest that changes with the file, its sidecars and the sources of a VRT."""
        statuses = map(Path.stat, filter(Path.is_file, [self._stored_path, *map(Path, self.dataset.files)]))
        source_revisions = []
        for path in self.paths[1:]:
            with translate_read_errors(path), open_dataset(path) as dataset:
                source_revisions.append(RasterFile(path, dataset=dataset).revision)
        # Unlike the modification time, the change time cannot be restored after an edit.
        times = [(status.st_size, status.st_mtime_ns, status.st_ctime_ns) for status in statuses]
        return compute_digest(times, source_revisions)

    def open_bytes(self) -> AbstractContextManager[IO[bytes]]:
        """Open the stored bytes as a seekable stream. For a member of an archive, they are the archive's."""
        return self._stored_path.open("rb")

    def apply_metadata(self, metadata: AssetMetadata, labels: Sequence[str] = ()) -> None:
        """Use the provider's `metadata` and band `labels` for whatever the file does not declare."""
        # A float file has been converted, so the provider's digital numbers no longer describe it.
        if self.dtype.kind != "f":
            self._provider_units = metadata.units
            limits, nodata = np.iinfo(self.dtype), metadata.nodata
            if self.nodata is None and nodata is not None and limits.min <= nodata <= limits.max:
                self.nodata = float(nodata)
        if len(labels) == len(self.labels) and not any(map(normalize_band_name, self.labels)):
            self.labels = tuple(labels)
            self.alpha_indexes = [
                index for index in self.alpha_indexes if not normalize_band_name(labels[index - 1])
            ]

    def get_units(self, index: int) -> Units:
        """Return the units of a band: from the file, else from the provider, else from the data type."""
        scale, offset = self._units[index - 1]
        if (scale, offset) == (1, 0):  # GDAL's default for a file without units.
            return self._provider_units or get_default_units(self.dtype)
        if scale == 0 or not np.isfinite([scale, offset]).all():
            raise InputError(f"{self.path} has scale={scale:g} and offset={offset:g}. Correct its metadata.")
        return Units(scale, offset, "file")

    def read(self, indexes: Sequence[int], window: Window, grid: Grid) -> np.ndarray:
        """Return the digital numbers [C, H, W] of a `window` of `grid`, which has this file's footprint."""
        return self._read_on_grid(partial(self.dataset.read, indexes), window, grid)

    def read_mask(self, window: Window, grid: Grid) -> np.ndarray:
        """Return bool [H, W], false where an alpha band or the stored mask is 0."""
        masks = list(self.read(self.alpha_indexes, window, grid)) if self.alpha_indexes else []
        if self.has_mask:
            indexes = [1] if MaskFlags.per_dataset in self.dataset.mask_flag_enums[0] else None
            masks += list(self._read_on_grid(partial(self.dataset.read_masks, indexes), window, grid))
        return np.logical_and.reduce([mask > 0 for mask in masks])

    def close(self) -> None:
        """Close the GDAL dataset."""
        self.dataset.close()

    def _sample_band(self, index: int) -> np.ndarray:
        """Return evenly spaced windows [N, H, W] of a band."""
        grid = self.grid
        height, width = min(grid.height, _ALPHA_SAMPLE_SIZE), min(grid.width, _ALPHA_SAMPLE_SIZE)
        rows, columns = (
            sorted({step * last // (_ALPHA_SAMPLES_PER_AXIS - 1) for step in range(_ALPHA_SAMPLES_PER_AXIS)})
            for last in (grid.height - height, grid.width - width)
        )
        windows = (Window(column, row, width, height) for row in rows for column in columns)
        return np.concatenate([self.read([index], window, grid) for window in windows])

    def _read_on_grid(self, read: Callable[..., np.ndarray], window: Window, grid: Grid) -> np.ndarray:
        """Upsample a coarser file by nearest neighbor, so that no value depends on `window`."""
        file_grid = self.grid
        if (file_grid.height, file_grid.width, file_grid.transform) == (
            grid.height,
            grid.width,
            grid.transform,
        ):
            return self._read_oriented(read, window)
        (column_step, _, left), (_, row_step, top), _ = compute_pixel_mapping(self.grid, grid)
        row_centers, column_centers = (np.arange(*extent) + 0.5 for extent in window.toranges())
        rows = (top + row_centers * row_step).astype(int).clip(0, self.grid.height - 1)
        columns = (left + column_centers * column_step).astype(int).clip(0, self.grid.width - 1)
        coarse_window = Window.from_slices((rows[0], rows[-1] + 1), (columns[0], columns[-1] + 1))
        coarse = self._read_oriented(read, coarse_window)
        return coarse.take(columns - columns[0], axis=2).take(rows - rows[0], axis=1)

    def _read_oriented(self, read: Callable[..., np.ndarray], window: Window) -> np.ndarray:
        stored_window = self._orientation.to_stored_window(window, self.grid.height, self.grid.width)
        with translate_read_errors(self.path, **self._gdal_options):
            return self._orientation.apply(read(window=stored_window))


def _read_color_interpretations(dataset: DatasetReader) -> tuple[ColorInterp, ...]:
    """Report a palette that maps every index to the same gray level as gray, as in a grayscale BMP."""
    with suppress(*GDAL_ERRORS):  # The first access parses a JPEG's EXIF and XMP, which may be malformed.
        _ = dataset.colorinterp
    colors = tuple(dataset.colorinterp)
    if colors == (ColorInterp.palette,) and dataset.dtypes[0] == "uint8":
        palette = dataset.colormap(1)
        if all(palette.get(level) == (level, level, level, 255) for level in range(256)):
            return (ColorInterp.gray,)
    return colors


def _is_opacity(samples: np.ndarray) -> bool:
    """Return whether `samples` [N, H, W] are mostly transparent or opaque, or form a smooth gradient.

    In image data, most nonzero values are below the maximum and vary from pixel to pixel.
    """
    values = np.nan_to_num(samples.astype(np.float64))
    translucent = (values > 0) & (values < values.max())
    if translucent.sum() <= _MAX_TRANSLUCENT_FRACTION * np.count_nonzero(values):
        return True
    # Rounding gives a linear gradient of integers a second difference of up to 1.
    tolerance = values.max() / 255 if samples.dtype.kind == "f" else 1
    textured = (np.abs(np.diff(values, 2)) > tolerance) & translucent[..., 1:-1]
    return bool(textured.sum() <= _MAX_TEXTURED_FRACTION * translucent.sum())
