"""The accuracy of a forgery detector on other people's images. See docs/detection-scores.md."""

import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np
import rasterio
import rasterio.shutil
from rasterio.enums import Resampling
from rasterio.vrt import WarpedVRT
from sklearn.metrics import f1_score, roc_auc_score

import satzoo
from satzoo.artifacts.predictors import open_predictor
from satzoo.datasets.forged import open_forged
from satzoo.evaluation.adapters import DetectorAdapter, DetectorOutput, open_adapters
from satzoo.inference.detection.rendering import create_detector_reader
from satzoo.metrics.calibration import THRESHOLD
from satzoo.rasters import fill_nodata, list_rasters, open_raster
from satzoo.transforms.degradations import compress_jpeg

JPEG_QUALITIES = {"lossless": None, "JPEG 90": 90}
MAX_CROP_SIZE = 256
JPEG_GRID_SIZE = 16
CROPS_PER_REAL_IMAGE = 3
TARGET_CRS_NAMES = ("EPSG:4326", "EPSG:3857")
RESAMPLING_METHODS = (Resampling.nearest, Resampling.bilinear, Resampling.cubic)
DIRECTORY_TYPE = click.Path(exists=True, file_okay=False, path_type=Path)

model_option = click.option("--model", default="detector_rgb", show_default=True)


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command("whole")
@click.argument("set_directories", nargs=-1, required=True, type=DIRECTORY_TYPE)
@click.option("--real", "real_directory", required=True, type=DIRECTORY_TYPE, help="For sets without real/.")
@model_option
def score_whole_fakes(set_directories: Sequence[Path], real_directory: Path, model: str) -> None:
    """Score directories with fake/ and optionally real/. Both classes are cropped to one size."""
    (adapter,), rng = open_adapters([model]), np.random.default_rng(0)
    shared_real_images, rows = list(_read_images(real_directory)), {}
    for directory in set_directories:
        fake_images = list(_read_images(directory / "fake"))
        real_images = list(_read_images(directory / "real")) if (directory / "real").is_dir() else []
        size = min(MAX_CROP_SIZE, *(min(image.shape[:2]) for image in fake_images + real_images))
        real_images = real_images or shared_real_images * CROPS_PER_REAL_IMAGE
        fake_crops, real_crops = (
            [_crop_randomly(image, size, rng) for image in images if min(image.shape[:2]) >= size]
            for images in (fake_images, real_images)
        )
        rows[directory.name] = {}
        for name, quality in JPEG_QUALITIES.items():
            fake_scores, real_scores = (
                [_predict(adapter, crop, quality).score for crop in crops]
                for crops in (fake_crops, real_crops)
            )
            rows[directory.name] |= _summarize_scores(name, fake_scores, real_scores)
    _print_table(rows)


@main.command("local")
@click.argument("dataset_directory", type=DIRECTORY_TYPE)
@model_option
def score_local_edits(dataset_directory: Path, model: str) -> None:
    """Score each generator of a dataset from `satzoo forge`, on its test or else its validation split."""
    (adapter,), dataset, rows = open_adapters([model]), open_forged(dataset_directory), defaultdict(dict)
    samples = dataset.select(dataset.evaluation_split, ("real", "fake"))
    for name, quality in JPEG_QUALITIES.items():
        scores, true_masks, predicted_masks = defaultdict(list), defaultdict(list), defaultdict(list)
        for sample in samples:
            output = _predict(adapter, fill_nodata(dataset.read(sample)), quality)
            scores[sample.generator].append(output.score)
            if sample.extent == "local":
                true_masks[sample.generator].append(dataset.read_mask(sample))
                predicted_masks[sample.generator].append(output.probability >= THRESHOLD)
        for generator, masks in true_masks.items():
            rows[generator] |= _summarize_scores(name, scores[generator], scores[None])
            rows[generator][f"{name}: pixel F1"] = f1_score(
                np.ravel(masks), np.ravel(predicted_masks[generator])
            )
    _print_table(rows)


@main.command("reprocessed")
@click.argument("scene_directory", type=DIRECTORY_TYPE)
@click.option("--model", help="By default, `detect` selects a bundled model.")
def count_false_alarms(scene_directory: Path, model: str | None) -> None:
    """Run `detect` on genuine scenes as they are, after reprojection, and after JPEG 2000 at 10:1."""
    results = defaultdict(list)
    for path in list_rasters(scene_directory):
        with tempfile.TemporaryDirectory() as directory:
            names, paths = zip(*_write_variants(path, Path(directory)), strict=True)
            for name, result in zip(names, satzoo.detect(paths, model=model, checks="detector"), strict=True):
                results[name].append(result)
    for name, variant_results in results.items():
        verdicts = [result["forged"] for result in variant_results]
        flagged_names = [Path(result["path"]).stem for result in variant_results if result["forged"]]
        click.echo(
            f"{name}: {verdicts.count(True)} of {len(verdicts)} flagged, "
            f"{verdicts.count(None)} without a verdict. {' '.join(flagged_names)}"
        )


def _write_variants(path: Path, output_directory: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and path of each variant. A scene without a CRS is not reprojected."""
    yield "unchanged", path
    with rasterio.open(path) as source:
        for crs in TARGET_CRS_NAMES if source.crs else ():
            for method in RESAMPLING_METHODS:
                variant_path = output_directory / f"{path.stem}_{crs[5:]}_{method.name}.tif"
                with WarpedVRT(source, crs=crs, resampling=method, nodata=0) as warped:
                    rasterio.shutil.copy(warped, variant_path, driver="GTiff")
                yield f"{crs}, {method.name}", variant_path
    variant_path = output_directory / f"{path.stem}.jp2"
    rasterio.shutil.copy(path, variant_path, driver="JP2OpenJPEG", quality=10)
    yield "JPEG 2000", variant_path


def _read_images(directory: Path) -> Iterator[np.ndarray]:
    """Yield 8-bit images as they are, and others as the renderings that `detect` scores."""
    card = open_predictor("detector_rgb").card
    for path in list_rasters(directory):
        with open_raster(path) as scene:
            yield fill_nodata(create_detector_reader(card, scene)(None))


def _crop_randomly(image: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    top, left = (
        rng.integers((length - size) // JPEG_GRID_SIZE + 1) * JPEG_GRID_SIZE for length in image.shape[:2]
    )
    return image[top : top + size, left : left + size]


def _predict(adapter: DetectorAdapter, image: np.ndarray, jpeg_quality: int | None) -> DetectorOutput:
    return adapter.predict(None, compress_jpeg(image, jpeg_quality) if jpeg_quality else image)


def _summarize_scores(name: str, fake_scores: list[float], real_scores: list[float]) -> dict[str, float]:
    labels = [1] * len(fake_scores) + [0] * len(real_scores)
    return {
        f"{name}: AUC": roc_auc_score(labels, fake_scores + real_scores),
        f"{name}: flagged": np.mean(np.array(fake_scores) >= THRESHOLD),
        f"{name}: pristine flagged": np.mean(np.array(real_scores) >= THRESHOLD),
    }


def _print_table(rows: dict[str, dict[str, float]]) -> None:
    """Print a Markdown table, with the mean of each column as its last row."""
    columns = list(next(iter(rows.values())))
    means = {column: np.mean([row[column] for row in rows.values()]) for column in columns}
    click.echo(f"| | {' | '.join(columns)} |\n{'|---' * (len(columns) + 1)}|")
    for name, row in (dict(sorted(rows.items())) | {"Mean": means}).items():
        click.echo(f"| {name} | {' | '.join(f'{value:.3f}' for value in row.values())} |")


if __name__ == "__main__":
    main()
