"""Reader for forgery datasets: the output of `forge`, or plain `real/` and `fake/` directories."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from satzoo.datasets.forged_manifest import (
    ForgedManifest,
    Role,
    Sample,
    is_forged_dataset,
    read_forged_manifest,
)
from satzoo.datasets.layouts import find_split_directories, find_subdirectory
from satzoo.datasets.manifest import validate_dataset_complete
from satzoo.datasets.mask_matching import list_masks, match_masks, partition_images_and_masks
from satzoo.rasters import (
    FROM_METADATA,
    Pixels,
    ReadOptions,
    open_mask,
    open_raster,
    require_rasters,
)
from satzoo.rasters.resolution import compute_pixel_size_meters, get_bit_depth
from satzoo.utils.band_names import normalize_band_name
from satzoo.utils.config import format_suggestion
from satzoo.utils.errors import InputError
from satzoo.utils.split_names import SPLIT_DIRECTORY_NAMES

UNSPLIT = "all"  # the split name of a dataset without split directories
MAX_IMAGE_SIZE = 4096
RESOLUTION_SAMPLE_COUNT = 64
CLASS_ROLES: tuple[Role, Role] = ("real", "fake")


@dataclass(frozen=True)
class ForgedDataset:
    """The samples of a forgery dataset. Create one with `open_forged`.

    Attributes:
        root: The directory that the sample paths are relative to.
        samples: The samples of all splits.
        bands: The bands that `read` returns by default.
        manifest: The manifest, or None for plain directories.
        options: The band names, scale and offset that replace the files' metadata.

    Example:
        >>> dataset = open_forged("datasets/forged")
        >>> sample = dataset.select("test")[0]
        >>> image, mask = dataset.read(sample).reflectance, dataset.read_mask(sample)
    """

    root: Path
    samples: Sequence[Sample]
    bands: tuple[str | None, ...]
    manifest: ForgedManifest | None = None
    options: ReadOptions = FROM_METADATA

    @property
    def splits(self) -> set[str]:
        """The names of the splits that have samples."""
        return {sample.split for sample in self.samples}

    @property
    def evaluation_split(self) -> str:
        """The first of test, validation, all and train that has samples."""
        return next(split for split in ("test", "validation", UNSPLIT, "train") if split in self.splits)

    @property
    def generators(self) -> list[str]:
        """The generator names, excluding the control."""
        return list(dict.fromkeys(str(sample.generator) for sample in self.samples if sample.role == "fake"))

    @property
    def bit_depth(self) -> int:
        """The bit depth of the first image: 8 or 16."""
        with open_raster(self.root / self.samples[0].path, self.options) as raster:
            return get_bit_depth(raster)

    @property
    def resolution_range(self) -> tuple[float, float] | None:
        """The minimum and maximum pixel size in meters, from the manifest or else a sample of the images."""
        if self.manifest:
            return self.manifest.metres
        resolutions = []
        for sample in self.samples[:: len(self.samples) // RESOLUTION_SAMPLE_COUNT + 1]:
            with open_raster(self.root / sample.path, self.options) as raster:
                if resolution := compute_pixel_size_meters(raster):
                    resolutions.append(resolution)
        return (min(resolutions), max(resolutions)) if resolutions else None

    def select(
        self, split: str, roles: Sequence[Role] = CLASS_ROLES, generators: Collection[str] | None = None
    ) -> list[Sample]:
        """Select the samples of one split.

        Args:
            split: `"train"`, `"validation"`, `"test"`, or `"all"` for a dataset without split directories.
            roles: Any of `"real"`, `"fake"`, `"control"` and `"tiles"`.
            generators: The generators whose forgeries to keep, by default all. Pristine samples stay.

        Returns:
            The matching samples, in dataset order.

        Example:
            >>> samples = dataset.select("train", generators=["igpt", "paste"])
        """
        known_names = {sample.generator for sample in self.samples if sample.generator}
        if unknown_names := set(generators or ()) - known_names:
            name = min(unknown_names)
            raise InputError(f"{self.root} has no generator {name!r}. {format_suggestion(name, known_names)}")
        return [
            sample
            for sample in self.samples
            if sample.split == split
            and sample.role in roles
            and (generators is None or not sample.is_forged or sample.generator in generators)
        ]

    def select_bands(self, bands: Sequence[str] | None) -> Self:
        """Return a dataset that reads `bands` by default. None keeps the current bands."""
        return (
            replace(self, bands=tuple(normalize_band_name(band) or band for band in bands)) if bands else self
        )

    def read(self, sample: Sample, bands: Sequence[str | None] | None = None) -> Pixels:
        """Read the image of a sample.

        Args:
            sample: An element of `samples`.
            bands: Band names, by default `self.bands`.

        Returns:
            `reflectance` as float32 [H, W, C] and `valid` as bool [H, W].

        Example:
            >>> rgb, valid = dataset.read(sample, ["red", "green", "blue"])
        """
        with open_raster(self.root / sample.path, self.options) as raster:
            if max(raster.height, raster.width) > MAX_IMAGE_SIZE:
                raise InputError(
                    f"{raster.path} is {raster.width}x{raster.height} px, but the size limit is "
                    f"{MAX_IMAGE_SIZE} px. Split it into smaller images."
                )
            return raster.read(bands=raster.find_bands(bands or self.bands))

    def read_mask(self, sample: Sample) -> np.ndarray | None:
        """Read the ground-truth mask of a sample.

        Args:
            sample: An element of `samples`.

        Returns:
            A bool [H, W] array that is true for forged pixels, or None for a forgery without a mask file.

        Example:
            >>> forged_fraction = dataset.read_mask(sample).mean()
        """
        if sample.is_forged and not sample.mask:
            return None
        mask_path = self.root / sample.mask if sample.mask else None
        return _read_mask(self.root / sample.path, mask_path, self.options)


def open_forged(folder: str | Path, options: ReadOptions = FROM_METADATA) -> ForgedDataset:
    """Open a forgery dataset.

    Args:
        folder: A directory that `forge` wrote, or one with `real/`, `fake/` and optionally `masks/`. These
            may be inside `train/`, `validation/` and `test/`; otherwise the split is named `"all"`.
            A subdirectory of `fake/` names a generator.
        options: Band names, scale and offset for plain directories.

    Returns:
        The dataset.

    Raises:
        InputError: If there are no images, a mask matches no image, or an image has several masks.

    Example:
        >>> dataset = open_forged("datasets/forged")
        >>> masks = [dataset.read_mask(sample) for sample in dataset.select("test")]
    """
    root = Path(folder)
    validate_dataset_complete(root)
    if is_forged_dataset(root):
        manifest = read_forged_manifest(root)
        return ForgedDataset(root, manifest.samples, manifest.bands, manifest)
    samples = _list_plain_samples(root, options)
    with open_raster(root / samples[0].path, options) as raster:
        return ForgedDataset(root, samples, raster.band_names, None, options)


def contains_forgeries(directory: Path) -> bool:
    """Return whether `directory` has a layout that `open_forged` reads."""
    return is_forged_dataset(directory) or bool(_find_class_directories(directory))


def select_comparison_samples(samples: Sequence[Sample]) -> dict[str, np.ndarray]:
    """Return, by generator, a boolean index into `samples` of its forgeries and its pool of pristine samples.

    A generator whose pool is empty is compared with all pristine samples.
    """
    is_pristine = np.array([sample.role == "real" for sample in samples], bool)
    pools = np.array([sample.pool for sample in samples])
    generators = np.array([sample.generator for sample in samples])
    pool_by_generator = {sample.generator: sample.pool for sample in samples if sample.generator}
    selections = {}
    for name, pool in sorted(pool_by_generator.items()):
        is_reference = is_pristine & (pools == pool)
        selections[name] = (generators == name) | (is_reference if is_reference.any() else is_pristine)
    return selections


def _read_mask(image_path: Path, mask_path: Path | None, options: ReadOptions) -> np.ndarray:
    with open_raster(image_path, options) as raster:
        grid = raster.grid
    if mask_path is None:
        return np.zeros((grid.height, grid.width), bool)
    with open_mask(mask_path, grid) as mask_reader:
        return mask_reader.read()


def _find_class_directories(root: Path) -> dict[str, dict[Role, Path]]:
    """Return the `real` and `fake` directories of each split that has both."""

    def find_complete_splits(parents: dict[str, Path]) -> dict[str, dict[Role, Path]]:
        directories_by_split = {
            split: {role: directory for role in CLASS_ROLES if (directory := find_subdirectory(parent, role))}
            for split, parent in parents.items()
        }
        return {
            split: directories
            for split, directories in directories_by_split.items()
            if len(directories) == len(CLASS_ROLES)
        }

    split_directories = {
        split: matches[0]
        for split in SPLIT_DIRECTORY_NAMES
        if (matches := find_split_directories(root, (), split))
    }
    return find_complete_splits(split_directories) or find_complete_splits({UNSPLIT: root})


def _list_plain_samples(root: Path, options: ReadOptions) -> list[Sample]:
    directories_by_split = _find_class_directories(root)
    if not directories_by_split:
        raise InputError(
            f"{root} contains no labeled images. Expected the output of `satzoo forge`, or real/ and fake/."
        )
    mask_parents = {root, *(directories["fake"].parent for directories in directories_by_split.values())}
    mask_paths = [path for parent in sorted(mask_parents) for path in list_masks(parent)]
    samples = []
    for split, directories in directories_by_split.items():
        for role, directory in directories.items():
            image_paths, inner_mask_paths = partition_images_and_masks(require_rasters(directory), directory)
            if not image_paths:
                raise InputError(f"{directory} contains masks but no imagery. Add the images.")
            mask_paths += inner_mask_paths
            samples += [_create_plain_sample(path, directory, root, split, role) for path in image_paths]
    mask_by_image = match_masks(samples, mask_paths, root)
    return [_attach_mask(sample, mask_by_image.get(sample.path), root, options) for sample in samples]


def _create_plain_sample(path: Path, class_directory: Path, root: Path, split: str, role: Role) -> Sample:
    """Images with the same file stem are treated as one location."""
    relative_path = path.relative_to(root).as_posix()
    *subdirectories, _ = path.relative_to(class_directory).parts
    generator = next(iter(subdirectories), "fake") if role == "fake" else None
    return Sample(
        path=relative_path, split=split, role=role, source=relative_path, place=path.stem, generator=generator
    )


def _attach_mask(sample: Sample, mask_path: Path | None, root: Path, options: ReadOptions) -> Sample:
    """Return `sample` with `mask_path` as its mask. The mask of a pristine image must be empty."""
    if mask_path is None:
        return sample
    if sample.is_forged:
        return sample.model_copy(update={"mask": mask_path.relative_to(root).as_posix(), "extent": "local"})
    if _read_mask(root / sample.path, mask_path, options).any():
        raise InputError(
            f"The mask {mask_path} marks forged pixels, but it matches the pristine image "
            f"{root / sample.path}. Rename the mask after its forged image, or remove it."
        )
    return sample
