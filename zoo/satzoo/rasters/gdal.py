"""Opening a file with GDAL: an allowlist of drivers, size limits, and GDAL errors as `InputError`."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError  # rasterio raises this class but does not export it.
from rasterio.env import getenv, hasenv, set_gdal_config
from rasterio.errors import CRSError, NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader
from rasterio.session import DummySession

from satzoo.rasters.formats.bmp import decode_bmp
from satzoo.rasters.formats.tiff import is_truncated
from satzoo.rasters.formats.vrt import list_vrt_sources, validate_pam_sidecar
from satzoo.utils.errors import InputError
from satzoo.utils.text import redact_secrets

MAX_DIMENSION = 200_000
MAX_PIXELS = 1 << 32
MAX_BANDS = 512
MAX_BLOCK_BYTES = 1 << 30
MAX_VRT_DEPTH = 4
CACHE_BYTES = 256 << 20
HEADER_BYTES = 1024  # Sufficient for `identify_driver`.

GDAL_ERRORS = (RasterioError, CRSError, CPLE_BaseError)

# Sidecars that GDAL opens as rasters. It also tries the upper-case suffixes.
RASTER_SIDECAR_SUFFIXES = (".msk", ".ovr", ".MSK", ".OVR")
PAM_SUFFIX = ".aux.xml"  # GDAL's Persistent Auxiliary Metadata (PAM) sidecar.

# Sidecars inside an archive are not validated, so GDAL must not read them.
ARCHIVE_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",
    "GDAL_PAM_ENABLED": "NO",
    "CPL_VSIL_GZIP_WRITE_PROPERTIES": "NO",  # Otherwise GDAL writes a cache file next to a .tar.gz.
}

_SIGNATURE_BY_DRIVER = {
    "GTiff": rb"II[*+]\x00|MM\x00[*+]",
    "JP2OpenJPEG": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    "PNG": rb"\x89PNG",
    "JPEG": rb"\xff\xd8\xff",
    "WEBP": rb"RIFF.{4}WEBP",
    "BMP": rb"BM.{13}\x00{3}",
    "VRT": rb".*<VRTDataset",
}
_DEFAULT_OPTIONS = {
    # Look up sidecars by name instead of listing a directory that may contain 100,000 tiles.
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # Otherwise a truncated JPEG is padded with gray.
    "GDAL_PNG_WHOLE_IMAGE_OPTIM": "NO",  # Otherwise a truncated PNG is padded with uninitialized memory.
    "GDAL_TIFF_INTERNAL_MASK": "YES",
    "GDAL_VRT_ENABLE_PYTHON": "NO",
}


def create_gdal_env(**options: str) -> rasterio.Env:
    """Return a `rasterio.Env` with satzoo's GDAL configuration options, updated with `options`."""
    _configure_process()
    # With AWS keys in the environment, the default session would take 30 ms to create through boto3.
    return rasterio.Env(session=DummySession(), **_DEFAULT_OPTIONS | options)


@contextmanager
def translate_read_errors(path: object, **options: str) -> Iterator[None]:
    """Enter `create_gdal_env(**options)`, and report a GDAL error as corruption of `path`."""
    try:
        with create_gdal_env(**options):
            yield
    except (*GDAL_ERRORS, UnicodeDecodeError) as error:
        raise create_corrupt_file_error(path, format_root_cause(error)) from None


def create_corrupt_file_error(path: object, cause: str) -> InputError:
    """Return the error for a file that cannot be decoded because of `cause`."""
    return InputError(f"{path} is truncated or corrupt ({cause}). Download or copy it again.")


def format_root_cause(error: BaseException) -> str:
    """Return the last 160 characters of the innermost chained error, as one line without URL secrets."""
    while error.__cause__:
        error = error.__cause__
    return " ".join(redact_secrets(str(error)).split())[-160:].rstrip(".")


def open_dataset(path: Path, member: str | None = None) -> DatasetReader:
    """Open the raster at `path`, or `member` of the zip or tar archive at `path`.

    Call it inside `translate_read_errors`, with `ARCHIVE_OPTIONS` if `member` is given.
    """
    if not member:
        return _open_file(path, depth=0)
    file_system = "vsizip" if path.suffix.lower() == ".zip" else "vsitar"
    driver = "JP2OpenJPEG" if member.lower().endswith(".jp2") else "GTiff"
    dataset = rasterio.open(f"/{file_system}/{{{path.absolute()}}}/{member}", driver=driver)
    return validate_dataset(dataset, path)


def identify_driver(header: bytes) -> str | None:
    """Return the allowed GDAL driver for a file that starts with `header`, or None."""
    signatures = _SIGNATURE_BY_DRIVER.items()
    return next((driver for driver, signature in signatures if re.match(signature, header, re.DOTALL)), None)


