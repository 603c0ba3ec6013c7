"""Validation of the XML that GDAL interprets: VRT files and `.aux.xml` sidecars.

A VRT can run code and open any file or URL. Only VRTs that arrange local rasters are accepted.
"""

import re
from pathlib import Path
from xml.etree.ElementTree import Element

from satzoo.rasters.formats.metadata import read_xml, resolve_local_file
from satzoo.utils.errors import InputError

_SAFE_SUBCLASSES = {"vrtsourcedrasterband", "vrtwarpeddataset", "vrtwarpedrasterband"}
_SOURCE_ELEMENTS = {"sourcefilename", "sourcedataset"}
# These elements can open a file or URL that no source element names.
_UNSAFE_ELEMENTS = {"arraysource", "geoloctransformer", "rpctransformer", "verticalshiftgrids", "ooi"}
# Elements whose text GDAL only stores, or that `resolve_local_file` validates.
_INERT_ELEMENTS = {"description", "category", "unittype", *_SOURCE_ELEMENTS}

_REMOTE_REFERENCE = re.compile(r"://|[/\\]vsi|^(esri::)?[/\\]{2}", re.IGNORECASE)
# WKT, PROJJSON and OGC identifiers can contain a URL, but GDAL parses them without a request.
_INLINE_SRS = re.compile(r"[a-z_]+\[|\{|https?://(www\.)?opengis\.net/def/crs[/-]", re.IGNORECASE)


def list_vrt_sources(path: Path) -> list[Path]:
    """Return the local files that the VRT at `path` reads. Raise InputError if it does anything else."""
    root, sources = read_xml(path), []
    for element in root.iter():
        # GDAL ignores letter case and namespaces, and accepts an attribute instead of a child element.
        tag = _normalize_name(element.tag)
        attributes = {key.lower(): value for key, value in element.attrib.items()}
        subclasses = {value for key, value in element.attrib.items() if key.lower() == "subclass"}
        unsafe_features = [name for name in subclasses if name.lower() not in _SAFE_SUBCLASSES]
        unsafe_features += {tag} & {"subclass", *_UNSAFE_ELEMENTS} | attributes.keys() & _SOURCE_ELEMENTS
        if attributes.get("relativetovrt", "0") not in ("0", "1"):
            unsafe_features.append("a relativeToVRT other than 0 or 1")
        if unsafe_features:
            raise InputError(
                f"{path} uses {unsafe_features[0]}; satzoo reads only VRTs that stack, mosaic or warp "
                "rasters. If you trust the file, convert it to GeoTIFF with `rio convert`."
            )
        if tag in _SOURCE_ELEMENTS:
            base_directory = path.resolve().parent if attributes.get("relativetovrt") == "1" else Path()
            sources.append(resolve_local_file((element.text or "").lstrip(), base_directory, path))
    _validate_no_remote_reference(root, path)
    return list(dict.fromkeys(sources))


def validate_pam_sidecar(path: Path) -> None:
    """Raise InputError if the `.aux.xml` file at `path` exists and could make GDAL send a request."""
    if path.is_file() and path.stat().st_size:
        _validate_no_remote_reference(read_xml(path), path)


def _validate_no_remote_reference(root: Element, path: Path) -> None:
    """Reject a URL or `/vsi` path in every value that GDAL may interpret.

    GDAL downloads a spatial reference system (SRS) that is given as a URL, and it reads one from many
    elements and attributes. All values are therefore checked, except those that are known to be inert.
    """
    pending = [root]
    while pending:
        element = pending.pop()
        tag = _normalize_name(element.tag)
        if tag == "metadata":  # Free text, such as a license URL.
            continue
        values = list(element.attrib.items())
        if tag not in _INERT_ELEMENTS:
            texts = [element.text, *(child.tail for child in element)]
            values += [(element.tag, text) for text in texts if text]
        for name, value in values:
            is_inert = _normalize_name(name) in ("nonamespaceschemalocation", "schemalocation", "info")
            if (
                not is_inert
                and _REMOTE_REFERENCE.search(value.strip())
                and not _INLINE_SRS.match(value.strip())
            ):
                raise InputError(
                    f"{path} has a URL or /vsi path in `{name:.40}`, and satzoo reads local files only. "
                    "Give an SRS as WKT or as an EPSG code."
                )
        pending.extend(element)


def _normalize_name(name: str) -> str:
    """Return an XML name in lower case and without its namespace."""
    return name.rpartition("}")[2].lower()
