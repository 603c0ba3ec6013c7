"""EXIF orientation: the transform from the stored pixels of a photograph to the displayed image.

GDAL exposes the tag for JPEG only, and Pillow decodes a whole PNG to find it, so it is parsed here.
"""

import io
import struct
from typing import IO, NamedTuple

import numpy as np
from rasterio.windows import Window

from satzoo.rasters.formats.tiff import read_first_ifd

_ORIENTATION_TAG = 274
_EXIF_PREFIX = b"Exif\0\0"
_JPEG_APP1, _JPEG_START_OF_SCAN = 0xE1, 0xDA
_MAX_EXIF_BYTES = 1 << 20


class Orientation(NamedTuple):
    """The displayed image is the stored image, first transposed and then flipped."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def to_stored_window(self, window: Window, height: int, width: int) -> Window:
        """Return the stored pixels of `window`. `height` and `width` are those of the displayed image."""
        row = height - window.row_off - window.height if self.flip_rows else window.row_off
        column = width - window.col_off - window.width if self.flip_columns else window.col_off
        if self.transpose:
            return Window(row, column, window.height, window.width)
        return Window(column, row, window.width, window.height)

    def apply(self, stored: np.ndarray) -> np.ndarray:
        """Return the `stored` pixels [C, H, W] as they are displayed."""
        pixels = stored.swapaxes(1, 2) if self.transpose else stored
        row_step, column_step = (-1 if flip else 1 for flip in (self.flip_rows, self.flip_columns))
        return np.ascontiguousarray(pixels[:, ::row_step, ::column_step])


UPRIGHT = Orientation()

_ORIENTATION_BY_TAG_VALUE = {
    2: Orientation(flip_columns=True),
    3: Orientation(flip_rows=True, flip_columns=True),
    4: Orientation(flip_rows=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_columns=True),
    7: Orientation(transpose=True, flip_rows=True, flip_columns=True),
    8: Orientation(transpose=True, flip_rows=True),
}


def read_orientation(file: IO[bytes], driver: str) -> Orientation:
    """Return the orientation of `file`, whose GDAL driver name is `driver`.

    As in image viewers, a missing or malformed tag means `UPRIGHT`.
    """
    read_exif = {"JPEG": _read_jpeg_exif, "PNG": _read_png_exif, "WEBP": _read_webp_exif}.get(driver)
    if not read_exif and driver != "GTiff":
        return UPRIGHT
    try:
        # EXIF data has the structure of a TIFF file.
        tiff = io.BytesIO(read_exif(file).removeprefix(_EXIF_PREFIX)) if read_exif else file
        entry = read_first_ifd(tiff).get(_ORIENTATION_TAG)
    except (struct.error, OverflowError):
        return UPRIGHT
    return _ORIENTATION_BY_TAG_VALUE.get(entry.scalar, UPRIGHT) if entry else UPRIGHT


def _read_jpeg_exif(file: IO[bytes]) -> bytes:
    file.seek(2)
    while True:
        prefix, marker, length = struct.unpack(">BBH", file.read(4))
        if prefix != 0xFF or marker == _JPEG_START_OF_SCAN:
            return b""
        if marker == 0xFF:  # A padding byte.
            file.seek(-3, io.SEEK_CUR)
            continue
        segment = file.read(max(length - 2, 0))
        if marker == _JPEG_APP1 and segment.startswith(_EXIF_PREFIX):
            return segment


def _read_png_exif(file: IO[bytes]) -> bytes:
    file.seek(8)
    while True:
        length, chunk_type = struct.unpack(">I4s", file.read(8))
        if chunk_type in (b"eXIf", b"IEND"):
            return file.read(min(length, _MAX_EXIF_BYTES))
        file.seek(length + 4, io.SEEK_CUR)  # The data is followed by a CRC.


def _read_webp_exif(file: IO[bytes]) -> bytes:
    file.seek(12)
    while header := file.read(8):
        chunk_type, length = struct.unpack("<4sI", header)
        if chunk_type == b"EXIF":
            return file.read(min(length, _MAX_EXIF_BYTES))
        file.seek(length + length % 2, io.SEEK_CUR)  # Chunks are padded to an even length.
    return b""
