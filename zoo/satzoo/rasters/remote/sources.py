"""Opening the image or STAC item at a URL, and listing the images under an S3 prefix."""

import re
from collections.abc import Callable
from contextlib import ExitStack, closing
from pathlib import Path

from satzoo.rasters.file import RasterFile
from satzoo.rasters.formats.metadata import MAX_METADATA_BYTES, AssetMetadata, read_metadata
from satzoo.rasters.formats.stac import StacItem, open_stac_item
from satzoo.rasters.formats.stack import open_stack
from satzoo.rasters.listing import is_hidden_name, is_raster_name
from satzoo.rasters.options import ReadOptions
from satzoo.rasters.raster import Raster
from satzoo.rasters.remote.file import RemoteFile, RemoteRaster
from satzoo.rasters.remote.range_reader import MIN_REQUEST_BYTES, download_start
from satzoo.rasters.remote.url import Source, Url, parse_source
from satzoo.utils.errors import InputError


def open_remote_raster(url: Url, options: ReadOptions) -> Raster:
    """Open the image or STAC item at `url`. Only the file headers are downloaded."""
    if url.is_dir():
        raise InputError(f"{url} is a prefix, not one scene. Pass the URL of an image or a STAC item.")
    with ExitStack() as stack:

        def open_asset(asset: AssetMetadata) -> RasterFile:
            asset_url = parse_source(url.join(asset.reference))
            if not isinstance(asset_url, Url):
                raise InputError(f"{url} has an asset that is not at an https:// or s3:// URL.")
            return stack.enter_context(closing(RemoteFile(asset_url)))

        # The item URL of a STAC API has no suffix.
        if is_raster_name(url.name) or not download_start(url, MIN_REQUEST_BYTES).read().lstrip().startswith(
            b"{"
        ):
            raster = open_stack(url, stack.enter_context(closing(RemoteFile(url))), None, options)
        else:
            content = read_metadata(download_start(url, MAX_METADATA_BYTES + 1), url)
            raster = open_stac_item(StacItem.from_json(content, url), options, open_asset)
        stack.pop_all()
    if len(raster.files) > 1:
        return RemoteRaster(url, raster.bands, raster.cloud_cover, raster.sensor)
    return raster


def list_remote_rasters(prefix: Url, exclude: Callable[[Url], object] | None) -> dict[Source, Path]:
    """Return the images under an S3 prefix, each with the rest of its key as a relative path."""
    from satzoo.rasters.remote.s3 import list_objects  # botocore is optional.

    paths: dict[Source, Path] = {}
    for url in list_objects(prefix):
        segments = re.split(r"[/\\]", url.split_s3()[1].removeprefix(prefix.split_s3()[1]))
        # `..` is a hidden name, so no path can lead out of an output directory.
        if (
            is_raster_name(url.href)
            and not any(map(is_hidden_name, segments))
            and not (exclude and exclude(url))
        ):
            paths[url] = Path(*segments)
    if not paths:
        raise InputError(f"{prefix} contains no imagery: expected GeoTIFF, JP2, PNG, JPEG or WebP objects.")
    return dict(sorted(paths.items(), key=lambda item: item[1]))  # The order of a local directory.
