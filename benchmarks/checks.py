"""The detection rates, false-alarm rates and speed of the copy-move and reference checks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import wraps
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window

from benchmarks.commands import compare_with_copy, measure_copy
from benchmarks.config import BenchmarkConfig
from benchmarks.edits import (
    CLONE_TRANSFORMS,
    CROP_SIZE,
    EDIT_KINDS,
    RGBN,
    Crop,
    apply_clone,
    create_published_pair,
    render_crop,
    sample_crops,
)
from benchmarks.measurement import measure_command, measure_min_seconds
from benchmarks.results import Row, create_limit_row
from benchmarks.scenes import create_scene
from satzoo import detect
from satzoo.inference.checks.copy_move import check_copy_move
from satzoo.rasters import open_raster
from satzoo.transforms.photo_processing import to_uint8

# The least fraction of clones to flag, lossless and as JPEG.
CLONE_TARGETS = {"shifted": (0.9, 0.8), "transformed": (0.8, 0.65), "32 px": (None, None)}
CLONE_JPEG_QUALITY, PUBLISHED_JPEG_QUALITY = 90, 85
MAX_FALSE_ALARM_RATE = 0.02
MIN_REFERENCE_RECALL, MIN_REFERENCE_F1 = 0.9, 0.85
LARGE_REFERENCE_SIZE = 10 * CROP_SIZE
MAX_MEGAPIXEL_SECONDS, MAX_COPY_RATIO = 1.5, 5

_DirectoryBenchmark = Callable[[list[Crop], Path, np.random.Generator], Iterator[Row]]


def _run_per_directory(benchmark: _DirectoryBenchmark) -> Callable[[BenchmarkConfig], Iterator[Row]]:
    """Run `benchmark` on crops of each `--imagery` directory, and prefix its rows with the directory."""

    @wraps(benchmark)
    def run_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
        if not config.imagery_directories:
            yield Row("real imagery", "not measured: pass --imagery")
        for index, directory in enumerate(config.imagery_directories):
            rng, work_directory = np.random.default_rng(0), config.work_directory / str(index)
            work_directory.mkdir()
            crops = list(islice(sample_crops(directory, rng), config.crop_count))
            for row in benchmark(crops, work_directory, rng):
                yield row._replace(workload=f"{'/'.join(directory.parts[-2:])}, {row.workload}")

    return run_benchmark


@_run_per_directory
def run_clone_benchmark(crops: list[Crop], directory: Path, rng: np.random.Generator) -> Iterator[Row]:
    """Measure how many clones the copy-move check flags."""
    transforms = cycle(CLONE_TRANSFORMS)
    edits = {
        "shifted": lambda image: apply_clone(image, "shifted", rng)[0],
        "transformed": lambda image: apply_clone(image, next(transforms), rng)[0],
        "32 px": lambda image: apply_clone(image, rng.choice(["shifted", *CLONE_TRANSFORMS]), rng, (32, 32))[
            0
        ],
    }
    for kind, edit in edits.items():
        for file_format, paths in _write_formats(crops, directory, rng, edit).items():
            flags = [result["forged"] for result in detect(paths, checks="copy-move")]
            target = CLONE_TARGETS[kind][file_format == "JPEG"]
            yield _create_rate_row(f"{file_format}, {kind} clones", flags, minimum=target)


@_run_per_directory
def run_false_alarm_benchmark(crops: list[Crop], directory: Path, rng: np.random.Generator) -> Iterator[Row]:
    """Measure how many pristine images the default checks flag."""
    for file_format, paths in _write_formats(crops, directory, rng, lambda image: image).items():
        results = detect(paths)
        yield _create_rate_row(
            f"{file_format}, copy-move", [result["checks"][1]["findings"] for result in results]
        )
        flags = [result["forged"] for result in results]
        yield _create_rate_row(f"{file_format}, all checks together", flags, maximum=MAX_FALSE_ALARM_RATE)


@_run_per_directory
def run_reference_benchmark(crops: list[Crop], directory: Path, rng: np.random.Generator) -> Iterator[Row]:
    """Compare published pictures with the files that they were cut from, and with a far larger scene."""
    indexes_by_reference = defaultdict(list)
    for index, crop in enumerate(crops):
        indexes_by_reference[crop.path].append(index)
    yield from _compare_with_references(crops, indexes_by_reference, directory, rng, "original file")
    # Two crops of one file can overlap, which would make the location ambiguous.
    indexes = [indexes[0] for indexes in indexes_by_reference.values() if not crops[indexes[0]].is_8_bit]
    if indexes := indexes[: LARGE_REFERENCE_SIZE // CROP_SIZE * 2]:
        path = _write_large_reference([crops[index] for index in indexes], directory)
        yield from _compare_with_references(crops, {path: indexes}, directory, rng, "100 times the area")


def run_speed_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Time copy-move on a megapixel, and the default checks on a full scene."""
    noise = cv2.GaussianBlur(np.random.default_rng(0).normal(0.5, 0.2, (1000, 1000, 3)), (0, 0), 1)
    seconds = _time_copy_move(_write_picture(config.work_directory / "noise.png", noise))
    yield create_limit_row("copy-move, 1 megapixel", seconds, MAX_MEGAPIXEL_SECONDS, "s")
    seconds = _time_copy_move(create_scene(config.work_directory, 1000, "tiled"))
    yield Row("copy-move, 1 megapixel that consists of clones", f"{seconds:.2f} s")
    size = config.scene_size
    path = create_scene(config.work_directory, size, "tiled")
    options = ["--model", config.models["detector"], "--map", config.work_directory / "map.tif"]
    usage = measure_command("satzoo", "detect", path, *options)
    yield compare_with_copy(f"`detect`, {size:,} x {size:,} x 4", usage, measure_copy(path), MAX_COPY_RATIO)


