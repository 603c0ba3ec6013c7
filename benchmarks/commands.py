"""End-to-end time and memory of the commands."""

import json
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.config import BenchmarkConfig
from benchmarks.measurement import ResourceUsage, measure_command
from benchmarks.results import Row, create_limit_row
from benchmarks.scenes import AERIAL_SAMPLE, LAYOUTS, SENTINEL2_SAMPLE, create_scene

SMALL_SIZE, LARGE_SIZE = 512, 1620  # The pixel counts differ by a factor of 10.
COPY_CREATION_OPTIONS = ("compress=deflate", "zlevel=6", "predictor=2", "tiled=yes")
MAX_COPY_RATIO, MAX_MEGABYTES = 2.5, 2000
MAX_TRANSLATION_COPY_RATIO = 5


def run_startup_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Time short commands, and check that they do not import TensorFlow."""
    metadata_commands = {
        "--help": ["--help"],
        "models": ["models"],
        "data info": ["data", "info", SENTINEL2_SAMPLE],
    }
    for limit, commands in ((0.5, metadata_commands), (2, _get_scene_commands(config, SENTINEL2_SAMPLE))):
        for name, arguments in commands.items():
            seconds = min(measure_command("satzoo", *arguments).seconds for _ in range(2))
            imports = measure_command("satzoo", *arguments, PYTHONPROFILEIMPORTTIME="1").stderr
            row = create_limit_row(
                f"`{name}`" + (f", {SMALL_SIZE} px" if SENTINEL2_SAMPLE in arguments else ""),
                seconds,
                limit,
                "s",
            )
            if re.search(r"\| +tensorflow$", imports, re.MULTILINE):
                row = row._replace(satzoo=f"{row.satzoo}, imports TensorFlow", met=False)
            yield row._replace(target=f"{row.target}, no TensorFlow")


def run_scene_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Compare commands on a full scene with `rio convert`."""
    size = config.scene_size
    scene = create_scene(config.work_directory, size, "tiled")
    copy = measure_copy(scene)
    commands = _get_scene_commands(config, scene)
    commands["detect --checks detector"] = [*commands.pop("detect"), "--checks", "detector"]
    for name, arguments in commands.items():
        usage = measure_command("satzoo", *arguments)
        max_ratio = MAX_TRANSLATION_COPY_RATIO if arguments[0] == "translate" else MAX_COPY_RATIO
        yield compare_with_copy(f"`{name}`, {size:,} x {size:,} x 4", usage, copy, max_ratio)


def measure_copy(scene: Path) -> ResourceUsage:
    """Copy `scene` with `rio convert`, into its directory."""
    options = [token for option in COPY_CREATION_OPTIONS for token in ("--co", option)]
    return measure_command("rio", "convert", scene, scene.with_name("copy.tif"), *options)


def compare_with_copy(workload: str, usage: ResourceUsage, copy: ResourceUsage, max_ratio: float) -> Row:
    """Compare the `usage` of a command on a full scene with that of `measure_copy`."""
    ratio = usage.seconds / copy.seconds
    return Row(
        workload,
        str(usage),
        f"`rio convert`: {copy}",
        f"{ratio:.2f}x the time",
        f"at most {max_ratio}x and {MAX_MEGABYTES:,} MB",
        ratio <= max_ratio and usage.megabytes <= MAX_MEGABYTES,
    )


def run_scaling_benchmark(config: BenchmarkConfig) -> Iterator[Row]:
    """Compare the time of the other commands on a small and a large scene."""
    small = dict(_measure_scaling_commands(config, SMALL_SIZE, "tiled"))
    for layout in LAYOUTS:
        for name, usage in _measure_scaling_commands(config, LARGE_SIZE, layout):
            yield Row(
                f"{name}, {LARGE_SIZE:,} px, {layout}",
                str(usage),
                f"{SMALL_SIZE} px: {small[name]}",
                f"{usage.seconds / small[name].seconds:.1f}x the time",
            )


def _get_scene_commands(config: BenchmarkConfig, scene: Path) -> dict[str, list]:
    output = [config.work_directory / "out.tif", "--overwrite"]
    return {
        "translate": ["translate", config.models["translator"], scene, *output],
        "translate (land cover)": ["translate", config.models["land_cover"], scene, *output],
        "detect": ["detect", scene, "--model", config.models["detector"], "--map", *output],
    }


def _measure_scaling_commands(
    config: BenchmarkConfig, size: int, layout: str
) -> Iterator[tuple[str, ResourceUsage]]:
    directory, models = config.work_directory / "scaling", config.models
    directory.mkdir()
    scene, aerial = (
        create_scene(directory, size, layout, sample) for sample in (SENTINEL2_SAMPLE, AERIAL_SAMPLE)
    )
    output, forged = [directory / "out.tif", "--overwrite"], directory / "forged"
    commands: dict[str, list] = {
        "`splice`, iGPT": ["splice", models["igpt"], scene, *output],
        "`splice`, ViT": ["splice", models["vit"], scene, *output],
        "`remove --model`": [
            "remove",
            aerial,
            *output,
            "--box=200,200,260,250",
            "--model",
            models["remover"],
        ],
        "`data tile`": ["data", "tile", scene, directory / "tiles", "--size=128", "--splits=1,0,0"],
        "`forge`": ["forge", _write_forge_config(directory, scene, size, models), forged],
        "`evaluate`": ["evaluate", models["detector"], "--data", forged, "--no-robustness"],
    }
    for name, arguments in commands.items():
        yield name, measure_command("satzoo", *arguments)
    shutil.rmtree(directory)


def _write_forge_config(directory: Path, scene: Path, size: int, models: dict[str, str]) -> Path:
    """Request an image count that is proportional to the scene's area."""
    counts = dict.fromkeys(("forged", "pristine"), round(3 * (size / SMALL_SIZE) ** 2))
    vit = Path(models["vit"])
    generators = {
        "vit": {"method": "splice", "model": str(vit.absolute() if vit.exists() else vit)},
        **{method: {"method": method} for method in ("copy_move", "inpaint")},
    }
    config = {
        "source": str(scene),
        "images": {"validation": counts, "test": counts},
        "generators": generators,
    }
    path = directory / "forge.yaml"
    path.write_text(json.dumps(config))
    return path
