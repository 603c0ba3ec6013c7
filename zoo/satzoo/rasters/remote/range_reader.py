"""A remote file as a seekable stream, read with HTTP range requests.

GDAL's own HTTP client does not expose response headers, so it cannot honor `Retry-After`, and its error
messages contain signed URLs. GDAL therefore reads this stream through rasterio's `opener`.
"""

import io
import re
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import IO, Any, NamedTuple
from urllib.parse import urlsplit

import requests

from satzoo.rasters.remote.retries import TIMEOUT_SECONDS, is_transient_error, retry_request
from satzoo.rasters.remote.url import Url
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest

MIN_REQUEST_BYTES = 16 << 10
MAX_READ_AHEAD_BYTES = 1 << 20
CACHED_RANGE_COUNT = 4

# Takes a URL and whether to renew the access token, and returns the signed URL.
UrlSigner = Callable[[str, bool], str]

_CONTENT_RANGE = re.compile(r"bytes (?P<first>\d+)-(?P<last>\d+)/(?P<size>\d+)")


class _ByteRange(NamedTuple):
    start: int
    content: bytes

    @property
    def stop(self) -> int:
        return self.start + len(self.content)


def download_start(url: Url, max_byte_count: int) -> IO[bytes]:
    """Return up to `max_byte_count` bytes from the start of `url`, whose server need not support ranges."""

    def send_request() -> IO[bytes]:
        headers, content = {"Range": f"bytes=0-{max_byte_count - 1}", "Accept-Encoding": "identity"}, b""
        with session.get(url.href, headers=headers, timeout=TIMEOUT_SECONDS, stream=True) as response:
            response.raise_for_status()
            for chunk in response.iter_content(min(max_byte_count, MAX_READ_AHEAD_BYTES)):
                if len(content := content + chunk) >= max_byte_count:
                    break
        return io.BytesIO(content[:max_byte_count])

    with _create_session(url) as session:
        return retry_request(send_request, url.href)


def _create_session(url: Url) -> requests.Session:
    session = requests.Session()
    if url.is_s3:
        from satzoo.rasters.remote.s3 import S3Adapter  # botocore is optional.

        session.mount("s3://", S3Adapter(url))
    return session


class RangeReader:
    """Random access to one URL, with retries and a small cache. The constructor requests the file header."""

    def __init__(self, url: Url, sign_url: UrlSigner | None = None) -> None:
        self._url, self._sign_url = url, sign_url or (lambda href, _: href)
        self._session = _create_session(url)
        self._validator: str | None = None  # The ETag or modification time of the first response.
        self._is_canceled = threading.Event()
        self._stream_error: BaseException | None = None
        self._recent_ranges: deque[_ByteRange] = deque(maxlen=CACHED_RANGE_COUNT)
        self._read_ahead_bytes = MIN_REQUEST_BYTES
        self.size = 0
        self._header = self._request_range(0, MIN_REQUEST_BYTES)

    @property
    def revision(self) -> str | None:
        """A digest that changes with the file, or None if the server has no ETag or modification time."""
        query = urlsplit(self._url.href).query  # It can select the file.
        return self._validator and compute_digest(self._validator, self.size, query, self._header.content)

    def open_stream(self) -> io.RawIOBase:
        """Return a new stream at position 0. Use it only inside `propagate_errors`."""
        return _Stream(self)

    @contextmanager
    def propagate_errors(self) -> Iterator[None]:
        """Raise the error of a failed stream read, in place of any error that GDAL derives from it."""
        try:
            yield
        finally:
            if self._stream_error is not None:
                raise self._stream_error from None

    def read_range(self, start: int, byte_count: int) -> bytes:
        """Return up to `byte_count` bytes from offset `start`, or b"" after an error.

        An exception cannot pass through GDAL's C callback, so it is stored for `propagate_errors`.
        """
        position, stop, chunks = start, min(start + byte_count, self.size), []
        try:
            while position < stop and self._stream_error is None:
                byte_range = self._get_range(position, stop)
                chunks.append(byte_range.content[position - byte_range.start : stop - byte_range.start])
                position += len(chunks[-1])
        except BaseException as error:
            self._stream_error = error
        return b"" if self._stream_error else b"".join(chunks)

    def cancel_retries(self) -> None:
        """Interrupt the delay before a retry, from any thread. The pending read then fails."""
        self._is_canceled.set()

    def close(self) -> None:
        """Close the connections."""
        self._session.close()

    def _get_range(self, start: int, stop: int) -> _ByteRange:
        """Return a cached or newly requested range that contains the offset `start`."""
        for byte_range in (self._header, *self._recent_ranges):
            if byte_range.start <= start < byte_range.stop:
                return byte_range
        # Sequential reads, as in a striped TIFF, double the request size.
        is_sequential = bool(self._recent_ranges) and self._recent_ranges[-1].stop == start
        self._read_ahead_bytes = (
            min(2 * self._read_ahead_bytes, MAX_READ_AHEAD_BYTES) if is_sequential else MIN_REQUEST_BYTES
        )
        stop = min(max(stop, start + self._read_ahead_bytes), self.size)
        self._recent_ranges.append(self._request_range(start, stop))
        return self._recent_ranges[-1]

    def _request_range(self, start: int, stop: int) -> _ByteRange:
        def send_request() -> _ByteRange:
            signed_url = self._sign_url(self._url.href, False)
            try:
                return self._download_range(signed_url, start, stop)
            except requests.HTTPError as error:
                # Providers report an expired token with various 4xx statuses.
                if is_transient_error(error) or signed_url == self._url.href:
                    raise
            return self._download_range(self._sign_url(self._url.href, True), start, stop)

        return retry_request(send_request, self._url.href, self._sleep)

    def _download_range(self, signed_url: str, start: int, stop: int) -> _ByteRange:
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        with self._session.get(signed_url, headers=headers, timeout=TIMEOUT_SECONDS, stream=True) as response:
            response.raise_for_status()
            content_range = response.headers.get("Content-Range", "")
            if (
                response.status_code == 200
                and (length := response.headers.get("Content-Length", "")).isdigit()
            ):
                content_range = f"bytes 0-{int(length) - 1}/{length}"  # Acceptable for a small file.
            match = _CONTENT_RANGE.fullmatch(content_range)
            if not (match and int(match["first"]) == start <= int(match["last"]) < stop):
                raise InputError(f"{self._url} is empty, or its server does not support range requests.")
            if len(response.content) != int(match["last"]) + 1 - start:
                raise requests.exceptions.ChunkedEncodingError
            validator = response.headers.get("ETag") or response.headers.get("Last-Modified")
            if self.size and (self.size, self._validator) != (int(match["size"]), validator):
                raise InputError(f"{self._url} was replaced while it was being read. Repeat the command.")
            self.size, self._validator = int(match["size"]), validator
            return _ByteRange(start, response.content)

    def _sleep(self, seconds: float) -> None:
        if self._is_canceled.wait(seconds):
            raise CancelledError


class _Stream(io.RawIOBase):
    """A position in a RangeReader."""

    def __init__(self, reader: RangeReader) -> None:
        self._reader, self._position = reader, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self._reader.read_range(self._position, len(buffer))
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        origins = {io.SEEK_SET: 0, io.SEEK_CUR: self._position, io.SEEK_END: self._reader.size}
        self._position = origins[whence] + offset
        return self._position
