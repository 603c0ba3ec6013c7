"""`satzoo data`: commands that inspect imagery and build datasets."""

import click

from satzoo.cli.fetch import fetch
from satzoo.cli.info import info
from satzoo.cli.tile import tile
from satzoo.utils.text import escape_control_characters


@click.group()
def data() -> None:
    """Inspect imagery, divide it into tiles, or fetch a dataset."""


data.add_command(info)
data.add_command(fetch)
data.add_command(tile)


@data.command()
@click.argument("output_directory", default="samples", metavar="[DIR]")
def samples(output_directory: str) -> None:
    """Copy the bundled sample imagery into DIR, by default ./samples."""
    from satzoo.utils.resources import copy_samples

    click.echo(escape_control_characters(copy_samples(output_directory)))
