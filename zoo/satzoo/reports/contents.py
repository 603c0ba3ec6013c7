"""The contents of a report, and the formatting of its score tables."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from satzoo.utils.text import escape_control_characters

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Table = dict[str, dict[str, Any]]  # Keyed by column name, then by row name.

# The suffix of an estimate, by the value of its `unseen` key.
UNSEEN_MARKERS = {False: "", True: " *", None: " ?"}


@dataclass
class ImageGrid:
    """A table of images with labeled rows and columns."""

    title: str
    columns: Sequence[str]
    rows: dict[str, list[Any]]  # Each entry is uint8 [H, W, 3], or None for no image.


@dataclass
class Evaluation:
    """Score tables by title, with the notes and figures that accompany them."""

    scores: dict[str, Table] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    image_grids: list[ImageGrid] = field(default_factory=list)
    charts: list["Figure"] = field(default_factory=list)


def format_label(name: str) -> str:
    """Return the key `name` as a single-line label, with spaces for underscores."""
    return escape_control_characters(name.replace("_", " "))


def format_table_rows(table: Table, format_cell: Callable[[str], str] = format_label) -> list[list[str]]:
    """Return a header row, then one row for each row name that occurs in any column."""
    columns_by_length = sorted(table.values(), key=len, reverse=True)
    row_names = dict.fromkeys(name for column in columns_by_length for name in column)
    rows = ([name, *(_format_value(column.get(name)) for column in table.values())] for name in row_names)
    return [[*map(format_cell, row)] for row in (["", *table], *rows)]


def align_columns(rows: Sequence[Sequence[str]], separator: str = "  ") -> list[str]:
    """Return one line per row, with left-aligned columns."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [separator.join(map(str.ljust, row, widths)).rstrip() for row in rows]


def format_score_tables(scores: dict[str, Table]) -> str:
    """Return all tables as aligned plain text."""
    lines = []
    for title, table in scores.items():
        lines.append(format_label(title))
        lines += [f"  {line}" for line in align_columns(format_table_rows(table), "   ")]
    return "\n".join(lines)


def _format_value(value: Any) -> str:
    match value:
        case None:
            return "-"
        case bool():
            return "yes" if value else "no"
        case {"value": estimate, "low": low, "high": high}:
            interval = "" if low is None else f" ({_format_value(low)} to {_format_value(high)})"
            return _format_value(estimate) + interval + UNSEEN_MARKERS[value.get("unseen", False)]
        case list():
            return " ".join(f"{element:.2f}" for element in value)
        case float():
            return f"{value:.3g}"
    return str(value)
