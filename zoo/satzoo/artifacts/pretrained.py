"""Reading published safetensors weights, from Hugging Face or a local directory."""

from pathlib import Path

import numpy as np

from satzoo.utils.errors import InputError


def read_pretrained_tensors(
    repository: str, filename: str, directory: str | Path | None, option_name: str
) -> tuple[Path, dict[str, np.ndarray]]:
    """Return the path of a weights file and its tensors by name.

    Args:
        repository: The Hugging Face repository, as `OWNER/NAME`.
        filename: The file's name in the repository.
        directory: A local file, or a directory with `NAME/filename`, `NAME.safetensors` or `filename`. If
            None, the file is downloaded to the Hugging Face cache.
        option_name: How the user passes `directory`, for error messages.
    """
    try:
        if directory is None:
            path = _download_file(repository, filename, option_name)
        else:
            path = _find_file(repository, filename, Path(directory))
        return path, _read_tensors(path)
    except ImportError as error:
        raise InputError(
            f"The weights of {repository} require the package {error.name}. "
            "Run `pip install 'satzoo[imagenet]'`."
        ) from None


def create_probe_image() -> np.ndarray:
    """Return a sinusoidal image [1, 64, 64, 3]. Its even size exposes asymmetric padding."""
    y, x, band = np.ogrid[:64, :64, :3]
    return (0.5 + 0.25 * np.sin(x * y / 90 + band) + 0.25 * np.cos(x / (2 + band) - y / 5))[None].astype("f4")


def _download_file(repository: str, filename: str, option_name: str) -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(repository, filename))
    except Exception as error:  # The exception types depend on the HTTP client of the installed version.
        raise InputError(
            f"{repository} cannot be downloaded from Hugging Face ({type(error).__name__}). Save its "
            f"{filename} in a directory, and pass that as {option_name}."
        ) from error


def _find_file(repository: str, filename: str, directory: Path) -> Path:
    name = repository.partition("/")[2]
    candidates = (
        directory / name / filename,
        directory / f"{name}.safetensors",
        directory / filename,
        directory,
    )
    if path := next(filter(Path.is_file, candidates), None):
        return path
    raise InputError(
        f"{directory} contains no weights of {repository}. Save the {filename} of "
        f"https://huggingface.co/{repository} in it."
    )


def _read_tensors(path: Path) -> dict[str, np.ndarray]:
    from safetensors import SafetensorError
    from safetensors.numpy import load_file

    try:
        return load_file(path)
    except (SafetensorError, OSError, TypeError):
        raise InputError(f"{path} is corrupt or is not a safetensors file. Download it again.") from None
