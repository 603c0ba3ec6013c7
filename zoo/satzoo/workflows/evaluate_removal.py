"""`satzoo.evaluate_removal`: a comparison of removal models and feature images on one annotated image."""

import math
import tempfile
from collections import Counter
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from typing import Any, get_args

import numpy as np
from rasterio.windows import Window

from satzoo.artifacts.predictors import ModelLike, Predictor, open_predictor
from satzoo.datasets.annotations import Annotation, Annotations, read_annotations
from satzoo.inference.objects import find_objects
from satzoo.inference.overlay import PatchOverlay
from satzoo.inference.removal.plan import RemovalPlan, plan_removal
from satzoo.inference.removal.targets import RemovalTarget, select_classes
from satzoo.inference.windows import expand_window, list_scene_windows
from satzoo.metrics.reconstruction import ReconstructionMetrics
from satzoo.metrics.removal import compute_object_confidences, summarize_detections
from satzoo.rasters import Pixels, Raster, ReadOptions, Source, open_raster, require_distinct_paths
from satzoo.reports.contents import Evaluation, ImageGrid, Table
from satzoo.reports.page import write_report
from satzoo.reports.pictures import create_band_grid
from satzoo.utils.config import Overrides, format_suggestion, parse_overrides
from satzoo.utils.errors import InputError
from satzoo.utils.feature_kinds import FeatureKind
from satzoo.utils.paths import validate_output_path
from satzoo.workflows.remove import DEFAULT_RECIPE, load_removal_recipe, parse_fill_mode, train_removal_model

DEFAULT_RECIPES = (DEFAULT_RECIPE, "pix2pix_removal")
DEFAULT_FEATURES = ("canny", "segmentation")
MAX_PIXEL_COUNT = 25_000_000
PREVIEW_OBJECT_COUNT = 4
PREVIEW_RADIUS = 128  # pixels
MIN_DETECTION_SCORE = 0.05  # Lower-scoring detections do not count toward the mean confidence.


