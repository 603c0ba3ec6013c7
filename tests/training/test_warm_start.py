"""Runs that start from an existing model, or from ImageNet weights."""

import numpy as np
import pytest

import satzoo
from imagery import RGBN
from model_cases import (
    MODEL_CASES,
    create_small_model,
    get_fast_overrides,
    make_training_batch,
    perturb_weights,
    run_serve,
)
from satzoo.datasets.registry import DatasetInfo
from satzoo.training.checkpoint import read_run_state
from satzoo.training.factory import create_initialized_model, create_model, resolve_model_config
from satzoo.training.recipe import load_recipe
from satzoo.training.warm_start import merge_inherited_terms
from satzoo.utils.errors import InputError


def create_warm_started_model(recipe_name, source_path, bands=RGBN, overrides=()):
    recipe = resolve_model_config(load_recipe(recipe_name, [f"train.start_from={source_path}", *overrides]))
    return create_initialized_model(recipe, bands)


@pytest.fixture(scope="module")
def source_path(tmp_path_factory):
    path = tmp_path_factory.mktemp("source") / "source.keras"
    perturb_weights(
        create_small_model("pix2pix", RGBN, domains=["summer", "winter"], precision="float32")
    ).save(path)
    return path


def test_start_from_inherits_weights_and_architecture_but_not_precision(source_path):
    model = create_warm_started_model("pix2pix_alps", source_path, overrides=["model.learning_rate=1e-5"])
    assert model.get_config().items() >= {"width": 4, "learning_rate": 1e-5, "precision": "auto"}.items()
    assert int(model.optimizer.iterations) == 0
    for actual, expected in zip(model.get_weights(), satzoo.load(source_path).get_weights(), strict=True):
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize(
    ("recipe_name", "bands", "overrides", "pattern"),
    [
        ("vit_splice", RGBN, [], "is a pix2pix model, but model.type is vit"),
        ("pix2pix_alps", RGBN[::-1], [], r"Set data.bands=\[red,green,blue,nir\]"),
        ("pix2pix_alps", RGBN, ["model.width=8"], "different architecture .*: model.width=4"),
        ("pix2pix_alps", RGBN, ["data.direction=winter_to_summer"], "Set data.direction=summer_to_winter"),
        ("pix2pix_alps", RGBN, ["train.start_from=no/model"], "train.start_from: .*no/model"),
    ],
)
def test_start_from_mismatch_is_named(source_path, recipe_name, bands, overrides, pattern):
    with pytest.raises(InputError, match=pattern):
        create_warm_started_model(recipe_name, source_path, bands, overrides)


def test_start_from_path_is_relative_to_the_recipe_and_bare_name_is_bundled(tmp_path):
    (tmp_path / "old").mkdir()
    for value, expected in (("./old", str(tmp_path / "old")), ("old", "old")):
        (tmp_path / "recipe.yaml").write_text(f"extends: pix2pix_alps\ntrain: {{start_from: {value}}}")
        assert load_recipe(tmp_path / "recipe.yaml").train.start_from == expected


@pytest.mark.parametrize(("context", "factor"), [("near", 2), ("wide", 3), ("full", 2)])
def test_widened_localiser_preserves_predictions_and_copied_filters_diverge(context, factor, tmp_path):
    source, path = (
        perturb_weights(create_small_model("localiser", RGBN, context=context, width=2)),
        tmp_path / "a.keras",
    )
    source.save(path)
    overrides = [f"model.context={context}", f"model.filters={4 * factor}", f"model.width={2 * factor}"]
    model = create_warm_started_model("outliner_rgbn", path, RGBN, overrides)
    np.testing.assert_allclose(run_serve(model)["probability"], run_serve(source)["probability"], atol=1e-4)
    model.train_step(make_training_batch(model))
    original_filter, copied_filter, *_ = model.octaves[0].filters.numpy().T
    assert np.abs(original_filter - copied_filter).max() > 1e-4
    with pytest.raises(InputError, match="different architecture"):
        create_warm_started_model("outliner_rgbn", path, RGBN, [*overrides, "model.filters=4"])


def test_object_detector_with_other_classes_keeps_the_shared_class(tmp_path):
    source, path = perturb_weights(create_small_model("objects", RGBN[:3])), tmp_path / "source.keras"
    source.save(path)
    model = create_warm_started_model("objects_aerial", path, RGBN[:3], ["model.classes=[car,pool,Airplane]"])
    for actual, expected in zip(
        model.centre_layer.get_weights(), source.centre_layer.get_weights(), strict=True
    ):
        np.testing.assert_array_equal(actual[..., 2], expected[..., 0])
    assert model.centre_layer.bias.numpy()[:2].tolist() == [-5, -5]
    np.testing.assert_array_equal(model.box_layer.kernel, source.box_layer.kernel)


def test_missing_imagenet_weights_raise_instead_of_using_random_ones(tmp_path):
    overrides = {"train.imagenet_weights": str(tmp_path), "model.blocks": 1}
    recipe = resolve_model_config(load_recipe(MODEL_CASES["objects"].recipe, overrides))
    with pytest.raises(InputError, match="no weights"):
        create_initialized_model(recipe, RGBN[:3])
    assert create_model(recipe, RGBN[:3]).needs_imagenet_weights


def test_fine_tuned_model_inherits_research_only_terms():
    recipe = load_recipe("pix2pixhd_removal", ["train.start_from=remover"])
    info = merge_inherited_terms(DatasetInfo(description="user photographs", terms="CC0"), recipe)
    assert info.terms.startswith("CC0; from remover: Research only")
    assert "VHR-10" in info.description


def test_run_resumes_after_its_source_model_is_replaced(tmp_path, skip_finalization):
    path, keywords = tmp_path / "source.keras", {"domains": ["summer", "winter"], "texture_weight": 0}
    create_small_model("pix2pix", RGBN, architecture="compact", **keywords).save(path)
    overrides = {"train.start_from": str(path), "data.validation_share": 0, "train.steps": 1}
    satzoo.train("pix2pix_alps", out=tmp_path, overrides=get_fast_overrides("pix2pix") | overrides)
    create_small_model("pix2pix", RGBN, **keywords).save(path)
    recipe_path = tmp_path / "runs/pix2pix_alps/recipe.yaml"
    with pytest.raises(InputError, match="different architecture"):
        satzoo.train(recipe_path, out=tmp_path, overrides={"train.steps": 2}, overwrite=True)
    satzoo.train(recipe_path, out=tmp_path, overrides={"train.steps": 2})
    assert read_run_state(recipe_path.with_name("checkpoint.npz")).step == 2
