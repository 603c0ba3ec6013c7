"""The base classes of the GANs for image-to-image translation."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import keras
from keras import ops

from satzoo.backend import Tensor, primitives
from satzoo.backend.batch_shapes import BatchShapes, create_image_pattern
from satzoo.backend.precision import Precision
from satzoo.bands import (
    REFLECTANCE,
    UNKNOWN_UNIT,
    BandList,
    BandMapping,
    BandSpec,
    BandSpecs,
    create_band_mapping,
    format_bands,
    get_band_names,
    merge_bands,
    parse_bands,
)
from satzoo.layers.ema import Generator
from satzoo.layers.normalization import LogNormalizer, Standardiser
from satzoo.layers.receptive_field import compute_halo_and_stride
from satzoo.losses.regression import compute_l1_loss
from satzoo.models.base import GAN_LOSS_BY_OPTIMIZER, Bands, Predictions, TensorDict, ZooModel
from satzoo.models.networks.custom import CustomGenerator, create_inference_network
from satzoo.ops.bands import decode_classes, encode_bands, expand_to_channels
from satzoo.optimizers.adam import FusedAdam
from satzoo.optimizers.muon import Muon
from satzoo.utils.band_names import REFLECTIVE_BAND_NAMES
from satzoo.utils.dataset_spec import DatasetSpec
from satzoo.utils.errors import InputError
from satzoo.utils.feature_kinds import FeatureKind, count_feature_channels
from satzoo.utils.types import DataKind, RowLabels, Task

LOSS_BORDER = 4  # Zero padding corrupts this many pixels on each edge of a crop, so losses exclude them.
DEFAULT_DOMAINS = ("A", "B")
MAX_HALO = 2048
CLASS_VARIANCE = 0.25  # The maximum variance of a one-hot channel.


class Translator(ZooModel):
    """Translates images from the first of `domains` to the second, or the other way with `reverse`.

    `normalizers` holds the band statistics of the first and second element of a batch.
    """

    task = "translate"
    loss_by_optimizer = GAN_LOSS_BY_OPTIMIZER
    halo, stride = 0, 1

    def __init__(
        self,
        bands: Bands,
        domains: Sequence[str],
        reverse: bool,
        learning_rate: float,
        precision: Precision,
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, precision, **kwargs)
        self.domains, self.reverse = tuple(domains), reverse
        self.learning_rate = learning_rate
        self.normalizers = self.create_normalizers()

    @property
    def input_channel_count(self) -> int:
        """The channel count of the first element of a batch."""
        return self.band_count

    @property
    def network_channel_counts(self) -> tuple[int, int]:
        """The channel counts of a generator's input and output."""
        return self.input_channel_count, self.band_count

    @property
    def is_residual(self) -> bool:
        """Whether the generator adds a change to log reflectance, against an `AugmentedDiscriminator`."""
        arguments = self._arguments.values
        return arguments.get("architecture") == "residual" and arguments.get("generator") is None

    def create_normalizers(self) -> list[Standardiser]:
        """Return the normalization layers of the first and second element of a batch."""
        return [*map(LogNormalizer if self.is_residual else Standardiser, self.network_channel_counts)]

    def create_generator(
        self,
        build_network: Callable[[str], keras.Model],
        custom_network: keras.Model | None,
        averaging: float,
        margin: int = 0,
        halo: int | None = None,
        stride: int | None = None,
    ) -> Generator:
        """Return a generator, and extend the model's `halo` and `stride` to cover it.

        Args:
            build_network: Creates the built-in network for a dtype policy.
            custom_network: The user's network, which replaces the built-in one.
            averaging: The decay of the moving average of the weights.
            margin: The minimum padding in inference, in pixels.
            halo: The receptive field radius of `custom_network`, if it is not derived.
            stride: The total downsampling factor of `custom_network`, if it is not derived.
        """
        for name, value, minimum in (("halo", halo, 0), ("stride", stride, 1)):
            if value is not None and not (
                custom_network is not None and isinstance(value, int) and minimum <= value <= MAX_HALO
            ):
                raise InputError(
                    f"`{name}` requires `generator`, and must be an integer from {minimum} to {MAX_HALO}. "
                    f"Received: {name}={value!r}."
                )
        if custom_network is None:
            network, average = build_network(self.inner_dtype_policy), build_network("float32")
            halo, stride = compute_halo_and_stride(network)
        else:
            float32_network = create_inference_network(custom_network)
            network = CustomGenerator(custom_network, *self.network_channel_counts, halo, stride)
            halo, stride = network.halo, network.stride
            average = CustomGenerator(float32_network, *self.network_channel_counts, halo, stride)
        self.stride = math.lcm(self.stride, stride)
        self.halo = math.ceil(max(self.halo, halo) / self.stride) * self.stride
        return Generator(network, average, stride, averaging, margin)

    def apply_residual_generator(
        self, generator: Generator, reflectance: Tensor, target_index: int, training: bool
    ) -> Tensor:
        """Add the output of `generator` to `reflectance`, in the units of `normalizers[target_index]`."""
        source, target = self.normalizers[1 - target_index], self.normalizers[target_index]
        change = generator(source.whiten(source(reflectance)), training=training)
        return target(reflectance) + target.apply_correlation(change)

    def add_regularization_losses(self, losses: TensorDict) -> TensorDict:
        """Return `losses` with the weight penalties of users' networks, such as `kernel_regularizer`."""
        for name, variables in zip(self.loss_by_optimizer.values(), self.get_variable_groups(), strict=True):
            for variable in (variable for variable in variables if variable.regularizer):
                losses = losses | {name: losses[name] + variable.regularizer(variable.value)}
        return losses

    def create_default_optimizer(self) -> keras.Optimizer:
        if self.is_residual:
            return Muon(self.learning_rate, beta_1=0.5, beta_2=0.99, weight_decay=0.05)
        return FusedAdam(self.learning_rate, beta_1=0.5, beta_2=0.99)

    def get_batch_shapes(self) -> BatchShapes:
        """Unpaired images need not have equal sizes."""
        return {
            name: (f"{name}_batch", f"{name}_height", f"{name}_width", self.band_count)
            for name in ("first", "second")
        }

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Tensor, ...]:
        """Normalize both elements of the batch, after updating their statistics in training."""
        normalized = []
        for normalizer, images in zip(self.normalizers, batch[:2], strict=True):
            images = ops.cast(images, "float32")
            if training:
                normalizer.update_statistics(images)
            normalized.append(normalizer(images))
        return tuple(normalized)

    def get_row_labels(self, batch: Sequence[Tensor]) -> RowLabels[Tensor | None]:
        """Return the labels that follow the images in a batch, or None for each if it has none."""
        has_labels = self.is_residual and len(batch) == 2 + len(RowLabels._fields)
        return RowLabels(*batch[2:]) if has_labels else RowLabels(None, None)

    def get_input_signature(self) -> dict[str, keras.InputSpec]:
        return {"image": keras.InputSpec("float32", (None, None, None, self.input_channel_count))}

    def serve(self, image: Tensor) -> TensorDict:  # type: ignore[override]
        return {"generated": self(image)}

    def get_card_fields(self) -> dict[str, Any]:
        return super().get_card_fields() | {"domains": tuple(self.domains), "reverse": self.reverse}

    def adopt_dataset_spec(self, spec: DatasetSpec) -> None:
        super().adopt_dataset_spec(spec)
        if spec.domains and tuple(self.domains) == DEFAULT_DOMAINS:
            self.domains = tuple(spec.domains)

    def get_adopted_arguments(self) -> dict[str, Any]:
        return super().get_adopted_arguments() | {"domains": list(self.domains)}


