"""The metadata that an input pipeline passes to a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

if TYPE_CHECKING:
    from satzoo.bands import BandSpecs


class TrainingCoverage(TypedDict, total=False):
    """The forgery methods and imagery that a detector is trained on.

    Attributes:
        generators: The names of the forgery generators.
        generator_ids: Identifiers of their methods and weights, which do not depend on the names.
        bit_depth: 8 or 16.
        metres: The minimum and maximum pixel size in meters.
    """

    generators: Sequence[str]
    generator_ids: Sequence[str]
    bit_depth: int | None
    metres: Sequence[float] | None


@dataclass(frozen=True)
class DatasetSpec:
    """Describes the batches of a pipeline. `satzoo.data` attaches it as `dataset.spec`, and `fit` reads it.

    Attributes:
        band_names: One name per band, or None for an unnamed band.
        domains: The names of the two domains of a translation dataset.
        classes: The class names of an object detection dataset, in index order.
        training_coverage: The generators and imagery of a forgery dataset.
        bands: The source bands of a paired dataset, with their units and classes.
        target_bands: Its target bands.
    """

    band_names: tuple[str | None, ...]
    domains: tuple[str, ...] | None = None
    classes: tuple[str, ...] | None = None
    training_coverage: TrainingCoverage | None = None
    bands: "BandSpecs | None" = None
    target_bands: "BandSpecs | None" = None
