"""Discovery of the raster sources in a directory from file names alone."""

import logging
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from satzoo.rasters.remote.url import Source
from satzoo.rasters.sensors import COPERNICUS_BROWSER_PATTERN
from satzoo.utils.band_names import L1C_ORDER, parse_band_code, parse_band_name
from satzoo.utils.errors import InputError

RASTER_SUFFIXES = (
    ".tif", ".tiff", ".geotiff", ".jp2", ".j2k", ".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp",
    ".bmp", ".vrt",
)  # fmt: skip
UNSUPPORTED_IMAGE_SUFFIXES = (
    ".gif", ".heic", ".heif", ".avif", ".jxl", ".psd", ".tga", ".exr", ".ppm", ".pgm", ".pbm", ".pnm",
    ".dng", ".cr2", ".cr3", ".nef", ".arw", ".img", ".ntf", ".nitf", ".ecw", ".sid", ".hdf",
    ".he5", ".nc", ".bil", ".bsq",
)  # fmt: skip
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
STAC_SUFFIXES = (".json", ".geojson")
PRODUCT_XML_NAMES = ("MTD_MSIL2A.xml", "MTD_MSIL1C.xml")
MTL_NAME_PATTERN = re.compile(r"(?P<product_id>.+)_MTL\.(txt|xml|json)", re.IGNORECASE)
MAX_SKIPPED_NAMES = 10

_BAND_FILE_PATTERN = re.compile(
    r"(?P<scene>.*?[_. /-])??(?P<label>(?:SR_)?[a-z][a-z0-9]*)(?:_(?P<meters>\d+)m|_\(Raw\))?", re.IGNORECASE
)
_PRODUCT_ARCHIVE_PATTERN = re.compile(
    r"S2[A-D]_MSIL|.*\.SAFE\.|L[COTE]0\d_L[12]|Browser_images", re.IGNORECASE
)
# Files delivered with the bands: classifications, atmosphere, angles, quality masks and previews.
_ANCILLARY_PATTERN = re.compile(
    r"(^|[_. -])(scl|aot|wvp|tci|pvi|msk|qa\d*|bqa|cld|snw|cldprb|snwprb|fmask|[sv][az]a|udm2?"
    r"|sr_atmos_opacity|visual|preview|browse|thumb|thumbnail|ql)[_. -]",
    re.IGNORECASE,
)
# Landsat's surface temperature, gap mask and ETM+ thermal files. Some are named like reflective bands.
_LANDSAT_ANCILLARY_PATTERN = re.compile(
    r"(^|[_.])(ST_(B\d+|[DTU]RAD|ATRAN|CDIST|EMIS|EMSD)|GM_B\d|B6_VCID_\d)\.", re.IGNORECASE
)
_PLANET_MASK_PATTERN = re.compile(r"_udm2?(_\w+)?\.tiff?$", re.IGNORECASE)

logger = logging.getLogger(__name__)


class BandFileName(NamedTuple):
    """The parts of a band file's name. `label` is a band name, or a number such as `B04` or `SR_B04`."""

    scene: str
    label: str
    meters: int


def parse_band_file(stem: str) -> BandFileName | None:
    """Parse a stem such as `T33SVB_20181229T095411_B04_10m`, `B04` or `alps_red`, else return None."""
    match = _BAND_FILE_PATTERN.fullmatch(stem)
    if not match:
        return None
    label, code = match["label"].upper(), parse_band_code(match["label"])
    if code and (code == "B8A" or code <= "B12"):
        label = f"SR_{code}" if label.startswith("SR_") else code
    elif (name := parse_band_name(label.removeprefix("SR_"))) and name in L1C_ORDER:
        label = name
    else:
        return None
    return BandFileName(match["scene"] or "", label, int(match["meters"] or 0))


def select_finest_band_files(stems: Iterable[str]) -> dict[str, str]:
    """Return, for each band label, the stem with the finest resolution."""
    parsed_stems = [(parsed, stem) for stem in stems if (parsed := parse_band_file(stem))]
    return {parsed.label: stem for parsed, stem in sorted(parsed_stems, key=lambda pair: -pair[0].meters)}


