"""`satzoo data fetch`: building a dataset from a definition and a STAC catalog."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any

from satzoo.datasets.manifest import Manifest, count_tiles
from satzoo.datasets.registry import get_download_directory
from satzoo.datasets.stac.client import StacClient
from satzoo.datasets.stac.items import create_remote_scene
from satzoo.datasets.stac.search_cache import cache_search
from satzoo.datasets.tiling.builder import NoScenesError, TilingInput, build_dataset, create_no_tiles_error
from satzoo.datasets.tiling.config import BoundingBox, Definition, read_definition
from satzoo.datasets.tiling.scenes import Scene
from satzoo.datasets.tiling.selection import TileCandidate, TileSelector
from satzoo.datasets.tiling.staging import Outcome, find_completed_dataset, open_staging_area
from satzoo.rasters import FROM_METADATA, ReadOptions
from satzoo.utils.band_names import BAND_NAMES, normalize_band_name
from satzoo.utils.config import format_suggestion, validate_settings
from satzoo.utils.errors import InputError, RateLimitError
from satzoo.utils.hashing import compute_digest, compute_file_revision
from satzoo.utils.progress import ProgressCallback, show_progress
from satzoo.utils.text import redact_secrets, redact_url

# The 16-bit values of Sentinel-2 compress to about two thirds of their size.
BYTES_PER_VALUE = 1.35


@dataclass(frozen=True)
class FetchEstimate:
    """The result of a fetch if no tile is dropped for nodata or land cover. Fields are `--json` keys."""

    scenes: int
    tiles: dict[str, dict[str, int]]  # By domain and split.
    bytes: int
    skipped: dict[str, str]  # The reason, by scene ID.


def fetch(
    name: str | Path,
    out: str | Path | None = None,
    *,
    limit: int | None = None,
    options: ReadOptions = FROM_METADATA,
    skip_unreadable: bool = False,
    overwrite: bool = False,
) -> Manifest:
    """Download a dataset of tiles from a STAC catalog. Repeating an interrupted call resumes it.

    Args:
        name: The name of a bundled dataset definition, or the path of a YAML file.
        out: The output directory, `datasets/NAME` by default.
        limit: The maximum number of tiles per domain.
        options: The bands to download, and a scale and offset that override those of the items.
        skip_unreadable: Whether to skip a scene that cannot be read instead of raising InputError.
        overwrite: Whether to replace a different dataset in `out`. Files that satzoo did not write are kept.

    Returns:
        The manifest of the dataset.

    Example:
        >>> manifest = satzoo.fetch("alps", limit=200)
    """
    definition = _load_definition(name, limit, options)
    output_directory = Path(out) if out else get_download_directory(name)
    label_path = definition.land_cover and definition.land_cover.labels
    job_id = compute_digest(definition, options, label_path and compute_file_revision(label_path))
    if manifest := find_completed_dataset(output_directory, job_id, overwrite):
        return manifest
    with open_staging_area(output_directory, job_id, overwrite) as staging:
        try:
            tiling_input = _SceneSearch(name, definition, options, staging.cache_directory).find_scenes()
            return build_dataset(tiling_input, definition, staging, job_id, skip_unreadable)
        except NoScenesError:
            staging.clear_cache()  # The catalog may have new scenes when the command is repeated.
            raise


def estimate_fetch(
    name: str | Path, *, limit: int | None = None, options: ReadOptions = FROM_METADATA
) -> FetchEstimate:
    """Run the searches of `fetch` and estimate its result, without reading pixels or writing files."""
    definition = _load_definition(name, limit, options)
    tiling_input = _SceneSearch(name, definition, options, cache_directory=None).find_scenes()
    # Land cover is unknown without pixels, so every tile is counted in its source domain.
    tiling = definition.model_copy(update={"land_cover": None})
    regions, skipped = tiling_input.align_scenes(tiling)
    selector = TileSelector(regions, tiling, tiling_input.search_areas)
    selector.select_tiles(_accept_candidate, "Planning")
    if not selector.tiles:
        raise create_no_tiles_error(name, selector.drop_counts)
    value_count = len(selector.tiles) * definition.size**2 * len(definition.bands)
    scene_count = len({tile.scene for tile in selector.tiles})
    return FetchEstimate(
        scene_count, count_tiles(selector.tiles), round(value_count * BYTES_PER_VALUE), skipped
    )


class _SceneSearch:
    """The searches of one definition: one for each area of each domain."""

    def __init__(
        self, source: str | Path, definition: Definition, options: ReadOptions, cache_directory: Path | None
    ) -> None:
        self._source, self._definition, self._options = source, definition, options
        self._cache_directory = cache_directory
        self._client = StacClient(definition.catalogue)

    def find_scenes(self) -> TilingInput:
        """Return the scenes of all domains, or raise NoScenesError if a domain has none."""
        areas = {domain: self._definition.get_search_areas(domain) for domain in self._definition.domains}
        scenes: list[Scene] = []
        skipped: dict[str, str] = {}
        with show_progress("Searching", sum(map(len, areas.values()))) as advance_progress:
            for domain in areas:
                domain_scenes, domain_skipped = self._search_domain(domain, areas[domain], advance_progress)
                if not domain_scenes:
                    raise self._create_no_scenes_error(domain, domain_skipped)
                scenes += domain_scenes
                skipped |= domain_skipped
        return TilingInput(self._source, list(areas), scenes, self._definition.bands, skipped, areas)

    def _search_domain(
        self, domain: str, areas: list[BoundingBox], advance_progress: ProgressCallback
    ) -> tuple[list[Scene], dict[str, str]]:
        """Return the usable scenes of `domain`, and the reason for each unusable item by scene ID."""
        scenes_by_area: list[list[Scene]] = []
        skipped = {}
        bands, sign_url = self._definition.bands, self._client.sign_url
        for area in areas:
            scenes_by_area.append([])
            for item in self._search_area(domain, area):
                try:
                    scenes_by_area[-1].append(
                        create_remote_scene(item, domain, bands, self._options, sign_url)
                    )
                except RateLimitError:
                    raise
                except InputError as error:
                    skipped[redact_secrets(f"{domain}/{item.get('id')}")] = str(error)
                advance_progress(0, f"{domain}: {sum(map(len, scenes_by_area)):,} scenes")
            advance_progress()
        return _interleave_scenes(scenes_by_area), skipped

    def _search_area(self, domain: str, area: BoundingBox) -> Iterable[dict[str, Any]]:
        dates = self._definition.domains[domain].dates
        items = self._client.search_items(area, dates, self._definition.max_cloud)
        if self._cache_directory is None:
            return items
        return cache_search(items, self._cache_directory / f"{compute_digest(area, dates)}.json")

    def _create_no_scenes_error(self, domain: str, skipped: dict[str, str]) -> NoScenesError:
        if skipped:
            scene_id, reason = next(iter(skipped.items()))
            return NoScenesError(
                f"{self._source}: no {domain} scene can be used. {scene_id}: {reason.rstrip('.')}."
            )
        catalog = self._definition.catalogue
        return NoScenesError(
            f"{self._source}: {redact_url(catalog.url)} has no {domain} scene in {catalog.collection}. "
            "Check `collection`, or extend `dates`, `areas` or `max_cloud`."
        )


def _interleave_scenes(scenes_by_area: list[list[Scene]]) -> list[Scene]:
    """Order the scenes round-robin by area, lowest cloud cover first, so that a limit samples all areas."""
    sorted_lists = (
        sorted(scenes, key=lambda scene: (scene.cloud_cover or 0, scene.name)) for scenes in scenes_by_area
    )
    return list({scene.name: scene for scene in chain(*zip_longest(*sorted_lists)) if scene}.values())


def _accept_candidate(candidate: TileCandidate) -> Outcome:
    return Outcome(key="", tiles=[candidate.create_tile(window) for window in candidate.windows])


def _load_definition(name: str | Path, limit: int | None, options: ReadOptions) -> Definition:
    """Return the definition with `limit` and `options.bands` applied, and with an absolute label path."""
    definition, path = read_definition(name)
    values = definition.model_dump()
    values["bands"] = [_resolve_band_name(label, path) for label in options.bands or definition.bands]
    if limit is not None:
        values["count"] = min(limit, definition.count or limit)
    if definition.land_cover and definition.land_cover.labels:
        values["land_cover"]["labels"] = (path.parent / definition.land_cover.labels).resolve()
    return validate_settings(Definition, values, path)


def _resolve_band_name(label: str, source: Path) -> str:
    if band_name := normalize_band_name(label):
        return band_name
    raise InputError(f"{source}: {label!r} is not a band name. {format_suggestion(label, BAND_NAMES)}")
