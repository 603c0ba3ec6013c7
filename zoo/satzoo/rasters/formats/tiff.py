"""TIFF structure checks. GDAL reports missing blocks only when it reads them, or returns zeros."""

import struct
from pathlib import Path
from typing import IO, Any, NamedTuple

from rasterio.io import DatasetReader

_STRIP_OFFSETS_TAG, _TILE_OFFSETS_TAG = 273, 324
_BIGTIFF_VERSION = 43
_LONG_TYPE = 4
_MAX_ENTRY_COUNT = 65_535


class TiffEntry(NamedTuple):
    """An entry of an image file directory (IFD). `scalar` is defined for one SHORT or LONG value."""

    value_count: int
    scalar: int


def get_block_end_offset(dataset: DatasetReader, band_index: int, row: int, column: int) -> int:
    """Return the file offset at which a block ends, or 0 if the block was never written."""
    keys = (f"BLOCK_{field}_{column}_{row}" for field in ("OFFSET", "SIZE"))
    return sum(int(dataset.get_tag_item(key, "TIFF", band_index) or 0) for key in keys)


def is_truncated(dataset: DatasetReader, path: Path) -> bool:
    """Return whether the TIFF at `path`, open as `dataset`, lacks blocks that its header declares."""
    block_height, block_width = dataset.block_shapes[0]
    row_count, column_count = -(-dataset.height // block_height), -(-dataset.width // block_width)
    if end_offset := get_block_end_offset(dataset, dataset.count, row_count - 1, column_count - 1):
        return end_offset > path.stat().st_size
    # A sparse file also has unwritten blocks, but its offset table has an entry for every block.
    with path.open("rb") as file:
        entries = read_first_ifd(file)
    offsets = entries.get(_TILE_OFFSETS_TAG) or entries.get(_STRIP_OFFSETS_TAG)
    offset_count = offsets.value_count if offsets else 0
    # GDAL exposes one large strip as blocks of one row.
    is_single_strip = block_height == 1 and offset_count <= dataset.count
    return offset_count < row_count * column_count and not is_single_strip


def read_first_ifd(file: IO[bytes]) -> dict[int, TiffEntry]:
    """Return the entries of the first IFD by tag number. Raises `struct.error` if `file` is truncated."""
    file.seek(0)
    byte_order = "<" if file.read(2) == b"II" else ">"

    def read_fields(layout: str) -> tuple[Any, ...]:
        return struct.unpack(byte_order + layout, file.read(struct.calcsize(byte_order + layout)))

    is_bigtiff = read_fields("H") == (_BIGTIFF_VERSION,)
    offset_layout, count_layout, entry_layout = ("4xQ", "Q", "HHQ8s") if is_bigtiff else ("I", "H", "HHI4s")
    file.seek(*read_fields(offset_layout))
    entries = {}
    for _ in range(min(*read_fields(count_layout), _MAX_ENTRY_COUNT)):
        tag, field_type, value_count, value = read_fields(entry_layout)
        (scalar,) = struct.unpack_from(byte_order + ("I" if field_type == _LONG_TYPE else "H"), value)
        entries[tag] = TiffEntry(value_count, scalar)
    return entries
