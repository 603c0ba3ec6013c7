"""Calibration of a forgery detector's score on validation images."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from satzoo.artifacts.predictors import open_keras_predictor
from satzoo.datasets.forged import ForgedDataset, open_forged
from satzoo.datasets.forged_manifest import Sample
from satzoo.datasets.registry import locate_dataset
from satzoo.datasets.splits.grouped import split_grouped
from satzoo.metrics.calibration import (
    MIN_JPEG_QUALITIES,
    TARGET_FALSE_POSITIVE_RATE,
    UNKNOWN_RECALL,
    Calibration,
    CompressionLevel,
    compute_image_evidence,
    fit_calibration,
    fit_threshold,
    get_compression_index,
)
from satzoo.metrics.jpeg_quality import estimate_jpeg_quality
from satzoo.rasters import ReadOptions, fill_nodata
from satzoo.transforms.degradations import compress_jpeg, is_8_bit, quantize_like, rescale_image
from satzoo.transforms.postprocessing import compress_jpeg2000_randomly, reproject_randomly
from satzoo.utils.errors import InputError
from satzoo.utils.progress import track_progress

if TYPE_CHECKING:
    from satzoo.models import ZooModel
    from satzoo.models.forgery_detector import ForgeryDetector

ZOOM_FACTORS = (0.75, 0.9, 1.25)
JPEG_QUALITY_RANGES = ((85, 97), (65, 85))  # One for each compression level that shows JPEG.
# False alarms cluster by provider, so a source that is left out of the fit gets about twice this rate.
PHOTO_FALSE_POSITIVE_RATE = TARGET_FALSE_POSITIVE_RATE / 2
EXTENTS = ("local", "whole")


def calibrate(
    model: "ZooModel",
    data: str | Path,
    *,
    validation_share: float = 0.15,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
) -> Calibration:
    """Calibrate a forgery detector in place, so that 1% of the pristine validation images score 0.5 or more.

    Pristine images are also resized and compressed, and those of more than 8 bits are reprojected.
    A `PhotoLocaliser` also gets one threshold per compression level, at half of that rate, which `detect` and
    `evaluate` apply. Further training resets the calibration.

    Args:
        model: A forgery detector from `satzoo.models`.
        data: A dataset from `satzoo forge`, or a directory with `real/` and `fake/`.
        validation_share: The fraction of locations to use if `data` has no validation split. They are those
            that `satzoo.data.labelled_tiles` holds out.
        bands: The band names of the files, in order. Overrides their metadata.
        scale: The factor from stored values to reflectance. Overrides the metadata.
        offset: The offset from scaled values to reflectance. Overrides the metadata.

    Returns:
        The calibration that was stored in `model`.

    Example:
        >>> satzoo.calibrate(model, "datasets/forged")
        >>> satzoo.export(model, "exported/my_detector")
    """
    from satzoo.models.forgery_detector import ForgeryDetector  # The task table must not import Keras.

    if not isinstance(model, ForgeryDetector):
        raise InputError(
            f"`model` must be a forgery detector from satzoo.models. Received: {type(model).__name__}."
        )
    dataset = open_forged(locate_dataset(data), ReadOptions(bands, scale, offset))
    return calibrate_detector(model, split_grouped(dataset, validation_share))


def calibrate_detector(model: "ForgeryDetector", dataset: ForgedDataset) -> Calibration:
    """Fit a calibration on the validation split, and store it in `model`.

    Forgeries of generators that `model` was not trained on are excluded, so that they remain unseen.
    """
    from satzoo.models import PhotoLocaliser

    samples = [
        sample
        for sample in dataset.select("validation", ("real", "tiles", "fake"))
        if not sample.is_forged or sample.generator in model.generators
    ]
    if all(sample.is_forged for sample in samples):
        raise InputError(
            f"{dataset.root} has no pristine validation image, which calibration requires. Add some."
        )
    per_compression = isinstance(model, PhotoLocaliser) and model.covers_8_bit_rgb
    table = _measure_evidence(model, dataset, samples, per_compression)
    # Much smaller images have a lower maximum evidence, and would lower the threshold.
    is_pristine = table.extent == "none"
    typical_pixel_count = float(np.quantile(table.pixel_count[is_pristine], 0.9, method="higher"))
    is_large_pristine = is_pristine & (table.pixel_count >= typical_pixel_count / 2)
    calibration = fit_calibration(
        table.evidence[is_large_pristine], table.evidence[~is_pristine], typical_pixel_count
    )
    model.set_calibration(calibration)
    if per_compression:
        model.set_compression_levels(
            [
                _fit_compression_level(
                    table, table.compression_index == index, is_large_pristine, calibration
                )
                for index in range(len(MIN_JPEG_QUALITIES))
            ]
        )
    return calibration


class _EvidenceTable(NamedTuple):
    """One row per variant of a validation image."""

    evidence: np.ndarray
    pixel_count: np.ndarray
    extent: np.ndarray  # "none" for a pristine image.
    compression_index: np.ndarray


def _measure_evidence(
    model: "ForgeryDetector", dataset: ForgedDataset, samples: Sequence[Sample], per_compression: bool
) -> _EvidenceTable:
    predictor, rng, rows = open_keras_predictor(model.copy_as_float32()), np.random.default_rng(0), []
    for sample in track_progress("Calibrating", samples):
        image = fill_nodata(dataset.read(sample, model.band_names))
        variants = [image] if sample.is_forged else [image, *_create_pristine_variants(image, rng)]
        if per_compression or (is_8_bit(image) and not sample.is_forged):
            variants += [compress_jpeg(image, rng.uniform(*bounds)) for bounds in JPEG_QUALITY_RANGES]
        for variant in variants:
            evidence = compute_image_evidence(predictor(image=variant[None])["evidence"], model.broad_weight)
            index = get_compression_index(estimate_jpeg_quality(variant)) if per_compression else 0
            rows.append((evidence, image[..., 0].size, sample.extent if sample.is_forged else "none", index))
    return _EvidenceTable(*map(np.array, zip(*rows, strict=True)))


def _fit_compression_level(
    table: _EvidenceTable, is_in_level: np.ndarray, is_pristine: np.ndarray, calibration: Calibration
) -> CompressionLevel:
    """A level with too few pristine images to place a threshold keeps that of `calibration`."""
    pristine_evidence = table.evidence[is_in_level & is_pristine]
    has_enough_images = len(pristine_evidence) * TARGET_FALSE_POSITIVE_RATE >= 1
    threshold = (
        fit_threshold(pristine_evidence, PHOTO_FALSE_POSITIVE_RATE) if has_enough_images else calibration.bar
    )
    is_flagged = (table.evidence[is_in_level & (table.extent == extent)] >= threshold for extent in EXTENTS)
    return CompressionLevel(
        threshold, *(flags.mean() if len(flags) else UNKNOWN_RECALL for flags in is_flagged)
    )


def _create_pristine_variants(image: np.ndarray, rng: np.random.Generator) -> list[np.ndarray]:
    """Return variants of a pristine image that must not be flagged either."""
    variants = [rescale_image(image, rng.choice(ZOOM_FACTORS))]
    if not is_8_bit(image):
        square = image[: min(image.shape[:2]), : min(image.shape[:2])]
        reprojected, _ = reproject_randomly(square, square[..., :1], len(square), rng)
        variants += [reprojected, compress_jpeg2000_randomly(image, rng)]
    return [quantize_like(variant, reference=image) for variant in variants]
