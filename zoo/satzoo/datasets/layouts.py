"""Resolution of directory layouts to the scenes of each domain and split."""

import logging
import os
from collections.abc import Sequence
from pathlib import Path

from satzoo.bands import BandList, format_bands, get_band_names, parse_bands
from satzoo.datasets.band_discovery import discover_band_mapping, resolve_side_options
from satzoo.datasets.scene_dataset import SceneDataset, SceneItem
from satzoo.datasets.sen12ms import is_sen12ms, list_sen12ms
from satzoo.rasters import FROM_METADATA, ReadOptions, is_source, open_raster, require_rasters
from satzoo.utils.band_names import normalize_band_name
from satzoo.utils.errors import InputError
from satzoo.utils.split_names import SPLIT_BY_DIRECTORY_NAME, SPLIT_DIRECTORY_NAMES

logger = logging.getLogger(__name__)


def find_subdirectory(parent: Path, name: str) -> Path | None:
    """Return `parent / name`, also trying lowercase, capitalized and uppercase spellings, or None."""
    candidates = (parent / spelling for spelling in (name, name.lower(), name.capitalize(), name.upper()))
    return next(filter(Path.is_dir, candidates), None)


def find_domain_directories(root: Path, domains: Sequence[str]) -> list[Path] | None:
    """Return the subdirectory of each domain (`summer`, or `A` and `B`), or `[root]` without domains."""
    if not domains:
        return [root]
    return _find_subdirectories(root, domains) or _find_subdirectories(root, ["A", "B"])


def find_split_directories(root: Path, domains: Sequence[str], split: str) -> list[Path] | None:
    """Return the directory of each domain in `split`: `train/summer`, `trainA`, `summer/train` or `train`."""
    for name in SPLIT_DIRECTORY_NAMES[split]:
        split_directory = find_subdirectory(root, name)
        if split_directory and (directories := find_domain_directories(split_directory, domains)):
            return directories
        if domains and (
            directories := _find_subdirectories(root, [f"{name}A", f"{name}B"])
            or _find_subdirectories(root, [f"{domain}/{name}" for domain in domains])
        ):
            return directories
    return None


def select_layout_domains(
    root: Path, domains: Sequence[str], bands: BandList | None, target_bands: BandList | None
) -> Sequence[str]:
    """Return `domains`, or none if each file in `root` is to provide both `bands` and `target_bands`."""
    if target_bands is None:
        return domains
    source_names = get_band_names(parse_bands(bands, "bands")) if bands else ()
    target_names = get_band_names(parse_bands(target_bands, "target_bands"))
    has_layout = find_domain_directories(root, domains) or any(
        find_split_directories(root, domains, split) for split in SPLIT_DIRECTORY_NAMES
    )
    return domains if has_layout or not all(target_names) or {*target_names} <= {*source_names} else ()


def resolve_data_directories(root: Path, domains: Sequence[str], *splits: str) -> list[Path]:
    """Return the domain directories of the first of `splits` that exists, or else those in `root`."""
    if not root.exists():
        raise InputError(f"{root}: no such directory.")
    for split in splits:
        if directories := find_split_directories(root, domains, split):
            return directories
    directories = find_domain_directories(root, domains)
    # Scenes are listed recursively, so a directory that contains other splits would mix all of them.
    split_names = [name + suffix for name in SPLIT_BY_DIRECTORY_NAME for suffix in ("", "A")]
    for directory in directories or [root]:
        for name in split_names:
            if other_split := find_subdirectory(directory, name):
                raise InputError(
                    f"{directory} has {other_split.name}/ but no {splits[0]} split. "
                    "Pass the subdirectory to use."
                )
    if directories:
        return directories
    first, second = domains
    raise InputError(
        f"{root} has no supported layout: expected {first}/ and {second}/, directly or in {splits[0]}/, "
        f"or {splits[0]}A/ and {splits[0]}B/. Move the scenes into one of these layouts."
    )


def open_scene_dataset(
    directory: str | Path, bands: Sequence[str | None] | None = None, options: ReadOptions = FROM_METADATA
) -> SceneDataset:
    """List the scenes in `directory` recursively. `bands` defaults to all bands of the first scene."""
    items = [SceneItem((path,)) for path in _list_scenes(Path(directory))]
    if bands is None:
        with open_raster(items[0].paths[0], options) as raster:
            return SceneDataset(Path(directory), items, raster.band_names, options)
    return SceneDataset(
        Path(directory), items, tuple(normalize_band_name(band) or band for band in bands), options
    )


