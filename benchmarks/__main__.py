"""The command line of the benchmarks."""

import sys
import tempfile
import time
import traceback
from pathlib import Path
from typing import Any

import click

from benchmarks import (
    batches,
    capped,
    checks,
    commands,
    machine,
    pipeline,
    quality,
    runtimes,
    sampling,
    steps,
)
from benchmarks.config import DEFAULT_MODELS, BenchmarkConfig
from benchmarks.results import ResultWriter, Row

BENCHMARKS = {
    "machine": machine.run_benchmark,
    "startup": commands.run_startup_benchmark,
    "steps": steps.run_benchmark,
    "capped": capped.run_benchmark,
    "quality": quality.run_benchmark,
    "sampling": sampling.run_benchmark,
    "pipeline": pipeline.run_benchmark,
    "scene": commands.run_scene_benchmark,
    "commands": commands.run_scaling_benchmark,
    "batch": batches.run_batch_benchmark,
    "cluster": batches.run_cluster_benchmark,
    "runtimes": runtimes.run_benchmark,
    "clones": checks.run_clone_benchmark,
    "false-alarms": checks.run_false_alarm_benchmark,
    "reference": checks.run_reference_benchmark,
    "check-speed": checks.run_speed_benchmark,
}
DIRECTORY_TYPE = click.Path(file_okay=False, path_type=Path)


def _parse_model_options(
    _context: click.Context, _option: click.Parameter, values: list[str]
) -> dict[str, str]:
    models = {role: model for role, _, model in (value.partition("=") for value in values)}
    if invalid_roles := [role for role, model in models.items() if role not in DEFAULT_MODELS or not model]:
        raise click.BadParameter(
            f"{invalid_roles[0]!r}: write ROLE=MODEL, with a role of {', '.join(DEFAULT_MODELS)}."
        )
    return DEFAULT_MODELS | models


@click.command(context_settings={"show_default": True})
@click.argument("names", nargs=-1, type=click.Choice(list(BENCHMARKS)))
@click.option(
    "--out",
    "output_directory",
    type=DIRECTORY_TYPE,
    default="runs/benchmarks",
    help="Directory for results.json and results.md.",
)
@click.option(
    "--model",
    "models",
    multiple=True,
    metavar="ROLE=MODEL",
    callback=_parse_model_options,
    help=f"Replaces a bundled model. Roles: {', '.join(DEFAULT_MODELS)}.",
)
@click.option(
    "--seasons",
    "seasons_directory",
    type=DIRECTORY_TYPE,
    help="For `quality`: train/ and test/, with summer/ and winter/.",
)
@click.option(
    "--error", "target_error", default=0.083, help="For `quality`: the mean absolute error to reach."
)
@click.option(
    "--scene-side", "scene_size", type=click.IntRange(512), default=10_980, help="For `scene`, in pixels."
)
@click.option(
    "--images",
    "image_count",
    type=click.IntRange(10),
    default=10_000,
    help="For `batch`. `cluster` uses a tenth.",
)
@click.option(
    "--image-side",
    "image_size",
    type=click.IntRange(32, 512),
    default=256,
    help="For `batch` and `cluster`, in pixels.",
)
@click.option(
    "--imagery",
    "imagery_directories",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    multiple=True,
    help="For `clones`, `false-alarms` and `reference`: pristine imagery, with one subdirectory per source.",
)
@click.option("--crops", "crop_count", type=click.IntRange(1), default=100, help="Per --imagery directory.")
@click.option("--thorough", is_flag=True, help="For `steps` and `capped`: time three times as many steps.")
def main(names: tuple[str, ...], output_directory: Path, **options: Any) -> None:
    """Measure satzoo and its baselines one after the other, and print the ratios. Use an idle machine.

    Without NAMES, all benchmarks run.
    """
    writer, failed = ResultWriter(output_directory), False
    for name in names or BENCHMARKS:
        start_time = time.monotonic()
        with tempfile.TemporaryDirectory() as directory:
            try:
                for row in BENCHMARKS[name](BenchmarkConfig(Path(directory), **options)):
                    writer.add_row(name, row)
            except Exception as error:  # The remaining benchmarks still run.
                traceback.print_exc()
                writer.add_row(name, Row(name, f"failed: {repr(error)[-200:]}"))
                failed = True
        click.echo(f"{name} took {time.monotonic() - start_time:.0f} s.", err=True)
    click.echo(f"Saved in {output_directory}.", err=True)
    sys.exit(failed)


if __name__ == "__main__":
    main()
