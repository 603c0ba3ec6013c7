"""The initial weights of a run: those of `train.start_from`, ImageNet's, or random ones."""

from typing import Any

from satzoo.artifacts.card import CARD_FILENAME, read_card
from satzoo.artifacts.imagenet import load_imagenet
from satzoo.artifacts.loading import load
from satzoo.artifacts.registry import find_model
from satzoo.bands import BandMapping, BandSpecs, merge_bands
from satzoo.datasets.registry import DatasetInfo
from satzoo.models import METHODS, PretrainedBackboneModel, ZooModel
from satzoo.models.translator import PairedTranslator
from satzoo.training.recipe import Recipe
from satzoo.utils.band_names import format_band_names
from satzoo.utils.errors import InputError

DATA_DERIVED_KEYWORDS = ("bands", "target_bands", "domains", "reverse")
NETWORK_KEYWORDS = ("generator", "discriminator", "halo", "stride")  # They take users' networks, in Python.
# `precision` is among them because an export is always float32, whichever hardware fine-tunes it.
NON_INHERITED_KEYS = ("name", "precision", *DATA_DERIVED_KEYWORDS, *NETWORK_KEYWORDS)


def get_inherited_config(recipe: Recipe) -> dict[str, Any]:
    """Return the `model` block that describes the model of `train.start_from`, or {} if there is none."""
    if recipe.train.start_from is None:
        return {}
    source = _load_source_model(recipe)
    if any(map(source.get_config().get, NETWORK_KEYWORDS)):
        raise _create_mismatch_error(
            recipe, "has a user's own network. Continue it with `satzoo.load` and `fit`."
        )
    config = _get_model_config(source)
    if (expected_type := recipe.model.get("type", config["type"])) != config["type"]:
        raise _create_mismatch_error(
            recipe,
            f"is a {config['type']} model, but model.type is {expected_type}. Use a recipe of its type.",
        )
    return config


def merge_inherited_terms(info: DatasetInfo, recipe: Recipe) -> DatasetInfo:
    """Return `info` with the data and terms of `train.start_from`, which fine-tuned weights inherit."""
    if recipe.train.start_from is None:
        return info
    path = find_model(recipe.train.start_from)
    directory = path if path.is_dir() else path.parent
    if not (directory / CARD_FILENAME).is_file():
        return info
    card = read_card(directory)
    return DatasetInfo(
        description=f"{info.description}, after {card.training_data}",
        terms=f"{info.terms}; from {card.name}: {card.terms}",
    )


def load_initial_weights(model: ZooModel, recipe: Recipe) -> None:
    """Load the weights of `train.start_from` into `model`, then ImageNet's if its backbone lacks them."""
    if recipe.train.start_from is not None:
        _transfer_weights(model, _load_source_model(recipe), recipe)
    if isinstance(model, PretrainedBackboneModel) and model.needs_imagenet_weights:
        load_imagenet(model, recipe.train.imagenet_weights)


def _load_source_model(recipe: Recipe) -> ZooModel:
    try:
        return load(str(recipe.train.start_from))
    except InputError as error:
        raise InputError(f"{recipe.name}: train.start_from: {error}") from None


def _get_model_config(model: ZooModel) -> dict[str, Any]:
    name = next((name for name, method in METHODS.items() if method is type(model)), type(model).__name__)
    return {"type": name} | {
        key: value for key, value in model.get_config().items() if key not in NON_INHERITED_KEYS
    }


def _transfer_weights(model: ZooModel, source: ZooModel, recipe: Recipe) -> None:
    _validate_bands(model, source, recipe)
    if isinstance(model, PairedTranslator) and isinstance(source, PairedTranslator):
        _validate_band_mapping(model.band_mapping, source.band_mapping, recipe)
    if (source_order := _get_domain_order(source)) and source_order[::-1] == _get_domain_order(model):
        override = (
            f"data.direction={'_to_'.join(source_order)}"
            if model.data_kind == "paired"
            else f"data.domains=[{','.join(source_order)}]"
        )
        raise _create_mismatch_error(
            recipe, f"has the domains {' and '.join(source_order)} in the opposite order. Set {override}."
        )
    weights = model.get_transfer_weights(source)
    if [array.shape for array in weights] != [tuple(variable.shape) for variable in model.weights]:
        source_config, config = _get_model_config(source), _get_model_config(model)
        differences = ", ".join(
            f"model.{key}={value}"
            for key, value in source_config.items()
            if not _are_equal(value, config[key])
        )
        raise _create_mismatch_error(
            recipe, f"has a different architecture from the recipe: {differences}. Remove those keys."
        )
    model.set_weights(weights)


def _validate_bands(model: ZooModel, source: ZooModel, recipe: Recipe) -> None:
    bands, source_bands = tuple(model.band_names), tuple(source.band_names)
    if len(bands) == len(source_bands) and (bands == source_bands or not all(bands + source_bands)):
        return
    advice = (
        f"Set data.bands=[{format_band_names(source_bands)}], if the data has them."
        if all(source_bands)
        else f"Use data with {len(source_bands)} bands."
    )
    raise _create_mismatch_error(
        recipe,
        f"takes the bands {format_band_names(source_bands)}, "
        f"but the data has {format_band_names(bands)}. {advice}",
    )


def _validate_band_mapping(mapping: BandMapping, source_mapping: BandMapping, recipe: Recipe) -> None:
    def list_encodings(bands: BandSpecs) -> list[tuple[bool, tuple[int, ...]]]:
        return [(band.is_reflectance, band.classes) for band in bands]

    for bands, source_bands in (
        (mapping.source, source_mapping.source),
        (mapping.target, source_mapping.target),
    ):
        if list_encodings(bands) != list_encodings(source_bands) or not merge_bands(source_bands, bands):
            raise _create_mismatch_error(
                recipe,
                f"maps {source_mapping}, but the data maps {mapping} or has other classes. "
                "Set data.bands and data.target_bands to match.",
            )


def _get_domain_order(model: ZooModel) -> tuple[str, ...]:
    """Return the domains in the order that the weights represent. Unpaired models learn both directions."""
    return tuple(model.domains[::-1] if model.data_kind == "paired" and model.reverse else model.domains)


def _are_equal(first: Any, second: Any) -> bool:
    are_sequences = isinstance(first, list | tuple) and isinstance(second, list | tuple)
    return list(first) == list(second) if are_sequences else first == second


def _create_mismatch_error(recipe: Recipe, cause: str) -> InputError:
    return InputError(f"{recipe.name}: train.start_from: {recipe.train.start_from} {cause}")
