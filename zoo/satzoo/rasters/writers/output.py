"""Creating a lossless GeoTIFF or PNG file, and verifying that it was written completely."""

import shutil
import struct
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from satzoo.rasters.formats.tiff import get_block_end_offset
from satzoo.rasters.gdal import GDAL_ERRORS, create_gdal_env, format_root_cause
from satzoo.rasters.grid import Grid
from satzoo.rasters.writers.provenance import format_xmp_packet
from satzoo.rasters.writers.publishing import stage_raster
from satzoo.utils.errors import InputError
from satzoo.utils.paths import OutputGroup, validate_output_path

BLOCK_SIZE = 256

# For each band layout that PNG supports, whether each band is alpha.
_PNG_LAYOUTS = ([False], [False, True], [False] * 3, [False] * 3 + [True])
_PNG_HEADER_BYTES = 33  # The signature and the IHDR chunk.
_PNG_XMP_PREFIX = b"iTXtXML:com.adobe.xmp\0\0\0\0\0"  # Uncompressed text without a language tag.


@contextmanager
def create_raster(
    path: Path,
    grid: Grid,
    dtype: np.dtype,
    colors: Sequence[ColorInterp],
    *,
    nodata: float | None = None,
    tags: Mapping[str, str] | None = None,
    masked: bool = False,
    compressed: bool = True,
    overwrite: bool = False,
    group: OutputGroup | None = None,
    finalize: Callable[[Path], None] | None = None,
) -> Iterator[DatasetWriter]:
    """Yield a dataset that is published at `path` if the block succeeds.

    Args:
        path: The output file. Its suffix selects GeoTIFF or PNG.
        grid: The size and georeference.
        dtype: The data type of all bands.
        colors: The color interpretation of each band.
        nodata: The nodata value.
        tags: Dataset metadata. A digital source type among them is also written as XMP.
        masked: Whether the caller writes a dataset mask.
        compressed: Whether a GeoTIFF uses deflate compression.
        overwrite: Whether an existing file is replaced.
        group: If given, the file is published when the block of `group` succeeds.
        finalize: Called with the complete temporary file before it is published.
    """
    validate_output_path(path, overwrite)
    _validate_format(path, dtype, colors, masked)
    with stage_raster(path, overwrite, group) as staged_path, create_gdal_env():
        is_png, xmp_packet = path.suffix.lower() == ".png", format_xmp_packet(tags or {})
        # GDAL cannot write a PNG window by window, so a PNG is converted from a GeoTIFF.
        geotiff_path = staged_path.with_name("staged.tif") if is_png else staged_path
        try:
            with _create_geotiff(geotiff_path, grid, dtype, colors, nodata, compressed) as dataset:
                update_tags(dataset, tags or {})
                if xmp_packet and not is_png:
                    # rasterio joins key and value with `=`, and GDAL stores the result as the packet.
                    key, _, value = xmp_packet.partition("=")
                    dataset.update_tags(ns="xml:XMP", **{key: value})
                yield dataset
            _verify_geotiff(geotiff_path, masked)
            if is_png:
                _convert_to_png(geotiff_path, staged_path, xmp_packet)
        except GDAL_ERRORS as error:
            free_mebibytes = shutil.disk_usage(staged_path.parent).free >> 20
            raise InputError(
                f"{path} could not be written ({format_root_cause(error)}). The disk may be full "
                f"({free_mebibytes:,} MiB available): free some space, or choose another output path."
            ) from None
        if finalize:
            finalize(staged_path)


def update_tags(dataset: DatasetWriter, tags: Mapping[str, str], band_index: int = 0) -> None:
    """Set `tags` on a band, or on the dataset for index 0. Keys that rasterio reserves are dropped."""
    dataset.update_tags(
        band_index, **{key: value for key, value in tags.items() if key not in ("bidx", "ns")}
    )


def get_generic_colors(band_count: int) -> list[ColorInterp]:
    """Return color interpretations that make no band a color channel or alpha."""
    return [ColorInterp.gray] + [ColorInterp.undefined] * (band_count - 1)


