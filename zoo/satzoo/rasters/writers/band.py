"""Writing single-band rasters, such as masks and probability maps."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike
from rasterio.enums import ColorInterp
from rasterio.io import DatasetWriter
from rasterio.windows import Window

from satzoo.rasters.grid import Grid
from satzoo.rasters.writers.output import create_raster
from satzoo.rasters.writers.provenance import Provenance
from satzoo.utils.paths import OutputGroup


class BandWriter:
    """Writes one band window by window. Create it with `write_single_band`."""

    def __init__(self, dataset: DatasetWriter) -> None:
        self._dataset = dataset

    def write(self, window: Window, values: np.ndarray) -> None:
        """Write one window.

        Args:
            window: The pixels to write.
            values: An array [H, W] of the size of `window`. It is cast to the data type of the file.

        Example:
            >>> writer.write(Window(0, 0, 256, 256), probability)
        """
        if values.shape != (window.height, window.width):  # rasterio would resample without an error.
            raise ValueError(f"values.shape={values.shape} does not match {window}.")
        self._dataset.write(values.astype(self._dataset.dtypes[0], copy=False), 1, window=window)


@contextmanager
def write_single_band(
    grid: Grid,
    path: str | Path,
    dtype: DTypeLike,
    *,
    nodata: float | None = None,
    provenance: Provenance | None = None,
    overwrite: bool = False,
    group: OutputGroup | None = None,
    finalize: Callable[[Path], None] | None = None,
) -> Iterator[BandWriter]:
    """Create a single-band raster, which is published if the `with` block succeeds.

    Args:
        grid: The size and georeference.
        path: The output file, with the suffix `.tif`, `.tiff` or `.png`.
        dtype: The data type. `bool` is stored as uint8.
        nodata: The nodata value.
        provenance: The provenance to record in the file.
        overwrite: Whether an existing file is replaced.
        group: If given, the file is published when the block of `group` succeeds.
        finalize: Called with the complete temporary file before it is published.

    Returns:
        A context manager that yields a `BandWriter`.

    Example:
        >>> with write_single_band(scene.grid, "mask.tif", bool) as writer:
        ...     writer.write(scene.grid.full_window, mask)
    """
    with create_raster(
        Path(path),
        grid,
        np.dtype(np.uint8 if np.dtype(dtype) == np.bool_ else dtype),
        [ColorInterp.gray],
        nodata=nodata,
        tags=provenance.to_tags() if provenance else None,
        overwrite=overwrite,
        group=group,
        finalize=finalize,
    ) as dataset:
        yield BandWriter(dataset)
