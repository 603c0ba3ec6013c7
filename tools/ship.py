"""Install a trained model in exported/ as a bundled model, with its scores on the test split of its data.

    python tools/ship.py summer_to_winter work/exported/summer_to_winter --data seasons

Train it first with `satzoo train RECIPE --data DATA --out work`. docs/zoo.md names each model's recipe.
"""

import shutil
import tempfile
from pathlib import Path

import click

import satzoo
from satzoo.artifacts.card import read_card
from satzoo.artifacts.registry import BUNDLED_MODELS, BUNDLED_VERSION, find_model
from satzoo.datasets.registry import read_dataset_info
from satzoo.reports.contents import format_score_tables
from satzoo.training.recipe import load_recipe
from satzoo.utils.stderr import allow_stderr_suppression, start_tensorflow_quietly

EXPORT_DIRECTORY = Path(__file__).parent.parent / "exported"


@click.command(help=__doc__)
@click.argument("name", type=click.Choice(BUNDLED_MODELS))
@click.argument("export", type=click.Path(exists=True, path_type=Path))
@click.option("--data", required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--test-data", type=click.Path(exists=True, path_type=Path), help="[default: --data]")
@click.option("--recipe", help="The recipe that states its limits. [default: NAME]")
def main(name: str, export: Path, data: Path, test_data: Path | None, recipe: str | None) -> None:
    with allow_stderr_suppression():
        start_tensorflow_quietly()
    from satzoo.deployment.exporter import export_models

    card, dataset_info, recipe_config = (
        read_card(find_model(export)),
        read_dataset_info(data),
        load_recipe(recipe or name),
    )
    metadata = {
        "training_data": dataset_info.description,
        "terms": dataset_info.terms,
        "limits": recipe_config.limits,
        "steps": card.steps,
        "recipe": {**(card.recipe or {}), "name": recipe_config.name, "limits": recipe_config.limits},
    }
    with tempfile.TemporaryDirectory() as temporary_directory:
        models = {Path(temporary_directory, name): satzoo.load(export)}
        (unscored,) = export_models(models, **metadata)  # A detector's scores are listed under its name.
        scores = satzoo.evaluate(unscored, test_data or data, robustness=False)["scores"]
        (scored,) = export_models(models, **metadata, scores=scores)
        shutil.rmtree(EXPORT_DIRECTORY / name / BUNDLED_VERSION, ignore_errors=True)
        shutil.copytree(scored, EXPORT_DIRECTORY / name / BUNDLED_VERSION)
    click.echo(format_score_tables(scores))


if __name__ == "__main__":
    main()
