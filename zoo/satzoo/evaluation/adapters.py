"""One interface for satzoo's forgery detectors, third-party Keras models and stored predictions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from satzoo.artifacts.card import Card
from satzoo.artifacts.fingerprint import get_training_generator_ids
from satzoo.artifacts.predictors import Predictor, open_predictor
from satzoo.artifacts.registry import KERAS_FILENAME, find_model
from satzoo.datasets.forged_manifest import Sample
from satzoo.evaluation.stored_maps import StoredMaps, find_stored_maps
from satzoo.inference.detection.refinement import refine_map
from satzoo.inference.detection.selection import open_refiners
from satzoo.metrics.calibration import compute_image_score, compute_mean_evidence
from satzoo.metrics.jpeg_quality import estimate_jpeg_quality
from satzoo.transforms.degradations import resize_image
from satzoo.utils.errors import InputError
from satzoo.utils.stderr import start_backend_quietly

# A map without a score is scored by the mean of this fraction of its highest values.
TOP_PIXEL_FRACTION = 0.01
RANGE_TOLERANCE = 1e-6


class DetectorOutput(NamedTuple):
    """A detector's prediction for one image."""

    score: float
    probability: np.ndarray | None  # [H, W]
    evidence: np.ndarray | None = None  # [1, rows, columns, 1], from satzoo's detectors only.


@dataclass(frozen=True)
class DetectorAdapter:
    """A named source of predictions."""

    name: str
    predict: Callable[[Sample, np.ndarray], DetectorOutput]
    stored_maps: StoredMaps | None = None  # If set, predictions do not depend on the pixels.
    card: Card | None = None  # For satzoo's detectors only.
    refiner: Predictor | None = None

    @property
    def bands(self) -> Sequence[str | None] | None:
        """The input bands, or None for those of the dataset."""
        return self.card.bands if self.card else None

    @property
    def is_calibrated(self) -> bool:
        """Whether the threshold 0.5 was fitted on validation data."""
        return bool(self.card and self.card.calibration)

    @property
    def training_generator_ids(self) -> Sequence[str] | None:
        """The ids of the generators in the training data, or None without a card."""
        return get_training_generator_ids(self.card) if self.card else None

    def predict_refined(self, sample: Sample, image: np.ndarray) -> DetectorOutput:
        """Return the prediction with the probability map that `detect` would write."""
        output = self.predict(sample, image)
        if not (self.refiner and self.card and self.is_calibrated):
            return output
        assert output.probability is not None
        assert output.evidence is not None
        evidence = output.evidence[0, ..., 0]
        probability = refine_map(self.refiner, self.card, image, output.probability, evidence)
        return output._replace(probability=probability)

    def can_predict(self, samples: Sequence[Sample]) -> bool:
        """Return whether there is a prediction for all `samples`."""
        return self.stored_maps is None or all(map(self.stored_maps.find_path, samples))


def open_adapters(models: Sequence[Any], outliner: Any = "auto") -> list[DetectorAdapter]:
    """Return one adapter per model, with unique names.

    A model is a detector's name, path or predictor, a Keras model, or a directory of predicted maps.
    `outliner` is as in `satzoo.detect`.
    """
    adapters = [*map(_open_adapter, models)]
    names = [adapter.name for adapter in adapters]
    refiners = open_refiners(outliner, models, [adapter.card for adapter in adapters])
    return [
        replace(adapter, name=f"{name} ({number})" if names.count(name) > 1 else name, refiner=refiner)
        for number, (adapter, name, refiner) in enumerate(zip(adapters, names, refiners, strict=True), 1)
    ]


