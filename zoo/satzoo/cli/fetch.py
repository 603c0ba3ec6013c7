"""`satzoo data fetch`."""

from dataclasses import asdict
from pathlib import Path

import click

from satzoo.cli.options import PATH_TYPE, json_option, offset_option, print_result, scale_option
from satzoo.cli.tile import (
    format_skipped_scenes,
    format_tile_counts,
    limit_option,
    overwrite_dataset_option,
    print_dataset_summary,
    skip_unreadable_option,
)
from satzoo.utils.text import escape_control_characters


@click.command()
@click.argument("name")
@click.option("--out", "output_directory", type=PATH_TYPE, help="Output directory.  [default: datasets/NAME]")
@click.option("--dry-run", is_flag=True, help="Search and print the estimated size, without downloading.")
@limit_option
@skip_unreadable_option
@click.option("--bands", metavar="NAMES", help="Bands to download.  [default: those of the definition]")
@scale_option
@offset_option
@overwrite_dataset_option
@json_option
def fetch(
    name: str,
    output_directory: Path | None,
    dry_run: bool,
    limit: int | None,
    skip_unreadable: bool,
    bands: str | None,
    scale: float | None,
    offset: float | None,
    overwrite: bool,
    as_json: bool,
) -> None:
    """Download a dataset from a STAC catalog.

    NAME is alps, scandinavia, landcover, world, or the path of a YAML definition. Repeating an
    interrupted command resumes the download.

    \b
    satzoo data fetch alps --dry-run
    satzoo data fetch alps --limit 200
    satzoo data fetch pyrenees.yaml --out tiles/pyrenees
    """
    from rich.filesize import decimal

    from satzoo.datasets.registry import get_download_directory
    from satzoo.rasters import ReadOptions
    from satzoo.workflows.fetch import estimate_fetch
    from satzoo.workflows.fetch import fetch as fetch_dataset

    options, directory = ReadOptions(bands, scale, offset), output_directory or get_download_directory(name)
    if dry_run:
        estimate = estimate_fetch(name, limit=limit, options=options)
        lines = [
            f"{directory} needs up to about {decimal(estimate.bytes)}, from {estimate.scenes:,} scene(s):",
            *format_tile_counts(estimate.tiles),
            *format_skipped_scenes(estimate.skipped),
        ]
        text = "\n".join(map(escape_control_characters, lines))
        print_result({"path": directory, **asdict(estimate)}, text, as_json)
        return
    manifest = fetch_dataset(
        name, directory, limit=limit, options=options, skip_unreadable=skip_unreadable, overwrite=overwrite
    )
    print_dataset_summary(manifest, directory, as_json)
