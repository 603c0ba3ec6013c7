"""The training and evaluation steps on TensorFlow."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import keras
import tensorflow as tf

from satzoo.backend.batch_shapes import format_pattern, match_batch_elements, validate_batch
from satzoo.backend.tensorflow.distribute import prepare_replicas, scale_per_replica
from satzoo.backend.tensorflow.grappler import disable_remapping
from satzoo.utils.errors import InputError

Logs = dict[str, tf.Tensor]

IMAGE_RANK = 4
SHAPE_ASSERTION_MESSAGE = "The batch does not have the shapes that the model requires"


def _validate_shapes_first(step: Callable[[Any, Any], Logs]) -> Callable[[Any, Any], Logs]:
    """Validate the batch of `step` while tracing. Only images of dynamic size add a graph assertion."""

    @wraps(step)
    def run_step(model: Any, batch: Any) -> Logs:
        validate_batch(model, batch)
        patterns = model.get_batch_shapes()
        images = [
            (element, patterns[name])
            for name, element in match_batch_elements(model, batch).items()
            if len(patterns[name]) == IMAGE_RANK
        ]
        if all(tf.TensorShape(element.shape)[1:].is_fully_defined() for element, _ in images):
            return step(model, batch)
        assertion = tf.compat.v1.debugging.assert_shapes(images, message=SHAPE_ASSERTION_MESSAGE)
        with tf.control_dependencies([assertion]):  # A rejected batch must not change any variable.
            return step(model, batch)

    return run_step


class TrainStepMixin:
    """Implements Keras's `train_step` and `test_step` with the hooks of `satzoo.models.ZooModel`."""

    @_validate_shapes_first
    def train_step(self: Any, batch: Any) -> Logs:
        """Apply one update of every optimizer, and return the running means of the losses and metrics."""
        batch = self.preprocess_batch(batch, training=True)
        with tf.GradientTape(persistent=len(self.loss_by_optimizer) > 1) as tape:
            losses, predictions = self.compute_losses(batch, training=True)
        variable_groups = self.get_variable_groups()
        gradient_groups = [
            # Optimizers sum the gradients over replicas.
            tape.gradient(losses[name], variables, scale_per_replica(tf.ones_like(losses[name])))
            for name, variables in zip(self.loss_by_optimizer.values(), variable_groups, strict=True)
        ]
        all_gradients = [gradient for gradient in tf.nest.flatten(gradient_groups) if gradient is not None]
        with tf.control_dependencies(all_gradients):  # No weight may change before all gradients exist.
            for optimizer, gradients, variables in zip(
                self.optimizers, gradient_groups, variable_groups, strict=True
            ):
                optimizer.apply(gradients, variables)
        self.update_averages()
        return self.update_metrics(losses, predictions)

    @_validate_shapes_first
    def test_step(self: Any, batch: Any) -> Logs:
        """Evaluate one batch, and return the running means of the losses and metrics."""
        batch = self.preprocess_batch(batch, training=False)
        return self.update_metrics(*self.compute_losses(batch, training=False))

    def fit(self, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Run `keras.Model.fit` with synchronized replicas and the graph options of a training step."""
        prepare_replicas(self)
        with disable_remapping(), _convert_shape_assertion(self):
            return super().fit(*args, **kwargs)  # type: ignore[misc]

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Run `keras.Model.evaluate`, and raise InputError for a batch with mismatched dynamic shapes."""
        with _convert_shape_assertion(self):
            return super().evaluate(*args, **kwargs)  # type: ignore[misc]


@contextmanager
def _convert_shape_assertion(model: Any) -> Iterator[None]:
    try:
        yield
    except tf.errors.InvalidArgumentError as error:
        if SHAPE_ASSERTION_MESSAGE not in error.message:
            raise
        patterns = model.get_batch_shapes().items()
        expected = " and ".join(f"`{name}` of shape {format_pattern(pattern)}" for name, pattern in patterns)
        raise InputError(
            f"{type(model).__name__} expects {expected}. Received: a batch with other shapes."
        ) from error
