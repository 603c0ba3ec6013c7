"""Publishing an output raster without deleting sidecars that satzoo did not write."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from satzoo.rasters.formats.metadata import MAX_METADATA_BYTES, read_xml
from satzoo.rasters.gdal import PAM_SUFFIX, RASTER_SIDECAR_SUFFIXES
from satzoo.utils.errors import InputError
from satzoo.utils.paths import OutputGroup, write_atomically

# The PAM elements that change the georeference, bands or values of a raster.
_OVERRIDING_ELEMENTS = {
    *("srs", "geotransform", "gcplist", "geodataxform", "description", "colorinterp", "colortable"),
    *("nodatavalue", "scale", "offset"),
}
_CHECKSUM_COMMENT = b"<!-- satzoo crc32 %08x -->\n"


@contextmanager
def stage_raster(path: Path, overwrite: bool, group: OutputGroup | None) -> Iterator[Path]:
    """Yield a temporary path that is published at `path`, together with its `.aux.xml` sidecar.

    An existing sidecar is deleted only if satzoo wrote it. Any other sidecar is kept if it is harmless,
    and is an error if it would override the new raster.
    """
    for suffix in RASTER_SIDECAR_SUFFIXES:
        if (sidecar := Path(f"{path}{suffix}")).exists():
            raise _create_sidecar_error(sidecar, path)
    pam_path = Path(f"{path}{PAM_SUFFIX}")
    has_user_pam = pam_path.exists() and not _has_valid_checksum(pam_path)
    if has_user_pam and _overrides_raster(pam_path):
        raise _create_sidecar_error(pam_path, path)
    suffixes = () if has_user_pam else (PAM_SUFFIX,)
    with write_atomically(path, overwrite=overwrite, sidecar_suffixes=suffixes, group=group) as staged_path:
        yield staged_path
        if (staged_pam_path := Path(f"{staged_path}{PAM_SUFFIX}")).exists():
            if has_user_pam:
                raise _create_sidecar_error(pam_path, path)
            staged_pam_path.write_bytes(_append_checksum(staged_pam_path.read_bytes()))


def _append_checksum(content: bytes) -> bytes:
    """Mark a PAM file as written by satzoo. Any later edit invalidates the mark."""
    return content + _CHECKSUM_COMMENT % zlib.crc32(content)


def _has_valid_checksum(pam_path: Path) -> bool:
    if not pam_path.is_file() or pam_path.stat().st_size > MAX_METADATA_BYTES:
        return False
    content = pam_path.read_bytes()
    return content == _append_checksum(content[: -len(_append_checksum(b""))])


def _overrides_raster(pam_path: Path) -> bool:
    """Return False for a PAM file with only statistics or notes, such as a GIS writes on opening a file."""
    try:
        elements = list(read_xml(pam_path).iter())
    except (InputError, OSError):
        return True
    return any(
        element.tag.lower() in _OVERRIDING_ELEMENTS
        or element.get("key", "").upper().startswith(("SATZOO_", "DIGITAL_SOURCE_TYPE"))
        for element in elements
    )


def _create_sidecar_error(sidecar: Path, path: Path) -> InputError:
    return InputError(
        f"{sidecar} would override the metadata or pixels of the new {path.name}, and --overwrite deletes "
        "only unmodified files of satzoo. Move or delete the sidecar, or choose another output path."
    )