def find_band_files(names: Sequence[str]) -> dict[str, str]:
    """Return the file name of each band label if the rasters in `names` form one scene, else {}."""
    name_by_stem, scenes, other_names = {}, set(), []
    for name in filter(is_raster_name, names):
        stem = name.rpartition(".")[0]
        if _LANDSAT_ANCILLARY_PATTERN.search(name):
            continue
        if parsed := parse_band_file(stem):
            name_by_stem[stem] = name
            scenes.add(parsed.scene)
        elif not is_ancillary_name(name):
            other_names.append(name)
        if len(scenes) > 1:
            return {}
    if not scenes or not all(_is_rendering(name, *scenes) for name in other_names):
        return {}
    file_names = {label: name_by_stem[stem] for label, stem in select_finest_band_files(name_by_stem).items()}
    return file_names if len(file_names) > 1 else {}


def is_raster_name(name: str) -> bool:
    """Return whether `name` has the extension of a supported raster format."""
    return name.lower().endswith(RASTER_SUFFIXES)


def is_archive_name(name: str) -> bool:
    """Return whether `name` has the extension of a zip or tar archive."""
    return name.lower().endswith(ARCHIVE_SUFFIXES)


def is_ancillary_name(name: str) -> bool:
    """Return whether `name` is that of a quality mask, an angle or atmosphere layer, or a preview."""
    return _ANCILLARY_PATTERN.search(name) is not None


def get_source_stem(path: Source) -> str:
    """Return the name of a source without its extension, archive suffix, `.SAFE` or `_MTL`."""
    if match := MTL_NAME_PATTERN.fullmatch(path.name):
        return match["product_id"]
    stem = path.name if path.is_dir() else path.stem
    return re.sub(r"(?<=.)\.(SAFE|tar)$", "", stem, flags=re.IGNORECASE)


def list_entry_names(directory: Path) -> list[str]:
    """Return the sorted names of the entries of `directory` that are not hidden."""
    return [entry.name for entry in _list_entries(directory)]


def is_product_directory(directory: Path, names: Sequence[str]) -> bool:
    """Return whether `directory`, whose entries are `names`, is a Sentinel-2 SAFE product."""
    return directory.suffix.upper() == ".SAFE" or (
        "GRANULE" in names and any(xml_name in names for xml_name in PRODUCT_XML_NAMES)
    )


def is_source(path: str | Path) -> bool:
    """Return whether `path` is one scene, judging by file names.

    Args:
        path: A file or a directory.

    Returns:
        True for an image, archive, metadata file or directory that `open_raster` accepts as one scene. False
        for a directory of scenes and for any other path.

    Example:
        >>> is_source("scene.tif"), is_source("datasets/alps")
        (True, False)
    """
    path = Path(path)
    if path.is_dir():
        return _is_scene_directory(path, list_entry_names(path))
    has_source_suffix = path.name.lower().endswith((*RASTER_SUFFIXES, *ARCHIVE_SUFFIXES, *STAC_SUFFIXES))
    is_metadata_name = path.name in PRODUCT_XML_NAMES or MTL_NAME_PATTERN.fullmatch(path.name) is not None
    return path.is_file() and (has_source_suffix or is_metadata_name)


def list_rasters(
    directory: str | Path, recursive: bool = True, *, include_unsupported: bool = False
) -> list[Path]:
    """List the scenes in a directory. Hidden files and sidecars are omitted.

    A warning names the image files that are skipped: unsupported formats and PlanetScope quality masks.

    Args:
        directory: The directory to search.
        recursive: Whether to search subdirectories that are not scenes themselves.
        include_unsupported: Whether to list images in unsupported formats. Opening one raises an error.

    Returns:
        The sorted paths, each of which `open_raster` accepts. A directory that is one scene returns itself.

    Example:
        >>> paths = list_rasters("datasets/alps/summer")
    """
    sources, skipped_paths = [], []
    for path in _walk_sources(Path(directory), depth=None if recursive else 1, ancestors=()):
        is_unsupported = path.name.lower().endswith(UNSUPPORTED_IMAGE_SUFFIXES) and not path.is_dir()
        if (is_unsupported and not include_unsupported) or _PLANET_MASK_PATTERN.search(path.name):
            skipped_paths.append(path)
        else:
            sources.append(path)
    if skipped_paths:
        names = [repr(path.relative_to(directory).as_posix()) for path in skipped_paths[:MAX_SKIPPED_NAMES]]
        logger.warning(
            f"Skipped {len(skipped_paths):,} file(s) in {directory} that are quality masks or have an "
            f"unsupported format: {', '.join(names)}{', ...' * (len(skipped_paths) > len(names))}. "
            "Convert imagery to GeoTIFF or PNG."
        )
    return sources


