"""Windowed reading and writing of rasters as named bands, reflectance and a validity mask."""

from satzoo.rasters.display import Stretch, fit_stretch, to_rgb
from satzoo.rasters.grid import Grid, GridMismatch, find_overlap_windows, tile_windows, translate_window
from satzoo.rasters.listing import is_source, list_rasters, require_rasters
from satzoo.rasters.masks import MaskReader, open_mask
from satzoo.rasters.nodata import fill_nodata
from satzoo.rasters.options import FROM_METADATA, ReadOptions
from satzoo.rasters.raster import Pixels, Raster
from satzoo.rasters.remote.url import Source, Url, parse_source
from satzoo.rasters.sources import open_raster
from satzoo.rasters.writers.band import BandWriter, write_single_band
from satzoo.rasters.writers.provenance import Provenance
from satzoo.rasters.writers.scene import (
    AlteredWriter,
    require_distinct_paths,
    require_outside_source,
    write_altered,
    write_altered_with_mask,
    write_copy,
)
from satzoo.utils.band_names import SENTINEL2_BANDS, normalize_band_name

__all__ = [
    "FROM_METADATA",
    "SENTINEL2_BANDS",
    "AlteredWriter",
    "BandWriter",
    "Grid",
    "GridMismatch",
    "MaskReader",
    "Pixels",
    "Provenance",
    "Raster",
    "ReadOptions",
    "Source",
    "Stretch",
    "Url",
    "fill_nodata",
    "find_overlap_windows",
    "fit_stretch",
    "is_source",
    "list_rasters",
    "normalize_band_name",
    "open_mask",
    "open_raster",
    "parse_source",
    "require_distinct_paths",
    "require_outside_source",
    "require_rasters",
    "tile_windows",
    "to_rgb",
    "translate_window",
    "write_altered",
    "write_altered_with_mask",
    "write_copy",
    "write_single_band",
]
