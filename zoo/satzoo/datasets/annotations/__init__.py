"""Object annotations in iSAID, DOTA, COCO or GeoJSON format.

Coordinates are pixels of the displayed image, that is, after its EXIF orientation has been applied.
"""

from satzoo.datasets.annotations.objects import Annotation, Annotations
from satzoo.datasets.annotations.reading import Region, open_region, read_annotations

__all__ = ["Annotation", "Annotations", "Region", "open_region", "read_annotations"]