def require_rasters(
    directory: str | Path,
    *,
    exclude: Callable[[Path], object] | None = None,
    include_unsupported: bool = False,
) -> list[Path]:
    """List the scenes in and below a directory, and raise InputError if there is none.

    Args:
        directory: The directory to search.
        exclude: A predicate that is true for the paths to omit.
        include_unsupported: As for `list_rasters`.

    Returns:
        A non-empty sorted list of paths.

    Example:
        >>> paths = require_rasters("images", exclude=lambda path: path.stem.endswith("_mask"))
    """
    paths = list_rasters(directory, include_unsupported=include_unsupported)
    paths = [path for path in paths if not (exclude and exclude(path))]
    if not paths:
        raise InputError(
            f"{directory} contains no imagery: expected GeoTIFF, JP2, PNG, JPEG, WebP, BMP or VRT files, "
            "directories of band files, or Sentinel-2 or Landsat products."
        )
    return paths


def _walk_sources(directory: Path, depth: int | None, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    resolved_directory = directory.resolve()
    if resolved_directory in ancestors:  # A symbolic link cycle.
        return
    entries = _list_entries(directory)
    names = [entry.name for entry in entries]
    if _is_scene_directory(directory, names):
        yield directory
    elif depth != 0:
        mtl_names, product_file_names = _find_landsat_products(names)
        for entry in entries:
            if entry.is_dir():
                yield from _walk_sources(
                    directory / entry.name, depth and depth - 1, (*ancestors, resolved_directory)
                )
            elif entry.name in mtl_names or (entry.name not in product_file_names and _is_listed(entry.name)):
                yield directory / entry.name


def _find_landsat_products(names: Sequence[str]) -> tuple[set[str], set[str]]:
    """Return the MTL file names that represent Landsat products in a shared directory, and their rasters."""
    mtl_name_by_id = {
        match["product_id"]: name for name in names if (match := MTL_NAME_PATTERN.fullmatch(name))
    }
    mtl_names, product_file_names = set(), set()
    for product_id, mtl_name in mtl_name_by_id.items():
        file_names = select_product_files(names, product_id)
        if find_band_files(file_names):
            mtl_names.add(mtl_name)
            product_file_names.update(file_names)
    return mtl_names, product_file_names


def select_product_files(names: Iterable[str], product_id: str) -> list[str]:
    """Return the names of the band files and ancillary rasters of the Landsat product `product_id`."""
    return [
        name
        for name in names
        if name.startswith(product_id)
        and is_raster_name(name)
        and (
            is_ancillary_name(name)
            or _LANDSAT_ANCILLARY_PATTERN.search(name)
            or re.fullmatch(r"_(SR_)?B\d+\.\w+", name.removeprefix(product_id), re.IGNORECASE)
        )
    ]


def _is_listed(name: str) -> bool:
    if is_archive_name(name):
        return _PRODUCT_ARCHIVE_PATTERN.match(name) is not None
    return name.lower().endswith((*RASTER_SUFFIXES, *UNSUPPORTED_IMAGE_SUFFIXES))


def _is_rendering(name: str, scene: str) -> bool:
    """Return whether `name` is the browse image of an HLS `scene`, or another Copernicus Browser layer."""
    if COPERNICUS_BROWSER_PATTERN.search(scene):
        return name.startswith(scene)
    return scene.upper().startswith("HLS.") and name.lower() == f"{scene}jpg".lower()


def _is_scene_directory(directory: Path, names: Sequence[str]) -> bool:
    return is_product_directory(directory, names) or bool(find_band_files(names))


def _list_entries(directory: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(directory) as entries:
            return sorted(
                (entry for entry in entries if not is_hidden_name(entry.name)), key=lambda entry: entry.name
            )
    except OSError as error:
        raise InputError(f"{directory} cannot be listed as a directory: {error.strerror}.") from None


def is_hidden_name(name: str) -> bool:
    """Return whether `name` is that of a dotfile or of a directory that an operating system creates."""
    return name.startswith(".") or name in ("__MACOSX", "@eaDir", "lost+found")
