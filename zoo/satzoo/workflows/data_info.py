"""`satzoo.data_info`: a description of a scene, or of a directory of scenes."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path
from statistics import fmean
from typing import Any

from satzoo.datasets.sen12ms import is_sen12ms, list_sen12ms
from satzoo.rasters import (
    GridMismatch,
    ReadOptions,
    find_overlap_windows,
    is_source,
    open_raster,
    parse_source,
    require_outside_source,
    require_rasters,
)
from satzoo.rasters.preview import read_center_crop, render_overview, render_thumbnail_grid, write_rgb_image
from satzoo.rasters.summary import summarize_raster
from satzoo.utils.band_names import format_band_names
from satzoo.utils.errors import InputError
from satzoo.utils.sequences import select_evenly

MAX_CHECKED_SCENES = 400
PREVIEW_ROW_COUNT, PREVIEW_COLUMN_COUNT = 8, 6
MAX_DOMAIN_COUNT = 4  # More sibling directories than the four seasons are locations or classes.
_SPLIT_PREFIX_PATTERN = re.compile(r"(train|val|test)?", re.IGNORECASE)

Summary = dict[str, Any]
ScenesByDirectory = dict[Path, list[Path]]  # The keys are relative to the dataset root.


def data_info(
    path: str | Path,
    *,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    check_all: bool = False,
    preview: str | Path | None = None,
    overwrite: bool = False,
) -> Summary:
    """Describe the bands, units, nodata and cloud cover of a scene or a dataset.

    Args:
        path: A scene, its URL, or a directory of scenes.
        bands: Band names that override the metadata, as in `ReadOptions`.
        scale: Reflectance per digital number, overriding the metadata.
        offset: Reflectance added after scaling, overriding the metadata.
        check_all: Whether to open every scene of a dataset instead of about 400.
        preview: The path of a PNG preview to write.
        overwrite: Whether to replace an existing `preview`.

    Returns:
        A JSON-serializable dictionary. `kind` is `scene` or `dataset`, `problems` lists what is unusable, and
        `notes` lists probable mistakes. For a dataset, `folders` has one entry per directory.

    Example:
        >>> summary = satzoo.data_info("scene.tif")
        >>> [band["name"] for band in summary["bands"]]
        ['red', 'green', 'blue', 'nir']
    """
    source, options = parse_source(path), ReadOptions(bands, scale, offset)
    if isinstance(source, Path) and source.is_dir() and not is_source(source):
        scenes_by_directory = _group_scenes(source)
        limit = None if check_all else max(MAX_CHECKED_SCENES // len(scenes_by_directory), 2)
        summary = _summarize_dataset(source, scenes_by_directory, options, limit)
        if preview:
            _write_dataset_preview(scenes_by_directory, options, Path(preview), overwrite)
        return summary
    with open_raster(source, options) as raster:
        if preview:
            require_outside_source(raster, Path(preview))
            write_rgb_image(Path(preview), render_overview(raster), overwrite=overwrite)
        return {"kind": "scene", **summarize_raster(raster)}


def _group_scenes(root: Path) -> ScenesByDirectory:
    scenes_by_directory = defaultdict(list)
    if is_sen12ms(root):  # Its radar and land-cover files are not optical imagery.
        for patch in list_sen12ms(root):
            scenes_by_directory[Path(patch.season)].append(patch.path)
        return scenes_by_directory
    for scene in require_rasters(root):
        scenes_by_directory[scene.parent].append(scene)
    return {directory.relative_to(root): scenes for directory, scenes in scenes_by_directory.items()}


def _summarize_dataset(
    root: Path, scenes_by_directory: ScenesByDirectory, options: ReadOptions, limit: int | None
) -> Summary:
    directories = [
        {"folder": directory.as_posix(), **_summarize_directory(scenes, options, limit)}
        for directory, scenes in scenes_by_directory.items()
    ]
    pairs = [
        {
            "folders": [first.as_posix(), second.as_posix()],
            **_summarize_pairs(scenes_by_directory[first], scenes_by_directory[second], options, limit),
        }
        for first, second in _find_domain_pairs(scenes_by_directory)
    ]
    problems = [problem for summary in (*directories, *pairs) for problem in summary.pop("problems")]
    notes = [f"{summary['folder']}: {note}" for summary in directories for note in summary.pop("notes")]
    band_sets = {frozenset(names.split(",")) for summary in directories for names in summary["bands"]}
    if len(band_sets) > 1:
        notes.append(f"The scenes have {len(band_sets)} different sets of bands.")
    return {
        "kind": "dataset",
        "path": str(root),
        "scenes": sum(map(len, scenes_by_directory.values())),
        "checked": sum(summary["checked"] for summary in directories),
        "folders": directories,
        "pairs": pairs,
        "problems": problems,
        "notes": notes,
    }


def _summarize_directory(scenes: list[Path], options: ReadOptions, limit: int | None) -> Summary:
    """Count the checked scenes by band list, size, units and nodata value."""
    checked_scenes = select_evenly(scenes, limit)
    summaries, problems = _summarize_scenes(checked_scenes, options)
    counters: dict[str, Counter[str]] = {key: Counter() for key in ("bands", "sizes", "units", "nodata")}
    for scene in summaries:
        units = dict.fromkeys(f"x {band['scale']:g} {band['offset']:+g}" for band in scene["bands"])
        counters["bands"][format_band_names([band["name"] for band in scene["bands"]])] += 1
        counters["sizes"][f"{scene['width']} x {scene['height']}"] += 1
        counters["units"][f"{scene['dtype']} {', '.join(units)}"] += 1
        counters["nodata"][
            "mask" if scene["masked"] else str(scene["nodata"]).lower().removesuffix(".0")
        ] += 1
    note_counts = Counter(note for scene in summaries for note in scene["notes"])
    return {
        "scenes": len(scenes),
        "checked": len(checked_scenes),
        **{key: dict(counter.most_common()) for key, counter in counters.items()},
        "valid_share": _compute_mean(summaries, "valid_share"),
        "cloud_cover": _compute_mean(summaries, "cloud_cover"),
        "problems": problems,
        "notes": [f"in {count} scene(s): {note}" for note, count in note_counts.items()],
    }


def _compute_mean(summaries: Sequence[Summary], key: str) -> float | None:
    values = [summary[key] for summary in summaries if summary[key] is not None]
    return fmean(values) if values else None


def _summarize_scenes(scenes: Sequence[Path], options: ReadOptions) -> tuple[list[Summary], list[str]]:
    """Return the summaries of the scenes that can be opened, and the problems of all scenes."""
    from satzoo.utils.progress import (
        show_progress,  # Slow to import, and a single scene needs no progress bar.
    )

    summaries, problems = [], []
    with show_progress("Checking", len(scenes)) as advance:
        for scene in scenes:
            try:
                with open_raster(scene, options) as raster:
                    summaries.append(summarize_raster(raster, windows_per_axis=2))
                problems += summaries[-1]["problems"]
            except InputError as error:
                problems.append(str(error))
            advance()
    return summaries, problems


def _find_domain_pairs(scenes_by_directory: ScenesByDirectory) -> Iterator[tuple[Path, Path]]:
    """Pair sibling directories of one split, such as `summer` and `winter`, or `trainA` and `trainB`."""
    sibling_groups = defaultdict(list)
    for directory in scenes_by_directory:
        if directory.name:
            split_prefix = _SPLIT_PREFIX_PATTERN.findall(directory.name)[0].lower()
            sibling_groups[directory.parent, split_prefix].append(directory)
    for domains in sibling_groups.values():
        for first, second in combinations(domains, 2) if len(domains) <= MAX_DOMAIN_COUNT else ():
            first_stems = {path.stem for path in scenes_by_directory[first]}
            if len(domains) == 2 or any(path.stem in first_stems for path in scenes_by_directory[second]):
                yield first, second


def _summarize_pairs(
    first_scenes: list[Path], second_scenes: list[Path], options: ReadOptions, limit: int | None
) -> Summary:
    """A valid pair is two scenes with one stem whose grids overlap with an offset of whole pixels."""
    second_by_stem = {scene.stem: scene for scene in second_scenes}
    pairs = [(scene, second_by_stem[scene.stem]) for scene in first_scenes if scene.stem in second_by_stem]
    problems = []
    for first_path, second_path in select_evenly(pairs, limit):
        # The summary of its directory already reports a scene that cannot be opened.
        with (
            suppress(InputError),
            open_raster(first_path, options) as first,
            open_raster(second_path, options) as second,
        ):
            try:
                find_overlap_windows(first.grid, second.grid)
            except GridMismatch as error:
                problems.append(
                    f"{first_path} and {second_path} have the same name but are not aligned: {error}."
                )
    return {
        "pairs": len(pairs),
        "misaligned": len(problems),
        "without_partner": len(first_scenes) + len(second_scenes) - 2 * len(pairs),
        "problems": problems,
    }


def _write_dataset_preview(
    scenes_by_directory: ScenesByDirectory, options: ReadOptions, path: Path, overwrite: bool
) -> None:
    """Write one row of center crops for each directory."""
    all_scenes = (scene for scenes in scenes_by_directory.values() for scene in scenes)
    if path.exists() and any(path.samefile(scene) for scene in all_scenes if scene.name == path.name):
        raise InputError(f"{path} is a scene of the dataset. Write the preview outside the dataset.")
    rows: list[list[Any]] = []
    for scenes in list(scenes_by_directory.values())[:PREVIEW_ROW_COUNT]:
        rows.append([])
        for scene in select_evenly(scenes, PREVIEW_COLUMN_COUNT):
            with suppress(InputError), open_raster(scene, options) as raster:
                rows[-1].append(read_center_crop(raster))
    if not any(rows):
        raise InputError("No scene can be read, so there is no preview. Omit --preview to list the problems.")
    write_rgb_image(path, render_thumbnail_grid(rows), overwrite=overwrite)
