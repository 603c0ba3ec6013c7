"""Pixel checks of candidate tiles, and writing of the tiles that pass them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Self

from satzoo.datasets.manifest import Tile
from satzoo.datasets.tiling.config import Tiling
from satzoo.datasets.tiling.land_cover import LandCoverClassifier
from satzoo.datasets.tiling.pairing import SceneWindow
from satzoo.datasets.tiling.scenes import Scene
from satzoo.datasets.tiling.selection import NODATA, OTHER_LAND_COVER, UNREADABLE, TileCandidate
from satzoo.datasets.tiling.staging import Outcome
from satzoo.rasters import Raster, write_copy
from satzoo.rasters.gdal import create_gdal_env
from satzoo.utils.cpu import count_usable_cores
from satzoo.utils.errors import InputError, RateLimitError
from satzoo.utils.paths import strip_directories


class _TileRejectedError(Exception):
    """The pixels of `scene` disqualify a candidate. `reason` is a key of `Manifest.dropped`."""

    def __init__(self, reason: str, scene: Scene) -> None:
        super().__init__(reason)
        self.reason, self.scene = reason, scene


class TileWriter:
    """Checks and writes tiles. It keeps one scene per domain open."""

    def __init__(
        self,
        tiling: Tiling,
        bands: Sequence[str | None],
        classifier: LandCoverClassifier | None,
        skip_unreadable: bool,
    ) -> None:
        self._tiling, self._bands = tiling, bands
        self._classifier, self._skip_unreadable = classifier, skip_unreadable
        self._open_scenes: dict[str, tuple[Scene, Raster]] = {}  # By domain.
        self.read_errors: dict[str, str] = {}  # By scene ID.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for _scene, raster in self._open_scenes.values():
            raster.close()

    def process_candidate(self, candidate: TileCandidate, locate_tile: Callable[[str], Path]) -> Outcome:
        """Write the tiles of `candidate` if all of its windows pass the checks, and return the outcome.

        `locate_tile` takes a tile's path in the dataset, and returns the file to write.
        """
        try:
            return Outcome(key=candidate.key, tiles=self._write_tiles(candidate, locate_tile))
        except _TileRejectedError as rejection:
            return Outcome(key=candidate.key, dropped=rejection.reason, culprit=str(rejection.scene))

    def _write_tiles(self, candidate: TileCandidate, locate_tile: Callable[[str], Path]) -> list[Tile]:
        tiles = [self._validate_window(candidate, scene_window) for scene_window in candidate.windows]
        for (scene, window), tile in zip(candidate.windows, tiles, strict=True):
            raster = self._open_raster(scene)
            # Threads speed up compression. A multithreaded read would bypass the block cache.
            with create_gdal_env(GDAL_NUM_THREADS=str(count_usable_cores())):
                write_copy(raster, window, raster.find_bands(self._bands), locate_tile(tile.path))
        return tiles

    def _validate_window(self, candidate: TileCandidate, scene_window: SceneWindow) -> Tile:
        """Return the manifest entry of `scene_window`, or raise _TileRejectedError."""
        scene, window = scene_window
        if str(scene) in self.read_errors:
            raise _TileRejectedError(UNREADABLE, scene)
        with self._handle_read_errors(scene):
            raster = self._open_raster(scene)
            pixels = raster.read(window, raster.find_bands(self._bands))
        pixel_count = pixels.valid.size
        nodata_count = pixel_count - int(pixels.valid.sum())
        if nodata_count == pixel_count or 100 * nodata_count > self._tiling.max_nodata * pixel_count:
            raise _TileRejectedError(NODATA, scene)
        if not (self._classifier and self._tiling.land_cover):
            return candidate.create_tile(scene_window)
        fractions = self._classifier.compute_class_fractions(pixels)
        for class_name in self._tiling.get_output_domains(scene.domain):
            if fractions[class_name] >= self._tiling.land_cover.min_share:
                return candidate.create_tile(scene_window, class_name, round(fractions[class_name], 4))
        raise _TileRejectedError(OTHER_LAND_COVER, scene)

    @contextmanager
    def _handle_read_errors(self, scene: Scene) -> Iterator[None]:
        try:
            yield
        except RateLimitError:
            raise
        except InputError as error:
            if not self._skip_unreadable:
                raise InputError(
                    f"{error} Repeat the command to resume, or pass --skip-unreadable to skip {scene}."
                ) from None
            self.read_errors[str(scene)] = strip_directories(str(error), scene.source)
            raise _TileRejectedError(UNREADABLE, scene) from None

    def _open_raster(self, scene: Scene) -> Raster:
        if scene.domain in self._open_scenes and self._open_scenes[scene.domain][0] is not scene:
            self._open_scenes.pop(scene.domain)[1].close()
        if scene.domain not in self._open_scenes:
            self._open_scenes[scene.domain] = scene, scene.open_raster()
        return self._open_scenes[scene.domain][1]