def _open_adapter(model: Any) -> DetectorAdapter:
    if isinstance(model, Predictor):
        return _adapt_predictor(model)
    if isinstance(model, str | Path):
        if maps := find_stored_maps(model):
            return DetectorAdapter(
                maps.directory.resolve().name, partial(_read_prediction, maps), stored_maps=maps
            )
        if find_model(model).suffix.lower() != ".keras":
            return _adapt_predictor(open_predictor(model))
    start_backend_quietly()
    from satzoo.artifacts.loading import is_third_party_model, load_any_keras_model  # Imports Keras.

    path = find_model(model) if isinstance(model, str | Path) else None
    if path:
        model = load_any_keras_model(path)
    if is_third_party_model(model):
        name = path.stem if path else model.name
        return DetectorAdapter(name, partial(_run_keras_model, model, name))
    adapter = _adapt_predictor(open_predictor(model))
    # The file of every export has the same name, and the model in it has the name of the export.
    return replace(adapter, name=path.stem) if path and path.name != KERAS_FILENAME else adapter


def _adapt_predictor(predictor: Predictor) -> DetectorAdapter:
    if (card := predictor.card).task != "detect":
        raise InputError(
            f"{card.name} is not a forgery detector: task={card.task}. Evaluate it alone, on matching data."
        )
    return DetectorAdapter(card.name, partial(_run_predictor, predictor), card=card)


def _run_predictor(predictor: Predictor, _: Sample, image: np.ndarray) -> DetectorOutput:
    outputs = predictor(image=np.ascontiguousarray(image[None], np.float32))
    card, evidence = predictor.card, outputs.get("evidence")
    output = _parse_outputs(outputs, image.shape, card.name)._replace(evidence=evidence)
    if evidence is None or not (card.detection and card.detection.compression_levels):
        return output
    # The model's own score has one threshold for all compression levels, unlike that of `detect`.
    calibration, weight = card.get_calibration(estimate_jpeg_quality(image)), card.detection.broad_weight
    mean_evidence = compute_mean_evidence(evidence.sum(), evidence.size)
    score = compute_image_score(calibration, evidence.max(), mean_evidence, image[..., 0].size, weight)
    return output._replace(score=float(score))


def _run_keras_model(model: Any, name: str, _: Sample, image: np.ndarray) -> DetectorOutput:
    try:
        outputs = model.predict_on_batch(image[None])
    except ValueError:
        raise InputError(
            f"{name} does not accept images of shape {image.shape}. Build it with the input shape "
            f"(None, None, {image.shape[-1]}), or forge a dataset of its input size."
        ) from None
    if not (isinstance(outputs, Mapping) and {"score", "probability"} & set(outputs)):
        arrays = outputs.values() if isinstance(outputs, Mapping) else outputs
        arrays = [arrays] if isinstance(arrays, np.ndarray) else arrays
        outputs = {"probability" if np.ndim(array) > 2 else "score": array for array in arrays}
    return _parse_outputs(outputs, image.shape, name)


def _read_prediction(maps: StoredMaps, sample: Sample, image: np.ndarray) -> DetectorOutput:
    values = maps.read_map(sample)
    name = "probability" if values.ndim > 1 else "score"
    return _parse_outputs({name: values[None]}, image.shape, maps.find_path(sample))


def _parse_outputs(
    outputs: Mapping[str, np.ndarray], image_shape: tuple[int, ...], source: object
) -> DetectorOutput:
    """Validate the outputs for a batch of one image. Of two channels, the second is the forged class."""
    arrays = {}
    for name, rank in (("score", 0), ("probability", 2)):
        if name not in outputs:
            continue
        values = np.asarray(outputs[name], np.float32)[0]
        if values.ndim == rank + 1 and values.shape[-1] <= 2:
            values = values[..., -1]
        if values.ndim != rank or not ((values >= -RANGE_TOLERANCE) & (values <= 1 + RANGE_TOLERANCE)).all():
            raise InputError(
                f"{source}: expected one probability from 0 to 1 per image or pixel. Received: values from "
                f"{values.min():.3g} to {values.max():.3g}, with shape {values.shape}."
            )
        arrays[name] = values
    if (probability := arrays.get("probability")) is None:
        return DetectorOutput(float(arrays["score"]), None)
    top_values = np.sort(probability, axis=None)[-max(1, round(TOP_PIXEL_FRACTION * probability.size)) :]
    if probability.shape != image_shape[:2]:
        probability = resize_image(probability[..., None], *image_shape[:2])[..., 0].clip(0, 1)
    return DetectorOutput(float(arrays.get("score", top_values.mean())), probability)
