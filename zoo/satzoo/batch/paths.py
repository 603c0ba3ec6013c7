"""The scenes that the arguments of a command name, and the output path of each."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from satzoo.rasters import Source, parse_source
from satzoo.rasters.listing import get_source_stem
from satzoo.rasters.sources import is_scene_collection, list_source_scenes
from satzoo.utils.errors import InputError

Sources = str | Source | Sequence[str | Source]


class SceneOrigin(NamedTuple):
    """The argument that named a scene, and the scene's path relative to it."""

    source: Source
    relative_path: Path


def parse_sources(sources: Sources) -> list[Source]:
    """Return one path or URL, or a non-empty sequence of them, as a list."""
    parsed_sources = [*map(parse_source, [sources] if isinstance(sources, str | Source) else sources)]
    if not parsed_sources:
        raise InputError("`sources` is empty. Pass at least one file or directory.")
    return parsed_sources


def is_one_scene(sources: Sources) -> bool:
    """Return whether `sources` is the path or URL of one scene, and not a directory of scenes or a list."""
    return isinstance(sources, str | Source) and not is_scene_collection(parse_source(sources))


def find_scenes(sources: Iterable[Source], exclude: Callable[[Source], object]) -> dict[Source, SceneOrigin]:
    """Return the scenes of `sources`. `exclude` selects files to omit from directories."""
    return {
        path: SceneOrigin(source, relative_path)
        for source in sources
        for path, relative_path in list_source_scenes(
            source, exclude=exclude, include_unsupported=True
        ).items()
    }


def is_file_target(target: str | Path) -> bool:
    """Return whether the output argument `target` names one file, and not a directory of outputs."""
    return bool(Path(target).suffix) and not Path(target).is_dir() and not str(target).endswith("/")


def get_relative_stem(path: Source, origin: SceneOrigin) -> Path:
    """Return the relative path of the scene at `path` without its suffix."""
    return origin.relative_path.parent / get_source_stem(path.absolute() if isinstance(path, Path) else path)


def format_relative_source(source: Source, directory: Path) -> str:
    """Return a path relative to `directory`, or a URL without its secrets."""
    return os.path.relpath(source.resolve(), directory.resolve()) if isinstance(source, Path) else str(source)


def assign_output_paths(
    scenes: Mapping[Source, SceneOrigin], target: str | Path, option: str, kept_suffixes: Sequence[str] = ()
) -> dict[Source, Path]:
    """Return the output of each scene: `target`, or the scene's relative path in that directory.

    The suffix becomes `.tif`, unless it is one of `kept_suffixes`. `option` names `target` in messages.
    """
    if is_file_target(target):
        if len(scenes) > 1:
            raise InputError(
                f"{option} {target} is one file, but there are {len(scenes)} scenes. Pass a directory."
            )
        return dict.fromkeys(scenes, Path(target))
    default_names = {
        path: str(origin.relative_path)
        if origin.relative_path.suffix.lower() in kept_suffixes
        else f"{get_relative_stem(path, origin)}.tif"
        for path, origin in scenes.items()
    }
    name_counts = Counter(default_names.values())
    scene_by_name: dict[str, Source] = {}
    for path, name in default_names.items():
        # a.jp2 and a.jpg get a.jp2.tif and a.jpg.tif.
        if name_counts[name] > 1 and name != (relative_name := str(scenes[path].relative_path)):
            name = f"{relative_name}.tif"
        if (other := scene_by_name.setdefault(name, path)) != path:
            raise InputError(
                f"{other} and {path} have the same output path, {Path(target, name)}. Pass their common "
                "parent directory, or process them separately."
            )
    return {path: Path(target, name) for name, path in scene_by_name.items()}


def validate_output_paths(outputs: Iterable[Path], inputs: Iterable[Source]) -> None:
    """Raise InputError if an output is an input or is inside a scene's directory."""
    input_paths = {str(path.resolve()) for path in inputs if isinstance(path, Path)}
    for output in outputs:
        resolved = output.resolve()
        if not input_paths.isdisjoint(map(str, [resolved, *resolved.parents])):
            raise InputError(f"The output {output} is one of the inputs, or inside one. Use another path.")
