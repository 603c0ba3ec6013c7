"""Enumeration of candidate tiles, with every check that needs no pixel values."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from itertools import product
from statistics import median
from typing import NamedTuple

from satzoo.datasets.manifest import Tile
from satzoo.datasets.splits.spatial_hash import DEFAULT_CELL_SIZE_KM, assign_split
from satzoo.datasets.tiling.config import BoundingBox, Tiling
from satzoo.datasets.tiling.pairing import AlignedWindows, SceneWindow
from satzoo.datasets.tiling.staging import Outcome
from satzoo.rasters import tile_windows
from satzoo.rasters.geolocation import CENTER, compute_lon_lat, compute_pixel_height_km
from satzoo.utils.errors import InputError
from satzoo.utils.progress import show_progress

# Larger grid cells drop fewer tiles at split boundaries. Smaller ones match the split weights more closely.
DEFAULT_CELL_SIZE_TILES = 6

# Keys of `Manifest.dropped`. They are part of the stored format.
SCENE_EDGE = "edge"
OUTSIDE_SEARCH_AREAS = "outside the areas"
SPLIT_BOUNDARY = "on the border of two splits"
NODATA = "nodata"
OTHER_LAND_COVER = "other land cover"
UNREADABLE = "unreadable"

SearchAreas = Mapping[str, Sequence[BoundingBox]]  # By domain.


class TileCandidate(NamedTuple):
    """The windows of one tile, or of one pair of tiles, and their split."""

    windows: AlignedWindows
    split: str

    @property
    def key(self) -> str:
        """The key of the candidate's outcome in the staging journal."""
        window_keys = (f"{scene}@{scene.revision}{window.flatten()}" for scene, window in self.windows)
        return " ".join([self.split, *window_keys])

    def create_tile(
        self, scene_window: SceneWindow, domain: str | None = None, class_fraction: float | None = None
    ) -> Tile:
        """Return the manifest entry of one of `windows`. The first window determines every file name."""
        first_scene, first_window = self.windows[0]
        file_name = f"{first_scene.name}_r{first_window.row_off:05}_c{first_window.col_off:05}.tif"
        return Tile(
            path=f"{self.split}/{domain or scene_window.scene.domain}/{file_name}",
            scene=str(scene_window.scene),
            column=scene_window.window.col_off,
            row=scene_window.window.row_off,
            cover_share=class_fraction,
        )


class _TilePosition(NamedTuple):
    """The top-left pixel of a tile, in a coordinate frame within which tiles must not overlap."""

    frame: Hashable
    column: int
    row: int


