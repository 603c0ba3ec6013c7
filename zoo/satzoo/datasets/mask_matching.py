"""Matching of ground-truth mask files to the images in plain `real/` and `fake/` directories.

A mask has the name of its image, optionally with an affix such as `_gt` or `mask_`. It is either in a mask
directory such as `masks/` or, if it has an affix, next to the image.
"""

import re
from collections import defaultdict
from collections.abc import Container, Sequence
from pathlib import Path, PurePosixPath

from satzoo.datasets.forged_manifest import Sample
from satzoo.rasters import list_rasters
from satzoo.utils.errors import InputError

_AFFIX = r"(?:(?:gt|ground[_ -]?truth)(?:[_ -]?mask)?|mask|edgemask|label|truth)s?"
_MASK_DIRECTORY_PATTERN = re.compile(rf"(?:fake[_ -])?{_AFFIX}(?:[_ -]fake)?", re.IGNORECASE)
_MASK_STEM_PATTERNS = (re.compile(rf"(.+?)[_ .-]{_AFFIX}"), re.compile(rf"{_AFFIX}[_ .-](.+)"))
_ARRAY_SUFFIXES = (".npy", ".npz")


def list_masks(parent: Path) -> list[Path]:
    """List the masks in the mask directories of `parent`, such as `masks/` and `gt/`."""
    mask_paths = []
    for directory in sorted(parent.iterdir()):
        if not (_MASK_DIRECTORY_PATTERN.fullmatch(directory.name) and directory.is_dir()):
            continue
        if array_paths := [path for path in directory.rglob("*") if path.suffix.lower() in _ARRAY_SUFFIXES]:
            raise InputError(
                f"The mask {min(array_paths)} is a NumPy file. Save the masks as PNG or GeoTIFF."
            )
        mask_paths += list_rasters(directory, include_unsupported=True)
    return mask_paths


def partition_images_and_masks(paths: Sequence[Path], class_directory: Path) -> tuple[list[Path], list[Path]]:
    """Divide `paths`, the rasters in `class_directory`, into images and masks.

    A file with a mask affix is a mask only if its directory contains at least one such file together with the
    corresponding image. Otherwise the affix is part of an image name.
    """
    existing_stems = {(path.parent, path.stem.lower()) for path in paths}
    image_stems = {path: stem for path in paths if (stem := _remove_mask_affix(path.stem.lower()))}
    mixed_directories = {
        path.parent for path, stem in image_stems.items() if (path.parent, stem) in existing_stems
    }
    image_paths: list[Path] = []
    mask_paths: list[Path] = []
    for path in paths:
        is_in_mask_directory = any(
            map(_MASK_DIRECTORY_PATTERN.fullmatch, path.relative_to(class_directory).parts[:-1])
        )
        is_next_to_image = path in image_stems and path.parent in mixed_directories
        (mask_paths if is_in_mask_directory or is_next_to_image else image_paths).append(path)
    return image_paths, mask_paths


def match_masks(samples: Sequence[Sample], mask_paths: Sequence[Path], root: Path) -> dict[str, Path]:
    """Return the mask of each sample that has one, by `Sample.path`.

    The directories of a mask restrict its matches: `masks/vit/a.png` matches only `fake/vit/a.tif`, whereas
    `masks/a.png` matches that name for every generator that has no more specific mask. Raise InputError if a
    mask matches images of several splits, if an image has two candidate masks, or if a mask matches no image
    and may be misnamed.
    """
    samples_by_name = defaultdict[str, list[Sample]](list)
    for sample in samples:
        image_path = PurePosixPath(sample.path.lower())
        for name in {image_path.stem, image_path.name}:
            samples_by_name[name].append(sample)

    scopes = {path: _get_directory_names(path.relative_to(root).as_posix()) for path in mask_paths}
    candidates_by_image = defaultdict[str, list[Path]](list)
    unmatched_paths = []
    for mask_path, scope in scopes.items():
        if not (matches := _find_matching_samples(mask_path, scope, samples_by_name)):
            unmatched_paths.append(mask_path)
        for sample in matches:
            candidates_by_image[sample.path].append(mask_path)

    # A subset of a dataset's images often comes with all of its masks.
    has_all_masks = all(sample.path in candidates_by_image for sample in samples if sample.is_forged)
    for mask_path in unmatched_paths:
        if not (has_all_masks and _is_unrelated_mask(mask_path.relative_to(root), samples_by_name)):
            raise InputError(
                f"The mask {mask_path} matches no image. Name it NAME, NAME_mask or NAME_gt after its image "
                "in fake/, or remove it."
            )

    mask_by_image = {
        image_name: max(candidates, key=lambda path: len(scopes[path]))
        for image_name, candidates in candidates_by_image.items()
    }
    used_paths = set(mask_by_image.values())
    for image_name, candidates in candidates_by_image.items():
        selected = mask_by_image[image_name]
        for candidate in candidates:
            is_overridden_default = candidate in used_paths and scopes[candidate] < scopes[selected]
            if candidate != selected and not is_overridden_default:
                raise InputError(
                    f"{root / image_name} has two candidate masks, {selected} and {candidate}. Remove one."
                )
    return mask_by_image


def _find_matching_samples(
    mask_path: Path, scope: frozenset[str], samples_by_name: dict[str, list[Sample]]
) -> list[Sample]:
    """Forged images take precedence over pristine ones, and an exact name over a name without its affix."""
    stem = mask_path.stem.lower()
    names = [stem, *filter(None, [_remove_mask_affix(stem)])]
    for role in ("fake", "real"):
        for name in names:
            matches = [
                sample
                for sample in samples_by_name.get(name, ())
                if sample.role == role and scope <= _get_directory_names(sample.path)
            ]
            if len(splits := sorted({sample.split for sample in matches})) > 1:
                raise InputError(
                    f"The mask {mask_path} matches images in the {' and '.join(splits)} splits. "
                    "Move it to masks/ in the directory of its split."
                )
            if matches:
                return matches
    return []


def _is_unrelated_mask(relative_path: Path, image_names: Container[str]) -> bool:
    """Return whether the file is in a mask directory, and is not an additional mask such as `NAME_2.png`."""
    name = relative_path.name.lower()
    prefixes = (name[: separator.start()] for separator in re.finditer(r"[_ .-]", name))
    is_in_mask_directory = any(map(_MASK_DIRECTORY_PATTERN.fullmatch, relative_path.parts[:-1]))
    return is_in_mask_directory and not any(prefix in image_names for prefix in prefixes)


def _remove_mask_affix(stem: str) -> str | None:
    """Return the lowercase `stem` without its mask prefix or suffix, or None if it has neither."""
    return next((match[1] for pattern in _MASK_STEM_PATTERNS if (match := pattern.fullmatch(stem))), None)


def _get_directory_names(relative_path: str) -> frozenset[str]:
    """Return the lowercase directory names in `relative_path`, except those of mask directories."""
    names = relative_path.lower().split("/")[:-1]
    return frozenset(name for name in names if not _MASK_DIRECTORY_PATTERN.fullmatch(name))
