"""The `satzoo splice` command."""

from pathlib import Path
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
@click.option("--mask", type=PATH_TYPE, metavar="FILE|DIR", help="The region to replace: raster or GeoJSON.")
@click.option("--regions", type=int, metavar="N", help="Without --mask: the region count. [default: 3]")
@click.option("--area", type=int, metavar="PIXELS", help="Without --mask: the approximate area per region.")
@click.option("--mask-out", metavar="FILE|DIR", help="Write the ground-truth mask: 255 where replaced.")
@click.option("--seed", type=int, default=0, show_default=True, help="Random seed for regions and content.")
@add_read_options
@ignore_coverage_option
@overwrite_option
@scheduler_option
@json_option
@jsonl_option
def splice(
    model: str, sources: tuple[str, ...], output: str, as_json: bool, as_jsonl: bool, **options: Any
) -> None:
    """Replace regions of a scene with generated content that fits their context.

    IN is a scene, a directory, or an https:// or s3:// URL. For several scenes, OUT is a directory, and
    repeating the command skips those that are finished.

    \b
      satzoo splice exported/igpt_splice scene.tif forged.tif --mask-out truth.tif --seed 7
      satzoo splice exported/vit_splice scene.tif forged.tif --mask airfield.geojson
      satzoo splice igpt scenes/ forged/ --mask-out truth/ --jsonl
    """
    from satzoo.workflows.splice import splice

    printer = BatchPrinter(lambda row: _format_edit(row["output"], row["pixels_replaced"]), as_json, as_jsonl)
    result = splice(model, select_sources(sources, as_jsonl), output, on_result=printer.on_result, **options)
    if isinstance(result, list):
        printer.finish(result)
    else:
        print_edit_result(Path(output), result, as_json)


def print_edit_result(output: Path, pixel_count: int, as_json: bool) -> None:
    """Print the output path and the number of replaced pixels of a local edit."""
    text = escape_control_characters(_format_edit(output, pixel_count))
    print_result({"output": output, "pixels_replaced": pixel_count}, text, as_json)


def _format_edit(output: str | Path, pixel_count: int) -> str:
    return f"{output}: {pixel_count:,} pixels replaced"
