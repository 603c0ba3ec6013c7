"""Writing candidate tiles on a Dask cluster, ahead of the sequential selection that decides which to keep."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path

from satzoo.batch.cluster import map_on_cluster
from satzoo.datasets.tiling.selection import TileCandidate
from satzoo.datasets.tiling.staging import Outcome, StagingArea
from satzoo.datasets.tiling.writer import TileWriter
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest
from satzoo.utils.paths import create_directory

PIXELS_PER_TASK = 2048 * 2048  # Enough to amortize opening the scene.
MAX_TILES_PER_TASK = 64

WriterFactory = Callable[[], TileWriter]


class TilePrefetcher:
    """Processes `candidates` on the cluster. They must include every candidate that the selection requests.

    Two candidates can have the same tile path, so a tile is renamed to it only when it is requested.
    """

    def __init__(
        self,
        scheduler: str,
        staging: StagingArea,
        create_writer: WriterFactory,
        candidates: Iterable[TileCandidate],
        tile_size: int,
    ) -> None:
        self._staging = staging
        self._outcomes: dict[str, Outcome | None] = {}
        self._directory = staging.cache_directory / "tiles"
        chunk_size = min(max(1, PIXELS_PER_TASK // tile_size**2), MAX_TILES_PER_TASK)
        pending = (candidate for candidate in candidates if not staging.get_outcome(candidate.key))
        self._finished_chunks = map_on_cluster(
            scheduler,
            partial(_create_chunk_writer, create_writer, self._directory),
            iter(lambda: list(islice(pending, chunk_size)), []),
            [staging.directory],
        )

    def take_outcome(self, candidate: TileCandidate) -> Outcome | None:
        """Wait for `candidate`, and move its tiles into the dataset. Return None if the worker failed."""
        while candidate.key not in self._outcomes:
            chunk, outcomes = next(self._finished_chunks)
            self._outcomes |= {item.key: outcome for item, outcome in zip(chunk, outcomes, strict=True)}
        outcome = self._outcomes.pop(candidate.key)
        for name in outcome.list_files() if outcome else ():
            create_directory((self._staging.directory / name).parent)
            _get_temporary_path(self._directory, candidate, name).replace(self._staging.directory / name)
        return outcome

    def close(self) -> None:
        """Wait for the tasks that are still running, and disconnect."""
        self._finished_chunks.close()


def _get_temporary_path(directory: Path, candidate: TileCandidate, tile_path: str) -> Path:
    return directory / f"{compute_digest(candidate.key, tile_path)}.tif"


def _create_chunk_writer(
    create_writer: WriterFactory, directory: Path
) -> Callable[[list[TileCandidate]], list[Outcome | None]]:
    def write_chunk(chunk: list[TileCandidate]) -> list[Outcome | None]:
        """The client repeats a failed candidate, so that its error is that of a local run."""
        outcomes: list[Outcome | None] = [None] * len(chunk)
        with create_writer() as writer, suppress(InputError):
            for index, candidate in enumerate(chunk):
                locate_tile = partial(_get_temporary_path, directory, candidate)
                outcomes[index] = writer.process_candidate(candidate, locate_tile)
        return outcomes

    return write_chunk