@cache
def _configure_process() -> None:
    """Apply the process-wide settings, once, when satzoo first uses GDAL."""
    # GDAL has one block cache per process, by default 5% of the physical memory.
    if "GDAL_CACHEMAX" not in os.environ and not (hasenv() and "GDAL_CACHEMAX" in getenv()):
        set_gdal_config("GDAL_CACHEMAX", CACHE_BYTES)
    # `warnings.catch_warnings` around each call would not be thread-safe.
    warnings.filterwarnings("ignore", category=NotGeoreferencedWarning, module="rasterio|satzoo")


def _open_file(path: Path, depth: int) -> DatasetReader:
    """Validate `path` and the files that it references, then open it. `depth` counts the references."""
    driver = _detect_driver(path)
    # GDAL opens a referenced file with any driver and from any host, so validate the references first.
    validate_pam_sidecar(Path(f"{path}{PAM_SUFFIX}"))
    sidecars = (f"{path}{suffix}" for suffix in RASTER_SIDECAR_SUFFIXES)
    references = [*map(Path, filter(os.path.exists, sidecars))]
    references += list_vrt_sources(path) if driver == "VRT" else []
    if references and depth >= MAX_VRT_DEPTH:
        raise InputError(
            f"{path} references itself, or is nested more than {MAX_VRT_DEPTH} levels deep. "
            "Convert it to GeoTIFF."
        )
    for reference in references:
        _open_file(reference, depth + 1).close()
    try:
        # `rasterio.open` would enter a second `Env`, which takes longer than opening a small file.
        dataset = DatasetReader(str(path.absolute()), driver=driver)
    except GDAL_ERRORS:
        if driver != "BMP" or depth:  # GDAL itself must be able to read a referenced file.
            raise
        dataset = decode_bmp(path)
    validate_dataset(dataset, path)
    if driver == "GTiff" and is_truncated(dataset, path):
        dataset.close()
        raise create_corrupt_file_error(path, "its header declares more pixels than the file contains")
    return dataset


def _detect_driver(path: Path) -> str:
    """Return the GDAL driver for the file signature, because the extension can be wrong."""
    if not path.is_file():
        if str(path).startswith(("http:", "https:", "s3:", "gs:", "/vsi")):
            raise InputError(
                f"{path} is not a local file. Only a scene can be a URL: a string that starts with "
                "https:// or s3://."
            )
        raise InputError(f"{path}: {'not a regular file' if path.exists() else 'no such file or directory'}.")
    try:
        str(path.absolute()).encode()
        with path.open("rb") as file:
            header = file.read(HEADER_BYTES)
    except UnicodeEncodeError:
        raise InputError(f"{str(path)!a}: GDAL cannot open a path that is not UTF-8. Rename it.") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    if not header:
        raise InputError(f"{path} is empty (0 bytes). Download or copy it again.")
    if driver := identify_driver(header):
        return driver
    raise InputError(
        f"{path} is not a raster in a supported format (GeoTIFF, JP2, PNG, JPEG, WebP, BMP or VRT). "
        "If it is imagery, convert it with `rio convert`."
    )


def validate_dataset(dataset: DatasetReader, path: object) -> DatasetReader:
    """Return `dataset`, or close it and raise InputError if it is unsupported."""
    if problem := _describe_unsupported_property(dataset):
        dataset.close()
        raise InputError(f"{path} {problem}")
    return dataset


def _describe_unsupported_property(dataset: DatasetReader) -> str | None:
    height, width, band_count = dataset.height, dataset.width, dataset.count
    if max(height, width) > MAX_DIMENSION or height * width > MAX_PIXELS or not 0 < band_count <= MAX_BANDS:
        return (
            f"declares {width:,} x {height:,} pixels in {band_count} band(s); the limits are "
            f"{MAX_DIMENSION:,} pixels per axis, {MAX_PIXELS:,} pixels and {MAX_BANDS} bands. "
            "If its header is not corrupt, split it into smaller files."
        )
    if any(dtype.startswith("complex") for dtype in dataset.dtypes):
        return "contains complex numbers. Save their amplitude instead."
    block_height, block_width = dataset.block_shapes[0]
    if block_height * block_width * band_count * np.dtype(dataset.dtypes[0]).itemsize > MAX_BLOCK_BYTES:
        return f"has blocks of {block_width:,} x {block_height:,} pixels, too large to read. Save it tiled."
    if any(key.upper() == "OVERVIEW_FILE" for key in dataset.tags(ns="OVERVIEWS")):
        return "has an OVERVIEW_FILE metadata item, which GDAL would open without validation. Remove it."
    return None
