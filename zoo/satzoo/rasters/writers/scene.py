"""Writing an altered or unaltered copy of a scene."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from satzoo.rasters.grid import tile_windows, translate_window
from satzoo.rasters.raster import Band, Raster
from satzoo.rasters.units import to_digital_numbers
from satzoo.rasters.writers.band import BandWriter, write_single_band
from satzoo.rasters.writers.output import BLOCK_SIZE, create_raster, get_generic_colors, update_tags
from satzoo.rasters.writers.provenance import PROVENANCE_TAGS, Provenance
from satzoo.utils.band_names import normalize_band_name
from satzoo.utils.errors import InputError
from satzoo.utils.paths import OutputGroup

# Outputs are stored upright, so these tags of the source would be wrong.
_ORIENTATION_TAGS = ("EXIF_Orientation", "EXIF_PixelXDimension", "EXIF_PixelYDimension")


class AlteredWriter:
    """Writes an altered copy of a scene window by window. Create it with `write_altered`.

    Attributes:
        pixels_written: The number of pixels written so far.
        pixels_altered: The number of those that received new values.
    """

    def __init__(self, source: Raster, dataset: DatasetWriter) -> None:
        self._source, self._dataset = source, dataset
        self.pixels_written = self.pixels_altered = 0

    def write(
        self, window: Window, bands: Sequence[int], reflectance: np.ndarray, where: np.ndarray | None = None
    ) -> None:
        """Write a window of the source with new values in some bands.

        Args:
            window: The pixels to write.
            bands: The zero-based indexes of the bands to replace.
            reflectance: The new values [H, W, len(bands)]. Invalid pixels of the source are not replaced.
            where: bool [H, W]. If given, only pixels where it is true are replaced.

        Example:
            >>> writer.write(window, bands, scene.read(window, bands).reflectance * 1.1)
        """
        source = self._source
        numbers = source.read_digital_numbers(window)
        if reflectance.shape != (*numbers.shape[1:], len(bands)):
            raise ValueError(
                f"reflectance.shape={reflectance.shape} does not match {len(bands)} band(s) of {window}."
            )
        altered = source.compute_valid_mask(numbers[list(bands)], window)
        if where is not None:
            altered &= where
        for channel, band in enumerate(bands):
            values = np.where(altered, reflectance[..., channel], 0)
            if not np.isfinite(values).all():
                raise InputError(
                    f"{source.path}: the model output contains NaN or infinity. "
                    "Check the model with `satzoo verify`."
                )
            new_numbers = to_digital_numbers(values, source.bands[band].units, source.dtype, source.nodata)
            np.copyto(numbers[band], new_numbers, where=altered)
        if len(bands) and source.validity.is_zero_always_fill and not numbers[bands[0]].all():
            # A valid pixel must not become 0 in every band.
            numbers[bands[0], altered & ~numbers.any(axis=0)] = 1e-9 if source.dtype.kind == "f" else 1
        self.pixels_altered += int(altered.sum())
        self._write_numbers(window, numbers)

    def copy(self, window: Window) -> None:
        """Write `window` of the source unchanged."""
        self._write_numbers(window, self._source.read_digital_numbers(window))

    def _write_numbers(self, window: Window, numbers: np.ndarray) -> None:
        source = self._source
        for index in _get_alpha_indexes(source):
            alpha = source.files[0].read([index], window, source.grid)[0]
            numbers = np.insert(numbers, index - 1, alpha, axis=0)
        self._dataset.write(numbers, window=window)
        if _needs_dataset_mask(source):
            self._dataset.write_mask(source.read_mask(window), window=window)
        self.pixels_written += numbers[0].size


@contextmanager
def write_altered(
    source: Raster,
    path: str | Path,
    provenance: Provenance,
    *,
    overwrite: bool = False,
    group: OutputGroup | None = None,
) -> Iterator[AlteredWriter]:
    """Create a copy of a scene in which some pixels are replaced.

    The output has the grid, data type, bands, units, nodata value, masks and tags of `source`. It is
    published if the `with` block succeeds and has written every pixel once.

    Args:
        source: The open scene.
        path: The output file, with the suffix `.tif`, `.tiff` or `.png`.
        provenance: The provenance to record in the file.
        overwrite: Whether an existing file is replaced.
        group: If given, the file is published when the block of `group` succeeds.

    Returns:
        A context manager that yields an `AlteredWriter`.

    Example:
        >>> with write_altered(scene, "out.tif", Provenance("brighten")) as writer:
        ...     for window in tile_windows(scene.height, scene.width, 512):
        ...         writer.write(window, [0], scene.read(window, [0]).reflectance * 1.1)
    """
    path = Path(path)
    require_outside_source(source, path)
    colors = [_get_output_color(band, source) for band in source.bands]
    for index in _get_alpha_indexes(source):
        colors.insert(index - 1, ColorInterp.alpha)
    tags = {key: value for key, value in source.tags.items() if key not in _ORIENTATION_TAGS}
    with create_raster(
        path,
        source.grid,
        source.dtype,
        colors,
        nodata=source.nodata,
        tags=tags | provenance.merge_with_tags(tags).to_tags(),
        masked=_needs_dataset_mask(source),
        overwrite=overwrite,
        group=group,
    ) as dataset:
        _copy_band_metadata(source, dataset)
        if rpcs := source.files[0].dataset.tags(ns="RPC"):
            dataset.update_tags(ns="RPC", **rpcs)
        writer = AlteredWriter(source, dataset)
        yield writer
        if writer.pixels_written != source.height * source.width:
            raise ValueError(
                f"Every pixel of {path} must be written once, but {writer.pixels_written:,} of "
                f"{source.height * source.width:,} were written."
            )


@contextmanager
def write_altered_with_mask(
    source: Raster,
    path: str | Path,
    mask_path: str | Path | None,
    provenance: Provenance,
    overwrite: bool,
    group: OutputGroup | None = None,
) -> Iterator[tuple[AlteredWriter, BandWriter | None]]:
    """Create an altered copy of a scene and the ground-truth mask of the edit. Both or neither are published.

    Args:
        source: The open scene.
        path: The output image; see `write_altered`.
        mask_path: The output file of the uint8 mask, or None for no mask.
        provenance: The provenance to record in both files.
        overwrite: Whether existing files are replaced.
        group: If given, the files are published when the block of `group` succeeds.

    Returns:
        A context manager that yields the writer of the image, and the writer of the mask or None.

    Example:
        >>> with write_altered_with_mask(scene, "out.tif", "mask.png", provenance, False) as writers:
        ...     writers[0].write(window, bands, generated, where=region)
        ...     writers[1].write(window, region * 255)
    """
    with ExitStack() as stack:
        group = group or stack.enter_context(OutputGroup())
        mask_writer = None
        if mask_path is not None:
            require_outside_source(source, Path(mask_path))
            mask_writer = stack.enter_context(
                write_single_band(
                    source.grid, mask_path, np.uint8, provenance=provenance, overwrite=overwrite, group=group
                )
            )
        with write_altered(source, path, provenance, overwrite=overwrite, group=group) as writer:
            yield writer, mask_writer


def write_copy(
    source: Raster,
    window: Window | None,
    bands: Sequence[int] | None,
    path: str | Path,
    *,
    overwrite: bool = True,
) -> None:
    """Write part of a scene losslessly, with band names, units and nodata declared in the file.

    Args:
        source: The open scene.
        window: The pixels to copy, or None for all.
        bands: The zero-based indexes of the bands to copy, or None for all.
        path: The output file, with the suffix `.tif`, `.tiff` or `.png`.
        overwrite: Whether an existing file is replaced.

    Example:
        >>> write_copy(scene, Window(0, 0, 256, 256), scene.find_bands(["red", "nir"]), "tile.tif")
    """
    path, window, selected = Path(path), window or source.grid.full_window, source.select_bands(bands)
    require_outside_source(source, path)
    grid = source.grid.crop(window)
    tiles = list(tile_windows(grid.height, grid.width, 4 * BLOCK_SIZE))
    # Undeclared fill is stored as a mask, because it may not be recognizable in a crop.
    masked = any(file.has_mask_or_alpha for file in source.files) or any(
        source.validity.find_undeclared_fill(translate_window(tile, window)).any() for tile in tiles
    )
    with create_raster(
        path,
        grid,
        source.dtype,
        get_generic_colors(len(selected)),
        nodata=source.nodata,
        # A crop of a synthetic scene is also synthetic.
        tags={key: value for key, value in source.tags.items() if key in PROVENANCE_TAGS},
        masked=masked,
        overwrite=overwrite,
    ) as dataset:
        dataset.descriptions = [band.name or band.label for band in selected]
        dataset.scales = [band.units.scale for band in selected]
        dataset.offsets = [band.units.offset for band in selected]
        for tile in tiles:
            source_window = translate_window(tile, window)
            dataset.write(source.read_digital_numbers(source_window, bands), window=tile)
            if masked:
                valid = ~source.validity.find_undeclared_fill(source_window)
                stored_mask = source.read_mask(source_window)
                dataset.write_mask(valid if stored_mask is None else valid & stored_mask, window=tile)


def require_distinct_paths(*paths: str | Path | None) -> None:
    """Raise InputError if two paths are the same after resolving links.

    Args:
        *paths: The inputs and outputs of one command. None is ignored.

    Example:
        >>> require_distinct_paths("mask.png", "out.tif", None)
    """
    for path, count in Counter(Path(path).resolve() for path in paths if path is not None).items():
        if count > 1:
            raise InputError(f"{path} is given twice. Use a different path for each mask and output.")


def require_outside_source(source: Raster, path: Path) -> None:
    """Raise InputError if an output would replace an input file or become part of an input directory.

    Args:
        source: The open input scene.
        path: The output file.

    Example:
        >>> require_outside_source(scene, Path("out.tif"))
    """
    if not isinstance(source.path, Path):  # A remote scene has no local file.
        return
    input_paths = [source.path, *(file_path for file in source.files for file_path in file.paths)]
    if path.exists() and any(input_path.exists() and path.samefile(input_path) for input_path in input_paths):
        raise InputError(f"{path} is the input, or a part of it. Choose another output path.")
    if path.resolve().is_relative_to(source.path.resolve()):
        raise InputError(f"{path} is inside the input, {source.path}. Choose another output path.")


def _get_alpha_indexes(source: Raster) -> list[int]:
    """Return the alpha bands that an output keeps. Those of a multi-file scene become a dataset mask."""
    return source.files[0].alpha_indexes if len(source.files) == 1 else []


def _needs_dataset_mask(source: Raster) -> bool:
    return any(file.has_mask or (file.alpha_indexes and len(source.files) > 1) for file in source.files)


def _get_output_color(band: Band, source: Raster) -> ColorInterp:
    """Return the color interpretation of `band`, or `undefined` if it is alpha or contradicts the name."""
    color = band.file.color_interpretations[band.index - 1]
    is_wrong = color == ColorInterp.alpha or normalize_band_name(color.name) not in (None, band.name)
    return ColorInterp.undefined if is_wrong or len(source.files) > 1 else color


def _copy_band_metadata(source: Raster, dataset: DatasetWriter) -> None:
    """Copy descriptions, units and tags, except for statistics, which the edit invalidates."""
    alpha_indexes, first_dataset = _get_alpha_indexes(source), source.files[0].dataset
    units = dict.fromkeys(dataset.indexes, (1.0, 0.0))
    for index in alpha_indexes:
        units[index] = first_dataset.scales[index - 1], first_dataset.offsets[index - 1]
    data_indexes = [index for index in dataset.indexes if index not in alpha_indexes]
    for index, band in zip(data_indexes, source.bands, strict=True):
        # An output no longer has the alpha tag that identifies the near infrared of NAIP.
        is_tagged_alpha = band.index in band.file.tagged_alpha_indexes
        dataset.set_band_description(index, band.label or (is_tagged_alpha and band.name) or "")
        tags = band.file.dataset.tags(band.index).items()
        update_tags(dataset, {key: value for key, value in tags if not key.startswith("STATISTICS_")}, index)
        if not band.units.is_assumed:
            units[index] = band.units.scale, band.units.offset
    dataset.scales, dataset.offsets = zip(*units.values(), strict=True)
