"""`satzoo train`, `export` and `verify`."""

from pathlib import Path
from typing import Any

import click

from satzoo.cli.options import (
    PATH_TYPE,
    add_read_options,
    format_evaluation_result,
    json_option,
    model_argument,
    overwrite_option,
    print_result,
)
from satzoo.utils.stderr import start_backend_quietly

output_directory_option = click.option(
    "--out", type=PATH_TYPE, default=".", metavar="DIR", help="The parent directory of runs/ and exported/."
)


@click.command()
@click.argument("recipe")
@click.option("--data", metavar="DIR|NAME", help="Train on this dataset instead of the recipe's.")
@output_directory_option
@click.option("--set", "overrides", multiple=True, metavar="KEY=VALUE", help="Override a recipe key.")
@click.option("--tensorboard", type=PATH_TYPE, metavar="DIR", help="Log the losses to DIR for TensorBoard.")
@add_read_options
@overwrite_option
@json_option
def train(recipe: str, as_json: bool, **options: Any) -> None:
    """Train, evaluate and export a model. The same command resumes an interrupted run.

    RECIPE is a YAML file or the name of a bundled recipe.

    \b
      satzoo train pix2pix_alps
      satzoo train pix2pix_alps --data my_pairs --set data.direction=winter_to_summer
      KERAS_BACKEND=jax satzoo train pix2pix_alps --set train.max_seconds=600
    """
    start_backend_quietly()
    from satzoo.workflows.train import train

    result = train(recipe, **options)
    if result["status"] == "finished":
        lines = [format_evaluation_result(result), f"Report: {result['report']}"]
        lines += [f"Model:  {path}" for path in result["exports"]]
    else:
        lines = [*result["notes"], f"Run:    {result['run']}"]
    print_result(result, "\n".join(lines), as_json)


@click.command()
@click.argument("run", type=PATH_TYPE)
@output_directory_option
@click.option("--quantize", type=click.Choice(["float16", "int8"]), help="Add a smaller TFLite file.")
@click.option(
    "--data", metavar="DIR|NAME", help="The run's data if it has moved, or other data to quantize on."
)
@click.option("--max-error", type=float, help="The largest accepted RMS error.  [float16: 0.001, int8: 0.01]")
@click.option("--limit", "limits", multiple=True, metavar="TEXT", help="A known failure case, for the card.")
@click.option("--evaluate/--no-evaluate", default=True, help="Complete a trained run that has no scores yet.")
@add_read_options
@json_option
def export(run: Path, out: Path, as_json: bool, **options: Any) -> None:
    """Publish the last checkpoint of a run as a new version.

    A run that was trained without TensorFlow is also calibrated and evaluated, and gets its report.

    \b
      satzoo export runs/pix2pix_alps
      satzoo export runs/pix2pix_alps --quantize int8
    """
    start_backend_quietly()
    from satzoo.artifacts.card import read_card
    from satzoo.artifacts.registry import get_quantized_filename
    from satzoo.workflows.export import export_run

    directories = export_run(run, out, **options)
    result: dict[str, Any] = {"exports": [str(directory) for directory in directories]}
    lines = list(result["exports"])
    for directory in directories:
        if quantized := read_card(directory).quantized:
            path = directory / get_quantized_filename(quantized.to)
            result.setdefault("quantized", []).append({"path": str(path), **quantized.model_dump()})
            time_ratio = quantized.seconds_per_megapixel / quantized.float32_seconds_per_megapixel
            size_ratio = quantized.bytes / quantized.float32_bytes
            lines.append(
                f"{path}: {size_ratio:.0%} of the size, {time_ratio:.0%} of the time, "
                f"error {max(quantized.error.values()):.2g} (limit {quantized.max_error:g})"
            )
    print_result(result, "\n".join(lines), as_json)


@click.command()
@model_argument
@json_option
def verify(model: str, as_json: bool) -> None:
    """Check that an export's files load, are compatible with TF Serving, and match its Keras model.

    \b
      satzoo verify exported/pix2pix_alps
    """
    start_backend_quietly()
    from satzoo.backend.tensorflow_process import call_with_tensorflow, require_tensorflow

    require_tensorflow("Verification")
    differences = call_with_tensorflow(_verify_export, model)
    lines = (f"{name}: within {difference:.1e} of Keras" for name, difference in differences.items())
    print_result(differences, "\n".join([*lines, "signature: compatible with REST and batching"]), as_json)


def _verify_export(model: str) -> dict[str, float]:
    from satzoo.deployment.parity import verify  # Imports TensorFlow.

    return verify(model)
