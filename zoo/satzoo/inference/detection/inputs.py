"""The scenes of one `detect` call: their paths, report names, map paths and read options."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from satzoo.batch.paths import SceneOrigin, assign_output_paths, find_scenes
from satzoo.inference.detection.ownership import TIFF_TRAILER, read_trailer
from satzoo.rasters import Raster, ReadOptions, Source, Url, open_raster
from satzoo.rasters.options import BandListMismatch
from satzoo.utils.errors import InputError
from satzoo.utils.paths import format_report_path

BandLists = str | Sequence[str] | Sequence[Sequence[str]]


class SceneInput(NamedTuple):
    """One scene to process."""

    path: Source
    report_name: str  # A unique name that is not an absolute path.
    map_path: Path | None


def list_scene_inputs(sources: Sequence[Source], map_target: str | Path | None) -> list[SceneInput]:
    """Return the scenes in `sources`, which are scenes or directories. `map_target` is the `--map` value."""
    resolved_target = None if map_target is None else Path(map_target).resolve()

    def is_earlier_map(path: Source) -> bool:
        """A `--map` directory inside a source directory must not add inputs to a repeated command."""
        if (
            resolved_target is None
            or isinstance(path, Url)
            or not path.resolve().is_relative_to(resolved_target)
        ):
            return False
        return read_trailer(path, TIFF_TRAILER) is not None

    origins = find_scenes(sources, is_earlier_map)
    # A map has its scene's relative path, which is how `satzoo evaluate` matches it.
    map_paths = {} if map_target is None else assign_output_paths(origins, map_target, "--map")
    names = _assign_report_names(origins)
    return [SceneInput(path, names.get(path) or str(path), map_paths.get(path)) for path in origins]


def _assign_report_names(origins: Mapping[Source, SceneOrigin]) -> dict[Source, str]:
    """Shorten each absolute local path to start at its source, or at the parent that makes it unique."""
    base_directories = {
        path: source.parent
        for path, (source, _) in origins.items()
        if isinstance(path, Path) and isinstance(source, Path)
    }
    while True:
        names: dict[Source, str] = {
            path: format_report_path(path, base) for path, base in base_directories.items()
        }
        counts = Counter(names.values())
        parents = {
            path: base.parent
            for path, base in base_directories.items()
            if counts[names[path]] > 1 and base != base.parent
        }
        if not parents:
            return names
        base_directories |= parents


class SceneOpener:
    """Opens scenes, each with the `--bands` list that has its band count.

    If `allow_unlisted` is true, a scene that no list fits is opened with the band names in its metadata.
    """

    def __init__(
        self, bands: BandLists | None, scale: float | None, offset: float | None, allow_unlisted: bool
    ) -> None:
        self._default_options = ReadOptions(None, scale, offset)
        self._allow_unlisted = allow_unlisted
        self._listed_options = [
            replace(self._default_options, bands=names) for names in _parse_band_lists(bands)
        ]

    @property
    def has_band_lists(self) -> bool:
        """Whether `--bands` was given."""
        return bool(self._listed_options)

    @property
    def candidate_options(self) -> list[ReadOptions]:
        """All read options that a scene can be opened with."""
        return [*self._listed_options, self._default_options]

    def open_scene(self, path: Source) -> tuple[Raster, ReadOptions]:
        """Return the open scene and the options that were used for it."""
        for options in self._listed_options:
            try:
                return open_raster(path, options), options
            except BandListMismatch:
                if not self._allow_unlisted and options is self._listed_options[-1]:
                    raise
        return open_raster(path, self._default_options), self._default_options


def _parse_band_lists(bands: BandLists | None) -> list[Sequence[str]]:
    """Return the lists of names, longest first, so that naming an alpha band takes precedence."""
    if bands is None:
        return []
    if isinstance(bands, str):
        return [bands.split(",")]
    band_lists = [entry.split(",") if isinstance(entry, str) else entry for entry in bands]
    if all(isinstance(entry, str) and "," not in entry for entry in bands):
        return [[names[0] for names in band_lists]]
    for length, count in Counter(map(len, band_lists)).items():
        if count > 1:
            raise InputError(f"--bands has {count} lists of {length} names. Pass one list per band count.")
    return sorted(band_lists, key=len, reverse=True)
