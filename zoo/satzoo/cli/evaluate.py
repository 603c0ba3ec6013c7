"""`satzoo evaluate`."""

from typing import Any

import click

from satzoo.cli.options import (
    PATH_TYPE,
    add_read_options,
    format_evaluation_result,
    json_option,
    outliner_option,
    overwrite_option,
    print_result,
)


@click.command()
@click.argument("models", nargs=-1, required=True, metavar="MODEL...")
@click.option(
    "--data", required=True, metavar="DIR|NAME", help="The dataset. Its test split is used, if any."
)
@click.option(
    "--reference",
    metavar="DIR|NAME",
    help="Fit the baseline on this dataset. [default: train split of --data]",
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Score at most N images of 512 px.")
@outliner_option
@click.option(
    "--robustness/--no-robustness",
    default=True,
    help="Also score forgery detectors on degraded images. [default: on]",
)
@click.option("--tsne", is_flag=True, help="Add a t-SNE plot of ResNet-50 class probabilities to the report.")
@click.option("--kid", is_flag=True, help="Add a generator's KID from real imagery, on ResNet-50 features.")
@click.option(
    "--imagenet-weights", type=PATH_TYPE, metavar="DIR", help="For --tsne and --kid. [default: Hugging Face]"
)
@click.option("--report", type=PATH_TYPE, metavar="FILE.html", help="Write an HTML report with figures.")
@click.option("--table", type=PATH_TYPE, metavar="FILE", help="Write the scores as .csv, .md or .tex.")
@add_read_options
@overwrite_option
@json_option
def evaluate(models: tuple[str, ...], as_json: bool, **options: Any) -> None:
    """Score a model and a baseline on held-out data.

    For a dataset from `satzoo forge`, or real/ and fake/ directories, MODEL can be any number of forgery
    detectors, third-party .keras files and directories of predicted maps.

    \b
      satzoo evaluate exported/pix2pix_alps --data my_pairs --report scores.html
      satzoo evaluate detector_rgbn mine.keras maps/ --data datasets/forged --table scores.tex
    """
    from satzoo.workflows.evaluate import evaluate

    result = evaluate(models, **options)
    print_result(result, format_evaluation_result(result), as_json)