class TileSelector:
    """Selects the tiles of a dataset. The result depends only on `regions` and the candidates' outcomes.

    With `search_areas`, as in `fetch`, each location inside them is used once, from the first scene that
    yields a valid tile. Without, every scene is tiled, which keeps all dates of a location.
    """

    def __init__(
        self, regions: list[AlignedWindows], tiling: Tiling, search_areas: SearchAreas | None = None
    ) -> None:
        self._regions, self._tiling, self._search_areas = regions, tiling, search_areas
        self.cell_size_km = _select_cell_size_km(regions, tiling)
        self.tiles: list[Tile] = []
        self._tile_counts: Counter[str] = Counter()
        self._drop_reasons: dict[_TilePosition, str] = {}
        self._occupancy = _TileOccupancyIndex(tiling.size)
        self._rejected_windows: set[_TilePosition] = set()

    @property
    def drop_counts(self) -> dict[str, int]:
        """The number of dropped tiles, by reason."""
        return dict(Counter(self._drop_reasons.values()))

    def select_tiles(self, process_candidate: Callable[[TileCandidate], Outcome], label: str) -> None:
        """Fill `tiles`. `process_candidate` checks the pixels of a candidate, and keeps or drops it."""
        size, max_count = self._tiling.size, self._tiling.count
        total = sum((window.height // size) * (window.width // size) for (_, window), *_ in self._regions)
        if max_count:
            domains = {domain for region in self._regions for domain in self._get_output_domains(region)}
            total = min(total, max_count * len(domains))
        with show_progress(label, total) as advance_progress:
            for windows, is_full_size in self._iter_tiles():
                if is_full_size:
                    is_selected = self._select_tile(windows, process_candidate)
                    advance_progress(1 if is_selected or not max_count else 0, str(windows[0].scene))
                else:
                    self._drop_reasons[self._get_position(windows[0])] = SCENE_EDGE

    def iter_possible_candidates(self) -> Iterator[TileCandidate]:
        """Yield, in order, the candidates that `select_tiles` can still request at the time of each step."""
        for windows, is_full_size in self._iter_tiles():
            if is_full_size and self._is_available(windows) and (split := self._assign_split(windows[0])):
                yield TileCandidate(windows, split)

    def _iter_tiles(self) -> Iterator[tuple[AlignedWindows, bool]]:
        """Yield the windows of each tile, and whether they have the full size."""
        size = self._tiling.size
        for region in self._regions:
            for window in tile_windows(region[0].window.height, region[0].window.width, size):
                if all(map(self._has_max_count, self._get_output_domains(region))):
                    break
                windows = tuple(scene_window.crop(window) for scene_window in region)
                yield windows, window.height == window.width == size

    def _is_available(self, windows: AlignedWindows) -> bool:
        is_occupied = self._occupancy.has_overlap(self._get_position(windows[0]))
        return not is_occupied and self._rejected_windows.isdisjoint(map(_get_scene_position, windows))

    def _assign_split(self, scene_window: SceneWindow) -> str | None:
        weights, seed = self._tiling.splits.model_dump(), self._tiling.seed
        return assign_split(scene_window.grid, scene_window.scene.name, weights, seed, self.cell_size_km)

    def _select_tile(
        self, windows: AlignedWindows, process_candidate: Callable[[TileCandidate], Outcome]
    ) -> bool:
        first, position = windows[0], self._get_position(windows[0])
        if not self._is_available(windows):
            return False
        is_inside = self._is_in_search_areas(first)
        split = is_inside and self._assign_split(first)
        if not split:
            self._drop_reasons[position] = SPLIT_BOUNDARY if is_inside else OUTSIDE_SEARCH_AREAS
            self._occupancy.add_tile(position)
            return False
        outcome = process_candidate(TileCandidate(windows, split))
        if outcome.dropped:
            self._drop_reasons[position] = outcome.dropped
            self._rejected_windows.update(
                _get_scene_position(window) for window in windows if str(window.scene) == outcome.culprit
            )
            return False
        if any(self._has_max_count(tile.domain) for tile in outcome.tiles):
            return False
        self._drop_reasons.pop(position, None)
        self._occupancy.add_tile(position)
        self._tile_counts.update(tile.domain for tile in outcome.tiles)
        self.tiles += outcome.tiles
        return True

    def _get_position(self, scene_window: SceneWindow) -> _TilePosition:
        """Return the position in the scene or, with search areas, relative to the origin of its CRS."""
        if self._search_areas is None:
            return _get_scene_position(scene_window)
        scene, window = scene_window
        transform = scene.grid.transform
        inverse = ~transform  # Its translation is the origin of the CRS in pixel coordinates.
        frame = scene.domain, scene.grid.crs, transform.a, transform.e
        return _TilePosition(frame, window.col_off - round(inverse.c), window.row_off - round(inverse.f))

    def _is_in_search_areas(self, scene_window: SceneWindow) -> bool:
        if self._search_areas is None:
            return True
        return any(
            (longitude - west) % 360 <= east - west and south <= latitude <= north
            for longitude, latitude in compute_lon_lat(scene_window.grid, CENTER)
            for west, south, east, north in self._search_areas[scene_window.scene.domain]
        )

    def _get_output_domains(self, windows: AlignedWindows) -> Sequence[str]:
        return self._tiling.get_output_domains(windows[0].scene.domain)

    def _has_max_count(self, domain: str) -> bool:
        return self._tile_counts[domain] == self._tiling.count


class _TileOccupancyIndex:
    """A spatial index of disjoint tiles of one size. A bucket of that size contains at most one corner."""

    def __init__(self, tile_size: int) -> None:
        self._tile_size = tile_size
        self._position_by_bucket: dict[tuple[Hashable, int, int], _TilePosition] = {}

    def add_tile(self, position: _TilePosition) -> None:
        frame, column, row = position
        self._position_by_bucket[frame, column // self._tile_size, row // self._tile_size] = position

    def has_overlap(self, position: _TilePosition) -> bool:
        (frame, column, row), size = position, self._tile_size
        buckets = ((frame, column // size + dx, row // size + dy) for dx, dy in product((0, -1, 1), repeat=2))
        neighbors = filter(None, map(self._position_by_bucket.get, buckets))
        return any(abs(column - other.column) < size and abs(row - other.row) < size for other in neighbors)


def _get_scene_position(scene_window: SceneWindow) -> _TilePosition:
    scene, window = scene_window
    return _TilePosition(scene, window.col_off, window.row_off)


def _select_cell_size_km(regions: list[AlignedWindows], tiling: Tiling) -> float:
    grids = {region[0].scene.grid for region in regions}
    pixel_sizes_km = [size for grid in grids if (size := compute_pixel_height_km(grid))]
    if not pixel_sizes_km:
        return tiling.area_km or DEFAULT_CELL_SIZE_KM
    tile_size_km = median(pixel_sizes_km) * tiling.size
    if tiling.area_km and tiling.area_km < tile_size_km:
        raise InputError(
            f"--area-km {tiling.area_km:g} is less than the tile size of {tile_size_km:.3g} km. Increase it."
        )
    # Rounded to one significant digit, so that an additional scene does not move the split boundaries.
    return tiling.area_km or float(f"{DEFAULT_CELL_SIZE_TILES * tile_size_km:.1g}")
