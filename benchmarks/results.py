"""Result rows, which are printed and saved as soon as they are measured."""

import json
from pathlib import Path
from typing import NamedTuple

import click


class Row(NamedTuple):
    """One line of the results table."""

    workload: str
    satzoo: str
    baseline: str = ""
    ratio: str = ""
    target: str = ""
    met: bool | None = None

    def format_columns(self) -> list[str]:
        """Return the text of every column."""
        return [*self[:-1], {True: "yes", False: "no", None: ""}[self.met]]


def create_speedup_row(
    workload: str, duration: float, baseline: float, baseline_name: str, min_ratio: float | None, unit: str
) -> Row:
    """Compare satzoo's `duration` with the `baseline` duration."""
    ratio = baseline / duration
    row = Row(
        workload, f"{duration:.3g} {unit}", f"{baseline_name}: {baseline:.3g} {unit}", f"{ratio:.2f}x as fast"
    )
    return row._replace(target=f"at least {min_ratio:g}x", met=ratio >= min_ratio) if min_ratio else row


def create_limit_row(workload: str, value: float, max_value: float, unit: str) -> Row:
    """Compare `value` with its upper limit."""
    return Row(
        workload, f"{value:.4g} {unit}", target=f"at most {max_value:g} {unit}", met=value <= max_value
    )


class ResultWriter:
    """Writes results.json and results.md. A benchmark that runs again replaces only its own rows."""

    def __init__(self, output_directory: Path) -> None:
        output_directory.mkdir(parents=True, exist_ok=True)
        self._json_path = output_directory / "results.json"
        self._markdown_path = output_directory / "results.md"
        self._saved_rows = json.loads(self._json_path.read_text()) if self._json_path.exists() else {}
        self._new_rows: dict[str, list[dict]] = {}

    def add_row(self, benchmark_name: str, row: Row) -> None:
        """Print `row` and rewrite both files."""
        if benchmark_name not in self._new_rows:
            click.echo(_format_heading(benchmark_name))
        click.echo(_format_line(row.format_columns()))
        self._new_rows.setdefault(benchmark_name, []).append(row._asdict())
        rows_by_benchmark = self._saved_rows | self._new_rows
        tables = (
            "\n".join(
                [
                    _format_heading(name),
                    *(_format_line(Row(*fields.values()).format_columns()) for fields in rows),
                ]
            )
            for name, rows in rows_by_benchmark.items()
        )
        self._json_path.write_text(json.dumps(rows_by_benchmark, indent=2) + "\n")
        self._markdown_path.write_text("\n".join(tables).lstrip() + "\n")


def _format_heading(benchmark_name: str) -> str:
    columns = ["Workload", "satzoo", "Baseline", "Ratio", "Target", "Met"]
    return f"\n## {benchmark_name}\n\n{_format_line(columns)}\n{'|---' * len(columns)}|"


def _format_line(columns: list[str]) -> str:
    return f"| {' | '.join(columns)} |"