def _time_copy_move(path: Path) -> float:
    with open_raster(path) as scene:
        return measure_min_seconds(lambda: check_copy_move(scene), 2)


def _write_formats(
    crops: Sequence[Crop], directory: Path, rng: np.random.Generator, edit: Callable[[np.ndarray], np.ndarray]
) -> dict[str, list[Path]]:
    """Write each crop, after `edit`, as true-color PNG and JPEG, and as GeoTIFF if it has over 8 bits."""
    paths = defaultdict(list)
    for index, crop in enumerate(crops):
        picture = edit(render_crop(crop, rng))
        paths["PNG"].append(_write_picture(directory / f"{index}.png", picture))
        paths["JPEG"].append(_write_picture(directory / f"{index}.jpg", picture, CLONE_JPEG_QUALITY))
        if not crop.is_8_bit:
            paths["GeoTIFF"].append(path := directory / f"{index}.tif")
            with rasterio.open(path, "w", count=4, dtype="uint16", **crop.grid.profile) as dataset:
                dataset.write(_to_digital_numbers(edit(crop.image)))
                dataset.descriptions, dataset.scales = RGBN, (1e-4,) * 4
    return paths


def _write_picture(path: Path, image: np.ndarray, quality: int | None = None) -> Path:
    Image.fromarray(to_uint8(image)).save(path, quality=quality)
    return path


def _to_digital_numbers(reflectance: np.ndarray) -> np.ndarray:
    return np.rint(np.moveaxis(reflectance, -1, 0) * 1e4).clip(1, 2**16 - 1).astype(np.uint16)


def _write_large_reference(crops: Sequence[Crop], directory: Path) -> Path:
    """Embed `crops` in a synthetic 16-bit scene."""
    path = create_scene(directory, LARGE_REFERENCE_SIZE, "tiled")
    with rasterio.open(path, "r+") as dataset:
        for index, crop in enumerate(crops):
            row, column = divmod(5 * index, LARGE_REFERENCE_SIZE // CROP_SIZE)
            window = Window(column * CROP_SIZE, row * CROP_SIZE, CROP_SIZE, CROP_SIZE)
            dataset.write(_to_digital_numbers(crop.image), window=window)
    return path


def _compare_with_references(
    crops: Sequence[Crop],
    indexes_by_reference: dict[Path, list[int]],
    directory: Path,
    rng: np.random.Generator,
    label: str,
) -> Iterator[Row]:
    edited_flags, unedited_flags, is_recognized, f1_scores = [], [], [], []
    for reference, indexes in indexes_by_reference.items():
        paths, masks = [], []
        for index in indexes:
            image, donor = (render_crop(crops[position], rng) for position in (index, index - 1))
            *pictures, mask = create_published_pair(
                image, EDIT_KINDS[rng.integers(len(EDIT_KINDS))], donor, rng
            )
            masks.append(mask)
            for name, picture in zip(("unedited", "edited"), pictures, strict=True):
                paths.append(
                    _write_picture(directory / f"{name}{index}.jpg", picture, PUBLISHED_JPEG_QUALITY)
                )
        results = detect(
            paths, checks="reference", reference=reference, map=directory / "maps", overwrite=True
        )
        unedited_flags += [result["forged"] for result in results[::2]]
        edited_flags += [result["forged"] for result in results[1::2]]
        is_recognized += [result["checks"][-1]["relation"] == "same_acquisition" for result in results]
        f1_scores += [
            _compute_f1(result["map"], mask) for result, mask in zip(results[1::2], masks, strict=True)
        ]
    yield _create_rate_row(f"{label}, recognized as the original", is_recognized)
    yield _create_rate_row(f"{label}, edits flagged", edited_flags, minimum=MIN_REFERENCE_RECALL)
    yield _create_rate_row(f"{label}, unedited pictures flagged", unedited_flags, maximum=0)
    f1 = float(np.median(f1_scores))
    yield Row(
        f"{label}, median pixel F1",
        f"{f1:.2f}",
        target=f"at least {MIN_REFERENCE_F1}",
        met=f1 >= MIN_REFERENCE_F1,
    )


def _compute_f1(map_path: str | None, mask: np.ndarray) -> float:
    if map_path is None:
        return 0
    with rasterio.open(map_path) as dataset:
        predicted = dataset.read(1) >= 0.5
    return 2 * (predicted & mask).sum() / (predicted.sum() + mask.sum())


def _create_rate_row(
    workload: str, flags: Sequence[object], minimum: float | None = None, maximum: float | None = None
) -> Row:
    count = sum(map(bool, flags))
    row = Row(workload, f"{(rate := count / len(flags)):.1%} ({count} of {len(flags)})")
    if minimum is not None:
        return row._replace(target=f"at least {minimum:.0%}", met=rate >= minimum)
    return row if maximum is None else row._replace(target=f"at most {maximum:.0%}", met=rate <= maximum)