def evaluate_removal(
    image: str | Path,
    annotations: str | Path,
    *,
    classes: str | Sequence[str] = (),
    share: float = 0.5,
    features: Sequence[str] = (),
    recipes: Sequence[str | Path] = (),
    overrides: Overrides = (),
    fill: str = "borrow",
    detector: ModelLike = "objects_aerial",
    zoom: int = 1,
    report: str | Path | None = None,
    seed: int = 0,
    bands: str | Sequence[str] | None = None,
    scale: float | None = None,
    offset: float | None = None,
    overwrite: bool = False,
) -> dict[str, Any]:
    """Train one removal model per recipe and feature kind, and score its removals from one image.

    Args:
        image: The input image, of at most 25 million pixels.
        annotations: A COCO, DOTA, iSAID or GeoJSON annotation file or directory.
        classes: The classes to remove. The default is the most frequent class.
        share: The fraction of their objects to remove, in (0, 1].
        features: Feature image kinds. The default is "canny" and "segmentation".
        recipes: Training recipes. The default is "pix2pixhd_removal" and "pix2pix_removal".
        overrides: Recipe overrides, as a mapping or as "KEY=VALUE" strings.
        fill: "borrow" copies nearby texture into the mask (exemplar inpainting); "erase" fills it smoothly.
        detector: The object detector that runs before and after each removal.
        zoom: The integer upsampling factor for `detector`.
        report: A path for an HTML report with scores and previews.
        seed: The random seed for object selection, inpainting and training.
        bands: The file's band names in order. Overrides its metadata.
        scale: Reflectance per digital number. Overrides the file's metadata.
        offset: Reflectance added after scaling. Overrides the file's metadata.
        overwrite: Whether to replace an existing `report`.

    Returns:
        A dict with the keys `image`, `removed` (the object count), `scores` (tables of reconstruction and
        object detection metrics) and `notes`.

    Example:
        >>> result = satzoo.evaluate_removal("P0002.png", "labels", classes="plane")
        >>> result["scores"]["object_detection"]
    """
    require_distinct_paths(image, annotations, report)
    if report:
        validate_output_path(Path(report), overwrite)
    copy_patches = parse_fill_mode(fill)
    for kind in set(features) - set(get_args(FeatureKind)):
        raise InputError(f"--features {kind} is unknown. {format_suggestion(kind, get_args(FeatureKind))}")
    recipe_by_variant = {
        f"{Path(recipe).stem.removesuffix('_removal')} {kind}": load_removal_recipe(
            recipe, {"model.features": kind} | parse_overrides(overrides), seed, None
        )
        for recipe, kind in product(recipes or DEFAULT_RECIPES, features or DEFAULT_FEATURES)
    }
    with (
        open_raster(image, ReadOptions(bands, scale, offset)) as scene,
        tempfile.TemporaryDirectory() as checkpoint_parent,
    ):
        if (pixel_count := scene.height * scene.width) > MAX_PIXEL_COUNT:
            raise InputError(
                f"{image} has {pixel_count:,} pixels; the limit is {MAX_PIXEL_COUNT:,}. Crop it."
            )
        labels = read_annotations(annotations, image, scene.grid)
        removed = _sample_objects(labels, classes, share, seed, scene.path)
        target = RemovalTarget.from_annotations(labels, removed)
        plan = plan_removal(scene.read, scene.grid, target, seed, copy_patches)
        evaluator = _RemovalEvaluator(scene, plan, removed, open_predictor(detector, "find_objects"), zoom)
        for variant, recipe in recipe_by_variant.items():
            predictor = train_removal_model(
                scene, range(len(scene.bands)), plan, recipe, Path(checkpoint_parent)
            )
            evaluator.add_variant(variant, predictor)
    if report:
        object_count = sum(not label.is_crowd for label in labels)
        metadata = {"Removed": f"{len(removed)} of {object_count} objects", "Fill": fill, "Seed": seed}
        evaluation = Evaluation(evaluator.scores, evaluator.notes, evaluator.create_image_grids())
        write_report(
            Path(report), f"Removal from {Path(image).name}", metadata, evaluation, overwrite=overwrite
        )
    return {
        "image": str(image),
        "removed": len(removed),
        "scores": evaluator.scores,
        "notes": evaluator.notes,
    }


def _sample_objects(
    labels: Annotations, classes: str | Sequence[str], fraction: float, seed: int, image_path: Source
) -> list[Annotation]:
    if not 0 < fraction <= 1:
        raise InputError(f"--share {fraction} must be above 0 and at most 1.")
    if not labels:
        raise InputError(f"{labels.source} has no annotation for {image_path.name}.")
    candidates = select_classes(labels, classes, image_path) if classes else labels
    if not (objects := [label for label in candidates if not label.is_crowd]):
        raise InputError(
            f"The selected annotations of {image_path.name} in {labels.source} all have iscrowd=1, so they "
            "cannot be scored as objects. Pass a --class that has individual objects."
        )
    if not classes:
        most_frequent_class = Counter(label.class_name for label in objects).most_common(1)[0][0]
        objects = [
            label for label in select_classes(labels, most_frequent_class, image_path) if not label.is_crowd
        ]
    order = np.random.default_rng(seed).permutation(len(objects))
    return [objects[index] for index in order[: math.ceil(fraction * len(objects))]]


