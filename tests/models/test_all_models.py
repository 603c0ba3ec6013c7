"""Behavior that every model must have."""

import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf

from model_cases import (
    MODEL_CASES,
    create_small_model,
    make_serving_inputs,
    make_training_batch,
    run_serve,
    select_test_cases,
)
from satzoo.models import METHODS

FITTED_METHODS = select_test_cases(
    METHODS, ["pix2pix", "pix2pixhd", "objects", "localiser", "one_class", "classifier"]
)


def flatten_outputs(outputs):
    return np.concatenate([np.ravel(output) for output in keras.tree.flatten(outputs)])


@pytest.mark.grappler
@pytest.mark.parametrize("method", FITTED_METHODS)
def test_fit_reduces_loss_and_reloaded_model_is_identical(method, tmp_path):
    model = create_small_model(method)
    model.compile()
    dataset, initial_outputs = tf.data.Dataset.from_tensors(make_training_batch(model)), run_serve(model)
    history = model.fit(dataset.repeat(), epochs=3, steps_per_epoch=15, validation_data=dataset, verbose=0)
    validation_losses = history.history["val_loss"]
    assert validation_losses[-1] < validation_losses[0]
    assert model.evaluate(dataset, verbose=0, return_dict=True)["loss"] == pytest.approx(
        validation_losses[-1]
    )

    inputs = make_serving_inputs(model)
    predictions = flatten_outputs(model.predict(inputs if len(inputs) > 1 else inputs["image"], verbose=0))
    assert np.abs(predictions - flatten_outputs(initial_outputs)).max() > 1e-3

    model.save(tmp_path / "model.keras")
    loaded = keras.models.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(flatten_outputs(run_serve(loaded)), predictions, atol=1e-5)
    for actual, expected in zip(loaded.optimizers, model.optimizers, strict=True):
        assert int(actual.iterations) == 45
        np.testing.assert_array_equal(flatten_outputs(actual.variables), flatten_outputs(expected.variables))


@pytest.mark.parametrize("band_count", [1, 13])
@pytest.mark.parametrize("method", METHODS)
def test_train_step_with_any_band_count_changes_outputs(method, band_count):
    model = create_small_model(method, band_count)
    model.compile()
    initial_outputs = flatten_outputs(run_serve(model))
    losses = model.train_step(keras.tree.map_structure(tf.constant, make_training_batch(model)))
    assert set(losses) == set(model.loss_names)
    assert np.isfinite(list(losses.values())).all()
    outputs, image_size = run_serve(model), make_serving_inputs(model)["image"].shape[1:3]
    shapes = {name: output.shape[1:] for name, output in outputs.items()}
    assert shapes == MODEL_CASES[method].get_output_shapes(model, *image_size)
    assert np.isfinite(flatten_outputs(outputs)).all()
    assert (flatten_outputs(outputs) != initial_outputs).any()


@pytest.mark.parametrize("method", METHODS)
def test_docstring_documents_every_argument_and_has_an_example(method):
    docstring = inspect.getdoc(METHODS[method])
    names = ["bands", *(parameter.name for parameter in METHODS[method].get_keyword_parameters())]
    assert [name for name in names if f"\n    {name}: " not in docstring] == []
    assert f"satzoo.models.{METHODS[method].__name__}(" in docstring.partition("Example:")[2]
