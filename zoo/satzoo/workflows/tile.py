"""`satzoo data tile`: building a dataset of tiles from local scenes."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from satzoo.datasets.manifest import Manifest
from satzoo.datasets.splits.spatial_hash import SPLITS
from satzoo.datasets.tiling.builder import TilingInput, build_dataset
from satzoo.datasets.tiling.config import Tiling
from satzoo.datasets.tiling.local_scenes import Sources, create_local_scene, find_scene_paths, parse_sources
from satzoo.datasets.tiling.staging import find_completed_dataset, open_staging_area
from satzoo.rasters import FROM_METADATA, ReadOptions, Source, open_raster
from satzoo.utils.config import validate_settings
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest, compute_file_revision
from satzoo.utils.paths import strip_directories
from satzoo.utils.progress import track_progress


def tile(
    sources: Sources,
    out: str | Path,
    *,
    size: int = 512,
    keep_bands: str | Sequence[str] | None = None,
    paired: bool | None = None,
    max_cloud: float | None = None,
    max_nodata: float = 0,
    land_cover: bool = False,
    min_share: float | None = None,
    labels: str | Path | None = None,
    splits: Mapping[str, float] | Sequence[float] = (0.8, 0.1, 0.1),
    area_km: float | None = None,
    seed: int = 0,
    limit: int | None = None,
    description: str | None = None,
    terms: str | None = None,
    options: ReadOptions = FROM_METADATA,
    skip_unreadable: bool = False,
    overwrite: bool = False,
    scheduler: str | None = None,
) -> Manifest:
    """Divide scenes into tiles at `out/SPLIT/DOMAIN/NAME.tif`. Repeating an interrupted call resumes it.

    Args:
        sources: Scenes, directories that each contain one domain, a parent directory of such directories,
            or a mapping from domain name to path. A path can be a URL or an S3 prefix.
        out: The output directory.
        size: The width and height of a tile in pixels, from 8 to 4096.
        keep_bands: The bands of the tiles, in order. By default, all bands of the first scene.
        paired: Whether to pair the tiles of two domains by location. By default, true for two domains
            without the land-cover filter.
        max_cloud: The maximum cloud cover of a scene, in percent.
        max_nodata: The maximum percentage of nodata pixels in a tile.
        land_cover: Whether to keep only tiles of vegetation or barren land, as two domains.
        min_share: The minimum fraction of a tile in one land-cover class, 0.6 by default. Implies
            `land_cover`.
        labels: Polygons on which to train the land-cover filter instead of SCL. Implies `land_cover`.
        splits: The weights of the train, validation and test splits.
        area_km: The size of the grid cells that are assigned to splits. By default, about six tiles.
        seed: The seed of the split assignment and of the land-cover sampling.
        limit: The maximum number of tiles per domain.
        description: A one-line description of the data, for model cards.
        terms: The attribution and license of the data, for model cards.
        options: Band names, scale and offset that supply or override the metadata of the scenes.
        skip_unreadable: Whether to skip a scene that cannot be read instead of raising InputError.
        overwrite: Whether to replace a different dataset in `out`. Files that satzoo did not write are kept.
        scheduler: The address of a Dask scheduler whose workers write the tiles.

    Returns:
        The manifest of the dataset.

    Example:
        >>> manifest = satzoo.tile({"summer": "june.SAFE", "winter": "december.SAFE"}, "seasons", size=256)
        >>> manifest.count_tiles()["summer"]["train"]
    """
    output_directory, named_sources = Path(out), parse_sources(sources)
    _validate_disjoint_paths([path for _, path in named_sources if isinstance(path, Path)], output_directory)
    scene_paths = find_scene_paths(named_sources)
    land_cover_settings = {
        key: value for key, value in (("min_share", min_share), ("labels", labels)) if value is not None
    }
    land_cover = land_cover or bool(land_cover_settings)
    settings = {
        "description": description,
        "terms": terms,
        "bands": ReadOptions(keep_bands).bands,
        "size": size,
        "paired": len(scene_paths) == 2 and not land_cover if paired is None else paired,
        "count": limit,
        "max_cloud": max_cloud,
        "max_nodata": max_nodata,
        "land_cover": land_cover_settings if land_cover else None,
        "splits": splits if isinstance(splits, Mapping) else dict(zip(SPLITS, splits, strict=True)),
        "area_km": area_km,
        "seed": seed,
    }
    tiling = validate_settings(Tiling, settings, "tile")
    if tiling.paired and len(scene_paths) != 2:
        raise InputError(
            f"--paired requires two domains, such as summer=PATH winter=PATH. "
            f"Received: {', '.join(scene_paths)}."
        )

    tiling_input = _read_scene_metadata(scene_paths, tiling, options, skip_unreadable)
    # Staged tiles stay valid if a scene is added or repaired, so only the settings identify the staging area.
    settings_id = compute_digest(
        tiling, options, tiling_input.bands, labels and compute_file_revision(Path(labels))
    )
    job_id = compute_digest(settings_id, [(str(scene), scene.revision) for scene in tiling_input.scenes])
    if manifest := find_completed_dataset(output_directory, job_id, overwrite):
        return manifest
    with open_staging_area(output_directory, settings_id, overwrite) as staging:
        return build_dataset(tiling_input, tiling, staging, job_id, skip_unreadable, scheduler)


def _validate_disjoint_paths(source_paths: list[Path], output_directory: Path) -> None:
    """Reject nested paths: the next run would read tiles inside a source directory as scenes."""
    resolved_output = output_directory.resolve()
    for path in source_paths:
        if path.resolve().is_relative_to(resolved_output) or resolved_output.is_relative_to(path.resolve()):
            raise InputError(
                f"{output_directory} contains the input {path}, or is inside it. Choose another directory."
            )


def _read_scene_metadata(
    scene_paths: dict[str, dict[str, Source]], tiling: Tiling, options: ReadOptions, skip_unreadable: bool
) -> TilingInput:
    """Open every scene once, so that an invalid one is reported before the first tile is written."""
    entries = [(domain, name, path) for domain, paths in scene_paths.items() for name, path in paths.items()]
    bands: Sequence[str | None] = tiling.bands or ()
    scenes, skipped = [], {}
    for domain, name, path in track_progress("Scenes", entries):
        try:
            with open_raster(path, options) as raster:
                bands = bands or raster.band_names
                raster.find_bands(bands)
                raster.validate_units()
                scenes.append(create_local_scene(domain, name, raster, options))
        except InputError as error:
            if not skip_unreadable:
                raise
            skipped[f"{domain}/{name}"] = strip_directories(str(error), str(path))
    source = str(entries[0][2]) if len(entries) == 1 else " and ".join(scene_paths)
    return TilingInput(source, list(scene_paths), scenes, bands, skipped)
