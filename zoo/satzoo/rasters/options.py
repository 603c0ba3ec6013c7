"""User-specified band names and units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from satzoo.utils.errors import InputError


class BandListMismatch(InputError):
    """`ReadOptions.bands` does not fit a source: its length is wrong, or a listed band has no file."""


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for the metadata of a raster: reflectance = digital number * `scale` + `offset`.

    Args:
        bands: For one file, the name of every band in file order, with `-` for an unnamed band. For a scene
            with one file per band, the bands to read, in order; `B3=red` names a band number of an unknown
            sensor. A sequence or a comma-separated string.
        scale: Reflectance per digital number.
        offset: Reflectance added after scaling, from -1 to 1.

    Example:
        >>> raster = open_raster("scene.tif", ReadOptions("blue,green,red,nir", offset=-0.1))
    """

    bands: str | Sequence[str] | None = None
    scale: float | None = None
    offset: float | None = None
    allows_palette: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.bands is not None:
            labels = self.bands.split(",") if isinstance(self.bands, str) else self.bands
            object.__setattr__(self, "bands", tuple(label.strip() for label in labels))
        if self.scale is not None and not 0 < self.scale < math.inf:
            raise InputError(f"--scale {self.scale:g} must be a positive number, such as 0.0001.")
        if self.offset is not None and not abs(self.offset) <= 1:
            raise InputError(
                f"--offset {self.offset:g} must be a reflectance from -1 to 1: it is added after scaling. "
                "For Sentinel-2's offset of -1000 digital numbers, pass --offset -0.1."
            )


class PaletteReadOptions(ReadOptions):
    """Options with which a palette image is read as its indexes, instead of being rejected as imagery."""

    allows_palette = True


FROM_METADATA = ReadOptions()
