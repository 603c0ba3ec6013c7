"""Shape validation, locked layers and learning rate callbacks. One test repeats some of the others on JAX."""

import os
import subprocess
import sys
from functools import cache

import keras
import numpy as np
import pytest

from jax_environment import JAX_ENVIRONMENT
from model_cases import create_small_model, make_images, make_training_batch
from satzoo import backend
from satzoo.models import METHODS, Pix2Pix
from satzoo.models.base import GAN_LOSS_BY_OPTIMIZER, ZooModel
from satzoo.utils.errors import InputError

ALIGNED_METHODS = sorted(set(METHODS) - {"cyclegan", "objects"})


class ScalarGAN(ZooModel):
    """Both gradients are 1, so SGD changes each weight by the negative sum of its learning rates."""

    task, data_kind, loss_names = "translate", "paired", ("loss", "discriminator")
    loss_by_optimizer = GAN_LOSS_BY_OPTIMIZER

    def __init__(self):
        super().__init__(1, "float32")
        self.first, self.second = self.add_weight((), "zeros"), self.add_weight((), "zeros")
        self.compile(keras.optimizers.SGD(1.0), discriminator_optimizer=keras.optimizers.SGD(4.0))

    def get_batch_shapes(self):
        return dict.fromkeys(("source", "target"), ("batch", "height", "width", 1))

    def get_variable_groups(self):
        return [[self.first], [self.second]]

    def compute_losses(self, batch, training):
        return {"loss": self.first * 1.0, "discriminator": self.second * 1.0}, None


@cache
def get_compiled_model(method):
    model = create_small_model(method)
    model.compile()
    return model


def fit_scalar_gan(model, callbacks, epoch_count):
    images = np.zeros((1, 2, 2, 1), np.float32)
    model.fit(images, images, 1, epoch_count, 0, callbacks)
    return [float(weight) for weight in (model.first, model.second)]


@pytest.mark.parametrize("function_name", ["fit", "evaluate", "train_on_batch", "test_on_batch"])
@pytest.mark.parametrize("method", METHODS)
def test_training_wrong_band_count_raises(method, function_name):
    model = get_compiled_model(method)
    images, *others = keras.tree.flatten(make_training_batch(model))
    function = getattr(model, function_name)
    with pytest.raises(InputError, match=r"4\]\. Received: shape \[2, 32, 32, 1\]"):
        function(images[..., :1], *others)
    with pytest.raises(InputError, match=r"Received: shape \[2, 32, 32, 2\]"):
        function(images, images[..., :2])


@pytest.mark.parametrize("method", ALIGNED_METHODS)
def test_fit_wrong_target_size_raises(method):
    model = get_compiled_model(method)
    batch = keras.tree.flatten(make_training_batch(model))
    with pytest.raises(InputError, match=r"\[2, 32, 32, \d\]\. Received: shape \[2, 30, 32, \d\]"):
        model.fit(batch[0], batch[-1][:, :30])


@pytest.mark.parametrize("method", METHODS)
def test_predict_wrong_band_count_raises(method):
    with pytest.raises(InputError, match=r"Received: shape \[2, 32, 32, 1\]"):
        get_compiled_model(method).predict(make_images()[..., :1])


def test_fit_missing_target_raises():
    with pytest.raises(InputError, match="no `target`"):
        get_compiled_model("pix2pix").fit(make_images())


def test_fit_wrong_validation_data_raises_before_training():
    model, images = ScalarGAN(), make_images()
    with pytest.raises(InputError, match="`target`"):
        model.fit(images[..., :1], images[..., :1], validation_data=(images[..., :1], images))
    assert int(model.optimizer.iterations) == 0


@pytest.mark.parametrize("function_name", ["fit", "evaluate"])
@pytest.mark.filterwarnings("ignore:`shuffle=True`")
def test_iterator_wrong_shape_raises_and_preserves_weights(function_name):
    model, images = ScalarGAN(), make_images()
    assert fit_scalar_gan(model, None, 1) == [-1, -4]
    with pytest.raises(InputError, match="`target` of shape"):
        getattr(model, function_name)(((images[..., :1], images) for _ in range(2)), verbose=0)
    assert fit_scalar_gan(model, None, 1) == [-2, -8]


