"""The `satzoo detect` command."""

from typing import Any

import click

from satzoo.cli.batch import BatchPrinter, jsonl_option, select_sources
from satzoo.cli.options import (
    PATH_TYPE,
    json_option,
    offset_option,
    outliner_option,
    overwrite_option,
    scale_option,
    scheduler_option,
)


@click.command()
@click.argument("sources", nargs=-1, required=True, metavar="IN...")
@click.option("--model", metavar="MODEL", help="Default: the bundled detector that covers each scene.")
@outliner_option
@click.option(
    "--checks",
    metavar="NAMES",
    help="A comma-separated subset of detector, copy-move and reference. Default: all that apply.",
)
@click.option(
    "--reference", metavar="FILE", help="A trusted image of the same area to compare each scene with."
)
@click.option("--map", metavar="FILE|DIR", help="Write the per-pixel probability of forgery as GeoTIFF.")
@click.option(
    "--regions", type=PATH_TYPE, metavar="FILE.geojson", help="Write the candidate regions as polygons."
)
@click.option("--report", type=PATH_TYPE, metavar="FILE.html", help="Write the evidence as one HTML file.")
@click.option(
    "--bands",
    "band_lists",
    multiple=True,
    metavar="NAMES",
    help="Band names in file order, such as blue,green,red,nir. Repeat it for files with other band counts.",
)
@scale_option
@offset_option
@overwrite_option
@scheduler_option
@json_option
@jsonl_option
def detect(
    sources: tuple[str, ...], band_lists: tuple[str, ...], as_json: bool, as_jsonl: bool, **options: Any
) -> None:
    """Score scenes of any size for forgery, and localize the forged regions.

    IN is a scene, a directory, or an https:// or s3:// URL. A learned detector, a search for cloned regions
    and, with --reference, a comparison with the original give one score; 0.5 or more means forged. If a scene
    fails, the others are still processed and the exit status is 1. Repeating the command skips the scenes
    that are finished.

    \b
      satzoo detect scene.tif --map heat.tif --regions suspects.geojson
      satzoo detect picture.jpg --reference archive.tif --report evidence.html
      satzoo detect incoming/ --report results.html --jsonl
    """
    from satzoo.inference.detection.result import format_result
    from satzoo.workflows.detect import detect

    bands = [names.split(",") for names in band_lists] or None
    printer = BatchPrinter(format_result, as_json, as_jsonl)
    scenes = select_sources(sources, as_json or as_jsonl)
    printer.finish(detect(scenes, bands=bands, on_result=printer.on_result, **options))
