"""The `satzoo translate` command."""

from typing import Any

import click

from satzoo.cli.batch import BatchPrinter, jsonl_option, select_sources
from satzoo.cli.options import (
    PATH_TYPE,
    add_read_options,
    ignore_coverage_option,
    json_option,
    model_argument,
    overwrite_option,
    print_result,
    scheduler_option,
)
from satzoo.utils.text import escape_control_characters


@click.command()
@model_argument
@click.argument("sources", nargs=-1, required=True, metavar="IN...")
@click.argument("output", metavar="OUT")
@click.option(
    "--mask", type=PATH_TYPE, metavar="FILE|DIR", help="Change only this region: raster or GeoJSON."
)
@add_read_options
@ignore_coverage_option
@overwrite_option
@scheduler_option
@json_option
@jsonl_option
def translate(
    model: str, sources: tuple[str, ...], output: str, as_json: bool, as_jsonl: bool, **options: Any
) -> None:
    """Change the season or land cover of a scene of any size.

    MODEL is a bundled model's name, an export directory, or a .tflite file. IN is a scene, a directory, or
    an https:// or s3:// URL. For several scenes, OUT is a directory, and repeating the command skips those
    that are finished.

    \b
      satzoo translate exported/pix2pix_alps summer.tif winter.tif
      satzoo translate summer_to_winter summer/ winter/ --jsonl
    """
    from satzoo.workflows.translate import translate

    printer = BatchPrinter(lambda row: row["output"], as_json, as_jsonl)
    result = translate(
        model, select_sources(sources, as_jsonl), output, on_result=printer.on_result, **options
    )
    if isinstance(result, list):
        printer.finish(result)
    else:
        print_result({"output": result}, escape_control_characters(result), as_json)
