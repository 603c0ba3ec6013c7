"""Options and output functions that several commands share."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

import click

from satzoo.utils.text import escape_control_characters

Command = TypeVar("Command", bound=Callable[..., Any])

PATH_TYPE = click.Path(path_type=Path)

model_argument = click.argument("model")  # A string, because Path would normalize `./name` to `name`.
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
overwrite_option = click.option("--overwrite", is_flag=True, help="Replace an existing output.")
scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on a Dask cluster, such as tcp://10.0.0.5:8786."
)
ignore_coverage_option = click.option(
    "--ignore-coverage",
    is_flag=True,
    help="Accept a bit depth or pixel size that the model's card does not cover.",
)
bands_option = click.option(
    "--bands", metavar="NAMES", help="Band names in file order, such as blue,green,red,nir."
)
scale_option = click.option("--scale", type=float, help="Reflectance per digital number, such as 0.0001.")
offset_option = click.option(
    "--offset", type=float, help="Added after scaling: -0.1 for raw Sentinel-2 from baseline 04.00."
)
outliner_option = click.option(
    "--outliner",
    default="auto",
    metavar="MODEL|none",
    help="Model that refines the probability map in candidate regions.  "
    "[default: the one bundled with the detector]",
)


def add_read_options(command: Command) -> Command:
    """Add `--bands`, `--scale` and `--offset`, which supply or override the metadata of an input."""
    return bands_option(scale_option(offset_option(command)))


def print_result(result: Mapping[str, Any], text: str, as_json: bool) -> None:
    """Print `result` as JSON, or `text` with every control character except newline escaped.

    The caller must escape the file names in `text`, because they can contain newlines.
    """
    if as_json:
        click.echo(json.dumps(result, indent=2, default=str))
    else:
        click.echo("\n".join(map(escape_control_characters, text.split("\n"))))


def format_evaluation_result(result: Mapping[str, Any]) -> str:
    """Return the `scores` of `result` as text tables, followed by one line for each of its `notes`."""
    from satzoo.reports.contents import format_score_tables

    notes = map(escape_control_characters, result["notes"])
    return "\n".join(filter(None, [format_score_tables(result["scores"]), *notes]))
