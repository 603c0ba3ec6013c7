"""The `satzoo models` and `satzoo serving-config` commands."""

import json
from pathlib import Path
from typing import Any

import click

from satzoo.cli.options import PATH_TYPE, json_option
from satzoo.utils.text import escape_control_characters


@click.command()
@click.argument("directory", type=PATH_TYPE, required=False, metavar="[DIR]")
@json_option
def models(directory: Path | None, as_json: bool) -> None:
    """List the bundled models, or those in DIR, with the license terms of their training data.

    \b
      satzoo models
      satzoo models exported --json
    """
    from satzoo.workflows.list_models import list_models

    descriptions = list_models(directory)
    click.echo(json.dumps(descriptions, indent=2) if as_json else _format_model_table(descriptions))


@click.command()
@click.argument("directory", type=PATH_TYPE, metavar="DIR")
@click.option(
    "--mounted-at", metavar="PATH", help="The path of DIR on the server, such as a container mount."
)
def serving_config(directory: Path, mounted_at: str | None) -> None:
    """Print TF Serving's models.config for the exports in DIR.

    \b
      satzoo serving-config exported --mounted-at /models > exported/models.config
    """
    from satzoo.deployment import tf_serving

    click.echo(tf_serving.serving_config(directory, mounted_at=mounted_at), nl=False)


def _format_model_table(descriptions: list[dict[str, Any]]) -> str:
    """Format one row per model. License terms are long and often identical, so they become footnotes."""
    from satzoo.reports.contents import align_columns

    terms = list(dict.fromkeys(model["terms"] for model in descriptions))
    rows = [["Name", "Task", "Bands", "Size", "Terms"]] + [
        [
            model["name"],
            model["task"],
            ",".join(model["bands"]) if all(model["bands"]) else f"any {len(model['bands'])}",
            f"{model['bytes'] / 1e6:.1f} MB",
            f"[{terms.index(model['terms']) + 1}]{' RESEARCH ONLY' if model['research_only'] else ''}",
        ]
        for model in descriptions
    ]
    lines = align_columns([list(map(escape_control_characters, row)) for row in rows], separator="  ")
    footnotes = [f"[{number}] {escape_control_characters(text)}" for number, text in enumerate(terms, 1)]
    return "\n".join([*lines, "", *footnotes]).rstrip()
