"""Evaluation of an inpainting model against the original pixels of random masks."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from skimage.restoration import inpaint_biharmonic

from satzoo.artifacts.predictors import ModelLike, open_keras_predictor, open_predictor
from satzoo.evaluation.data import EvaluationData, sample_images
from satzoo.inference.inpainting import inpaint_mask
from satzoo.metrics.splices import compute_boundary_step, generate_blob_mask
from satzoo.metrics.texture import Texture, compare_textures, measure_texture
from satzoo.rasters import Pixels, Stretch, fill_nodata, to_rgb
from satzoo.reports.contents import Evaluation, ImageGrid, Table
from satzoo.reports.pictures import COLOR_ROW, create_band_grid
from satzoo.utils.errors import InputError
from satzoo.utils.keras_backend import get_backend_name
from satzoo.utils.progress import track_progress

MIN_MASK_COUNT = 120  # Rounded up to the same count for every image.
CROP_SIZE = 256
MIN_CROP_SIZE = 16
PREVIEW_IMAGE_COUNT = 6
LIKELIHOOD_CROP_SIZE = 56
LIKELIHOOD_CROP_COUNT = 16


def evaluate_inpainting(model: ModelLike, data: EvaluationData) -> Evaluation:
    """Return the median error, boundary step and texture scores of `model` and of biharmonic inpainting."""
    predictor, evaluation, rng = open_predictor(model), Evaluation(), np.random.default_rng(0)
    likelihood_model = open_keras_predictor(model).model if predictor.card.gives_likelihood else None
    crops = list(_crop_images(data, rng))
    if not crops:
        raise InputError(
            f"{data.held_out[0].directory} has no image of at least {MIN_CROP_SIZE} px per axis with "
            "over 50% valid pixels. Pass other data."
        )
    measurements: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    textures: dict[str, list[Texture | None]] = defaultdict(list)
    repeated_crops = crops * math.ceil(MIN_MASK_COUNT / len(crops))
    for seed, (scene_name, pixels) in enumerate(track_progress("Scoring", repeated_crops)):
        original, valid = pixels
        mask = generate_blob_mask(valid.shape, rng) & valid
        if not mask.any():
            continue
        predictions = {
            "model": inpaint_mask(predictor, pixels, mask, seed),
            "biharmonic_baseline": _inpaint_baseline(pixels, mask),
        }
        textures["real"].append(measure_texture(original, mask))
        original_step = compute_boundary_step(original, mask, valid) + 1e-9
        for method, prediction in predictions.items():
            step = compute_boundary_step(prediction, mask, valid) + 1e-9
            measurements[method]["mae_inside"].append(np.abs(prediction - original)[mask].mean())
            measurements[method]["border_step_ratio"].append(step / original_step)
            textures[method].append(measure_texture(prediction, mask))
        if len(evaluation.image_grids) < min(PREVIEW_IMAGE_COUNT, len(crops)):
            grid = _create_preview(scene_name, original, mask, predictions, predictor.card.bands)
            # Likelihood maps have data-dependent shapes, which JAX does not support.
            if likelihood_model and not evaluation.image_grids and get_backend_name() == "tensorflow":
                grid.rows["likelihood"] = _render_likelihood_row(likelihood_model, original, predictions)
            evaluation.image_grids.append(grid)
    evaluation.scores[f"medians_over_{len(textures['real'])}_holes"] = {
        method: {name: float(np.median(values)) for name, values in measurements[method].items()}
        | compare_textures(textures[method], textures["real"], paired=True)
        for method in measurements
    }
    if likelihood_model:
        evaluation.scores["likelihood"] = _compute_likelihood_table(likelihood_model, crops, rng)
    return evaluation


def _crop_images(data: EvaluationData, rng: np.random.Generator) -> Iterator[tuple[str, Pixels]]:
    for scene_name, pixels in sample_images(data.held_out[0], data.limit or MIN_MASK_COUNT):
        crop = _sample_crop(pixels, CROP_SIZE, rng)
        if min(crop.valid.shape) >= MIN_CROP_SIZE and crop.valid.mean() > 0.5:
            yield scene_name, crop


def _sample_crop(pixels: Pixels, crop_size: int, rng: np.random.Generator) -> Pixels:
    top, left = (rng.integers(max(0, size - crop_size) + 1) for size in pixels.valid.shape)
    return Pixels(*(array[top : top + crop_size, left : left + crop_size] for array in pixels))


def _inpaint_baseline(pixels: Pixels, mask: np.ndarray) -> np.ndarray:
    image = fill_nodata(pixels)
    return np.where(mask[..., None], inpaint_biharmonic(image, mask, channel_axis=-1), image)


def _create_preview(
    scene_name: str,
    original: np.ndarray,
    mask: np.ndarray,
    predictions: dict[str, np.ndarray],
    bands: Sequence[str | None],
) -> ImageGrid:
    images = {
        "original": original,
        "mask": original,  # A placeholder that does not distort the stretch.
        "spliced": predictions["model"],
        "biharmonic": predictions["biharmonic_baseline"],
    }
    grid = create_band_grid(
        scene_name, images, bands, shared_stretch_columns=list(images), include_band_rows=False
    )
    grid.rows[COLOR_ROW][1] = np.repeat(mask[..., None], 3, axis=-1).astype(np.uint8) * 255
    return grid


def _render_likelihood_row(
    model: Any, original: np.ndarray, predictions: dict[str, np.ndarray]
) -> list[np.ndarray | None]:
    """Return log-likelihood images, in which likely pixels are bright, with None in the mask column."""
    log_likelihoods = np.asarray(model.likelihood(np.stack([original, *predictions.values()])))
    original_image, *prediction_images = to_rgb(log_likelihoods, [None], Stretch(black=(-10,) * 3, white=0))
    return [original_image, None, *prediction_images]


def _compute_likelihood_table(
    model: Any, images: list[tuple[str, Pixels]], rng: np.random.Generator
) -> Table:
    """Return the negative log-likelihood of a pixel's palette index, in bits. Lower is better."""
    results = []
    for _, pixels in images:
        crop_size = min(LIKELIHOOD_CROP_SIZE, *pixels.valid.shape)
        crops = [_sample_crop(pixels, crop_size, rng) for _ in range(LIKELIHOOD_CROP_COUNT)]
        if valid_crops := [crop.reflectance for crop in crops if crop.valid.all()]:
            results.append(model.compute_bits_per_pixel(np.stack(valid_crops)))
    if not results:
        return {}
    return {
        column: {"bits_per_pixel": float(np.mean([result[key] for result in results]))}
        for column, key in (("model", "bits"), ("two_neighbour_baseline", "two_neighbour_bits"))
    }
