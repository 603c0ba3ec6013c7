"""Validating a recipe's `model` block, and creating the model that it describes."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pydantic

from satzoo.bands import BandMapping
from satzoo.models import METHODS, ZooModel
from satzoo.models.forgery_detector import ForgeryDetector
from satzoo.training.recipe import Recipe
from satzoo.training.warm_start import (
    DATA_DERIVED_KEYWORDS,
    NETWORK_KEYWORDS,
    get_inherited_config,
    load_initial_weights,
)
from satzoo.utils.config import Settings, format_suggestion, validate_settings
from satzoo.utils.dataset_spec import DatasetSpec
from satzoo.utils.errors import InputError
from satzoo.utils.types import DataKind, Task

TWO_DOMAIN_DATA_KINDS = ("paired", "unpaired")


def resolve_model_config(recipe: Recipe) -> Recipe:
    """Return `recipe` with its `model` block validated against the constructor's annotations, and complete.

    A missing key takes its value from the model of `train.start_from`, or else from the default.
    """
    config = get_inherited_config(recipe) | recipe.model
    name = str(config.pop("type", ""))
    if name not in METHODS:
        raise InputError(
            f"{recipe.name}: model.type: unknown model {name!r}. {format_suggestion(name, METHODS)}"
        )
    method = METHODS[name]
    takes_domains = method.data_kind in TWO_DOMAIN_DATA_KINDS
    if takes_domains == (recipe.data.domains is None) and not config.get("features"):
        expected = "no domains" if recipe.data.domains else "two domains, such as [summer, winter]"
        raise InputError(f"{recipe.name}: data.domains: {name} takes {expected}.")
    if recipe.data.direction and method.data_kind != "paired":
        raise InputError(f"{recipe.name}: data.direction: {name} learns both directions. Remove the key.")
    if recipe.data.target_bands and method.resolve_task(config) != ("translate", "paired"):
        raise InputError(
            f"{recipe.name}: data.target_bands requires pix2pix or pix2pixhd without model.features."
        )
    if (recipe.data.groups or recipe.data.unpaired) and config.get("architecture") != "residual":
        raise InputError(f"{recipe.name}: data.groups and data.unpaired require model.architecture=residual.")
    if recipe.data.unpaired and method.data_kind != "paired":
        raise InputError(f"{recipe.name}: data.unpaired: all rows of {name} are unpaired. Remove the key.")
    if "target_bands" in config:
        raise InputError(f"{recipe.name}: model.target_bands follows from the data. Set data.target_bands.")
    fields: dict[str, Any] = {
        parameter.name: (
            parameter.annotation,
            ... if parameter.default is parameter.empty else parameter.default,
        )
        for parameter in method.get_keyword_parameters()
        if parameter.name not in DATA_DERIVED_KEYWORDS + NETWORK_KEYWORDS
    }
    schema = pydantic.create_model(name, __base__=Settings, **fields)
    settings = validate_settings(schema, config, f"{recipe.name}: model")
    return recipe.model_copy(update={"model": {"type": name, **settings.model_dump(mode="json")}})


def resolve_task(recipe: Recipe) -> tuple[Task, DataKind]:
    """Return the task and the kind of data of the model of a resolved `recipe`."""
    return METHODS[recipe.model["type"]].resolve_task(recipe.model)


def apply_dataset_spec(recipe: Recipe, spec: DatasetSpec) -> Recipe:
    """Return `recipe` with the `model` keys that follow from the data: a detector's training coverage."""
    method = METHODS[recipe.model["type"]]
    if spec.training_coverage is None or not issubclass(method, ForgeryDetector):
        return recipe
    coverage = method.merge_coverage(recipe.model, spec.training_coverage)
    return recipe.model_copy(update={"model": recipe.model | coverage})


def create_initialized_model(recipe: Recipe, bands: Sequence[str | None]) -> ZooModel:
    """Return a compiled model with the weights that `recipe` starts from."""
    model = create_model(recipe, bands)
    load_initial_weights(model, recipe)
    return model


def create_model(
    recipe: Recipe, bands: Sequence[str | None], band_mapping: BandMapping | None = None
) -> ZooModel:
    """Return a compiled model whose weights depend on `train.seed` only, to restore a checkpoint into."""
    keywords: dict[str, Any] = recipe.model | {"bands": list(bands)}
    if band_mapping:
        keywords |= {"bands": band_mapping.source, "target_bands": band_mapping.target}
    if recipe.data.domains:
        keywords |= {"domains": list(recipe.data.domains), "reverse": recipe.data.reverse}
    with _seed_initializers(recipe.train.seed):
        model = METHODS[keywords.pop("type")](**keywords)
        model.compile()
    return model


@contextmanager
def _seed_initializers(seed: int) -> Iterator[None]:
    """Keras draws the seeds of initializers from Python's generator. Restore its state afterwards."""
    previous_state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(previous_state)
