"""Shortcut controls: classifiers that use one irrelevant feature. An AUC near 0.5 means no label leakage."""

from collections.abc import Sequence

import numpy as np

from satzoo.datasets.forged import ForgedDataset, select_comparison_samples
from satzoo.datasets.forged_manifest import Sample
from satzoo.metrics.detection import bootstrap_estimate, create_auc_statistic
from satzoo.metrics.shortcuts import (
    compute_distinct_value_features,
    compute_jpeg_grid_features,
    compute_mean_color,
    compute_shortcut_scores,
)
from satzoo.rasters import open_raster
from satzoo.reports.contents import Table
from satzoo.utils.hashing import compute_digest
from satzoo.utils.progress import track_progress

MAX_IMAGES_PER_SPLIT = 4000
WARNING_AUC = 0.65


def run_shortcut_controls(dataset: ForgedDataset, split: str) -> Table:
    """Return the AUC on `split`, by shortcut and generator.

    The classifiers are fitted on the training split or, without a separate one, on half of the locations.
    """
    test_samples, train_samples = (
        dataset.select(name, ("real", "fake", "control")) for name in (split, "train")
    )
    if split == "train" or not train_samples:
        test_samples, train_samples = (
            [sample for sample in test_samples if int(compute_digest(sample.place), 16) % 2 == parity]
            for parity in (0, 1)
        )
    test_samples, train_samples = (
        sorted(subset, key=lambda sample: compute_digest(sample.path))[:MAX_IMAGES_PER_SPLIT]
        for subset in (test_samples, train_samples)
    )
    samples = [*train_samples, *test_samples]
    feature_rows = [_extract_features(dataset, sample) for sample in track_progress("Controls", samples)]
    is_forged = np.array([sample.is_forged for sample in samples])
    location_ids = np.array([sample.place for sample in samples])
    is_test, table = np.arange(len(samples)) >= len(train_samples), Table()
    for generator, is_compared in select_comparison_samples(samples).items():
        train_rows, test_rows = is_compared & ~is_test, is_compared & is_test
        if not len(set(is_forged[train_rows])) == len(set(is_forged[test_rows])) == 2:
            continue
        for shortcut in feature_rows[0]:
            features = np.array([row[shortcut] for row in feature_rows], float)
            scores = compute_shortcut_scores(features[train_rows], is_forged[train_rows], features[test_rows])
            statistic = create_auc_statistic(is_forged[test_rows], scores)
            table.setdefault(shortcut, {})[generator] = bootstrap_estimate(statistic, location_ids[test_rows])
    return table


def describe_shortcut_controls(table: Table) -> list[str]:
    """Return a note for each shortcut with an AUC >= `WARNING_AUC` whose interval is above 0.5."""

    def is_significant(estimate: dict[str, float | None]) -> bool:
        return (estimate["value"] or 0) >= WARNING_AUC and (estimate["low"] or 0) > 0.5

    return [
        f"A detector may use {shortcut.replace('_', ' ')}, which alone separates {', '.join(generators)} "
        "from pristine images."
        for shortcut, column in table.items()
        if (generators := [generator for generator, estimate in column.items() if is_significant(estimate)])
    ]


def _extract_features(dataset: ForgedDataset, sample: Sample) -> dict[str, Sequence[float] | np.ndarray]:
    path, (image, valid) = dataset.root / sample.path, dataset.read(sample)
    with open_raster(path, dataset.options) as raster:
        file_properties = [
            np.log(path.stat().st_size),
            *(raster.height, raster.width, raster.dtype.itemsize, raster.scales[0], raster.offsets[0]),
            *(raster.nodata is None, raster.grid.georeferenced, raster.files[0].dataset.driver == "GTiff"),
        ]
    pixels = image[valid] if valid.any() else image[0]
    return {
        "mean_colour": compute_mean_color(pixels),
        "distinct_values": compute_distinct_value_features(pixels),
        "jpeg_grid": compute_jpeg_grid_features(image),
        "file_properties": file_properties,
        **({} if sample.objects is None else {"object_count": [np.log1p(sample.objects)]}),
    }
