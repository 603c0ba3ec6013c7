"""The base class of all models: the hooks that a method implements, and the Keras integration."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from functools import wraps
from typing import Annotated, Any, ClassVar, Self

import keras
import numpy as np
from pydantic import Field

from satzoo.backend import Tensor, distribute, trainer
from satzoo.backend.batch_shapes import BatchShapes, create_image_pattern, validate_batch, validate_shapes
from satzoo.backend.precision import Precision, resolve_precision
from satzoo.models.arguments import ConstructorArguments
from satzoo.models.networks.custom import deserialize_networks, serialize_networks
from satzoo.models.sublayer_lock import find_layers, format_lock_message, lock_sublayers
from satzoo.optimizers.rate_coupling import couple_learning_rates
from satzoo.utils.band_names import normalize_band_name
from satzoo.utils.dataset_spec import DatasetSpec
from satzoo.utils.errors import InputError
from satzoo.utils.types import DataKind, Task

Bands = int | Sequence[str | None]
TensorDict = dict[str, Tensor]
Predictions = tuple[Tensor, Tensor] | None  # (y_true, y_pred) for the metrics passed to `compile`

# Recipes are validated against the annotations of a model's constructor.
Decay = Annotated[float, Field(ge=0, lt=1)]
Width = Annotated[int, Field(gt=0, le=2048)]
Depth = Annotated[int, Field(gt=0, le=32)]
FilterCounts = Annotated[Sequence[Width], Field(min_length=2, max_length=32)]

GAN_LOSS_BY_OPTIMIZER = {"optimizer": "loss", "discriminator_optimizer": "discriminator"}


class ZooModel(trainer.TrainStepMixin, keras.Model):
    """A Keras model with built-in losses, on float32 reflectance of shape [batch, height, width, bands].

    A subclass creates all its weights in the constructor and implements `create_default_optimizer`,
    `compute_losses` and `serve`. Each backend has one training step, which calls `preprocess_batch`,
    differentiates `compute_losses`, applies the optimizers and calls `update_averages`. The layers cannot be
    replaced after the constructor has returned.

    Args:
        bands: The band count, or a list of band names. With a count, the model takes the names from the first
            `satzoo.data` pipeline that it is fitted on.
        precision: The dtype policy of the inner layers: `"auto"`, `"float32"` or `"mixed_bfloat16"`.

    Attributes:
        task: What the model does, as recorded on its card.
        data_kind: The kind of dataset that it is trained on.
        loss_names: The keys of the losses that training reports. Checkpoints depend on their order.
        loss_by_optimizer: For each optimizer attribute, the key of the loss that it minimizes.
        optional_batch_elements: The keys of `get_batch_shapes` that a batch may omit.
        halo: The context that the output of a window depends on, in pixels on every edge.
        stride: The alignment of windows, in pixels.
        domains: The names of a translator's two domains, and empty for other models.
        reverse: Whether a translator maps the second domain to the first.

    Example:
        >>> model = satzoo.models.Pix2Pix(bands=4)
        >>> isinstance(model, satzoo.models.ZooModel)
        True
    """

    task: Task
    data_kind: DataKind
    loss_names: ClassVar[tuple[str, ...]]
    loss_by_optimizer: ClassVar[Mapping[str, str]] = {"optimizer": "loss"}
    optional_batch_elements: ClassVar[tuple[str, ...]] = ()

    halo: int
    stride: int
    domains: tuple[str, ...] = ()
    reverse: bool = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        """Record the arguments of each constructor, and lock the layers when the outermost one returns."""
        super().__init_subclass__(**kwargs)
        initialize, signature = cls.__init__, inspect.signature(cls.__init__)

        @wraps(initialize)
        def initialize_and_lock(self: Self, *args: Any, **kwargs: Any) -> None:
            self._arguments.record_call(signature, (self, *args), kwargs)
            initialize(self, *args, **kwargs)
            if type(self) is cls:
                lock_sublayers(self)
                self._has_locked_layers = True

        # Keras uses `inspect.getfullargspec`, which does not follow `__wrapped__`.
        initialize_and_lock.__signature__ = signature  # type: ignore[attr-defined]
        cls.__init__ = initialize_and_lock  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        if vars(self).get("_has_locked_layers") and not name.startswith("_"):
            current_value = vars(self).get(name)
            if value is not current_value and find_layers([current_value, value]):
                raise InputError(format_lock_message(f"`{type(self).__name__}.{name}`"))
        super().__setattr__(name, value)

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        model = super().__new__(cls, *args, **kwargs)
        object.__setattr__(model, "_arguments", ConstructorArguments())  # Keras is not yet initialized.
        return model

    def __init__(self, bands: Bands, precision: Precision, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        band_names = [None] * bands if isinstance(bands, int) else bands
        if not band_names or isinstance(bands, str):
            raise InputError(
                "`bands` must be a positive count or a list of names such as ['red', 'nir']. "
                f"Received: bands={bands!r}."
            )
        self.band_names = tuple(normalize_band_name(name) or name for name in band_names)
        self.band_count = len(band_names)
        self.task, self.data_kind = self.resolve_task(self._arguments.values)
        self.inner_dtype_policy = resolve_precision(precision, self._arguments.values.get("width", 0))
        self.loss_trackers = {name: keras.metrics.Mean(name=name) for name in self.loss_names}
        self.built = True

    @classmethod
    def get_keyword_parameters(cls) -> list[inspect.Parameter]:
        """Return the keyword-only constructor parameters, which are the keys of a recipe's `model` block."""
        parameters = inspect.signature(cls.__init__).parameters.values()
        return [parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]

    @classmethod
    def resolve_task(cls, config: Mapping[str, Any]) -> tuple[Task, DataKind]:
        """Return the `task` and `data_kind` of a model with the constructor arguments `config`."""
        return cls.task, cls.data_kind

    # Training hooks. They use `keras.ops`, and may assign non-trainable variables.

    def create_default_optimizer(self) -> keras.Optimizer:
        """Return a new instance of the optimizer that `compile` uses by default."""
        raise NotImplementedError

    def get_variable_groups(self) -> list[list[keras.Variable]]:
        """Return the variables that each optimizer trains, in the order of `loss_by_optimizer`."""
        return [self.trainable_variables]

    def get_batch_shapes(self) -> BatchShapes:
        """Return the required shape of each element of a batch, in order. Further elements are unchecked."""
        return {}

    def preprocess_batch(self, batch: Any, training: bool) -> Any:
        """Convert a batch to the input of `compute_losses`. It is not differentiated.

        In training, it also applies augmentation and updates running statistics.
        """
        return batch

    def compute_losses(self, batch: Any, training: bool) -> tuple[TensorDict, Predictions]:
        """Return the scalar losses of a preprocessed batch by name, and the predictions for metrics."""
        raise NotImplementedError

    def update_averages(self) -> None:
        """Update moving averages of the weights, after the optimizers have been applied."""

    def update_metrics(self, losses: TensorDict, predictions: Predictions) -> TensorDict:
        """Add the results of `compute_losses` to the running means, and return those means."""
        scaled_losses = {name: distribute.scale_per_replica(loss) for name, loss in losses.items()}
        for name, loss in distribute.all_reduce_sum(scaled_losses).items():
            self.loss_trackers[name].update_state(loss)
        logs = {name: self.loss_trackers[name].result() for name in losses}
        if predictions is None:
            return logs
        metrics = self.compute_metrics(None, *predictions)
        return logs | {name: value for name, value in metrics.items() if name not in self.loss_names}

    # Export hooks.

    def get_input_signature(self) -> dict[str, keras.InputSpec]:
        """Return the shape and dtype of each input of `serve`, by name."""
        return {"image": keras.InputSpec("float32", (None, None, None, self.band_count))}

    def serve(self, **inputs: Tensor) -> TensorDict:
        """Compute the named outputs of the exported model."""
        raise NotImplementedError

    def get_serving_inputs(self, batch: Any) -> TensorDict:
        """Convert a training batch to inputs of `serve`, to calibrate quantization."""
        return {"image": batch["image"] if isinstance(batch, Mapping) else keras.tree.flatten(batch)[0]}

    def get_export_models(self) -> dict[str, Self]:
        """Return the models that a run exports, by the suffix that each adds to the run's name."""
        return {"": self}

    def get_card_fields(self) -> dict[str, Any]:
        """Return the fields of the model card that describe how to call this model."""
        fields = {name: getattr(self, name) for name in ("task", "data_kind", "halo", "stride")}
        return {"method": type(self).__name__, "bands": tuple(self.band_names), **fields}

    # The Keras training API.

    def compile(self, optimizer: str | keras.Optimizer | None = None, **kwargs: Any) -> None:
        """Configure the model for training with its built-in losses.

        Args:
            optimizer: The optimizer. The default is that of the method.
            **kwargs: `discriminator_optimizer` for a GAN, and those of `keras.Model.compile` except `loss`.
        """
        if kwargs.get("loss") is not None:
            raise InputError(
                f"{type(self).__name__} has built-in losses, whose weights are constructor arguments. "
                f"Received: loss={kwargs['loss']!r}."
            )
        _, *additional_names = self.loss_by_optimizer
        identifiers = [optimizer, *(kwargs.pop(name, None) for name in additional_names)]
        optimizers = [
            keras.optimizers.get(identifier) or self.create_default_optimizer() for identifier in identifiers
        ]
        super().compile(optimizer=optimizers[0], **kwargs)
        for name, instance in zip(self.loss_by_optimizer, optimizers, strict=True):
            setattr(self, name, instance)
        for instance, variables in zip(optimizers, self.get_variable_groups(), strict=True):
            if not instance.built:  # Keras discards the saved state of an optimizer that is not built.
                instance.build(variables)

    @property
    def optimizers(self) -> list[keras.Optimizer]:
        """The optimizers of a compiled model, in the order of `loss_by_optimizer`."""
        return [getattr(self, name) for name in self.loss_by_optimizer]

    def fit(self, x: Any = None, *args: Any, **kwargs: Any) -> keras.callbacks.History:
        """Train like `keras.Model.fit`, after adopting the `spec` of a `satzoo.data` pipeline.

        `LearningRateScheduler` and `ReduceLROnPlateau` scale the rates of all optimizers by the same factor.
        """
        kwargs = inspect.signature(keras.Model.fit).bind(self, x, *args, **kwargs).arguments
        del kwargs["self"], kwargs["x"]
        validation_data = kwargs.get("validation_data")
        _validate_step_count(x, "steps_per_epoch", kwargs)
        _validate_step_count(validation_data, "validation_steps", kwargs)
        if not isinstance(spec := getattr(x, "spec", None), DatasetSpec):
            spec = DatasetSpec(tuple(self.band_names))
        if len(spec.band_names) == self.band_count:  # Otherwise `adopt_dataset_spec` names the bands.
            self._validate_data(x, kwargs.get("y"))
            self._validate_data(*keras.utils.unpack_x_y_sample_weight(validation_data)[:2])
        self.adopt_dataset_spec(spec)
        if _is_tf_dataset(x):
            kwargs.setdefault("shuffle", False)  # Keras warns that its default does not apply to a dataset.
        if self.compiled:
            kwargs["callbacks"] = couple_learning_rates(kwargs.get("callbacks"), self.optimizers)
        return super().fit(x, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Evaluate like `keras.Model.evaluate`. An infinite dataset requires `steps`."""
        _validate_step_count(x, "steps", kwargs)
        self._validate_data(x, y)
        return super().evaluate(x, y, *args, **kwargs)

    def predict(self, x: Any, *args: Any, **kwargs: Any) -> Any:
        """Predict like `keras.Model.predict`. An infinite dataset requires `steps`."""
        _validate_step_count(x, "steps", kwargs)
        self._validate_prediction_inputs(x)
        return super().predict(x, *args, **kwargs)

    def train_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Run `keras.Model.train_on_batch` after validating the shapes of `x` and `y`."""
        self._validate_data(x, y)
        return super().train_on_batch(x, y, *args, **kwargs)

    def test_on_batch(self, x: Any, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Run `keras.Model.test_on_batch` after validating the shapes of `x` and `y`."""
        self._validate_data(x, y)
        return super().test_on_batch(x, y, *args, **kwargs)

    def predict_on_batch(self, x: Any) -> Any:
        """Run `keras.Model.predict_on_batch` after validating the shapes of `x`."""
        self._validate_prediction_inputs(x)
        return super().predict_on_batch(x)

    def _validate_data(self, x: Any, y: Any) -> None:
        """Validate arrays and `tf.data` pipelines in advance. The steps validate the batches of iterators."""
        if _is_tf_dataset(x):
            validate_batch(self, x.element_spec)
        elif hasattr(x, "shape") and (y is None or hasattr(y, "shape")):
            validate_batch(self, (x, y))

    def _validate_prediction_inputs(self, x: Any) -> None:
        if _is_tf_dataset(x):
            x, _, _ = keras.utils.unpack_x_y_sample_weight(x.element_spec)
        inputs = x if isinstance(x, Mapping) else {"image": x}
        patterns = {
            name: create_image_pattern(spec.shape[-1])
            for name, spec in self.get_input_signature().items()
            if name in ("image", "mask") and hasattr(inputs.get(name), "shape")
        }
        validate_shapes(type(self).__name__, patterns, {name: inputs[name] for name in patterns})

    def adopt_dataset_spec(self, spec: DatasetSpec) -> None:
        """Check that the training data matches the model, and adopt the names that the model lacks."""
        data_names, model_names = tuple(spec.band_names), tuple(self.band_names)
        has_conflict = all(data_names) and all(model_names) and data_names != model_names
        if has_conflict or len(data_names) != len(model_names):
            raise InputError(
                f"The dataset has bands={data_names}, but the model has "
                f"bands={model_names if all(model_names) else len(model_names)}. "
                "Pass the same `bands` to both."
            )
        if not any(model_names):
            self.band_names = data_names

    # Serialization and copying.

    def get_config(self) -> dict[str, Any]:
        """Return the constructor arguments, including the defaults."""
        adopted = self.get_adopted_arguments()
        config = {name: adopted.get(name, value) for name, value in self._arguments.config.items()}
        return {name: serialize_networks(value) for name, value in config.items()} | {"name": self.name}

    def get_adopted_arguments(self) -> dict[str, Any]:
        """Return the current value of each constructor argument that training data can change."""
        return {"bands": list(self.band_names)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        """Create a model with new weights from the result of `get_config`."""
        return cls(**{name: deserialize_networks(value) for name, value in config.items()})

    def get_compile_config(self) -> dict[str, Any]:
        """Return the arguments of `compile`, including every optimizer."""
        if not self.compiled:
            return {}
        optimizers = dict(zip(self.loss_by_optimizer, self.optimizers, strict=True))
        return super().get_compile_config() | keras.saving.serialize_keras_object(optimizers)

    def compile_from_config(self, config: dict[str, Any]) -> None:
        """Call `compile` with the result of `get_compile_config`."""
        self.compile(**keras.saving.deserialize_keras_object(config))

    def copy(self, **changes: Any) -> Self:
        """Create an uncompiled model with the same weights.

        Args:
            **changes: Constructor arguments to override. They must not change the shape of any weight.

        Returns:
            The new model.

        Example:
            >>> model = satzoo.load("igpt").copy(temperature=0.9)
        """
        model = self.from_config(self.get_config() | changes)
        model.set_weights(self.get_weights())
        return model

    def copy_as_float32(self, **changes: Any) -> Self:
        """Return a `copy` that computes in float32 throughout."""
        return self.copy(
            **changes, **{"precision": "float32"} if "precision" in self._arguments.config else {}
        )

    def get_transfer_weights(self, source: Self) -> list[np.ndarray]:
        """Return the weights of `source`, adapted to initialize this model where the method supports that."""
        return source.get_weights()


def _is_tf_dataset(data: Any) -> bool:
    tensorflow = sys.modules.get("tensorflow")  # The JAX backend must not import it.
    return tensorflow is not None and isinstance(data, tensorflow.data.Dataset)


def _validate_step_count(data: Any, argument_name: str, kwargs: Mapping[str, Any]) -> None:
    """Raise InputError if `data` has infinite cardinality and `kwargs[argument_name]` is None."""
    if kwargs.get(argument_name) is not None or not _is_tf_dataset(data):
        return
    if data.cardinality() == sys.modules["tensorflow"].data.INFINITE_CARDINALITY:
        raise InputError(
            f"The dataset has infinite cardinality, so `{argument_name}` is required. "
            f"Received: {argument_name}=None."
        )
