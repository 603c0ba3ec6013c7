"""Computes the same quantities on either Keras backend, for `tests/models/test_backends.py`.

`python -m backend_probe DIRECTORY NAME...` runs the named probes, and writes `NAME.npz` for each.
"""

import gc
import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

if __name__ == "__main__":
    sys.modules["tensorflow"] = None  # Importing it raises ImportError, as if it were not installed.
    gc.set_threshold(100_000)  # Frequent collections slow down tracing.

import keras
import numpy as np

from model_cases import MODEL_CASES, make_images, make_serving_inputs, make_training_batch, select_test_cases
from satzoo import backend
from satzoo.layers.normalization import Standardiser
from satzoo.layers.palette import Palette
from satzoo.optimizers.muon import Muon, set_learning_rate_multiplier
from satzoo.utils.errors import InputError

LEARNING_RATE = 2**-14
# Evaluation and prediction each need another compilation on JAX.
INFERENCE_NAMES = select_test_cases(MODEL_CASES, ["igpt", "objects", "one_class", "pix2pixhd"])


def fix_random_draws():
    """Return a context in which every random draw of a step is a constant that depends on its shape."""

    def draw_normal(shape, mean=0.0, stddev=1.0, seed=None):
        return keras.ops.convert_to_tensor(np.random.default_rng(0).normal(mean, stddev, shape), "float32")

    def draw_uniform(shape, minval=0.0, maxval=1.0, seed=None):
        return keras.ops.convert_to_tensor(np.random.default_rng(0).uniform(minval, maxval, shape), "float32")

    def draw_integers(shape, minval, maxval, seed=None):
        return keras.ops.convert_to_tensor(np.random.default_rng(0).integers(minval, maxval, shape, np.int32))

    def drop_odd_channels(self, inputs, training=False):
        keep_mask = np.arange(inputs.shape[-1]) % 2 == 0
        return inputs * keep_mask.astype(np.float32) if training else inputs

    stack = ExitStack()
    for context in (
        patch.multiple(keras.random, normal=draw_normal, uniform=draw_uniform, randint=draw_integers),
        patch.object(
            backend.primitives, "draw_step_normal", lambda shape, _, std: draw_normal(shape, 0, std)
        ),
        patch.object(keras.layers.Dropout, "call", drop_odd_channels),
        patch.object(keras.layers.SpatialDropout2D, "call", drop_odd_channels),
    ):
        stack.enter_context(context)
    return stack


def flatten_values(variables):
    return np.concatenate([np.ravel(keras.ops.convert_to_numpy(variable)) for variable in variables])


def probe_inference(model, arrays):
    losses = model.evaluate(*arrays, verbose=0, return_dict=True)
    results = {f"evaluation/{key}": value for key, value in losses.items()}
    inputs = make_serving_inputs(model, 20, 28)
    try:
        outputs = model.predict(inputs if len(inputs) > 1 else inputs["image"], verbose=0)
        results["prediction"] = flatten_values(keras.tree.flatten(outputs))
    except InputError as error:
        results["prediction_error"] = str(error)
    return results


def probe_model(directory, name):
    """Load `NAME.keras`, then fit, evaluate, predict, save and reload it."""
    model, results = keras.models.load_model(directory / f"{name}.keras"), {}
    # After one step, SGD's momentum is the gradient times the negative learning rate.
    optimizers = {key: keras.optimizers.SGD(LEARNING_RATE, momentum=0.5) for key in model.loss_by_optimizer}
    model.compile(
        **optimizers, run_eagerly=backend.NAME == "tensorflow"
    )  # Tracing takes longer than 2 steps.
    batch = make_training_batch(model)
    arrays, options = keras.tree.flatten(batch), {"shuffle": False, "verbose": 0}
    with fix_random_draws():
        history = model.fit(*arrays, **options).history
        results |= {f"loss/{key}": values[0] for key, values in history.items()}
        for key, optimizer in optimizers.items():
            results[f"gradient/{key}"] = flatten_values(optimizer.momentums) / -LEARNING_RATE
        model.fit(*arrays, **options)
        if name in INFERENCE_NAMES:
            results |= probe_inference(model, arrays)
    results["iterations"] = flatten_values(optimizer.iterations for optimizer in model.optimizers)
    results["weights"] = flatten_values(model.weights)

    model.save(directory / f"{name}_{backend.NAME}.keras")
    reloaded = keras.models.load_model(directory / f"{name}_{backend.NAME}.keras")
    for key, instance in (("saved", model), ("reloaded", reloaded)):
        results[key] = flatten_values(
            keras.tree.flatten([instance.weights, [optimizer.variables for optimizer in instance.optimizers]])
        )
    return results


def probe_state_updates():
    """Update the statistics that `probe_model` keeps frozen, and apply each kind of update of Muon."""
    rng, normalizer, palette = np.random.default_rng(0), Standardiser(4), Palette(4, 4)
    variables = [keras.Variable(np.zeros(shape, np.float32)) for shape in ((3, 3, 2, 8), (16, 8), (8,))]
    set_learning_rate_multiplier(variables[1:2], 8)
    optimizer = Muon(0.1, weight_decay=0.05, global_clipnorm=1.0)
    for seed in range(2):
        images = keras.ops.convert_to_tensor(make_images(seed=seed))
        normalizer.update_statistics(images)
        palette.update_statistics(keras.ops.reshape(images, (-1, 4)))
        gradients = [rng.standard_normal(tuple(variable.shape), np.float32) for variable in variables]
        optimizer.apply([*map(keras.ops.convert_to_tensor, gradients)], variables)
    groups = {"normalizer": normalizer.weights, "palette": palette.weights, "optimizer": variables}
    return {key: flatten_values(group) for key, group in groups.items()}


def run_probe(directory, name):
    return probe_state_updates() if name == "state_updates" else probe_model(directory, name)


if __name__ == "__main__":
    probe_directory = Path(sys.argv[1])
    for probe_name in sys.argv[2:]:
        try:
            probe_results = run_probe(probe_directory, probe_name)
        except Exception:  # It fails only the test of this probe.
            probe_results = {"traceback": traceback.format_exc()}
        np.savez(probe_directory / f"{probe_name}.npz", **probe_results)
