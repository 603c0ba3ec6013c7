"""The `manifest.json` of a forged dataset, which records the source and forgery method of each sample."""

from collections import Counter
from pathlib import Path
from typing import Any, Literal

import pydantic

from satzoo.datasets.manifest import MANIFEST_FILE_NAME, is_dataset
from satzoo.utils.config import parse_versioned_json
from satzoo.utils.split_names import SPLIT_DIRECTORY_NAMES

FORMAT_VERSION = 1
DEFAULT_POOL = "any"
PRISTINE_TILE_SIZE = 120  # pixels; false positives are measured on these tiles

# A `control` has unmodified pixels pasted in like a forgery. `tiles` are pristine and mutually disjoint.
Role = Literal["real", "fake", "control", "tiles"]


class Sample(pydantic.BaseModel):
    """One image of a forged dataset. Paths are relative to the dataset root."""

    path: str  # SPLIT/ROLE/NAME.tif
    mask: str | None = None
    split: str
    role: Role
    source: str  # name of the source scene
    place: str  # location identifier; the unit of splitting and of bootstrap resampling
    domain: str = ""  # directory name of the source scene
    pool: str = DEFAULT_POOL  # A forgery is compared with the pristine samples that have the same value.
    window: tuple[int, int, int, int] | None = None  # column, row, width and height in the source scene
    generator: str | None = None
    extent: Literal["local", "whole"] | None = None
    donor: str | None = None  # name of the scene that pasted pixels were copied from
    objects: int | None = None  # number of annotated objects in the image
    seed: int | None = None
    licence: str = "not stated"

    @property
    def is_forged(self) -> bool:
        """Whether the pixels were edited, which includes the control."""
        return self.role in ("fake", "control")

    def list_files(self) -> list[str]:
        """Return the path of the image and, if there is one, of the mask."""
        return [self.path, self.mask] if self.mask else [self.path]


class GeneratorRecord(pydantic.BaseModel):
    """A forgery method and, for a learned method, the identity and provenance of its model."""

    method: str
    model: str | None = None
    weights_digest: str | None = None  # None without a model, for a standalone TFLite file, and in 0.7.0
    training_data: str | None = None
    terms: str | None = None
    saw_test_scenes: bool = False  # whether the model's training data includes the test scenes


class ForgedManifest(pydantic.BaseModel):
    """The settings, generators, shortcut controls and samples of a forged dataset."""

    format: Literal["satzoo-forged"] = "satzoo-forged"
    format_version: int = FORMAT_VERSION
    description: str
    terms: str
    job: str  # digest of the settings and input files, which identifies the dataset to a rerun
    settings: dict[str, Any]
    bands: tuple[str | None, ...]
    dtype: str
    metres: tuple[float, float] | None  # minimum and maximum pixel size of the georeferenced scenes
    generators: dict[str, GeneratorRecord]
    skipped: dict[str, str]  # reason by scene name
    notes: list[str]
    controls: dict[str, dict[str, Any]] = {}  # AUC on the test split, by shortcut and then by generator
    samples: list[Sample]

    def write(self, directory: Path) -> None:
        """Write `manifest.json` in `directory`."""
        (directory / MANIFEST_FILE_NAME).write_text(self.model_dump_json(indent=1) + "\n", encoding="utf-8")

    def list_files(self) -> list[str]:
        """Return the relative paths of all images and masks."""
        return [path for sample in self.samples for path in sample.list_files()]

    def count_samples(self) -> dict[str, dict[str, int]]:
        """Return, by split, the location count (`places`) and the sample count of each role and generator."""
        return {
            split: {"places": len({sample.place for sample in samples})}
            | Counter(sample.generator or sample.role for sample in samples)
            for split in SPLIT_DIRECTORY_NAMES
            if (samples := [sample for sample in self.samples if sample.split == split])
        }


def is_forged_dataset(directory: Path) -> bool:
    """Return whether `directory` contains a manifest that `forge` wrote."""
    return is_dataset(directory, "satzoo-forged")


def read_forged_manifest(directory: Path) -> ForgedManifest:
    """Read and validate the manifest in `directory`."""
    path = directory / MANIFEST_FILE_NAME
    return parse_versioned_json(ForgedManifest, path.read_bytes(), FORMAT_VERSION, path)
