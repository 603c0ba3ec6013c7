"""Enumeration of the samples of a dataset, before any pixel is read."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np
from rasterio.windows import Window

from satzoo.datasets.forged_manifest import PRISTINE_TILE_SIZE, Role
from satzoo.datasets.splits.overlap import grids_overlap
from satzoo.rasters import Grid
from satzoo.synthesis.config import Counts, ForgeSettings
from satzoo.synthesis.methods import ForgeryMethod
from satzoo.synthesis.sources import SourceScene
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest


@dataclass(frozen=True)
class SampleSpec:
    """The inputs that determine one sample."""

    split: str
    role: Role
    index: int
    scenes: Sequence[SourceScene]  # candidates for the crop
    method: ForgeryMethod | None = None  # None for a tile
    window: Window | None = None  # Set only for a tile.
    split_scenes: Sequence[SourceScene] = ()  # all scenes of the split

    @property
    def seed_key(self) -> str:
        """The string that seeds the sample. A forgery and its pristine counterpart have the same one."""
        return f"{self.split}/{self.method.name if self.method else self.scenes[0].name}/{self.index}"

    @property
    def key(self) -> str:
        """The unique identifier from which the file name is derived."""
        return f"{self.seed_key}/{self.role}"


def create_sample_specs(
    settings: ForgeSettings, scenes: Sequence[SourceScene], methods: Sequence[ForgeryMethod]
) -> tuple[list[SampleSpec], list[str]]:
    """Return the specs of all samples, and a note for each method that is omitted from a split."""
    specs: list[SampleSpec] = []
    omitted_splits = defaultdict[tuple[str, str], list[str]](list)  # by method name and missing input
    for split, counts in settings.images:
        if not counts.forged + counts.pristine:
            continue
        split_scenes = [scene for scene in scenes if scene.split == split]
        missing_inputs = {
            method.name: missing
            for method in methods
            if (missing := _find_missing_input(method, split_scenes))
        }
        usable_methods = [method for method in methods if method.name not in missing_inputs]
        if all(method.is_control for method in usable_methods):
            name, missing = next(iter(missing_inputs.items()))
            raise InputError(
                f"{settings.source[0]}: the {split} split has no {missing}, which the generator {name} "
                "requires. Add such scenes, or list their directory names in `domains`."
            )
        for name, missing in missing_inputs.items():
            omitted_splits[name, missing].append(split)
        specs += _create_crop_specs(split, counts, split_scenes, usable_methods)
        if split != "train":
            specs += _create_tile_specs(split_scenes, settings)
    notes = [
        f"{name} is omitted from {', '.join(splits)}: there is no {missing}."
        for (name, missing), splits in omitted_splits.items()
    ]
    return specs, notes


def _filter_by_domain(scenes: Sequence[SourceScene], domains: frozenset[str]) -> list[SourceScene]:
    return [scene for scene in scenes if not domains or scene.domain in domains]


def _find_missing_input(method: ForgeryMethod, scenes: Sequence[SourceScene]) -> str | None:
    """Describe what `method` requires and `scenes` lack, or return None."""
    for domains, purpose in ((method.source_domains, "source"), (method.reference_domains, "reference")):
        if not _filter_by_domain(scenes, domains):
            return f"{purpose} scene in a directory named {' or '.join(sorted(domains))}"
    if method.settings.method in ("paste", "insert") and len({scene.location_id for scene in scenes}) < 2:
        return "second location to paste from"
    return None


def _create_crop_specs(
    split: str, counts: Counts, scenes: Sequence[SourceScene], methods: Sequence[ForgeryMethod]
) -> Iterator[SampleSpec]:
    """Yield the pristine, forged and control specs of one split, in weighted round-robin order of method."""
    schedule = [
        method
        for method in methods
        if not method.is_control
        for _ in range(method.settings.train_weight if split == "train" else 1)
    ]
    groups: list[tuple[Role, list[ForgeryMethod], int]] = [
        ("real", schedule, counts.pristine),
        ("fake", schedule, counts.forged),
        *(("control", [method], counts.forged // len(schedule)) for method in methods if method.is_control),
    ]
    for role, group_methods, sample_count in groups:
        candidates = {
            method.name: _filter_by_domain(
                scenes, method.reference_domains if role == "real" else method.source_domains
            )
            for method in group_methods
        }
        next_indexes = Counter[str]()
        for method in islice(cycle(group_methods), sample_count):
            yield SampleSpec(
                split, role, next_indexes[method.name], candidates[method.name], method, split_scenes=scenes
            )
            next_indexes[method.name] += 1


def _create_tile_specs(scenes: Sequence[SourceScene], settings: ForgeSettings) -> Iterator[SampleSpec]:
    """Yield pristine tiles, except those that overlap a tile of an earlier scene of the same location."""
    footprints_by_location = defaultdict[str, list[Grid]](list)
    for scene in scenes:
        tile_size = scene.to_source_size(min(PRISTINE_TILE_SIZE, settings.size))
        left, top, width, height = scene.window.flatten()
        row_count, column_count = height // tile_size, width // tile_size
        rng = np.random.default_rng(int(compute_digest(settings.seed, scene.name), 16))
        earlier_footprints = list(footprints_by_location[scene.location_id])
        for index in rng.permutation(row_count * column_count)[: settings.tiles_per_scene].tolist():
            row, column = divmod(index, column_count)
            window = Window(left + column * tile_size, top + row * tile_size, tile_size, tile_size)
            footprint = scene.grid.crop(window)
            if not any(grids_overlap(footprint, earlier) for earlier in earlier_footprints):
                footprints_by_location[scene.location_id].append(footprint)
                yield SampleSpec(str(scene.split), "tiles", index, [scene], window=window)
