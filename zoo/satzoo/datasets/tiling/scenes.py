"""The description of a scene for tiling, which is the same for local files and catalog items."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from satzoo.rasters import Grid, Raster
from satzoo.rasters.file import RasterFile

logger = logging.getLogger(__name__)

MAX_NAME_BYTES = 180


class SclBand(NamedTuple):
    """The scene classification (SCL) band of a Sentinel-2 scene."""

    file: RasterFile
    band_index: int  # One-based.


@dataclass(frozen=True, eq=False)
class Scene:
    """The metadata of a scene, with functions that open it. `str(scene)` is its ID, `DOMAIN/NAME`."""

    domain: str
    name: str  # Unique within the domain, and a valid file name prefix.
    source: Path | str
    grid: Grid
    cloud_cover: float | None
    open_raster: Callable[[], Raster]
    open_scl: Callable[[], SclBand | None]
    revision: str = ""  # Changes whenever the pixels may have changed.
    terms: str | None = None

    def __str__(self) -> str:
        return f"{self.domain}/{self.name}"


def sanitize_file_name(text: str) -> str:
    """Return `text` without the characters that are special in a path or a spreadsheet formula."""
    name = "".join(character if character.isalnum() or character in "-_." else "_" for character in text)
    return name.lstrip("-_.").encode()[:MAX_NAME_BYTES].decode(errors="ignore") or "scene"


def filter_by_cloud_cover(scenes: list[Scene], max_cloud: float | None) -> tuple[list[Scene], dict[str, str]]:
    """Return the scenes with at most `max_cloud` percent cloud, and the skip reason of the others by ID."""
    if max_cloud is None:
        return scenes, {}
    if unknown_scenes := [scene for scene in scenes if scene.cloud_cover is None]:
        logger.warning(
            f"{len(unknown_scenes)} scene(s), such as {unknown_scenes[0]}, have no cloud cover metadata, "
            f"so max_cloud={max_cloud:g} does not apply to them."
        )
    skipped = {
        str(scene): f"cloud cover {scene.cloud_cover:g}% exceeds max_cloud={max_cloud:g}"
        for scene in scenes
        if (scene.cloud_cover or 0) > max_cloud
    }
    return [scene for scene in scenes if str(scene) not in skipped], skipped
