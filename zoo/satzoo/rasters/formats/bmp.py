"""Decoding the BMP variants that GDAL rejects, such as the version 4 and 5 headers of image editors."""

from pathlib import Path

import numpy as np
import rasterio
from rasterio.enums import ColorInterp
from rasterio.io import DatasetReader

MAX_PIXELS = 1 << 28  # The image is decoded into memory.


def decode_bmp(path: Path) -> DatasetReader:
    """Decode `path` with Pillow, and return it as an in-memory RGB or RGBA dataset."""
    from PIL.BmpImagePlugin import BmpImageFile  # Slow to import, and rarely needed.

    try:
        with BmpImageFile(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"its header declares more than {MAX_PIXELS:,} pixels")
            pixels = np.asarray(image.convert("RGBA" if image.mode == "RGBA" else "RGB"))
    except (OSError, SyntaxError, ValueError) as error:  # Pillow raises SyntaxError for an invalid header.
        raise rasterio.RasterioIOError(str(error)) from None
    height, width, band_count = pixels.shape
    dataset = rasterio.open(path.name, "w+", "MEM", width, height, band_count, dtype="uint8")
    dataset.colorinterp = [ColorInterp[name] for name in ("red", "green", "blue", "alpha")[:band_count]]
    dataset.write(pixels.transpose(2, 0, 1))
    return dataset
