"""Logging the history of a run for TensorBoard, on any backend."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from satzoo.utils.paths import create_directory

HistoryRow = Mapping[str, float]


@contextmanager
def open_tensorboard_log(
    directory: Path, history: Sequence[HistoryRow]
) -> Iterator[Callable[[HistoryRow], None]]:
    """Yield a function that logs one row of a run's history, after logging the existing rows `history`.

    As with Keras's callback, the losses are in the subdirectories `train` and `validation`. TensorBoard
    discards the events of earlier calls, which a restarted or resumed run has superseded.
    """
    # TensorBoard is slow to import.
    from tensorboard.compat.proto.event_pb2 import Event, SessionLog
    from tensorboard.compat.proto.summary_pb2 import Summary
    from tensorboard.summary.writer.event_file_writer import EventFileWriter

    with ExitStack() as stack:
        writers = {}
        for split in ("train", "validation"):
            create_directory(directory / split)
            writers[split] = stack.enter_context(
                closing(EventFileWriter(str((directory / split).absolute())))
            )
            writers[split].add_event(Event(step=0, session_log=SessionLog(status=SessionLog.START)))

        def log_row(row: HistoryRow) -> None:
            for name in row.keys() - {"step", "seconds"}:
                summary = Summary(
                    value=[Summary.Value(tag=name.removeprefix("val_"), simple_value=row[name])]
                )
                writer = writers["validation" if name.startswith("val_") else "train"]
                writer.add_event(Event(wall_time=time.time(), step=int(row["step"]), summary=summary))
            for writer in writers.values():
                writer.flush()

        for row in history:
            log_row(row)
        yield log_row