def open_paired_dataset(
    source: str | Path,
    target: str | Path,
    bands: BandList | None = None,
    options: ReadOptions = FROM_METADATA,
    target_bands: BandList | None = None,
    expects_unpaired: bool = False,
) -> SceneDataset:
    """Pair the scenes that have the same relative path in the directories `source` and `target`.

    `discover_band_mapping` describes the defaults of `bands` and `target_bands`. Unpaired scenes are
    skipped, with a warning unless `expects_unpaired` is true.
    """
    source_paths, target_paths = _index_scenes_by_name(Path(source)), _index_scenes_by_name(Path(target))
    items = [
        SceneItem((path, target_paths[name])) for name, path in source_paths.items() if name in target_paths
    ]
    if not items:
        raise InputError(
            f"No file in {source} has the same name as a file in {target}. Use one name for both scenes of "
            "a pair, or pair them by location with `satzoo data tile`."
        )
    if not expects_unpaired and (unpaired_names := source_paths.keys() ^ target_paths.keys()):
        example_path = (source_paths | target_paths)[min(unpaired_names)]
        logger.warning(f"Skipped {len(unpaired_names)} unpaired file(s), such as {example_path}.")
    source_options, target_options = resolve_side_options(items[0].paths, options)
    mapping = discover_band_mapping(
        [item.paths for item in items],
        (source_options, target_options),
        None if bands is None else parse_bands(bands, "bands"),
        None if target_bands is None else parse_bands(target_bands, "target_bands"),
    )
    band_names = get_band_names(mapping.source)
    return SceneDataset(
        Path(source), items, band_names, source_options, band_mapping=mapping, target_options=target_options
    )


def open_unpaired_remainder(pairs: SceneDataset, target_directory: Path) -> list[SceneDataset]:
    """Return the source scenes and the target scenes that `open_paired_dataset` skips."""
    directories, datasets = (pairs.directory, target_directory), []
    paths_by_side = [_index_scenes_by_name(directory) for directory in directories]
    for directory, paths, other_paths in zip(directories, paths_by_side, paths_by_side[::-1], strict=True):
        items = [SceneItem((path,)) for name, path in paths.items() if name not in other_paths]
        if not items:
            raise InputError(f"Every scene in {directory} is paired. Add others, or set data.unpaired=0.")
        datasets.append(SceneDataset(directory, items, pairs.bands, pairs.options))
    return datasets


def open_domain_datasets(
    directories: Sequence[Path],
    data_kind: str,
    reverse: bool,
    bands: BandList | None,
    options: ReadOptions,
    target_bands: BandList | None = None,
    expects_unpaired: bool = False,
) -> list[SceneDataset]:
    """Return one dataset of pairs if `data_kind` is "paired", else one dataset for each of `directories`.

    `reverse` swaps the source and target of pairs. A single directory provides both.
    """
    if data_kind == "paired":
        ordered_directories = directories[::-1] if reverse else directories
        source, target = ordered_directories[0], ordered_directories[-1]
        return [open_paired_dataset(source, target, bands, options, target_bands, expects_unpaired)]
    specs = () if bands is None else parse_bands(bands, "bands")
    if not all(band.is_reflectance for band in specs):
        raise InputError(
            f"Only paired translation supports other units than reflectance. Received: {format_bands(specs)}."
        )
    first = open_scene_dataset(directories[0], get_band_names(specs) or None, options)
    return [first, *(open_scene_dataset(directory, first.bands, options) for directory in directories[1:])]


def _list_scenes(directory: Path) -> list[Path]:
    if is_source(directory):
        return [directory]
    if is_sen12ms(directory) and (patches := list_sen12ms(directory)):
        return [patch.path for patch in patches]
    return require_rasters(directory)


def _index_scenes_by_name(directory: Path) -> dict[str, Path]:
    """Key the scenes by lowercase relative path without extension, so that `a.tif` pairs with `A.TIFF`."""
    paths_by_name: dict[str, Path] = {}
    prefix_length = len(str(directory / "_")) - 1
    for path in _list_scenes(directory):
        name = os.path.splitext(str(path)[prefix_length:])[0].lower()  # noqa: PTH122 (pathlib is 10x slower)
        if paths_by_name.setdefault(name, path) is not path:
            raise InputError(f"{paths_by_name[name]} and {path} have the same name. Remove or rename one.")
    return paths_by_name


def _find_subdirectories(parent: Path, names: Sequence[str]) -> list[Path] | None:
    """Return the subdirectory for each of `names`, or None if any is missing."""
    directories = [directory for name in names if (directory := find_subdirectory(parent, name))]
    return directories if len(directories) == len(names) else None
