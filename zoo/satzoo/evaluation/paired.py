"""Evaluation of a paired translation model against its target images."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps

from satzoo.artifacts.card import Card
from satzoo.artifacts.predictors import ModelLike, open_predictor
from satzoo.bands import REFLECTANCE, UNKNOWN_UNIT, BandMapping, BandSpec, BandSpecs, get_band_names
from satzoo.evaluation.data import PREVIEW_IMAGE_COUNT, EvaluationData, sample_pixels
from satzoo.inference.windows import predict_image
from satzoo.metrics.baselines import Baseline, fit_linear_baseline
from satzoo.metrics.quantities import ClassMapMetrics, QuantityMetrics
from satzoo.metrics.reconstruction import ReconstructionMetrics
from satzoo.metrics.texture import Texture, compare_textures, measure_texture
from satzoo.rasters import Pixels, fit_stretch, to_rgb
from satzoo.reports.contents import Evaluation, ImageGrid
from satzoo.reports.pictures import COLOR_ROW, create_band_grid, crop_center


def evaluate_paired(model: ModelLike, data: EvaluationData) -> Evaluation:
    """Return the scores of `model` and of a per-pixel linear baseline. The metrics depend on the units."""
    predictor, evaluation = open_predictor(model), Evaluation()
    card, mapping = predictor.card, predictor.card.resolve_band_mapping()
    linear_baseline = _fit_baseline(data, mapping)
    metrics = defaultdict[str, _TargetMetrics](lambda: _TargetMetrics(mapping.target))
    for scene_name, (pair, valid) in data.iterate_images():
        source, target = np.split(pair, [len(mapping.source)], axis=-1)
        predictions = {
            "model": predict_image(predictor, Pixels(source, valid)),
            "linear_baseline": linear_baseline(source),
        }
        for method, prediction in predictions.items():
            metrics[method].add_image(prediction, target, valid)
        if len(evaluation.image_grids) < PREVIEW_IMAGE_COUNT:
            images = (source, predictions["model"], target, predictions["linear_baseline"])
            evaluation.image_grids.append(_create_preview(scene_name, card, images, valid))
    evaluation.scores["_to_".join(card.source_and_target_domains)] = {
        method: method_metrics.compute_scores() for method, method_metrics in metrics.items()
    }
    evaluation.notes += [
        f"The errors of {band.name or 'the target'} are in "
        f"{'the units of its files' if band.unit == UNKNOWN_UNIT else band.unit}."
        for band in mapping.target
        if not (band.is_reflectance or band.is_class_map)
    ]
    return evaluation


class _ReflectanceMetrics(ReconstructionMetrics):
    """Adds the texture test, and omits the spectral angle of a single band."""

    def __init__(self, band_count: int) -> None:
        super().__init__()
        self._band_count = band_count
        self._generated_textures: list[Texture | None] = []
        self._real_textures: list[Texture | None] = []

    def add_image(self, generated: np.ndarray, real: np.ndarray, valid: np.ndarray) -> None:
        super().add_image(generated, real, valid)
        self._generated_textures.append(measure_texture(generated, valid))
        self._real_textures.append(measure_texture(real, valid))

    def compute_scores(self) -> dict[str, Any]:
        scores = super().compute_scores()
        if self._band_count == 1:
            del scores["spectral_angle"]
        return scores | compare_textures(self._generated_textures, self._real_textures, paired=True)


class _TargetMetrics:
    """Scores the bands of each unit together. With several units, each key starts with its bands' names."""

    def __init__(self, bands: BandSpecs) -> None:
        indexes_by_unit = defaultdict[object, list[int]](list)
        for index, band in enumerate(bands):
            indexes_by_unit[index if band.unit == UNKNOWN_UNIT else band.unit or REFLECTANCE].append(index)
        self._bands = bands
        self._groups = [(indexes, self._create_metrics(indexes)) for indexes in indexes_by_unit.values()]

    def add_image(self, generated: np.ndarray, real: np.ndarray, valid: np.ndarray) -> None:
        for indexes, metrics in self._groups:
            metrics.add_image(generated[..., indexes], real[..., indexes], valid)

    def compute_scores(self) -> dict[str, Any]:
        scores: dict[str, Any] = {}
        for indexes, metrics in self._groups:
            names = [self._bands[index].name or f"band{index + 1}" for index in indexes]
            prefixes = names if len(self._groups) > 1 else []
            scores |= {"_".join([*prefixes, name]): value for name, value in metrics.compute_scores().items()}
        return scores

    def _create_metrics(
        self, indexes: Sequence[int]
    ) -> _ReflectanceMetrics | QuantityMetrics | ClassMapMetrics:
        band = self._bands[indexes[0]]
        if band.is_reflectance:
            return _ReflectanceMetrics(len(indexes))
        return ClassMapMetrics(band.classes) if band.is_class_map else QuantityMetrics()


def _fit_baseline(data: EvaluationData, mapping: BandMapping) -> Baseline:
    """Fit a per-pixel affine map. Class maps are one-hot encoded, and the largest output is the class."""
    pixels = np.concatenate([sample_pixels(pixels) for _, pixels in data.iterate_reference_images()])
    source, target = np.hsplit(pixels, [len(mapping.source)])
    linear_map = fit_linear_baseline(
        _encode_classes(source, mapping.source), _encode_classes(target, mapping.target)
    )
    classes = np.array(mapping.target[0].classes)

    def predict_baseline(image: np.ndarray) -> np.ndarray:
        output = linear_map(_encode_classes(image, mapping.source))
        return classes[output.argmax(axis=-1, keepdims=True)] if classes.size else output

    return predict_baseline


def _encode_classes(values: np.ndarray, bands: BandSpecs) -> np.ndarray:
    channels = zip(np.split(values, len(bands), axis=-1), bands, strict=True)
    return np.concatenate(
        [channel == band.classes if band.classes else channel for channel, band in channels],
        axis=-1,
        dtype=np.float32,
    )


def _create_preview(
    scene_name: str, card: Card, images: Sequence[np.ndarray], valid: np.ndarray
) -> ImageGrid:
    source, target = card.source_and_target_domains
    columns = [f"input: {source}", f"generated {target}", f"real {target}", "linear baseline"]
    images = [image * valid[..., None] for image in images]
    if card.band_mapping is None:
        image_by_column = dict(zip(columns, images, strict=True))
        return create_band_grid(scene_name, image_by_column, card.bands, shared_stretch_columns=columns[1:])
    source_crop, *target_crops = map(crop_center, images)
    row = _render_images([source_crop], card.band_mapping.source) + _render_images(
        target_crops, card.band_mapping.target
    )
    return ImageGrid(
        scene_name, columns, {COLOR_ROW: [image * crop_center(valid)[..., None] for image in row]}
    )


def _render_images(images: Sequence[np.ndarray], bands: BandSpecs) -> list[np.ndarray]:
    """Return `images` as uint8 RGB, with one contrast stretch or color table."""
    if bands[0].is_class_map:
        return [_render_classes(image[..., :1], bands[0]) for image in images]
    names = get_band_names(bands)
    stretch = fit_stretch(images, names)
    return [to_rgb(image, names, stretch) for image in images]


def _render_classes(image: np.ndarray, band: BandSpec) -> np.ndarray:
    colors = band.colors or colormaps["turbo"](np.linspace(0.1, 0.9, len(band.classes)), bytes=True)[:, :3]
    return np.array(colors, np.uint8)[(image == band.classes).argmax(axis=-1)]
