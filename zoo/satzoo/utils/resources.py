"""Access to the recipes, dataset definitions, samples and models that are bundled with satzoo."""

import os
import shutil
from importlib import resources
from pathlib import Path
from typing import Literal

from satzoo.utils.errors import InputError
from satzoo.utils.paths import create_temporary_directory

ResourceKind = Literal["recipes", "data", "exported"]


def get_resource_directory(kind: ResourceKind) -> Path:
    """Return the directory of the installed package that contains the resources of one `kind`."""
    return Path(str(resources.files(f"satzoo.resources.{kind}")))


def copy_samples(folder: str | Path = "samples") -> Path:
    """Copy the bundled sample imagery into a new directory.

    Args:
        folder: The output directory, which must not exist.

    Returns:
        The path of the output directory.

    Example:
        >>> scene_path = satzoo.copy_samples("samples") / "virginia/farmland.tif"
    """
    output_directory = Path(folder)
    exists_error = InputError(f"{output_directory} exists. Choose a new directory for the samples.")
    if os.path.lexists(output_directory):
        raise exists_error
    with create_temporary_directory(output_directory.parent) as temporary_directory:
        staged_directory = shutil.copytree(
            get_resource_directory("data") / "samples",
            temporary_directory / "samples",
            ignore=shutil.ignore_patterns("*.py", "__pycache__"),
        )
        try:
            staged_directory.rename(output_directory)
        except OSError:
            if output_directory.exists():  # Another process created it during the copy.
                raise exists_error from None
            raise
    return output_directory
