"""Progress bars on stderr."""

import sys
import time
from collections.abc import Generator, Iterable, Iterator, Sized
from contextlib import contextmanager
from typing import Protocol, TypeVar

from rich import progress
from rich.console import Console

from satzoo.utils.text import sanitize_message

LOG_INTERVAL_SECONDS = 20

T = TypeVar("T")


class ProgressCallback(Protocol):
    """Advances a progress bar by `steps`, and replaces its status text if `note` is given."""

    def __call__(self, steps: int = 1, note: str | None = None) -> None: ...


@contextmanager
def show_progress(label: str, total: int | None, completed: int = 0) -> Iterator[ProgressCallback]:
    """Show a progress bar. If stderr is not a terminal, print one line per LOG_INTERVAL_SECONDS instead."""
    console = Console(file=sys.stderr, width=None if sys.stderr.isatty() else 160)
    progress_bar = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(bar_width=20),
        progress.MofNCompleteColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        disable=not console.is_terminal,
        refresh_per_second=4,
        redirect_stdout=sys.stdout.isatty(),  # Otherwise piped results would go to stderr.
    )
    task_id = progress_bar.add_task(sanitize_message(label), total=total, completed=completed, note="")
    last_log_time = time.monotonic()

    def advance_progress(steps: int = 1, note: str | None = None) -> None:
        nonlocal last_log_time
        progress_bar.advance(task_id, steps)
        if note is not None:
            progress_bar.update(task_id, note=sanitize_message(note))
        if progress_bar.disable and time.monotonic() - last_log_time >= LOG_INTERVAL_SECONDS:
            last_log_time = time.monotonic()
            console.print(progress_bar.get_renderable())

    with progress_bar:
        yield advance_progress


def track_progress(label: str, items: Iterable[T], total: int | None = None) -> Generator[T, None, None]:
    """Yield `items` while showing a progress bar. `total` is their count, if they have no length."""
    with show_progress(label, len(items) if isinstance(items, Sized) else total) as advance_progress:
        for item in items:
            yield item
            advance_progress()
