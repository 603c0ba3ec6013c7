"""The footprint overlap test that keeps splits disjoint."""

import numpy as np
from rasterio import warp

from satzoo.rasters import Grid
from satzoo.rasters.gdal import GDAL_ERRORS
from satzoo.rasters.geolocation import OUTLINE, get_affine_transform, is_geolocated, transform_points


def grids_overlap(first: Grid, second: Grid) -> bool:
    """Return whether the bounding box of `first` extends more than half a pixel into `second`.

    The result is False if either grid is not geolocated.
    """
    if not (is_geolocated(first) and is_geolocated(second)):
        return False
    outline = transform_points(np.multiply(OUTLINE, (first.width, first.height)), get_affine_transform(first))
    if first.crs != second.crs:
        try:
            outline = np.transpose(warp.transform(first.crs, second.crs, *outline.T))
        except GDAL_ERRORS:  # `first` is outside the domain of the projection of `second`.
            return False
    pixel_outline = transform_points(outline, ~get_affine_transform(second))
    minimum, maximum = pixel_outline.min(axis=0), pixel_outline.max(axis=0)
    return bool((maximum > 0.5).all() and (minimum + 0.5 < (second.width, second.height)).all())
