"""Evaluation of an object detector on annotated images."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from satzoo.artifacts.card import Card
from satzoo.artifacts.predictors import ModelLike, open_predictor
from satzoo.datasets.labeled_images import LabeledImage, LabeledImageDataset
from satzoo.inference.objects import DEFAULT_SCORE_THRESHOLD, FoundObject, find_objects
from satzoo.metrics.boxes import MIN_IOU, BoxMatcher
from satzoo.rasters import ReadOptions, tile_windows
from satzoo.reports.boxes import render_boxes
from satzoo.reports.contents import Evaluation, ImageGrid, Table
from satzoo.utils.class_names import normalize_class_name
from satzoo.utils.errors import InputError
from satzoo.utils.progress import track_progress
from satzoo.utils.sequences import select_evenly

MIN_SCORE = 0.02
PREVIEW_IMAGE_COUNT = 6
PREVIEW_SIZE = 1024
BASELINE_BOX_COUNT = 100  # Per class and image.


def open_labeled_images(card: Card, directory: Path, options: ReadOptions) -> LabeledImageDataset:
    """Open `directory`, and raise InputError if it has no annotation of any class of `card`."""
    dataset = LabeledImageDataset.open(directory, card.bands, options)
    if not dataset.class_counts.keys() & set(map(normalize_class_name, card.classes)):
        raise InputError(
            f"{directory} has annotations for none of the classes of {card.name}. "
            f"Use the model's class names: {', '.join(card.classes)}."
        )
    return dataset


def evaluate_object_detector(
    model: ModelLike, dataset: LabeledImageDataset, limit: int | None = None
) -> Evaluation:
    """Return AP50, precision and recall by class, and the AP50 of randomly positioned boxes."""
    predictor, evaluation, options = open_predictor(model), Evaluation(), dataset.options
    classes, rng = predictor.card.classes, np.random.default_rng(0)
    model_matchers, baseline_matchers = [BoxMatcher() for _ in classes], [BoxMatcher() for _ in classes]
    images = select_evenly(dataset.images, limit)  # Adjacent files tend to contain the same class.
    preview_paths = {image.path for image in select_evenly(images, PREVIEW_IMAGE_COUNT)}
    for image in track_progress("Scoring", images):
        detections = find_objects(
            predictor,
            image.path,
            threshold=MIN_SCORE,
            bands=options.bands,
            scale=options.scale,
            offset=options.offset,
        )
        objects, crowds = image.select_objects(classes), image.select_crowd_regions(classes)
        for class_index, class_name in enumerate(classes):
            true_boxes = np.array([annotation.box for index, annotation in objects if index == class_index])
            crowd_boxes = [annotation.box for index, annotation in crowds if index == class_index]
            class_detections = [detection for detection in detections if detection.class_name == class_name]
            scores = np.array([detection.score for detection in class_detections])
            boxes = np.array([detection.box for detection in class_detections])
            model_matchers[class_index].add_image(scores, boxes, true_boxes, crowd_boxes)
            baseline_matchers[class_index].add_image(
                rng.random(BASELINE_BOX_COUNT), _sample_boxes(true_boxes, image, rng), true_boxes, crowd_boxes
            )
        if image.path in preview_paths:
            evaluation.image_grids.append(_create_preview(dataset, image, detections))
    evaluation.scores["objects"] = _create_score_table(classes, model_matchers, baseline_matchers)
    evaluation.notes.append(
        f"A detection matches at IoU >= {MIN_IOU}. Precision and recall are at a score of "
        f"{DEFAULT_SCORE_THRESHOLD}. The baseline has boxes of the true sizes at random positions."
    )
    if unknown_classes := sorted(dataset.class_counts.keys() - set(map(normalize_class_name, classes))):
        evaluation.notes.append(
            f"The model has no class for {', '.join(unknown_classes)}, which count as background."
        )
    return evaluation


def _sample_boxes(true_boxes: np.ndarray, image: LabeledImage, rng: np.random.Generator) -> np.ndarray:
    """Return boxes at uniformly random positions, with sizes drawn from `true_boxes`."""
    sizes = np.zeros((BASELINE_BOX_COUNT, 2))
    if len(true_boxes):
        sizes = rng.choice(true_boxes[:, 2:] - true_boxes[:, :2], BASELINE_BOX_COUNT)
    corners = rng.random((BASELINE_BOX_COUNT, 2)) * ((image.grid.width, image.grid.height) - sizes)
    return np.hstack([corners, corners + sizes])


def _create_score_table(
    classes: Sequence[str], model_matchers: Sequence[BoxMatcher], baseline_matchers: Sequence[BoxMatcher]
) -> Table:
    table: Table = {column: {} for column in ("AP50", "precision", "recall", "objects", "baseline_AP50")}
    for class_name, matcher, baseline_matcher in zip(classes, model_matchers, baseline_matchers, strict=True):
        precision, recall = matcher.compute_precision_and_recall(DEFAULT_SCORE_THRESHOLD)
        table["AP50"][class_name] = matcher.compute_average_precision()
        table["precision"][class_name] = precision
        table["recall"][class_name] = recall
        table["objects"][class_name] = matcher.object_count
        table["baseline_AP50"][class_name] = baseline_matcher.compute_average_precision()
    for column in ("AP50", "baseline_AP50"):
        table[column]["mean_of_classes"] = _average_defined_values(table[column].values())
    return table


def _average_defined_values(values: Iterable[float | None]) -> float | None:
    defined_values = [value for value in values if value is not None]
    return fmean(defined_values) if defined_values else None


def _create_preview(
    dataset: LabeledImageDataset, image: LabeledImage, detections: Sequence[FoundObject]
) -> ImageGrid:
    pixels = dataset.read(image, next(tile_windows(image.grid.height, image.grid.width, PREVIEW_SIZE)))
    boxes_by_column: dict[str, list[tuple[str, Sequence[float]]]] = {
        "ground truth": [(annotation.class_name, annotation.box) for annotation in image.annotations],
        "detected": [
            (f"{name} {score:.2f}", box)
            for name, score, box in detections
            if score >= DEFAULT_SCORE_THRESHOLD
        ],
    }
    images = [render_boxes(pixels.reflectance, dataset.bands, boxes) for boxes in boxes_by_column.values()]
    return ImageGrid(image.path.name, list(boxes_by_column), {"boxes": images})
