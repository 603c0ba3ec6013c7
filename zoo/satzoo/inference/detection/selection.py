"""Selection of the detector that covers a scene, and of its refiner (the `--outliner` model)."""

from collections.abc import Sequence
from typing import NamedTuple

from satzoo.artifacts.card import Card
from satzoo.artifacts.predictors import ModelLike, Predictor, open_predictor
from satzoo.inference.coverage import describe_coverage_mismatch
from satzoo.rasters import Raster
from satzoo.utils.band_names import format_band_names
from satzoo.utils.errors import InputError

BUNDLED_DETECTORS = ("detector_rgbn", "detector_rgb")
BUNDLED_REFINERS = {"detector_rgbn": "outliner_rgbn"}


class UnsupportedSceneError(Exception):
    """No detector applies to a readable scene. `detect` reports the message as `reason`, not as an error."""


class DetectorPair(NamedTuple):
    """A detector and the optional model that refines its map."""

    detector: Predictor
    refiner: Predictor | None


class DetectorSelector:
    """Opens `model`, or the bundled detectors if it is None, and selects one for each scene."""

    def __init__(self, model: "ModelLike | None", refiner: "ModelLike | None") -> None:
        models: Sequence[ModelLike] = BUNDLED_DETECTORS if model is None else [model]
        detectors = [_open_detector(candidate) for candidate in models]
        refiners = open_refiners(refiner, models, [detector.card for detector in detectors])
        self.pairs = [*map(DetectorPair, detectors, refiners)]

    def select_pair(self, scene: Raster) -> DetectorPair:
        """Return the first pair whose detector covers `scene` and finds its bands.

        Raises:
            InputError: A detector could apply if `--bands` named the scene's unnamed bands.
            UnsupportedSceneError: No detector applies for another reason.
        """
        reasons, band_error = [], None
        for pair in self.pairs:
            card = pair.detector.card
            if mismatch := describe_coverage_mismatch(card, scene):
                reasons.append(f"{card.name} {mismatch}")
                continue
            try:
                scene.find_bands(card.bands)
            except InputError as error:
                if len(scene.bands) >= len(card.bands) and not all(scene.band_names):
                    band_error = band_error or error
                expected, actual = format_band_names(card.bands), format_band_names(scene.band_names)
                reasons.append(f"{card.name} requires the bands {expected}, but the scene has {actual}")
            else:
                return pair
        raise band_error or UnsupportedSceneError("; ".join(reasons) + ".")


def open_refiners(
    refiner: "ModelLike | None", models: Sequence[object], cards: Sequence[Card | None]
) -> list[Predictor | None]:
    """Return a refiner, or None, for each of `models`, whose cards are `cards`.

    "auto" selects the bundled refiner of a bundled detector. A model is used for every compatible detector.
    """
    if refiner in (None, "none"):
        return [None] * len(models)
    if refiner == "auto":
        names = [BUNDLED_REFINERS.get(model) if isinstance(model, str) else None for model in models]
        return [open_predictor(name) if name else None for name in names]
    predictor = open_predictor(refiner, task="detect")
    name, bands = predictor.card.name, predictor.card.bands
    if not predictor.card.has_probability_map:
        raise InputError(f"--outliner {name} outputs no probability map. Use a model of type `localiser`.")
    compatibility = [
        bool(card and card.has_probability_map and card.calibration and card.bands == bands) for card in cards
    ]
    if not any(compatibility):
        raise InputError(
            f"--outliner {name} requires a calibrated satzoo detector that outputs a probability map for the "
            f"bands {format_band_names(bands)}. Use such a detector, or omit --outliner."
        )
    return [predictor if is_compatible else None for is_compatible in compatibility]


def _open_detector(model: ModelLike) -> Predictor:
    predictor = open_predictor(model, task="detect")
    card = predictor.card
    if not card.has_probability_map:
        raise InputError(
            f"--model {card.name} classifies whole images and outputs no probability map. "
            "Use it with `satzoo evaluate`."
        )
    if not card.calibration:
        raise InputError(
            f"--model {card.name} is not calibrated, so its scores have no threshold. Complete its "
            "training with validation data, or call satzoo.calibrate(model, data) before exporting it."
        )
    return predictor
