"""In-place replacement of a dataset, which deletes only the files that its manifest lists.

Other files are never moved, so they stay at their paths even if the process is killed. During the
replacement, `manifest.json` is an `IncompleteManifest`: readers reject the dataset, and the next
`--overwrite` still knows which files satzoo wrote.
"""

import os
from pathlib import Path

from satzoo.datasets.forged_manifest import is_forged_dataset, read_forged_manifest
from satzoo.datasets.manifest import (
    MANIFEST_FILE_NAME,
    IncompleteManifest,
    is_dataset,
    read_incomplete_manifest,
    read_manifest,
)
from satzoo.utils.errors import InputError
from satzoo.utils.locking import remove_empty_directory


def list_dataset_files(directory: Path) -> list[str]:
    """Return the relative paths that the manifest in `directory` lists, or raise InputError."""
    if incomplete_manifest := read_incomplete_manifest(directory):
        return incomplete_manifest.list_files()
    if is_forged_dataset(directory):
        return read_forged_manifest(directory).list_files()
    if is_dataset(directory):
        return read_manifest(directory).list_files()
    raise InputError(f"{directory} exists and is not a satzoo dataset. Choose a new output directory.")


def replace_dataset(source: Path, destination: Path, new_names: list[str]) -> None:
    """Move the manifest and the files `new_names` from `source` into the dataset at `destination`.

    `destination` must be a resolved path on the same file system as `source`.

    Raises:
        InputError: If a new file would replace one that satzoo did not write. Nothing is changed then.
    """
    old_names = [name for name in list_dataset_files(destination) if _is_contained(destination, name)]
    old_files = {destination / name for name in old_names if (destination / name).is_file()}
    new_directories = _list_parent_directories(destination, new_names)
    conflicts = [path for path in new_directories if path.is_symlink() or path.is_file()]
    conflicts += filter(os.path.lexists, {destination / name for name in new_names} - old_files)
    if conflicts:
        raise InputError(
            f"The new dataset needs the path {min(conflicts)}, which satzoo did not write. "
            "Move it, then repeat the command."
        )

    incomplete_path = source / f"incomplete-{MANIFEST_FILE_NAME}"
    incomplete_manifest = IncompleteManifest(files=sorted({*old_names, *new_names}))
    incomplete_path.write_text(incomplete_manifest.model_dump_json(), encoding="utf-8")
    incomplete_path.replace(destination / MANIFEST_FILE_NAME)
    # All old files are deleted first, so that the directory never mixes the splits of two datasets.
    for path in old_files:
        path.unlink(missing_ok=True)
    for directory in reversed(_list_parent_directories(destination, old_names)):
        remove_empty_directory(directory)
    for directory in new_directories:
        directory.mkdir(exist_ok=True)
    for name in (*dict.fromkeys(new_names), MANIFEST_FILE_NAME):
        (source / name).replace(destination / name)


def _is_contained(directory: Path, name: str) -> bool:
    """Return whether `name` leads to a path in `directory` without `..` or a symbolic link."""
    path = directory / name
    return directory in path.parents and Path(os.path.realpath(path)) == path


def _list_parent_directories(root: Path, names: list[str]) -> list[Path]:
    """Return the directories under `root` that contain `names`, with parents before their children."""
    directories = {(root / name).parent for name in names}
    ancestors = {path for directory in directories for path in (directory, *directory.parents)}
    return sorted(path for path in ancestors if root in path.parents)
