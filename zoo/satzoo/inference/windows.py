"""Windowed prediction with a convolutional model. The result equals one prediction on the whole scene."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from typing import TypeVar

import numpy as np
from rasterio.windows import Window

from satzoo.artifacts.predictors import Predictor, replicate_predictor
from satzoo.rasters import Grid, Pixels, fill_nodata, tile_windows

# Smaller windows spend more time on their halo. Larger ones need more memory: about 1 kB per pixel in TFLite.
DEFAULT_WINDOW_SIZE = 512
MAX_SERIAL_PIXELS = 2 * DEFAULT_WINDOW_SIZE**2  # Larger scenes run on several predictor replicas.

WindowReader = Callable[[Window], Pixels]
Result = TypeVar("Result")


def list_scene_windows(grid: Grid, predictor: Predictor, size: int = DEFAULT_WINDOW_SIZE) -> list[Window]:
    """Tile `grid` with windows aligned to the model's stride. `size` is increased for a large halo."""
    card = predictor.card
    window_size = math.lcm(size, card.stride) * max(1, 2 * card.halo // size)
    return list(tile_windows(grid.height, grid.width, window_size))


def predict_windows(
    predictor: Predictor, read: WindowReader, grid: Grid, windows: Iterable[Window]
) -> Generator[tuple[Window, np.ndarray | None], None, None]:
    """Yield each window with its generated reflectance, or with None if it contains only nodata."""
    halo = predictor.card.halo

    def predict_window(
        window: Window, image: np.ndarray | None, replica: Predictor
    ) -> tuple[Window, np.ndarray | None]:
        slices = get_relative_slices(window, expand_window(window, halo, grid))
        return window, None if image is None else replica(image=image[None])["generated"][0][slices]

    return map_with_prefetch(
        (partial(predict_window, window, _read_with_halo(read, grid, window, halo)) for window in windows),
        replicate_predictor(predictor) if grid.height * grid.width > MAX_SERIAL_PIXELS else [predictor],
    )


def map_with_prefetch(
    tasks: Iterable[Callable[[Predictor], Result]], replicas: Sequence[Predictor]
) -> Generator[Result, None, None]:
    """Yield the results of `tasks` in order. Each replica runs in its own thread during the caller's I/O."""
    with ExitStack() as stack:
        workers = [(stack.enter_context(ThreadPoolExecutor(1)), replica) for replica in replicas]
        pending: deque[Future[Result]] = deque()
        for task, (executor, replica) in zip(tasks, cycle(workers)):
            pending.append(executor.submit(task, replica))
            if len(pending) > len(workers):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def _read_with_halo(read: WindowReader, grid: Grid, window: Window, halo: int) -> np.ndarray | None:
    context = expand_window(window, halo, grid)
    pixels = read(context)
    if not pixels.valid[get_relative_slices(window, context)].any():
        return None
    return fill_context_nodata(pixels, read, grid, context, halo)


def fill_context_nodata(
    pixels: Pixels, read: WindowReader, grid: Grid, context: Window, halo: int
) -> np.ndarray:
    """Return `pixels`, the content of `context`, with nodata filled as it would be in the whole scene."""
    if pixels.valid.all():
        return pixels.reflectance
    # The valid pixel nearest to a nodata pixel in the halo can be up to halo * sqrt(2) outside `context`.
    expanded = expand_window(context, math.ceil(halo * math.sqrt(2)), grid)
    return np.ascontiguousarray(fill_nodata(read(expanded))[get_relative_slices(context, expanded)])


def predict_image(predictor: Predictor, pixels: Pixels) -> np.ndarray:
    """Return the generated reflectance for an image that fits in memory, in one model call."""
    return predictor(image=np.ascontiguousarray(fill_nodata(pixels))[None])["generated"][0]


def expand_window(window: Window, margin: int, grid: Grid) -> Window:
    """Return `window` extended by `margin` pixels in each direction and clipped to `grid`."""
    expanded = Window(
        window.col_off - margin,
        window.row_off - margin,
        window.width + 2 * margin,
        window.height + 2 * margin,
    )
    return expanded.intersection(grid.full_window)


def expand_slices(slices: tuple[slice, ...], margin: int) -> tuple[slice, ...]:
    """Return `slices` extended by `margin` at both ends. Starts are clipped to 0."""
    return tuple(slice(max(0, extent.start - margin), extent.stop + margin) for extent in slices)


def get_relative_slices(window: Window, outer: Window) -> tuple[slice, slice]:
    """Return the row and column slices that select `window` from an array that covers `outer`."""
    return Window(
        window.col_off - outer.col_off, window.row_off - outer.row_off, window.width, window.height
    ).toslices()
