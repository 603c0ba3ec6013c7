"""The `satzoo forge` command."""

from pathlib import Path
from typing import Any

import click

from satzoo.cli.options import (
    PATH_TYPE,
    add_read_options,
    format_evaluation_result,
    ignore_coverage_option,
    json_option,
    overwrite_option,
    print_result,
    scheduler_option,
)
from satzoo.utils.text import escape_control_characters

MAX_SKIPPED_LINE_COUNT = 5


@click.command()
@click.argument("config")
@click.argument("out", type=PATH_TYPE)
@click.option("--data", metavar="DIR|NAME", help="Pristine scenes. Replaces `source` in CONFIG.")
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a key of CONFIG.")
@click.option(
    "--workers", type=click.IntRange(1, 64), metavar="N", help="Thread count. [default: core count, up to 8]"
)
@add_read_options
@ignore_coverage_option
@overwrite_option
@scheduler_option
@json_option
def forge(config: str, out: Path, as_json: bool, **options: Any) -> None:
    """Generate a labeled dataset of forged and pristine images.

    CONFIG is a YAML file or the name of a bundled configuration. Repeating the command resumes an
    interrupted job.

    \b
      satzoo forge forge_sentinel2 datasets/forged --data scenes
      satzoo forge forge_removal datasets/removed --data vhr10 --set "rescale=[0.6, 0.9]"
    """
    from satzoo.workflows.forge import forge

    result = forge(config, out, **options)
    skipped_lines = [
        escape_control_characters(f"Skipped {name}: {reason}") for name, reason in result["skipped"].items()
    ]
    if (omitted_count := len(skipped_lines) - MAX_SKIPPED_LINE_COUNT) > 0:
        skipped_lines[MAX_SKIPPED_LINE_COUNT:] = [
            f"The manifest lists {omitted_count:,} more skipped scenes."
        ]
    dataset_line = escape_control_characters(f"Dataset: {out}")
    print_result(result, "\n".join([format_evaluation_result(result), *skipped_lines, dataset_line]), as_json)
