"""Building a dataset from a list of scenes: the steps that `tile` and `fetch` share."""

import logging
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from satzoo.datasets.manifest import Manifest, Tile
from satzoo.datasets.tiling.config import Tiling
from satzoo.datasets.tiling.land_cover import fit_land_cover_classifier
from satzoo.datasets.tiling.pairing import AlignedWindows, SceneWindow, pair_scenes
from satzoo.datasets.tiling.scenes import Scene, filter_by_cloud_cover
from satzoo.datasets.tiling.selection import (
    NODATA,
    SCENE_EDGE,
    SPLIT_BOUNDARY,
    UNREADABLE,
    SearchAreas,
    TileCandidate,
    TileSelector,
)
from satzoo.datasets.tiling.staging import Outcome, StagingArea
from satzoo.datasets.tiling.writer import TileWriter
from satzoo.utils.errors import InputError

if TYPE_CHECKING:
    from satzoo.datasets.tiling.prefetch import TilePrefetcher

logger = logging.getLogger(__name__)

_HINT_BY_DROP_REASON = {
    SCENE_EDGE: "Decrease --size.",
    SPLIT_BOUNDARY: "Increase --area-km, or pass --splits 1,0,0.",
    NODATA: "Decrease --size, or increase --max-nodata.",
}


class NoScenesError(InputError):
    """No scene of the input can be tiled."""


@dataclass(frozen=True)
class TilingInput:
    """The scenes from which a dataset is built."""

    source: Path | str  # Names the input in error messages.
    domains: list[str]
    scenes: list[Scene]
    bands: Sequence[str | None]
    skipped: dict[str, str]  # The reason for each scene that is missing from `scenes`, by scene ID.
    search_areas: SearchAreas | None = None

    def align_scenes(self, tiling: Tiling) -> tuple[list[AlignedWindows], dict[str, str]]:
        """Return the regions to tile, and the reason for every skipped scene by scene ID.

        A region is the overlap of two scenes if `tiling.paired` is true, and otherwise a whole scene.
        """
        scenes, cloudy_scenes = filter_by_cloud_cover(self.scenes, tiling.max_cloud)
        skipped, hint = self.skipped | cloudy_scenes, ""
        if tiling.paired:
            pairing = pair_scenes(
                *([scene for scene in scenes if scene.domain == name] for name in self.domains)
            )
            regions, skipped = pairing.overlaps, skipped | pairing.skipped
            if pairing.has_grid_mismatch and self.search_areas is None:
                hint = " Resample the scenes to one grid, or pass --unpaired."
        else:
            regions = [(SceneWindow(scene, scene.grid.full_window),) for scene in scenes]
        if not regions:
            scene_id, reason = next(iter(skipped.items()))
            raise NoScenesError(
                f"{self.source}: no scene can be used. {scene_id}: {reason.rstrip('.')}.{hint}"
            )
        return regions, skipped


def build_dataset(
    tiling_input: TilingInput,
    tiling: Tiling,
    staging: StagingArea,
    job_id: str,
    skip_unreadable: bool,
    scheduler: str | None = None,
) -> Manifest:
    """Write the tiles of `tiling_input` to `staging`, publish the dataset and return its manifest."""
    regions, skipped = tiling_input.align_scenes(tiling)
    scenes = list(dict.fromkeys(scene for region in regions for scene, _ in region))
    bands = tiling_input.bands
    selector = TileSelector(regions, tiling, tiling_input.search_areas)
    classifier = None
    if tiling.land_cover:
        classifier = fit_land_cover_classifier(scenes, bands, tiling.land_cover.labels, tiling.seed)
    create_writer = partial(TileWriter, tiling, bands, classifier)
    with ExitStack() as stack:
        writer, prefetcher = stack.enter_context(create_writer(skip_unreadable)), None
        if scheduler is not None:
            from satzoo.datasets.tiling.prefetch import TilePrefetcher  # Dask is optional.

            candidates, create_strict_writer = (
                selector.iter_possible_candidates(),
                partial(create_writer, False),
            )
            prefetcher = TilePrefetcher(scheduler, staging, create_strict_writer, candidates, tiling.size)
            stack.callback(prefetcher.close)
        selector.select_tiles(partial(_process_candidate, staging, writer, prefetcher), "Tiles")
    if not selector.tiles:
        staging.discard_progress()
        raise create_no_tiles_error(tiling_input.source, selector.drop_counts)

    manifest = Manifest(
        description=tiling.description or _describe_tiles(selector.tiles, tiling.size),
        terms=tiling.terms or "; ".join(sorted({scene.terms for scene in scenes if scene.terms})) or None,
        job=job_id,
        settings=tiling.model_dump(mode="json", exclude={"description", "terms"})
        | {"bands": list(bands), "area_km": selector.cell_size_km},
        land_cover_labels=classifier.label_source if classifier else None,
        dropped=selector.drop_counts,
        skipped=skipped | writer.read_errors,
        tiles=selector.tiles,
    )
    staging.publish_dataset(manifest)
    _log_missing_tiles(manifest, tiling, tiling_input.domains)
    return manifest


def _process_candidate(
    staging: StagingArea, writer: TileWriter, prefetcher: "TilePrefetcher | None", candidate: TileCandidate
) -> Outcome:
    """Return the journaled outcome of `candidate`, or else write its tiles and journal the outcome."""
    if outcome := staging.get_outcome(candidate.key):
        return outcome
    if prefetcher and not any(str(scene) in writer.read_errors for scene, _ in candidate.windows):
        outcome = prefetcher.take_outcome(candidate)
    outcome = outcome or writer.process_candidate(candidate, staging.directory.joinpath)
    if outcome.dropped != UNREADABLE:  # The next run retries an unreadable scene.
        staging.record_outcome(outcome)
    return outcome


def create_no_tiles_error(source: object, drop_counts: dict[str, int]) -> InputError:
    """Return the error for an empty dataset, with a hint for the most frequent drop reason."""
    summary = ", ".join(f"{count:,} {reason}" for reason, count in drop_counts.items())
    # Most scenes have edge tiles, so they explain an empty dataset only if there is no other reason.
    main_reason = max(drop_counts, key=lambda reason: (reason != SCENE_EDGE, drop_counts[reason]))
    hint = _HINT_BY_DROP_REASON.get(main_reason, "")
    return InputError(f"{source} yields no tile. Dropped: {summary}. {hint}".rstrip())


def _describe_tiles(tiles: list[Tile], tile_size: int) -> str:
    domains = ", ".join(dict.fromkeys(tile.domain for tile in tiles))
    scene_count = len({tile.scene for tile in tiles})
    return f"{len(tiles):,} tiles of {tile_size} px ({domains}), cut from {scene_count:,} scene(s)"


def _log_missing_tiles(manifest: Manifest, tiling: Tiling, source_domains: list[str]) -> None:
    """Warn about each domain with fewer tiles than requested, and about empty splits."""
    counts = manifest.count_tiles()
    output_domains = (domain for name in source_domains for domain in tiling.get_output_domains(name))
    for domain in dict.fromkeys(output_domains):
        tile_count = sum(counts.get(domain, {}).values())
        if tile_count < (tiling.count or 1):
            logger.warning(f"{domain} has only {tile_count:,} tiles: no other tile passes the filters.")
    used_splits = {tile.split for tile in manifest.tiles}
    if empty_splits := [split for split, weight in tiling.splits if weight and split not in used_splits]:
        logger.warning(
            f"No tile was assigned to {' or '.join(empty_splits)}, because a split has whole grid cells "
            f"of {manifest.settings['area_km']:g} km. Add scenes, decrease --area-km or change --seed."
        )