@pytest.mark.parametrize("function_name", ["fit", "evaluate"])
def test_dataset_wrong_dynamic_size_raises(function_name):
    import tensorflow as tf

    def create_dataset(target_height):
        batch = np.zeros((1, 8, 8, 1)), np.zeros((1, target_height, 8, 1))
        signature = (tf.TensorSpec((None, None, None, 1)),) * 2
        return tf.data.Dataset.from_generator(lambda: [batch], output_signature=signature).repeat(2)

    function = getattr(ScalarGAN(), function_name)
    options = {"verbose": 0, "steps_per_epoch" if function_name == "fit" else "steps": 1}
    function(create_dataset(8), **options)
    with pytest.raises(InputError, match=r"`target` of shape \[batch, height, width, 1\]"):
        function(create_dataset(1), **options)


@pytest.mark.parametrize("method", METHODS)
def test_layer_assignment_any_attribute_raises(method):
    model = get_compiled_model(method)
    weight_count = len(model.weights)
    names = [name for name, value in vars(model).items() if isinstance(value, keras.Layer)]
    for name in [*names, "additional_network"]:
        with pytest.raises(InputError, match=f"{name}` after construction"):
            setattr(model, name, keras.layers.Dense(1))
    assert len(model.weights) == weight_count


def test_layer_assignment_nested_raises():
    model, network = get_compiled_model("cyclegan"), keras.layers.Dense(1)
    with pytest.raises(InputError, match="after construction"):
        model.discriminators[0] = network
    with pytest.raises(InputError, match="after construction"):
        model.generators = [network, network]
    with pytest.raises(ValueError, match="Generator after construction"):
        model.generators[0].network = network


def test_layer_assignment_in_subclass_constructor_succeeds():
    class CustomPix2Pix(Pix2Pix):
        def __init__(self, bands=3, *, features=None):
            super().__init__(bands, width=4)
            self.discriminator = keras.layers.Identity(name="custom")

    assert CustomPix2Pix().discriminator.name == "custom"


def test_scheduler_through_zero_keeps_rate_ratio():
    scheduler = keras.callbacks.LearningRateScheduler(lambda epoch: [0.5, 0.0, 0.25, 0.0][epoch])
    model = ScalarGAN()
    assert fit_scalar_gan(model, [scheduler], 4) == [-0.75, -3]
    assert fit_scalar_gan(model, [scheduler], 1) == [-1.25, -5]


def test_plateau_reduction_keeps_rate_ratio():
    model, rates = ScalarGAN(), []
    reduction = keras.callbacks.ReduceLROnPlateau("loss", factor=0.5, patience=1, mode="max")
    recorder = keras.callbacks.LambdaCallback(
        on_epoch_end=lambda *_: rates.append(
            [float(optimizer.learning_rate) for optimizer in model.optimizers]
        )
    )
    assert fit_scalar_gan(model, [reduction, recorder], 3) == [-2.5, -10]
    assert rates == [[1, 4], [0.5, 2], [0.25, 1]]


@pytest.mark.skipif(backend.NAME == "jax", reason="The tests already run on JAX.")
def test_keras_api_on_jax_passes():
    selection = "rate_ratio or iterator or validation_data"
    result = subprocess.run(
        [sys.executable, "-m", "pytest", __file__, "-q", "-k", selection],
        env=os.environ | JAX_ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout


def test_evaluate_dynamic_size_equals_static_size():
    import tensorflow as tf

    model = get_compiled_model("pix2pixhd")
    batch = make_training_batch(model)
    signature = (tf.TensorSpec((None, None, None, 4)),) * 2
    dataset = tf.data.Dataset.from_generator(lambda: [batch], output_signature=signature)
    actual = model.evaluate(dataset, steps=1, verbose=0, return_dict=True)["mae"]
    assert actual == pytest.approx(model.evaluate(*batch, verbose=0, return_dict=True)["mae"])