class PairedTranslator(Translator):
    """A conditional GAN that is trained on aligned `(source, target)` pairs.

    With `features`, the source is a feature image of the target. That is a removal model, which
    `satzoo remove` uses.

    Attributes:
        band_mapping: The source and target bands. A batch has one channel for each, in the band's unit.
    """

    data_kind = "paired"
    generator: Generator
    discriminator: keras.Layer

    def __init__(
        self,
        bands: BandList,
        domains: Sequence[str],
        reverse: bool,
        learning_rate: float,
        precision: Precision,
        *,
        target_bands: BandList | None = None,
        **kwargs: Any,
    ) -> None:
        self.band_mapping = _parse_band_mapping(bands, target_bands)
        if self.features and not self.band_mapping.preserves_bands:
            raise InputError(
                f"features={self.features!r} requires the same reflectance bands on both sides. "
                f"Received: {self.band_mapping}."
            )
        band_names = get_band_names(self.band_mapping.source)
        super().__init__(band_names, domains, reverse, learning_rate, precision, **kwargs)

    @classmethod
    def resolve_task(cls, config: Mapping[str, Any]) -> tuple[Task, DataKind]:
        return ("remove", "single") if config.get("features") else super().resolve_task(config)

    @property
    def features(self) -> FeatureKind | None:
        """The kind of feature image that a removal model takes."""
        return self._arguments.values.get("features")

    @property
    def input_channel_count(self) -> int:
        return count_feature_channels(self.features, self.band_count) if self.features else self.band_count

    @property
    def network_channel_counts(self) -> tuple[int, int]:
        """The channel counts of the generator's input and output. A class map has one channel per class."""
        source_count, target_count = (sum(band.channel_count for band in bands) for bands in self._band_sets)
        return self.input_channel_count if self.features else source_count, target_count

    @property
    def predicts_classes(self) -> bool:
        """Whether the target is a class map, for which the generator outputs logits."""
        return self.band_mapping.target[0].is_class_map

    @property
    def _band_sets(self) -> tuple[BandSpecs, BandSpecs]:
        return self.band_mapping.source, self.band_mapping.target

    def create_normalizers(self) -> list[Standardiser]:
        if self.features or self.is_residual:
            return super().create_normalizers()
        variances = (
            expand_to_channels([CLASS_VARIANCE * band.is_class_map for band in bands], bands)
            for bands in self._band_sets
        )
        return [Standardiser(len(variance), variance) for variance in variances]

    def generate_output(self, images: Tensor) -> Tensor:
        """Return the normalized target or the class logits for source `images`, in inference."""
        raise NotImplementedError

    def call(self, images: Tensor) -> Tensor:
        output = self.generate_output(images)
        if self.predicts_classes:
            return decode_classes(output, self.band_mapping.target[0])
        return self.normalizers[1].denormalize(output)

    def serve(self, image: Tensor) -> TensorDict:  # type: ignore[override]
        if not self.predicts_classes:
            return super().serve(image)
        logits = self.generate_output(image)
        return {
            "generated": decode_classes(logits, self.band_mapping.target[0]),
            "probabilities": ops.softmax(logits),
        }

    def get_batch_shapes(self) -> BatchShapes:
        return {
            "source": create_image_pattern(self.input_channel_count),
            "target": create_image_pattern(len(self.band_mapping.target)),
        }

    def encode_source(self, images: Tensor) -> Tensor:
        """Convert source images to the channels that the first of `normalizers` takes."""
        return encode_bands(images, self.band_mapping.source)

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Tensor, ...]:
        encoded = self.encode_source(batch[0]), encode_bands(batch[1], self.band_mapping.target)
        return super().preprocess_batch(encoded, training)

    def get_variable_groups(self) -> list[list[keras.Variable]]:
        return [self.generator.trainable_variables, self.discriminator.trainable_variables]

    def update_averages(self) -> None:
        self.generator.update_average(self.optimizer.iterations)

    def activate_output(self, output: Tensor) -> Tensor:
        """Make a generator's output comparable with the normalized target. This changes only logits.

        They become one-hot with the gradient of the softmax, because a discriminator would recognize soft
        probabilities by their values alone.
        """
        if not self.predicts_classes:
            return output
        probabilities = ops.softmax(output)
        one_hot = ops.one_hot(primitives.argmax(output), output.shape[-1])
        return self.normalizers[1](probabilities + ops.stop_gradient(one_hot - probabilities))

    def normalize_error(self, error: Tensor) -> Tensor:
        """Divide an error in the target's units by its standard deviation: per band if the units differ."""
        std = self.normalizers[1].std.value
        units = {REFLECTANCE if band.is_reflectance else band.unit for band in self.band_mapping.target}
        return error / (ops.mean(std) if len(units) == 1 and UNKNOWN_UNIT not in units else std)

    def compute_class_losses(self, logit_maps: Sequence[Tensor], target: Tensor, weight: float) -> TensorDict:
        """Return the weighted cross-entropy of all `logit_maps`, and the probability error of the first."""
        one_hot = self.normalizers[1].denormalize(target)
        log_likelihoods = (ops.mean(ops.sum(one_hot * ops.log_softmax(x), axis=-1)) for x in logit_maps)
        return {
            "mae": compute_l1_loss(ops.softmax(logit_maps[0]) - one_hot),
            "loss": -weight * sum(log_likelihoods),
        }

    def get_predictions(self, target: Tensor, output: Tensor) -> Predictions:
        """Return what the metrics passed to `compile` receive: band values, or class probabilities."""
        denormalize = self.normalizers[1].denormalize
        return denormalize(target), ops.softmax(output) if self.predicts_classes else denormalize(output)

    def adopt_dataset_spec(self, spec: DatasetSpec) -> None:
        """Also adopt the units of both sides and the storage format of the target."""
        super().adopt_dataset_spec(spec)
        source, target = self._band_sets
        if spec.bands and spec.target_bands:
            merged_source, merged_target = (
                merge_bands(source, spec.bands),
                merge_bands(target, spec.target_bands),
            )
            if not (merged_source and merged_target):
                raise InputError(
                    f"The dataset maps {format_bands(spec.bands)} to {format_bands(spec.target_bands)}, "
                    f"but the model maps {self.band_mapping}, or has other classes. Create the model with "
                    "bands=dataset.spec.bands and target_bands=dataset.spec.target_bands."
                )
            self.band_mapping = create_band_mapping(merged_source, merged_target)
        elif self.band_mapping.preserves_bands:
            self.band_mapping = _parse_band_mapping(self.band_names, None)

    def get_adopted_arguments(self) -> dict[str, Any]:
        if self.band_mapping.preserves_bands:
            return super().get_adopted_arguments() | {"target_bands": None}
        source, target = self.band_mapping.model_dump(mode="json", exclude_defaults=True).values()
        return super().get_adopted_arguments() | {"bands": source, "target_bands": target}

    def get_card_fields(self) -> dict[str, Any]:
        fields = super().get_card_fields()
        if self.features:
            return fields | {"domains": (), "features": self.features}
        if self.band_mapping.preserves_bands:
            return fields
        source, target = (
            tuple(band.model_copy(update={"unit": band.unit or REFLECTANCE}) for band in bands)
            for bands in self._band_sets
        )
        units = " to ".join(
            ", ".join(dict.fromkeys(str(band.unit) for band in bands)) for bands in (source, target)
        )
        return fields | {"band_mapping": create_band_mapping(source, target), "units": units}


def _parse_band_mapping(bands: BandList, target_bands: BandList | None) -> BandMapping:
    source = parse_bands(bands, "bands")
    target = source if target_bands is None else parse_bands(target_bands, "target_bands")
    for band in (*source, *target):
        if band.is_class_map and not band.classes:
            raise InputError(
                f"The band {band} requires its classes, such as {{'name': 'cover', 'classes': [0, 1, 2]}}. "
                "A dataset from `paired_tiles` lists them in `spec.bands` and `spec.target_bands`."
            )
    # Otherwise a band of any name is reflectance, as in the files of satzoo 0.7.
    if target_bands is not None or not all(band.is_reflectance for band in source):
        source, target = (tuple(map(_mark_unknown_unit, side)) for side in (source, target))
    return create_band_mapping(source, target)


def _mark_unknown_unit(band: BandSpec) -> BandSpec:
    is_reflective = band.name is None or band.name in REFLECTIVE_BAND_NAMES
    return band if band.unit or is_reflective else band.model_copy(update={"unit": UNKNOWN_UNIT})
