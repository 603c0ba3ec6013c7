"""The directory names that identify a dataset split."""

from pathlib import Path

# Roboflow exports use `valid`.
SPLIT_DIRECTORY_NAMES = {"train": ("train",), "validation": ("validation", "val", "valid"), "test": ("test",)}
SPLIT_BY_DIRECTORY_NAME = {name: split for split, names in SPLIT_DIRECTORY_NAMES.items() for name in names}


def infer_split(path: Path) -> str | None:
    """Return the split of the innermost parent directory of `path` that has a split name, or None."""
    splits = (SPLIT_BY_DIRECTORY_NAME.get(directory.name.lower()) for directory in path.absolute().parents)
    return next(filter(None, splits), None)
