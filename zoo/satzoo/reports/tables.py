"""Score tables as CSV, Markdown or LaTeX files. Names and notes are escaped, so that they stay text."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from satzoo.reports.contents import Evaluation, Table, format_table_rows
from satzoo.utils.errors import InputError
from satzoo.utils.paths import validate_output_path, write_text
from satzoo.utils.text import escape_control_characters

CSV_HEADER = ("table", "column", "row", "value", "low", "high", "unseen")
FORMULA_PREFIXES = ("=", "+", "-", "@")

# An underscore between letters or digits, and the punctuation of numbers, have no meaning in Markdown.
_MARKDOWN_SPECIAL_CHARACTER = re.compile(r"[\\`*\[\]<>|~&#$!@:]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_LATEX_REPLACEMENTS = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {character: f"{{{character}}}" for character in "[]*`'"}  # They would form arguments or ligatures.
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
    }
)


def validate_table_path(path: Path, overwrite: bool) -> None:
    """Raise InputError if `write_score_tables` would reject `path`."""
    if path.suffix.lower() not in _FORMATTER_BY_SUFFIX:
        raise InputError(f"--table {path}: the suffix must be one of {', '.join(_FORMATTER_BY_SUFFIX)}.")
    validate_output_path(path, overwrite)


def write_score_tables(path: Path, evaluation: Evaluation, overwrite: bool) -> None:
    """Write all tables of `evaluation` in the format that the suffix of `path` selects."""
    validate_table_path(path, overwrite)
    write_text(path, _FORMATTER_BY_SUFFIX[path.suffix.lower()](evaluation), overwrite=overwrite)


def escape_spreadsheet_text(text: str) -> str:
    """Return `text` on one line, after an apostrophe if a spreadsheet would evaluate it as a formula."""
    text = escape_control_characters(text)
    return f"'{text}" if text.lstrip().startswith(FORMULA_PREFIXES) else text


def _format_csv(evaluation: Evaluation) -> str:
    """Write one record per score, at full precision."""
    buffer = io.StringIO()
    # Quoting all text also protects a spreadsheet that splits records at semicolons.
    writer = csv.writer(buffer, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(CSV_HEADER)
    for title, table in evaluation.scores.items():
        for column_name, column in table.items():
            for row_name, score in column.items():
                for cells in _expand_score(row_name, score):
                    record = title, column_name, *cells
                    writer.writerow(
                        escape_spreadsheet_text(cell) if isinstance(cell, str) else cell for cell in record
                    )
    return buffer.getvalue()


def _expand_score(name: str, score: Any) -> Iterator[tuple[Any, ...]]:
    """Yield the last five fields of each CSV record of `score`. A list has one record per element."""
    if isinstance(score, list):
        for number, element in enumerate(score, 1):
            yield from _expand_score(f"{name}_{number}", element)
    else:
        fields = score if isinstance(score, dict) else {"value": score}
        yield name, *map(fields.get, CSV_HEADER[3:])


def _format_markdown(evaluation: Evaluation) -> str:
    def format_table(title: str, table: Table) -> str:
        header, *rows = format_table_rows(table, _escape_markdown)
        lines = (f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *rows))
        return "\n".join([f"## {_escape_markdown(title)}", "", *lines])

    notes = (f"Note: {_escape_markdown(note)}" for note in evaluation.notes)
    return "\n\n".join([*(format_table(*item) for item in evaluation.scores.items()), *notes]) + "\n"


def _format_latex(evaluation: Evaluation) -> str:
    """Write a fragment that needs no package."""

    def format_table(title: str, table: Table) -> str:
        header, *rows = (" & ".join(row) + r" \\" for row in format_table_rows(table, _escape_latex))
        return "\n".join([
            r"\begin{table}[ht]",
            r"\centering",
            rf"\caption{{{_escape_latex(title)}}}",
            rf"\begin{{tabular}}{{l{'r' * len(table)}}}",
            *(r"\hline", header, r"\hline", *rows, r"\hline"),
            r"\end{tabular}",
            r"\end{table}",
        ])  # fmt: skip

    notes = map(_escape_latex, evaluation.notes)
    return "\n\n".join([*(format_table(*item) for item in evaluation.scores.items()), *notes]) + "\n"


def _escape_markdown(text: str) -> str:
    return _MARKDOWN_SPECIAL_CHARACTER.sub(r"\\\g<0>", escape_control_characters(text))


def _escape_latex(text: str) -> str:
    return re.sub("-(?=-)", "-{}", escape_control_characters(text).translate(_LATEX_REPLACEMENTS))


_FORMATTER_BY_SUFFIX = {
    ".csv": _format_csv,
    ".md": _format_markdown,
    ".markdown": _format_markdown,
    ".tex": _format_latex,
}
