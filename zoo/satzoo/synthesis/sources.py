"""Discovery, filtering and splitting of the pristine scenes that a dataset is forged from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import numpy as np

from satzoo.datasets.annotations import Annotations
from satzoo.datasets.annotations.isaid import ISAID_MASK_PATTERN
from satzoo.datasets.annotations.reading import AnnotationReader
from satzoo.datasets.layouts import open_scene_dataset
from satzoo.datasets.registry import read_dataset_info
from satzoo.datasets.splits.clusters import ClusterSplit, SceneRegion, assign_locations, split_by_location
from satzoo.rasters import Raster, ReadOptions, open_raster
from satzoo.rasters.display import RGB
from satzoo.rasters.resolution import compute_pixel_size_meters, get_bit_depth, is_pixel_size_in_range
from satzoo.synthesis.config import ForgeSettings
from satzoo.utils.class_names import normalize_class_name
from satzoo.utils.config import format_suggestion
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest
from satzoo.utils.progress import track_progress
from satzoo.utils.split_names import SPLIT_BY_DIRECTORY_NAME

MAX_SCENE_COUNT = 20_000  # Clustering is quadratic in the scene count.


@dataclass(frozen=True, eq=False, kw_only=True)
class SourceScene(SceneRegion):
    """A pristine scene, or the column range of it that belongs to one split."""

    license: str
    objects: Annotations | None = None  # Read only if `masks.objects` is true.


@dataclass(frozen=True)
class SourceCollection:
    """The usable source scenes and their common pixel format."""

    bands: Sequence[str | None]
    is_8_bit: bool
    scenes: list[SourceScene]
    skipped: dict[str, str]  # reason by scene name


def find_source_scenes(
    roots: Sequence[Path], settings: ForgeSettings, options: ReadOptions
) -> SourceCollection:
    """List the scenes in `roots` that satisfy `settings`. Raise InputError if there are none."""
    bands: Sequence[str | None] = ()
    bit_depth: int | None = None  # of the first accepted scene
    scenes: list[SourceScene] = []
    skipped: dict[str, str] = {}
    get_annotation_reader = cache(AnnotationReader)
    requested_bands = RGB if settings.render_sources else settings.bands
    for root in roots:
        dataset = open_scene_dataset(root, bands or requested_bands, options)
        bands, license_terms = dataset.bands, settings.terms or read_dataset_info(root).terms
        paths = [
            item.paths[0] for item in dataset.items if not ISAID_MASK_PATTERN.fullmatch(item.paths[0].name)
        ]
        for path in track_progress("Listing", paths):
            with open_raster(path, options) as raster:
                scene = _create_source_scene(path, raster, root, len(roots) > 1, license_terms, settings)
                if reason := _find_skip_reason(scene, raster, bands, bit_depth, settings):
                    skipped[scene.name] = reason
                    continue
                bit_depth = 8 if settings.render_sources else get_bit_depth(raster)
            if settings.masks.objects:
                reader = get_annotation_reader(_find_annotation_directory(path, root))
                scene = replace(scene, objects=reader.read_annotations(path, scene.grid))
            scenes.append(scene)
    if not scenes:
        reasons = (f"{name}: {reason}" for name, reason in skipped.items())
        raise InputError(f"{roots[0]} has no usable scene. {next(reasons, 'It contains only iSAID masks.')}")
    _validate_classes(settings.masks.classes, scenes, roots[0])
    return SourceCollection(bands, bit_depth == 8, scenes, skipped)


def split_source_scenes(scenes: Sequence[SourceScene], settings: ForgeSettings) -> ClusterSplit[SourceScene]:
    """Assign each scene a location and a split. Raise InputError if a split with images gets no scene."""
    if len(scenes) > MAX_SCENE_COUNT:
        raise InputError(
            f"{settings.source[0]} has {len(scenes):,} scenes, but the limit is {MAX_SCENE_COUNT:,}. "
            "Pass a subset with --data."
        )
    required_splits = {split for split, counts in settings.images if counts.forged + counts.pristine}
    weights = {split: weight for split, weight in settings.splits if split in required_splits}
    located_scenes = assign_locations(scenes, settings.place_km, settings.same_place)
    result = split_by_location(located_scenes, weights, settings.size, settings.seed)
    if empty_splits := required_splits - {scene.split for scene in result.regions}:
        split = min(empty_splits)
        raise InputError(
            f"{settings.source[0]} has too little imagery for a {split} split with size={settings.size}. "
            f"Add scenes, reduce `size`, or set images.{split}.forged and images.{split}.pristine to 0."
        )
    return result


def _create_source_scene(
    path: Path,
    raster: Raster,
    root: Path,
    include_root_name: bool,
    license_terms: str,
    settings: ForgeSettings,
) -> SourceScene:
    parts = path.relative_to(root).parts or (root.name,)
    directory_names = [part.lower() for part in parts[:-1]]
    name = "/".join([root.resolve().name, *parts] if include_root_name else parts)
    rng = np.random.default_rng(int(compute_digest(settings.seed, name), 16))
    sampled_zoom = rng.uniform(*settings.rescale)
    zoom = sampled_zoom if rng.random() < settings.rescaled_share else 1
    source_resolution = compute_pixel_size_meters(raster)
    return SourceScene(
        path=path,
        name=name,
        domain=next((part for part in directory_names if part not in SPLIT_BY_DIRECTORY_NAME), ""),
        grid=raster.grid,
        window=raster.grid.full_window,
        zoom=zoom,
        resolution=source_resolution and source_resolution / zoom,
        split=next(filter(None, map(SPLIT_BY_DIRECTORY_NAME.get, directory_names)), None),
        license=license_terms,
    )


def _find_skip_reason(
    scene: SourceScene,
    raster: Raster,
    bands: Sequence[str | None],
    bit_depth: int | None,
    settings: ForgeSettings,
) -> str | None:
    """Return why `scene` cannot be used, or None. `bit_depth` is None until a scene has been accepted."""
    try:
        raster.find_bands(bands)
    except InputError as error:
        return str(error)
    if "SATZOO_MODEL" in raster.tags:
        return "its SATZOO_MODEL tag marks it as generated. Use pristine scenes."
    if min(raster.height, raster.width) < (min_size := scene.to_source_size(settings.size)):
        return f"it is {raster.width}x{raster.height} px, smaller than {min_size} px. Reduce `size`."
    if settings.metres and not is_pixel_size_in_range(raster, settings.metres):
        return f"its pixel size is {scene.source_resolution:.3g} m, outside metres={list(settings.metres)}."
    if not settings.render_sources and bit_depth not in (None, get_bit_depth(raster)):
        return f"it is {raster.dtype}, but the dataset is {bit_depth}-bit. Set render_sources=true."
    return None


def _find_annotation_directory(image_path: Path, root: Path) -> Path:
    """Return the split directory of `image_path`, which has its own annotations, or else `root`."""
    parents = (directory for directory in image_path.parents if directory.is_relative_to(root))
    split_directories = (
        directory for directory in parents if directory.name.lower() in SPLIT_BY_DIRECTORY_NAME
    )
    return next(split_directories, root if root.is_dir() else root.parent)


def _validate_classes(class_names: Sequence[str], scenes: Sequence[SourceScene], root: Path) -> None:
    annotations = (scene.objects for scene in scenes if scene.objects is not None)
    known_names = {normalize_class_name(name) for objects in annotations for name in objects.classes}
    for name in class_names:
        if normalize_class_name(name) not in known_names:
            raise InputError(
                f"{root} has no class {name!r} (masks.classes). {format_suggestion(name, known_names)}"
            )
