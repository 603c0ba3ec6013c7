"""The `satzoo remove` and `satzoo evaluate-removal` commands."""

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
)
from satzoo.cli.splice import print_edit_result

ANNOTATIONS_HELP = "Object annotations: COCO, DOTA, iSAID or GeoJSON."

class_option = click.option(
    "--class",
    "classes",
    multiple=True,
    metavar="NAME",
    help="A class of --annotations to remove. Repeatable.",
)
set_option = click.option(
    "--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a recipe value. Repeatable."
)
seed_option = click.option(
    "--seed", type=int, default=0, show_default=True, help="Random seed for inpainting and training."
)
fill_option = click.option(
    "--fill",
    type=click.Choice(["borrow", "erase"]),
    default="borrow",
    show_default=True,
    help="borrow: copy nearby texture into the region. erase: fill it without edges, as in the paper.",
)


@click.command()
@click.argument("source", metavar="IN")
@click.argument("output", type=PATH_TYPE, metavar="OUT")
@click.option(
    "--box", "boxes", multiple=True, metavar="X0,Y0,X1,Y1", help="An object's box in pixels. Repeatable."
)
@click.option("--mask", type=PATH_TYPE, metavar="FILE", help="The objects, as a raster or GeoJSON.")
@click.option("--annotations", type=PATH_TYPE, metavar="FILE", help=ANNOTATIONS_HELP)
@class_option
@click.option(
    "--mask-out", type=PATH_TYPE, metavar="FILE", help="Write the ground-truth mask: 255 in the region."
)
@click.option("--whole", is_flag=True, help="Also regenerate the pixels outside the region, as in the paper.")
@fill_option
@click.option(
    "--model",
    metavar="MODEL",
    help="Skip training: use the bundled `remover`, or any export that removes or splices.",
)
@click.option("--recipe", metavar="RECIPE", help="The training recipe. [default: pix2pixhd_removal]")
@set_option
@click.option("--start-from", metavar="MODEL", help="Fine-tune this model for a quarter of the steps.")
@click.option("--keep", type=PATH_TYPE, metavar="DIR", help="Export the trained model to this directory.")
@seed_option
@add_read_options
@ignore_coverage_option
@overwrite_option
@json_option
def remove(source: str, output: Path, as_json: bool, **options: Any) -> None:
    """Remove objects and their shadows with a GAN that is trained on the input image.

    \b
      satzoo remove airport.tif empty.tif --box 410,220,480,300 --mask-out truth.tif
      satzoo remove P0002.png out.png --annotations labels --class plane --keep exported/airport
      satzoo remove other.png out.png --mask cars.png --model exported/airport
    """
    from satzoo.workflows.remove import remove

    print_edit_result(output, remove(source, output, **options), as_json)


@click.command()
@click.argument("image", type=PATH_TYPE)
@click.option("--annotations", type=PATH_TYPE, required=True, metavar="FILE", help=ANNOTATIONS_HELP)
@class_option
@click.option(
    "--share", default=0.5, show_default=True, help="The fraction of the class's objects to remove."
)
@click.option(
    "--features",
    multiple=True,
    metavar="KIND",
    help="A feature image kind. Repeatable. [default: canny, segmentation]",
)
@click.option(
    "--recipe",
    "recipes",
    multiple=True,
    metavar="RECIPE",
    help="A training recipe. Repeatable. [default: pix2pixhd_removal, pix2pix_removal]",
)
@set_option
@fill_option
@click.option(
    "--detector", default="objects_aerial", show_default=True, metavar="MODEL", help="The object detector."
)
@click.option("--zoom", default=1, show_default=True, help="The upsampling factor for the object detector.")
@click.option("--report", type=PATH_TYPE, metavar="FILE.html", help="Write the scores and previews as HTML.")
@seed_option
@add_read_options
@overwrite_option
@json_option
def evaluate_removal(image: Path, as_json: bool, **options: Any) -> None:
    """Score object removal on one image by reconstruction error and object detection.

    One model is trained per recipe and feature image kind. The default --class is the most frequent one.

    \b
      satzoo evaluate-removal P0002.png --annotations labels --class plane --report removal.html
    """
    from satzoo.workflows.evaluate_removal import evaluate_removal

    result = evaluate_removal(image, **options)
    print_result(result, format_evaluation_result(result), as_json)
