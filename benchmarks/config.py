"""The options that every benchmark receives."""

from dataclasses import dataclass
from pathlib import Path

DEFAULT_MODELS = {
    "translator": "summer_to_winter",
    "land_cover": "vegetation_to_barren",
    "detector": "detector_rgbn",
    "igpt": "igpt",
    "vit": "vit",
    "remover": "remover",
}


@dataclass(frozen=True)
class BenchmarkConfig:
    """The command's options, and an empty `work_directory` that is deleted after the benchmark."""

    work_directory: Path
    models: dict[str, str]  # A model's name or path, by role.
    seasons_directory: Path | None
    target_error: float
    scene_size: int
    image_count: int
    image_size: int
    imagery_directories: tuple[Path, ...]
    crop_count: int
    thorough: bool
