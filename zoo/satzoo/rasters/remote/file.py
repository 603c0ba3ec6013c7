"""Raster files on an HTTP server or in S3, such as cloud-optimized GeoTIFFs."""

import io
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from typing import IO, cast

import numpy as np
import rasterio
from rasterio.windows import Window

from satzoo.rasters.file import RasterFile
from satzoo.rasters.gdal import (
    HEADER_BYTES,
    create_gdal_env,
    identify_driver,
    translate_read_errors,
    validate_dataset,
)
from satzoo.rasters.raster import Raster
from satzoo.rasters.remote.range_reader import RangeReader, UrlSigner
from satzoo.rasters.remote.url import Url
from satzoo.utils.errors import InputError

_DRIVERS = ("GTiff", "JP2OpenJPEG", "PNG", "JPEG", "WEBP")  # A VRT could refer to any local file.
_STREAM_NAME = "remote"


class RemoteFile(RasterFile):
    """One remote image without sidecars. A read downloads only the blocks that its window intersects.

    rasterio's `opener` requires that the thread that creates the file also closes it.
    """

    def __init__(self, url: Url, sign_url: UrlSigner | None = None) -> None:
        self._reader = RangeReader(url, sign_url)
        with ExitStack() as stack:
            stack.callback(self._reader.close)
            with self._reader.propagate_errors(), translate_read_errors(url):
                if (driver := identify_driver(self._reader.read_range(0, HEADER_BYTES))) not in _DRIVERS:
                    raise InputError(
                        f"{url} is not a GeoTIFF, JP2, PNG, JPEG or WebP image, or a STAC item. "
                        "Check the URL, or download the scene."
                    )
                dataset = rasterio.open(_STREAM_NAME, driver=driver, opener=self._open_stream)
                stack.callback(dataset.close)
                super().__init__(url, dataset=validate_dataset(dataset, url))
                self._apply_orientation()
            stack.pop_all()

    @property
    def revision(self) -> str | None:
        """A digest that changes with the file, or None if the server does not identify its version."""
        return self._reader.revision

    @contextmanager
    def open_bytes(self) -> Iterator[IO[bytes]]:
        """Yield the stored bytes as a seekable stream, which downloads the ranges that are read."""
        with self._reader.propagate_errors():
            yield io.BufferedReader(self._reader.open_stream())

    def cancel_retries(self) -> None:
        """Make a read in another thread fail instead of waiting for its next retry."""
        self._reader.cancel_retries()

    def close(self) -> None:
        """Close the dataset and its connections."""
        super().close()
        self._reader.close()

    def _read_oriented(self, read: Callable[..., np.ndarray], window: Window) -> np.ndarray:
        # A multithreaded decoder would call the stream from threads that Python does not manage.
        with self._reader.propagate_errors(), create_gdal_env(GDAL_NUM_THREADS="1"):
            return super()._read_oriented(read, window)

    def _open_stream(self, file_name: str, mode: str = "rb") -> io.RawIOBase:
        if file_name != _STREAM_NAME:  # GDAL also probes for sidecar files.
            raise FileNotFoundError(file_name)
        return self._reader.open_stream()


class RemoteRaster(Raster):
    """A raster with one RemoteFile per band, which requests all bands concurrently to hide the latency."""

    def read_digital_numbers(
        self, window: Window | None = None, bands: Sequence[int] | None = None
    ) -> np.ndarray:
        """Return the stored values, [C, H, W]."""
        band_files = [cast(RemoteFile, band.file) for band in self.select_bands(bands)]
        window = self._validate_window(window)
        files = set(band_files)  # A GDAL handle must not be shared between threads.
        with ThreadPoolExecutor(len(files)) as executor:
            futures = {file: executor.submit(file.read, [1], window, self.grid) for file in files}
            try:
                for future in as_completed(futures.values()):
                    future.result()
            except BaseException:
                for file in files:
                    file.cancel_retries()
                raise
        return np.concatenate([futures[file].result() for file in band_files])
