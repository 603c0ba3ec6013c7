"""Discovery of the scenes that `tile` receives, grouped by domain."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from satzoo.datasets.tiling.config import validate_directory_name
from satzoo.datasets.tiling.scenes import Scene, SclBand, sanitize_file_name
from satzoo.rasters import (
    Raster,
    ReadOptions,
    Source,
    Url,
    list_rasters,
    open_raster,
    parse_source,
)
from satzoo.rasters.file import RasterFile
from satzoo.rasters.formats.archive import list_members
from satzoo.rasters.listing import get_source_stem, is_archive_name, is_raster_name
from satzoo.rasters.sources import is_scene_collection, list_source_scenes
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_file_revision

Sources = str | Path | Sequence[str | Path] | Mapping[str, str | Path]

DEFAULT_DOMAIN = "images"
COPERNICUS_ATTRIBUTION = "Contains modified Copernicus Sentinel data"

_SCL_NAME = re.compile(r"(^|[_. -])SCL([_. -]|$)", re.IGNORECASE)
_SENTINEL2_NAME = re.compile(r"(^|[_/])(S2[A-D]_|T\d\d[A-Z]{3}_\d{8}T)")


class NamedSource(NamedTuple):
    """A scene or a directory of scenes, and its domain if the user specified one."""

    domain: str | None
    path: Source


def parse_sources(sources: Sources) -> list[NamedSource]:
    """Return the validated `sources`. A string may have the form `DOMAIN=PATH`."""
    if isinstance(sources, Mapping):
        named_sources = [_validate_source(domain, path) for domain, path in sources.items()]
    else:
        named_sources = list(map(_parse_source, [sources] if isinstance(sources, str | Path) else sources))
    if not named_sources:
        raise InputError("`sources` is empty. Pass a scene or a directory of scenes.")
    return named_sources


def find_scene_paths(sources: Sequence[NamedSource]) -> dict[str, dict[str, Source]]:
    """Return the path of each scene, by domain and scene name."""
    if len(sources) == 1 and sources[0].domain is None:
        sources = _list_domain_directories(sources[0].path) or sources
    scenes_by_domain: dict[str, list[tuple[str, Source]]] = {}
    for domain, path in sources:
        domain = domain or (
            sanitize_file_name(_resolve(path).name) if is_scene_collection(path) else DEFAULT_DOMAIN
        )
        scenes_by_domain.setdefault(domain, []).extend(_list_named_scenes(path))
    for domain, scenes in scenes_by_domain.items():
        ((duplicate_name, count),) = Counter(name.casefold() for name, _ in scenes).most_common(1)
        if count > 1:
            first, second, *_ = (path for name, path in scenes if name.casefold() == duplicate_name)
            raise InputError(
                f"{first} and {second} would produce the same tile names in {domain}. Rename one."
            )
    return {domain: dict(scenes) for domain, scenes in scenes_by_domain.items()}


def create_local_scene(domain: str, name: str, raster: Raster, options: ReadOptions) -> Scene:
    """Return the Scene of `raster`, which reopens it with `options`."""
    file_paths = [path for file in raster.files for path in file.paths]
    if isinstance(raster.path, Url):
        file_names, revision = [str(file.path) for file in raster.files], raster.revision or ""
    else:
        file_names = [path.as_posix() for path in file_paths]
        revision = compute_file_revision(*filter(Path.is_file, [raster.path, *file_paths]))
    is_sentinel2 = any(map(_SENTINEL2_NAME.search, file_names))
    return Scene(
        domain,
        name,
        source=str(raster.path),
        grid=raster.grid,
        cloud_cover=raster.cloud_cover,
        open_raster=partial(open_raster, raster.path, options),
        open_scl=partial(_open_scl, raster.path, [band.label for band in raster.bands]),
        revision=revision,
        terms=raster.tags.get("TIFFTAG_COPYRIGHT") or (COPERNICUS_ATTRIBUTION if is_sentinel2 else None),
    )


def _parse_source(source: str | Path) -> NamedSource:
    domain, separator, path = str(source).partition("=")
    # The `=` may instead belong to an existing path, or to a URL.
    if separator and not Path(source).exists() and "?" not in domain and "://" not in domain:
        return _validate_source(domain, path)
    return _validate_source(None, source)


def _validate_source(domain: str | None, source: str | Path) -> NamedSource:
    if isinstance(path := parse_source(source), Path) and not path.exists():
        raise InputError(f"{source}: no such file or directory.")
    try:
        return NamedSource(None if domain is None else validate_directory_name(domain), path)
    except ValueError as error:
        raise InputError(f"The domain {error}") from None


def _list_domain_directories(directory: Source) -> list[NamedSource]:
    """Return each subdirectory with scenes as a domain, unless `directory` directly contains a scene."""
    if not is_scene_collection(directory):
        return []
    if isinstance(directory, Url):
        return _list_domain_prefixes(directory)
    if list_rasters(directory, recursive=False):
        return []
    names = dict.fromkeys(path.relative_to(directory).parts[0] for path in list_rasters(directory))
    return [NamedSource(sanitize_file_name(name), directory / name) for name in names]


def _list_domain_prefixes(prefix: Url) -> list[NamedSource]:
    relative_paths = list_source_scenes(prefix).values()
    if any(len(path.parts) == 1 for path in relative_paths):
        return []
    names = dict.fromkeys(path.parts[0] for path in relative_paths)
    return [NamedSource(sanitize_file_name(name), Url(f"{prefix.href}{name}/")) for name in names]


def _list_named_scenes(source: Source) -> list[tuple[str, Source]]:
    if not is_scene_collection(source):
        return [
            (sanitize_file_name(get_source_stem(_resolve(source) if source.is_dir() else source)), source)
        ]
    scenes = list_source_scenes(source, exclude=lambda path: _SCL_NAME.search(path.name))
    return [
        (sanitize_file_name(str(relative_path.with_name(get_source_stem(path)))), path)
        for path, relative_path in scenes.items()
    ]


def _resolve(source: Source) -> Source:
    return source.resolve() if isinstance(source, Path) else source


def _open_scl(scene_path: Source, band_labels: list[str | None]) -> SclBand | None:
    """Open the highest-resolution SCL of a scene: an archive member, a band, or a separate file."""
    if isinstance(scene_path, Url):
        raise InputError(f"{scene_path}: a URL has no SCL band. Pass --labels, or use `satzoo data fetch`.")
    if is_archive_name(scene_path.name):
        member = min(filter(_is_scl_file, map(Path, list_members(scene_path))), default=None)
        return SclBand(RasterFile(scene_path, member.as_posix()), 1) if member else None
    for band_index, label in enumerate(band_labels, start=1):
        if _SCL_NAME.search(label or ""):
            return SclBand(RasterFile(scene_path), band_index)
    if scene_path.is_dir():
        candidates = scene_path.rglob("*")
    elif is_raster_name(scene_path.name):
        prefix = f"{scene_path.stem}_scl.".lower()
        candidates = (path for path in scene_path.parent.iterdir() if path.name.lower().startswith(prefix))
    else:  # A STAC item or product XML describes its whole directory.
        candidates = scene_path.parent.rglob("*")
    scl_path = min(filter(_is_scl_file, candidates), default=None)
    return SclBand(RasterFile(scl_path), 1) if scl_path else None


def _is_scl_file(path: Path) -> bool:
    return is_raster_name(path.name) and bool(_SCL_NAME.search(path.name))
