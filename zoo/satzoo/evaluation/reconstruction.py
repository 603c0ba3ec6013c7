"""Evaluation of a removal model by the reconstruction of images from their feature images."""

from collections import defaultdict

from satzoo.artifacts.predictors import ModelLike, open_predictor
from satzoo.datasets.feature_images import compute_coarse_color
from satzoo.evaluation.data import PREVIEW_IMAGE_COUNT, EvaluationData
from satzoo.inference.removal import render_image
from satzoo.metrics.reconstruction import ReconstructionMetrics
from satzoo.rasters import fill_nodata
from satzoo.reports.contents import Evaluation
from satzoo.reports.pictures import create_band_grid
from satzoo.utils.errors import InputError
from satzoo.utils.feature_kinds import requires_labels


def evaluate_reconstruction(model: ModelLike, data: EvaluationData) -> Evaluation:
    """Return the reconstruction scores of `model` and of the low-resolution color in its input."""
    predictor, evaluation = open_predictor(model), Evaluation()
    card = predictor.card
    if requires_labels(card.features):
        raise InputError(
            f"{card.name} has features={card.features}, which requires labels. Use `satzoo evaluate-removal`."
        )
    metrics: dict[str, ReconstructionMetrics] = defaultdict(ReconstructionMetrics)
    for scene_name, pixels in data.iterate_images():
        generated, baseline = render_image(predictor, pixels), compute_coarse_color(fill_nodata(pixels))
        metrics["model"].add_image(generated, *pixels)
        metrics["coarse_colour"].add_image(baseline, *pixels)
        if len(evaluation.image_grids) < PREVIEW_IMAGE_COUNT:
            images = {"real": pixels.reflectance, "regenerated": generated, "coarse color": baseline}
            evaluation.image_grids.append(
                create_band_grid(scene_name, images, card.bands, shared_stretch_columns=list(images))
            )
    evaluation.scores["regenerated"] = {method: metrics[method].compute_scores() for method in metrics}
    return evaluation
