"""`satzoo data tile`, and the options and summary that it shares with `satzoo data fetch`."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from satzoo.cli.options import PATH_TYPE, add_read_options, json_option, print_result, scheduler_option
from satzoo.utils.text import escape_control_characters

if TYPE_CHECKING:
    from satzoo.datasets.manifest import Manifest

MAX_SKIPPED_LINES = 5

limit_option = click.option("--limit", type=click.IntRange(1), help="Maximum number of tiles per domain.")
skip_unreadable_option = click.option(
    "--skip-unreadable", is_flag=True, help="Skip a scene that cannot be read, instead of failing."
)
overwrite_dataset_option = click.option(
    "--overwrite", is_flag=True, help="Replace an existing dataset. Files that satzoo did not write are kept."
)


def _parse_split_weights(
    _context: click.Context, _parameter: click.Parameter, value: str
) -> tuple[float, float, float]:
    try:
        train, validation, test = map(float, value.split(","))
    except ValueError:
        raise click.BadParameter(f"{value!r} is not three numbers, such as 80,10,10.") from None
    return train, validation, test


@click.command()
@click.argument("sources", metavar="SOURCE...", nargs=-1, required=True)
@click.argument("output_directory", metavar="OUT", type=PATH_TYPE)
@click.option("--size", default=512, show_default=True, help="Tile width and height in pixels.")
@click.option("--keep-bands", metavar="NAMES", help="Bands of the tiles, in order.  [default: all]")
@click.option(
    "--paired/--unpaired", default=None, help="Pair tiles by location.  [default: paired for two domains]"
)
@click.option("--max-cloud", type=float, metavar="PERCENT", help="Skip scenes with a higher cloud cover.")
@click.option(
    "--max-nodata", default=0.0, metavar="PERCENT", help="Drop tiles with more nodata pixels.  [default: 0]"
)
@click.option("--land-cover", is_flag=True, help="Keep only vegetation and barren tiles, as two domains.")
@click.option(
    "--min-share", type=float, help="Minimum fraction of a tile in one land-cover class.  [default: 0.6]"
)
@click.option(
    "--labels", type=PATH_TYPE, help="Training polygons for the land-cover filter.  [default: the SCL band]"
)
@click.option(
    "--splits",
    default="80,10,10",
    show_default=True,
    callback=_parse_split_weights,
    help="Weights of the train, validation and test splits.",
)
@click.option("--area-km", type=float, help="Size of the grid cells assigned to splits.  [default: 6 tiles]")
@click.option("--seed", default=0, show_default=True, help="Seed of the split assignment.")
@click.option("--description", help="One-line description of the data, for model cards.")
@click.option("--terms", help="Attribution and license of the data, for model cards.")
@limit_option
@skip_unreadable_option
@add_read_options
@overwrite_dataset_option
@scheduler_option
@json_option
def tile(
    sources: tuple[str, ...],
    output_directory: Path,
    bands: str | None,
    scale: float | None,
    offset: float | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Divide scenes into a dataset of tiles, split by location.

    A SOURCE is a scene, a directory of scenes (one domain), DOMAIN=PATH, or a directory with one
    subdirectory per domain. A scene can be an https:// or s3:// URL, and a directory an S3 prefix.

    \b
    satzoo data tile scenes/summer scenes/winter datasets/mine --max-cloud 9
    satzoo data tile summer=june.SAFE winter=december.SAFE out --keep-bands red,green,blue,nir
    satzoo data tile products datasets/cover --land-cover
    """
    from satzoo.rasters import ReadOptions
    from satzoo.workflows.tile import tile as tile_scenes

    manifest = tile_scenes(sources, output_directory, options=ReadOptions(bands, scale, offset), **settings)
    print_dataset_summary(manifest, output_directory, as_json)


def print_dataset_summary(manifest: "Manifest", directory: Path, as_json: bool) -> None:
    """Print the tile counts, land-cover statistics, dropped tiles and skipped scenes of a dataset."""
    lines = [f"{directory}: {' '.join(manifest.description.split())}"]
    lines += format_tile_counts(manifest.count_tiles())
    if manifest.land_cover_labels:
        lines.append(f"Land cover by LDA, trained on {manifest.land_cover_labels}:")
    for class_name, statistics in manifest.summarize_land_cover().items():
        lines.append(
            f"  {class_name}: " + ", ".join(f"{name} {value:.0%}" for name, value in statistics.items())
        )
    if manifest.dropped:
        lines.append(
            "Dropped: " + ", ".join(f"{count:,} {reason}" for reason, count in manifest.dropped.items())
        )
    lines += format_skipped_scenes(manifest.skipped)
    text = "\n".join(map(escape_control_characters, lines))
    print_result({"path": directory, **manifest.get_summary()}, text, as_json)


def format_tile_counts(counts: Mapping[str, Mapping[str, int]]) -> list[str]:
    """Return one line per domain, with its tile count in each split."""
    return [
        f"  {domain}: " + ", ".join(f"{count:,} {split}" for split, count in split_counts.items())
        for domain, split_counts in counts.items()
    ]


def format_skipped_scenes(skipped: Mapping[str, str]) -> list[str]:
    """Return one line for each of the first MAX_SKIPPED_LINES scenes, and one that counts the others."""
    lines = [f"Skipped {scene_id}: {reason}" for scene_id, reason in skipped.items()]
    if len(lines) > MAX_SKIPPED_LINES:
        lines[MAX_SKIPPED_LINES:] = [f"Skipped {len(lines) - MAX_SKIPPED_LINES:,} more, which --json lists."]
    return lines