def _validate_format(path: Path, dtype: np.dtype, colors: Sequence[ColorInterp], masked: bool) -> None:
    suffix = path.suffix.lower()
    if suffix not in (".tif", ".tiff", ".png"):
        is_jpeg = suffix in (".jpg", ".jpeg", ".jfif")
        cause = "JPEG is lossy" if is_jpeg else "satzoo writes GeoTIFF and PNG only"
        raise InputError(f"{path}: {cause}, and outputs must be lossless. Use the suffix .tif or .png.")
    layout = [color == ColorInterp.alpha for color in colors]
    if suffix == ".png" and (dtype.name not in ("uint8", "uint16") or layout not in _PNG_LAYOUTS or masked):
        content = f"{layout.count(False)} {dtype} band(s){' with a mask' if masked else ''}"
        raise InputError(f"{path}: a PNG cannot store {content}. Use the suffix .tif.")


def _create_geotiff(
    path: Path,
    grid: Grid,
    dtype: np.dtype,
    colors: Sequence[ColorInterp],
    nodata: float | None,
    compressed: bool,
) -> DatasetWriter:
    is_rgb = list(colors[:3]) == [ColorInterp.red, ColorInterp.green, ColorInterp.blue]
    # TIFF tile sizes are multiples of 16. A small raster gets the smallest tile that contains it.
    block_height, block_width = (min(BLOCK_SIZE, -(-size // 16) * 16) for size in (grid.height, grid.width))
    # Sensor noise is incompressible, so higher levels take much longer and save only a few percent.
    compression = {"compress": "deflate", "zlevel": 1, "predictor": 3 if dtype.kind == "f" else 2}
    dataset = rasterio.open(
        path.absolute(),
        "w",
        driver="GTiff",
        count=len(colors),
        dtype=dtype,
        nodata=nodata,
        photometric="RGB" if is_rgb else "MINISBLACK",
        tiled=True,
        blockysize=block_height,
        blockxsize=block_width,
        bigtiff="IF_SAFER",
        **(compression if compressed else {}),
        **grid.profile,
    )
    dataset.colorinterp = colors
    return dataset


def _verify_geotiff(path: Path, masked: bool) -> None:
    """Raise if a block is missing. GDAL writes the last blocks on close, where rasterio ignores errors."""
    file_size = path.stat().st_size
    with rasterio.open(path.absolute(), driver="GTiff") as dataset:
        is_complete = all(
            0 < get_block_end_offset(dataset, 1, *block) <= file_size for block, _ in dataset.block_windows(1)
        )
        if masked:
            dataset.read_masks(1, window=Window(dataset.width - 1, dataset.height - 1, 1, 1))
            is_complete &= dataset.mask_flag_enums[0] == [MaskFlags.per_dataset]
    if not is_complete:
        raise rasterio.RasterioIOError("blocks are missing")


def _convert_to_png(geotiff_path: Path, png_path: Path, xmp_packet: str | None) -> None:
    """Store tags as text chunks. A georeference, band names or units need a `.aux.xml` sidecar."""
    with rasterio.open(geotiff_path.absolute()) as dataset:
        has_units = {*zip(dataset.scales, dataset.offsets, strict=True)} != {(1, 0)}
        needs_sidecar = Grid.from_dataset(dataset).georeferenced or any(dataset.descriptions) or has_units
    with create_gdal_env(GDAL_PAM_ENABLED="YES" if needs_sidecar else "NO"):
        rasterio.shutil.copy(
            geotiff_path.absolute(), png_path.absolute(), driver="PNG", write_metadata_as_text="YES"
        )
    geotiff_path.unlink()
    with png_path.open("rb") as file:
        file.seek(max(png_path.stat().st_size - 8, 0))
        if not file.read().startswith(b"IEND"):
            raise rasterio.RasterioIOError("the IEND chunk is missing")
    if xmp_packet:
        _insert_png_xmp(png_path, xmp_packet)


def _insert_png_xmp(path: Path, xmp_packet: str) -> None:
    """Insert an XMP chunk before the pixel data, where readers expect it. GDAL does not write one."""
    type_and_data = _PNG_XMP_PREFIX + xmp_packet.encode()
    length, crc = (struct.pack(">I", value) for value in (len(type_and_data) - 4, zlib.crc32(type_and_data)))
    original_path = path.rename(path.with_suffix(".original"))
    try:
        with original_path.open("rb") as source, path.open("wb") as target:
            target.write(source.read(_PNG_HEADER_BYTES) + length + type_and_data + crc)
            shutil.copyfileobj(source, target)
    except OSError as error:
        raise rasterio.RasterioIOError(error.strerror) from None
