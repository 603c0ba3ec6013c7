"""Resolution of dataset names to directories, and the description and license terms of a dataset."""

from pathlib import Path

from satzoo.datasets.forged_manifest import is_forged_dataset, read_forged_manifest
from satzoo.datasets.manifest import read_dataset_provenance, validate_dataset_complete
from satzoo.utils.config import Settings, format_suggestion, list_bundled_yaml, read_yaml, validate_settings
from satzoo.utils.errors import InputError
from satzoo.utils.resources import get_resource_directory

DATASET_INFO_FILE_NAME = "about.yaml"
SEN12MS_URL = "https://mediatum.ub.tum.de/1474000"


class DatasetInfo(Settings):
    """The contents of `about.yaml`: the description and license terms that a model card records."""

    description: str
    terms: str = "not stated"


def get_download_directory(name: str | Path) -> Path:
    """Return the default output directory of `satzoo data fetch NAME`."""
    return Path("datasets", Path(name).stem)


def locate_dataset(source: str | Path) -> Path:
    """Resolve `source`: an existing path, the name of a bundled sample, or the name of a fetched dataset."""
    path = _resolve_source(source)
    validate_dataset_complete(path)
    return path


def read_dataset_info(directory: Path) -> DatasetInfo:
    """Read `about.yaml` or the manifest of `directory`. A `train` directory inherits from its parent."""
    info_path = directory / DATASET_INFO_FILE_NAME
    if info_path.is_file():
        return validate_settings(DatasetInfo, read_yaml(info_path), info_path)
    if directory.resolve().name.lower() == "train":
        return read_dataset_info(directory.resolve().parent)
    if is_forged_dataset(directory):
        manifest = read_forged_manifest(directory)
        return DatasetInfo(description=manifest.description, terms=manifest.terms)
    # Model cards store this text, and it is compared with them to detect test leakage, so it must not change.
    default_description = f"the folder {directory.resolve().name}"
    description, terms = read_dataset_provenance(directory) or (default_description, None)
    return DatasetInfo(description=description, terms=terms or "not stated")


def _resolve_source(source: str | Path) -> Path:
    if Path(source).exists():
        return Path(source)
    name = str(source)
    sample_paths = (get_resource_directory("data") / "samples").iterdir()
    sample_directories = {path.name: path for path in sample_paths if path.is_dir()}
    if name in sample_directories:
        return sample_directories[name]
    is_bare_name, download_directory = name == Path(name).name, get_download_directory(name)
    if is_bare_name and download_directory.is_dir():
        return download_directory
    instructions = {
        **{
            bundled_name: f"Run `satzoo data fetch {bundled_name}`"
            for bundled_name in list_bundled_yaml("data")
        },
        "sen12ms": f"Download SEN12MS from {SEN12MS_URL} and extract it there",
        "vhr10": "Copy the NWPU VHR-10 images and their COCO annotations.json there",
    }
    if name in instructions:
        raise InputError(
            f"The {name} dataset is not in {download_directory}. {instructions[name]}, or pass --data DIR."
        )
    suggestion = format_suggestion(name, [*sample_directories, *instructions]) if is_bare_name else ""
    raise InputError(f"{source}: no such directory or dataset. {suggestion}".strip())
