"""Evaluation of an unpaired translation model, in both directions, against the statistics of real domains."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from satzoo.artifacts.predictors import ModelLike, Predictor, open_keras_predictor, open_predictor
from satzoo.evaluation.data import PREVIEW_IMAGE_COUNT, EvaluationData, sample_pixels
from satzoo.inference.windows import predict_image
from satzoo.metrics.baselines import fit_histogram_matching
from satzoo.metrics.land_cover import (
    GREEN_NDVI,
    NDVI_CLASSES,
    compute_gradient_correlation,
    compute_ndvi,
    compute_ndvi_percentages,
    diagnose_collapse,
)
from satzoo.metrics.texture import OCTAVE_COUNT, Texture, compare_textures, measure_texture
from satzoo.rasters import Pixels
from satzoo.reports.contents import Evaluation, ImageGrid, Table
from satzoo.reports.pictures import create_band_grid, crop_center, plot_ndvi_histograms, render_ndvi

NDVI_BINS = np.linspace(-1, 1, 81)
QUANTILE_LEVELS = np.linspace(0, 1, 200)
EXAMPLE_COUNT = 16


def evaluate_unpaired(model: ModelLike, data: EvaluationData) -> Evaluation:
    """Return the land cover, structure and texture scores of `model` and of histogram matching."""
    predictors = [open_predictor(model), open_predictor(open_keras_predictor(model).model.reversed())]
    predictors.sort(key=lambda predictor: predictor.card.reverse)
    card, evaluation, histograms = predictors[0].card, Evaluation(), {}
    domains = [_DomainStatistics(card.bands, data, domain_index) for domain_index in (0, 1)]
    for source_index, target_index in ((0, 1), (1, 0)):
        source_name, target_name = card.domains[source_index], card.domains[target_index]
        source, target = domains[source_index], domains[target_index]
        statistics, image_grids = _translate_images(predictors, data, domains, source_index)
        table = _create_score_table(statistics, source, target)
        evaluation.scores[f"{source_name}_to_{target_name}"] = table
        evaluation.image_grids += image_grids
        if (collapse := table["model"]["collapsed"]) != "no":
            evaluation.notes.append(f"The {source_name} to {target_name} generator has collapsed {collapse}.")
        if target.has_ndvi:
            histograms[target_name] = {
                "real": target.compute_mean("ndvi_histogram"),
                "generated": statistics["model"].compute_mean("ndvi_histogram"),
                "matched": statistics["histogram_matching"].compute_mean("ndvi_histogram"),
            }
    if histograms:
        evaluation.charts.append(plot_ndvi_histograms(NDVI_BINS, histograms))
    else:
        evaluation.notes.append("NDVI is omitted, because the model has no bands named red and nir.")
    return evaluation


class _ImageStatistics:
    """Measurements of a set of images. Scenes have equal weight, regardless of their image count."""

    def __init__(self, bands: Sequence[str | None]) -> None:
        self.bands, self.has_ndvi = bands, {"red", "nir"} <= set(bands)
        # (value, pixel count) pairs, keyed by measurement name, then by scene name.
        self._measurements: dict[str, dict[str, list[tuple[Any, int]]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def add_image(self, scene_name: str, image: np.ndarray, valid: np.ndarray, **measurements: Any) -> None:
        pixels = image[valid]
        measurements |= {"color": pixels.mean(axis=0), "contrast": pixels.std(axis=0).mean()}
        if texture := measure_texture(image, valid):
            measurements["texture"] = np.r_[texture.power, texture.correlation]
        if self.has_ndvi:
            ndvi = self.compute_ndvi(pixels)
            measurements["ndvi_percentages"] = compute_ndvi_percentages(ndvi)
            measurements["ndvi_histogram"] = np.histogram(ndvi, NDVI_BINS, density=True)[0]
        for name, value in measurements.items():
            self._measurements[name][scene_name].append((value, len(pixels)))

    def compute_ndvi(self, image: np.ndarray) -> np.ndarray:
        return compute_ndvi(image[..., self.bands.index("red")], image[..., self.bands.index("nir")])

    def compute_scene_means(self, name: str) -> list[np.ndarray]:
        scenes = (zip(*pairs, strict=True) for pairs in self._measurements[name].values())
        return [np.average(values, axis=0, weights=pixel_counts) for values, pixel_counts in scenes]

    def compute_mean(self, name: str) -> Any:
        return np.mean(self.compute_scene_means(name), axis=0).tolist()

    def compute_textures(self) -> list[Texture]:
        return [Texture(*np.split(values, [OCTAVE_COUNT])) for values in self.compute_scene_means("texture")]

    def compute_land_cover(self) -> dict[str, float]:
        """Return percentages by NDVI class, and the green percentage of land (not water or snow)."""
        if not self.has_ndvi:
            return {}
        green_percentages = [
            100 * green / (100 - water_or_snow)
            for water_or_snow, *_, green in self.compute_scene_means("ndvi_percentages")
            if water_or_snow < 100
        ]
        class_percentages = dict(zip(NDVI_CLASSES, self.compute_mean("ndvi_percentages"), strict=False))
        return class_percentages | {f"land_above_ndvi_{GREEN_NDVI}": float(np.mean(green_percentages or 0))}


class _DomainStatistics(_ImageStatistics):
    """Measurements of the reference images of one domain."""

    def __init__(self, bands: Sequence[str | None], data: EvaluationData, domain_index: int) -> None:
        super().__init__(bands)
        self._examples: list[np.ndarray] = []
        for scene_name, pixels in data.iterate_reference_images(domain_index):
            quantiles = np.quantile(sample_pixels(pixels), QUANTILE_LEVELS, axis=0)
            self.add_image(scene_name, *pixels, quantiles=quantiles)
            if len(self._examples) < EXAMPLE_COUNT:
                self._examples.append(crop_center(pixels.reflectance).copy())
        self.quantiles = np.concatenate(self.compute_scene_means("quantiles"))

    def find_nearest_example(self, mean_color: np.ndarray) -> np.ndarray:
        return min(self._examples, key=lambda image: np.abs(image.mean(axis=(0, 1)) - mean_color).sum())


def _translate_images(
    predictors: Sequence[Predictor],
    data: EvaluationData,
    domains: Sequence[_DomainStatistics],
    source_index: int,
) -> tuple[dict[str, _ImageStatistics], list[ImageGrid]]:
    """Return the statistics by method, and the previews. `predictors` is indexed by source domain."""
    forward, backward, target = (
        predictors[source_index],
        predictors[1 - source_index],
        domains[1 - source_index],
    )
    match_histograms = fit_histogram_matching(domains[source_index].quantiles, target.quantiles)
    statistics = {name: _ImageStatistics(target.bands) for name in ("input", "model", "histogram_matching")}
    image_grids: list[ImageGrid] = []
    for scene_name, (image, valid) in data.iterate_images(source_index):
        generated, matched = predict_image(forward, Pixels(image, valid)), match_histograms(image)
        statistics["input"].add_image(scene_name, image, valid)
        statistics["histogram_matching"].add_image(
            scene_name, matched, valid, structure=compute_gradient_correlation(image, matched, valid)
        )
        statistics["model"].add_image(
            scene_name,
            generated,
            valid,
            structure=compute_gradient_correlation(image, generated, valid),
            change=np.abs(generated - image)[valid].mean(),
            cycle_error=np.abs(predict_image(backward, Pixels(generated, valid)) - image)[valid].mean(),
        )
        if len(image_grids) < PREVIEW_IMAGE_COUNT:
            images = [unmasked * valid[..., None] for unmasked in (image, generated, matched)]
            images.append(target.find_nearest_example(generated[valid].mean(axis=0)))
            domain_names = forward.card.source_and_target_domains
            image_grids.append(
                _create_preview(scene_name, domain_names, images, target, include_band_rows=not image_grids)
            )
    return statistics, image_grids


def _create_preview(
    scene_name: str,
    domain_names: Sequence[str],
    images: list[np.ndarray],
    target: _DomainStatistics,
    include_band_rows: bool,
) -> ImageGrid:
    source_name, target_name = domain_names
    columns = [
        f"input: {source_name}",
        f"generated {target_name}",
        "histogram matching",
        f"real {target_name}, other location",
    ]
    grid = create_band_grid(
        scene_name,
        dict(zip(columns, images, strict=True)),
        target.bands,
        shared_stretch_columns=columns[1:],
        include_band_rows=include_band_rows,
    )
    if target.has_ndvi:
        grid.rows["NDVI"] = [render_ndvi(target.compute_ndvi(image)) for image in images]
    return grid


def _create_score_table(
    statistics: dict[str, _ImageStatistics], source: _DomainStatistics, target: _DomainStatistics
) -> Table:
    table: Table = {method: statistics[method].compute_land_cover() for method in statistics}
    for method in ("model", "histogram_matching"):
        table[method]["structure_kept"] = statistics[method].compute_mean("structure")
        table[method] |= compare_textures(
            statistics[method].compute_textures(), target.compute_textures(), paired=False
        )
    generated = statistics["model"]
    table["model"]["cycle_error"] = generated.compute_mean("cycle_error")
    table["model"]["collapsed"] = diagnose_collapse(
        mean_change=generated.compute_mean("change"),
        domain_distance=np.abs(
            np.subtract(source.compute_mean("color"), target.compute_mean("color"))
        ).mean(),
        contrast=generated.compute_mean("contrast"),
        real_contrast=target.compute_mean("contrast"),
    )
    return table | {"real_target": target.compute_land_cover()}
