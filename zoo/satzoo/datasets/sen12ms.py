"""The directory layout of SEN12MS: `ROIs1158_spring/s2_1/ROIs1158_spring_s2_1_p30.tif`."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from satzoo.utils.errors import InputError

SEASONS = ("spring", "summer", "fall", "winter")
_SEASON_DIRECTORY_NAME = re.compile(rf"ROIs\d+_({'|'.join(SEASONS)})", re.IGNORECASE)
_SCENE_DIRECTORY_NAME = re.compile(r"s2_\d+", re.IGNORECASE)
_PATCH_FILE_NAME = re.compile(rf"{_SEASON_DIRECTORY_NAME.pattern}_s2_(\d+)_p(\d+)\.tiff?", re.IGNORECASE)


@dataclass(frozen=True, order=True, slots=True)
class Patch:
    """A 13-band Sentinel-2 patch. Patches of the same season and scene overlap, so split them by scene."""

    season: str
    scene: int
    number: int
    path: Path


def is_sen12ms(directory: Path) -> bool:
    """Return whether `directory` is the root, a season or a scene of SEN12MS. Stops at the first patch."""
    return next(_iter_patches(directory), None) is not None


def list_sen12ms(folder: str | Path) -> list[Patch]:
    """List the Sentinel-2 patches of SEN12MS, without the Sentinel-1 and land-cover files.

    Args:
        folder: The root directory of the dataset, or the directory of one season or scene.

    Returns:
        The patches, sorted by season, scene and patch number.

    Example:
        >>> paths = [patch.path for patch in list_sen12ms("SEN12MS") if patch.season == "winter"]
    """
    patches = sorted(_iter_patches(Path(folder)))
    if not patches:
        raise InputError(
            f"{folder} contains no SEN12MS patch: expected directories such as ROIs1158_spring/s2_1/."
        )
    return patches


def _iter_patches(directory: Path) -> Iterator[Patch]:
    for scene_directory in _iter_scene_directories(directory) if directory.is_dir() else ():
        for path in scene_directory.iterdir():
            if match := _PATCH_FILE_NAME.fullmatch(path.name):
                yield Patch(match[1].lower(), int(match[2]), int(match[3]), path)


def _iter_scene_directories(directory: Path) -> Iterator[Path]:
    if _SCENE_DIRECTORY_NAME.fullmatch(directory.resolve().name):
        yield directory
        return
    for child in directory.iterdir():
        # A prefix match also accepts a directory that is named after its archive: ROIs1158_spring_s2.
        is_season = _SEASON_DIRECTORY_NAME.match(child.name)
        if (is_season or _SCENE_DIRECTORY_NAME.fullmatch(child.name)) and child.is_dir():
            yield from _iter_scene_directories(child)
