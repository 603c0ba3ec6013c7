"""Uniform access to the files of a directory, a zip archive or a tar archive."""

import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path, PurePosixPath

from satzoo.rasters.file import RasterFile
from satzoo.rasters.formats.metadata import read_metadata
from satzoo.rasters.gdal import create_corrupt_file_error
from satzoo.rasters.listing import is_hidden_name, list_entry_names


class Directory:
    """The files of a directory on disk."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def names(self) -> list[str]:
        """The names of the entries."""
        return list_entry_names(self.path)

    def has_file(self, name: str) -> bool:
        """Return whether the relative path `name` is a file."""
        return (self.path / name).is_file()

    def read_metadata(self, name: str) -> bytes:
        """Return the content of the metadata file `name`."""
        with (self.path / name).open("rb") as file:
            return read_metadata(file, self.path / name)

    def open_raster_file(self, name: str) -> RasterFile:
        """Open the raster file `name`."""
        return RasterFile(self.path / name)


class ArchiveDirectory(Directory):
    """The files below `prefix`, which is empty or ends in `/`, in an archive with the files `members`."""

    def __init__(self, archive_path: Path, members: list[str], prefix: str) -> None:
        super().__init__(archive_path / prefix)
        self._archive_path, self._prefix = archive_path, prefix
        self._members = {member.removeprefix(prefix) for member in members if member.startswith(prefix)}
        self.names = sorted(name for name in self._members if "/" not in name)

    def has_file(self, name: str) -> bool:
        return name in self._members

    def read_metadata(self, name: str) -> bytes:
        member = self._prefix + name
        with _open_archive(self._archive_path) as archive:
            if isinstance(archive, zipfile.ZipFile):
                file = archive.open(member)
            else:
                entry = next(entry for entry in archive if entry.name.removeprefix("./") == member)
                file = archive.extractfile(entry)  # type: ignore[assignment]  # Never None for a regular file.
            with file:
                return read_metadata(file, self.path / name)

    def open_raster_file(self, name: str) -> RasterFile:
        return RasterFile(self._archive_path, self._prefix + name)


def list_members(path: Path) -> list[str]:
    """Return the paths of the regular files in a zip or tar archive, without hidden files."""
    with _open_archive(path) as archive:
        if isinstance(archive, zipfile.ZipFile):
            members = [entry.filename for entry in archive.infolist() if not entry.is_dir()]
        else:
            # tarfile takes an incomplete header for the end of the archive.
            if path.suffix.lower() == ".tar" and path.stat().st_size % tarfile.BLOCKSIZE:
                raise tarfile.ReadError("its last block is incomplete")
            members = [entry.name.removeprefix("./") for entry in archive if entry.isfile()]
    return [member for member in members if not any(map(is_hidden_name, PurePosixPath(member).parts))]


@contextmanager
def _open_archive(path: Path) -> Iterator[zipfile.ZipFile | tarfile.TarFile]:
    try:
        with zipfile.ZipFile(path) if path.suffix.lower() == ".zip" else tarfile.open(path) as archive:
            yield archive
    except (zipfile.BadZipFile, tarfile.TarError, zlib.error, EOFError, RuntimeError, OSError) as error:
        raise create_corrupt_file_error(path, str(error).partition("\n")[0].rstrip(":")) from None
