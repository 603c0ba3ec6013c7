"""Evaluation of forgery detectors on labeled images, with the shortcut controls as baselines."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from satzoo.datasets.forged import UNSPLIT, ForgedDataset, select_comparison_samples
from satzoo.datasets.forged_manifest import Sample
from satzoo.datasets.generator_ids import get_generator_ids, is_generator_unseen
from satzoo.evaluation.adapters import DetectorAdapter, open_adapters
from satzoo.evaluation.predictions import PredictionTable, predict_degraded_scores, predict_samples
from satzoo.evaluation.shortcuts import describe_shortcut_controls, run_shortcut_controls
from satzoo.metrics.calibration import THRESHOLD
from satzoo.metrics.detection import (
    Estimate,
    bootstrap_estimate,
    compute_roc_curve,
    create_auc_statistic,
    create_balanced_accuracy_statistic,
    create_pixel_statistics,
    create_ratio_statistic,
    find_best_threshold,
)
from satzoo.rasters import Pixels, fill_nodata, to_rgb
from satzoo.reports.contents import Evaluation, ImageGrid, Table
from satzoo.reports.detection import plot_robustness, plot_roc_curves, render_probability_map
from satzoo.reports.pictures import crop_center
from satzoo.transforms import degradations
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest

MAX_DEGRADED_IMAGES = 400

# One detector's results, keyed by table title, then by row name.
Columns = dict[str, dict[str, Any]]


def _apply_occlusion(occlude: Callable[..., Pixels], image: np.ndarray, fraction: float) -> np.ndarray:
    return occlude(image, fraction, degradations.create_rng_from_image(image)).reflectance


# Each degradation's function and levels. The keys are row names in the JSON output.
DEGRADATIONS: dict[str, tuple[Callable[[np.ndarray, float], np.ndarray], tuple[float, ...]]] = {
    "jpeg_quality": (degradations.compress_jpeg, (95, 90, 75, 50)),
    "resized_by": (degradations.rescale_image, (1.25, 0.75, 0.5)),
    "blur_sigma": (degradations.blur_image, (0.5, 1, 2)),
    "noise_share": (degradations.add_noise, (0.02, 0.05, 0.1)),
    "cloud_share": (partial(_apply_occlusion, degradations.add_clouds), (0.3,)),
    "nodata_share": (partial(_apply_occlusion, degradations.add_nodata), (0.3,)),
}


def evaluate_detectors(
    models: Sequence[Any],
    dataset: ForgedDataset,
    split: str = "validation",
    *,
    limit: int | None = None,
    robustness: bool = False,
    outliner: Any = "auto",
) -> Evaluation:
    """Return tables with one column per model. `open_adapters` describes `models` and `outliner`."""
    require_both_classes(dataset, split)
    samples = subsample_stratified(limit, dataset.select(split, ("real", "fake", "control")))
    evaluation, adapters, roc_curves = Evaluation(), open_adapters(models, outliner), {}
    is_counted = np.array([sample.role != "control" for sample in samples])
    is_local = np.array([sample.extent == "local" for sample in samples])
    rows_by_generator = select_comparison_samples(samples)
    generator_ids = get_generator_ids(dataset.manifest, rows_by_generator)

    for adapter in adapters:
        predictions = predict_samples(adapter, dataset, samples)
        assert predictions
        if (threshold := _select_threshold(adapter, dataset, split, limit)) is None:
            threshold = THRESHOLD
            evaluation.notes.append(
                f"{adapter.name} uses the threshold {THRESHOLD}: no separate validation images exist."
            )
        columns: Columns = {
            "detection": _compute_scores(predictions, is_counted, is_local, threshold)
            | {"threshold": threshold},
            "false_alarms": _compute_false_alarms(adapter, dataset, split, limit, predictions, threshold),
        }
        for generator, rows in rows_by_generator.items():
            training_ids = adapter.training_generator_ids
            status = (
                {}
                if training_ids is None
                else {"unseen": is_generator_unseen(generator_ids[generator], training_ids)}
            )
            for name, estimate in _compute_scores(predictions, rows, is_local, threshold).items():
                if estimate:
                    columns.setdefault(f"{name}_by_generator", {})[generator] = estimate | status
        if robustness and adapter.stored_maps is None:
            columns |= _compute_robustness(adapter, dataset, samples, predictions, threshold)
        for title, column in columns.items():
            if defined_values := {row: value for row, value in column.items() if value is not None}:
                evaluation.scores.setdefault(title, {})[adapter.name] = defined_values
        roc_curves[adapter.name] = {
            name: compute_roc_curve(predictions.is_forged[rows], predictions.scores[rows])[:2]
            for name, rows in ({"all": is_counted} | rows_by_generator).items()
        }

    controls = Table()
    if split == dataset.evaluation_split:
        controls = dataset.manifest.controls if dataset.manifest else run_shortcut_controls(dataset, split)
    if controls:
        evaluation.scores["auc_of_shortcuts"] = controls
    evaluation.notes += _create_notes(
        dataset, split, samples, adapters, evaluation.scores["auc_by_generator"]
    )
    evaluation.notes += describe_shortcut_controls(controls)
    evaluation.charts.append(plot_roc_curves(roc_curves))
    if degraded_auc := evaluation.scores.get("auc_after_degrading"):
        evaluation.charts.append(plot_robustness(degraded_auc, list(DEGRADATIONS)))
    evaluation.image_grids.append(_create_preview(adapters, dataset, samples))
    return evaluation


def require_both_classes(dataset: ForgedDataset, split: str) -> None:
    """Raise InputError unless `split` has both pristine and forged images."""
    if len({sample.role for sample in dataset.select(split)}) < 2:
        raise InputError(f"{dataset.root} needs both real and fake images in its {split} split. Add some.")


def subsample_stratified(limit: int | None, samples: Sequence[Sample]) -> list[Sample]:
    """Return about `limit` samples, selected by path digest.

    Each combination of role and generator keeps its proportion, and at least one sample.
    """
    strata: dict[tuple[str, str | None], list[str]] = {}
    for sample in sorted(samples, key=lambda sample: compute_digest(sample.path)):
        strata.setdefault((sample.role, sample.generator), []).append(sample.path)
    fraction = (limit or len(samples)) / max(1, len(samples))
    selected_paths = {
        path for paths in strata.values() for path in paths[: max(1, int(fraction * len(paths)))]
    }
    return [sample for sample in samples if sample.path in selected_paths]


def _select_threshold(
    adapter: DetectorAdapter, dataset: ForgedDataset, split: str, limit: int | None
) -> float | None:
    """Return None if the detector is uncalibrated and there are no validation images outside `split`."""
    if adapter.is_calibrated:
        return THRESHOLD
    samples = [] if split == "validation" else subsample_stratified(limit, dataset.select("validation"))
    predictions = predict_samples(adapter, dataset, samples) if adapter.can_predict(samples) else None
    if predictions and len(set(predictions.is_forged)) == 2:
        return find_best_threshold(predictions.is_forged, predictions.scores)
    return None


def _compute_scores(
    predictions: PredictionTable, image_rows: np.ndarray, is_local: np.ndarray, threshold: float
) -> dict[str, Any]:
    """Return image metrics over the boolean `image_rows`, and pixel metrics over their local edits."""
    is_forged, scores = predictions.is_forged[image_rows], predictions.scores[image_rows]
    image_statistics = {
        "auc": create_auc_statistic(is_forged, scores),
        "balanced_accuracy": create_balanced_accuracy_statistic(is_forged, scores >= threshold),
    }
    pixel_rows = image_rows & is_local & (predictions.pixel_counts > 0)
    pixel_statistics = create_pixel_statistics(predictions.confusion_counts[pixel_rows])
    return {
        name: bootstrap_estimate(statistic, predictions.location_ids[rows])
        for statistics, rows in ((image_statistics, image_rows), (pixel_statistics, pixel_rows))
        for name, statistic in statistics.items()
    }


def _compute_false_alarms(
    adapter: DetectorAdapter,
    dataset: ForgedDataset,
    split: str,
    limit: int | None,
    images: PredictionTable,
    threshold: float,
) -> dict[str, Any]:
    if dataset.manifest:
        samples = subsample_stratified(limit, dataset.select(split, ("tiles",)))
        tiles = predict_samples(adapter, dataset, samples) if adapter.can_predict(samples) else None
    else:
        samples = [] if adapter.stored_maps else subsample_stratified(limit, dataset.select(split, ("real",)))
        tiles = predict_samples(adapter, dataset, samples, tiled=True)
    rates: dict[str, Any] = {
        "share_of_images": _estimate_rate(images, images.scores >= threshold, ~images.is_forged)
    }
    if tiles:
        rates["share_of_tiles"] = _estimate_rate(tiles, tiles.scores >= threshold, ~tiles.is_forged)
        rates["tiles"] = len(tiles.scores)
    table = tiles or images
    return rates | {
        "share_of_pixels": _estimate_rate(table, table.false_positive_counts, table.pixel_counts),
        "regions_per_mpx": _estimate_rate(table, table.false_region_counts, table.pixel_counts / 1e6),
    }


def _estimate_rate(
    table: PredictionTable, numerators: np.ndarray, denominators: np.ndarray
) -> Estimate | None:
    """Return the ratio of sums over the pristine rows of `table`."""
    is_pristine = ~table.is_forged
    statistic = create_ratio_statistic(numerators[is_pristine], denominators[is_pristine])
    return bootstrap_estimate(statistic, table.location_ids[is_pristine])


def _compute_robustness(
    adapter: DetectorAdapter,
    dataset: ForgedDataset,
    samples: Sequence[Sample],
    predictions: PredictionTable,
    threshold: float,
) -> Columns:
    subset = subsample_stratified(
        MAX_DEGRADED_IMAGES, [sample for sample in samples if sample.role != "control"]
    )
    rows = np.isin([sample.path for sample in samples], [sample.path for sample in subset])
    scores_by_name = {"unchanged": predictions.scores[rows]}
    for degradation, (degrade, levels) in DEGRADATIONS.items():
        try:
            level_scores = predict_degraded_scores(degrade, levels, adapter, dataset, subset)
        except InputError:
            if degrade is not degradations.rescale_image:
                raise
            continue  # A model with a fixed input size rejects resized images.
        scores_by_name |= zip((f"{degradation} {level:g}" for level in levels), level_scores, strict=True)
    is_forged, location_ids = predictions.is_forged[rows], predictions.location_ids[rows]
    columns: Columns = {"auc_after_degrading": {}, "false_alarms_after_degrading": {}}
    for name, scores in scores_by_name.items():
        auc = create_auc_statistic(is_forged, scores)
        false_positive_rate = create_ratio_statistic(~is_forged & (scores >= threshold), ~is_forged)
        columns["auc_after_degrading"][name] = bootstrap_estimate(auc, location_ids)
        columns["false_alarms_after_degrading"][name] = bootstrap_estimate(false_positive_rate, location_ids)
    return columns


def _create_notes(
    dataset: ForgedDataset,
    split: str,
    samples: Sequence[Sample],
    adapters: Sequence[DetectorAdapter],
    auc_by_generator: Table,
) -> list[str]:
    role_counts = Counter(sample.role for sample in samples)
    location_count = len({sample.place for sample in samples})
    notes = [
        f"{role_counts['fake']:,} forged and {role_counts['real']:,} pristine images, "
        f"with 95% intervals over {location_count:,} location(s)."
    ]
    if unmasked_count := sum(sample.role == "fake" and not sample.mask for sample in samples):
        notes.append(f"{unmasked_count:,} forged image(s) have no mask, so the pixel metrics exclude them.")
    statuses = {
        estimate.get("unseen", False) for column in auc_by_generator.values() for estimate in column.values()
    }
    if True in statuses:
        notes.append("* marks an unseen generator: the model was not trained on its method and weights.")
    if None in statuses:
        notes.append(
            "? marks a generator whose status is unknown: the dataset or the model card does not record "
            "methods and weights, so the model may have been trained on it."
        )
    notes += [
        f"The maps of {adapter.name} are refined by {adapter.refiner.card.name}, as in `detect`."
        for adapter in adapters
        if adapter.refiner
    ]
    if control_names := sorted({str(sample.generator) for sample in samples if sample.role == "control"}):
        notes.append(f"{', '.join(control_names)} pastes real pixels as a control, and is not in the totals.")
    if split in ("train", UNSPLIT):
        notes.append(
            "These images are not held out. The scores are valid only if no model was trained on them."
        )
    if dataset.manifest:
        return notes + dataset.manifest.notes
    return [
        *notes,
        "Without a manifest, each file name counts as one location, so intervals may be too narrow.",
    ]


def _create_preview(
    adapters: Sequence[DetectorAdapter], dataset: ForgedDataset, samples: Sequence[Sample]
) -> ImageGrid:
    """Show the first sample of each generator, which avoids selection bias."""
    rows: dict[str, list[Any]] = {}
    for sample in samples:
        if (name := sample.generator or "pristine") in rows:
            continue
        true_mask = dataset.read_mask(sample)
        rows[name] = [
            to_rgb(crop_center(dataset.read(sample).reflectance), dataset.bands),
            None if true_mask is None else render_probability_map(true_mask),
        ]
        for adapter in adapters:
            image = fill_nodata(dataset.read(sample, adapter.bands))
            score, probability, _ = adapter.predict_refined(sample, image)
            rows[name].append(
                render_probability_map(
                    np.full(image.shape[:2], score) if probability is None else probability
                )
            )
    columns = ["image", "ground truth", *(adapter.name for adapter in adapters)]
    return ImageGrid("Probability of forgery, from black to yellow", columns, rows)