class _RemovalEvaluator:
    """Accumulates score tables and previews, with one column per model variant."""

    def __init__(
        self, scene: Raster, plan: RemovalPlan, removed: Sequence[Annotation], detector: Predictor, zoom: int
    ) -> None:
        self._band_names, self._plan, self._removed = scene.band_names, plan, removed
        self._detector, self._zoom = detector, zoom
        self._detector_bands = list(scene.find_bands(detector.card.bands))
        self._boxes = [label.box for label in (*removed, *(plan.target.retained or ())) if not label.is_crowd]
        self._original, self._mask = scene.read(), plan.background.read(scene.grid.full_window)
        self._original_confidences = self._compute_confidences(self._original.reflectance)
        self._previews = {"before": self._crop_previews(self._original.reflectance)}
        baseline = self._summarize_confidences(self._original_confidences)
        self.scores: dict[str, Table] = {
            "regenerated_unedited": {},
            "regenerated_without_the_objects": {},
            "only_the_region_changed": {},
            "object_detection": {"before": baseline},
        }
        detected_count = baseline["removed_found"]
        self.notes = [f"Before removal, the detector found {detected_count} of the {len(removed)} objects."]

    def add_variant(self, name: str, predictor: Predictor) -> None:
        """Render the image with `predictor`, and add its scores and previews under `name`."""
        plan, (original, valid) = self._plan, self._original
        empty_target = RemovalTarget(plan.target.region, retained=plan.target.labels)
        unedited = _render_scene(
            RemovalPlan(plan.read, plan.grid, empty_target, PatchOverlay()), predictor, whole=True
        )
        regenerated, edited = (_render_scene(plan, predictor, whole) for whole in (True, False))
        self.scores["regenerated_unedited"][name] = _score_reconstruction(unedited, original, valid)
        for table, generated in (
            ("regenerated_without_the_objects", regenerated),
            ("only_the_region_changed", edited),
        ):
            outside_scores = _score_reconstruction(generated, original, valid & ~self._mask)
            self.scores[table][name] = _score_reconstruction(generated, original, valid) | {
                f"{metric}_outside": value for metric, value in outside_scores.items()
            }
        for column, generated in ((name, edited), (f"{name}, whole", regenerated)):
            self.scores["object_detection"][column] = self._summarize_confidences(
                self._compute_confidences(generated)
            )
        self._previews[name] = self._crop_previews(edited)

    def create_image_grids(self) -> list[ImageGrid]:
        """Return one grid per previewed object, with a column for the original and for each variant."""
        return [
            create_band_grid(
                f"{label.class_name} at {label.box[0]}, {label.box[1]}",
                {name: crops[index] for name, crops in self._previews.items()},
                self._band_names,
                shared_stretch_columns=list(self._previews),
                include_band_rows=False,
            )
            for index, label in enumerate(self._removed[:PREVIEW_OBJECT_COUNT])
        ]

    def _compute_confidences(self, image: np.ndarray) -> np.ndarray:
        """Return the detector's confidence for each annotation: the removed ones first."""
        pixels = Pixels(image[..., self._detector_bands], self._original.valid)
        detections = find_objects(self._detector, pixels, threshold=MIN_DETECTION_SCORE, zoom=self._zoom)
        return compute_object_confidences(self._boxes, [(score, box) for _, score, box in detections])

    def _summarize_confidences(self, confidences: np.ndarray) -> dict[str, float | None]:
        groups = {"removed": slice(len(self._removed)), "others": slice(len(self._removed), None)}
        return {
            f"{group}_{metric}": value
            for group, indexes in groups.items()
            for metric, value in summarize_detections(
                self._original_confidences[indexes], confidences[indexes]
            ).items()
        }

    def _crop_previews(self, image: np.ndarray) -> list[np.ndarray]:
        boxes = (label.box for label in self._removed[:PREVIEW_OBJECT_COUNT])
        centers = (Window((x0 + x1) // 2, (y0 + y1) // 2, 0, 0) for x0, y0, x1, y1 in boxes)
        return [
            image[expand_window(center, PREVIEW_RADIUS, self._plan.grid).toslices()].copy()
            for center in centers
        ]


def _render_scene(plan: RemovalPlan, predictor: Predictor, whole: bool) -> np.ndarray:
    image = plan.read(plan.grid.full_window).reflectance
    for window in list_scene_windows(plan.grid, predictor):
        image[window.toslices()] = plan.render_window(predictor, window, whole)
    return image


def _score_reconstruction(
    generated: np.ndarray, original: np.ndarray, mask: np.ndarray
) -> dict[str, float | None]:
    metrics = ReconstructionMetrics()
    metrics.add_image(generated, original, mask)
    scores = metrics.compute_scores()
    return {name: scores[name] for name in ("mse", "psnr", "ssim")}
