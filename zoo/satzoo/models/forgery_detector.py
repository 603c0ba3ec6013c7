"""The base classes of the forgery detectors: a calibrated image score, and the coverage it applies to."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from keras import ops
from pydantic import Field, PositiveFloat

from satzoo.backend import Tensor
from satzoo.backend.batch_shapes import BatchShapes, create_image_pattern
from satzoo.backend.precision import Precision
from satzoo.metrics.calibration import Calibration, compute_image_score, compute_mean_evidence
from satzoo.models.base import Bands, TensorDict, ZooModel
from satzoo.ops.forensic_features import EVIDENCE_BLOCK_SIZE, compute_evidence, compute_max_evidence
from satzoo.ops.image import crop_like, pad_to_multiple
from satzoo.utils.dataset_spec import DatasetSpec, TrainingCoverage

BitDepth = Literal[8, 16] | None
PixelSizeRange = Annotated[Sequence[PositiveFloat], Field(min_length=2, max_length=2)] | None

UNCALIBRATED = Calibration(bar=1, growth=0, slope=1, pixels=1)
UNKNOWN_GENERATOR_ID = "unknown"


class ForgeryDetector(ZooModel):
    """Scores images from 0 to 1, where a score above 0.5 means forged once `satzoo.calibrate` has run.

    It is fitted on `(images, masks)`. A mask is [batch, height, width, 1]: 1 at forged pixels, 0 at pristine
    pixels, and -1 throughout a forged image without a mask. Training resets the calibration.

    Args:
        bands: The band count, or a list of band names.
        generators: The names of the generators that it has been trained on.
        generator_ids: The identifiers of those generators' methods and weights.
        bit_depth: The bit depth of the imagery that it covers.
        metres: The minimum and maximum pixel size that it covers, in meters.
        precision: The dtype policy of the inner layers.

    Attributes:
        trains_on_forgeries: Whether forged images contribute to training.
        broad_weight: The weight of an image's mean evidence in its score, relative to the maximum evidence.

    Example:
        >>> scores = satzoo.load("detector_rgbn").predict(images)["score"]
    """

    task = "detect"
    data_kind = "labelled"
    trains_on_forgeries: ClassVar[bool] = True
    broad_weight = 0.0

    def __init__(
        self,
        bands: Bands,
        generators: Sequence[str],
        generator_ids: Sequence[str],
        bit_depth: BitDepth,
        metres: PixelSizeRange,
        precision: Precision,
        **kwargs: Any,
    ) -> None:
        super().__init__(bands, precision, **kwargs)
        self.generators, self.generator_ids = tuple(generators), tuple(generator_ids)
        self.bit_depth, self.metres = bit_depth, metres and tuple(metres)
        # The calibration is a weight, so that copies, checkpoints and saved files include it.
        self.calibration_parameters = self.add_weight(
            (len(UNCALIBRATED),), "zeros", trainable=False, name="calibration"
        )
        self.set_calibration(UNCALIBRATED)

    def compute_outputs(self, images: Tensor) -> TensorDict:
        """Return the non-negative `evidence` [batch, rows, columns, 1], and any other outputs but `score`."""
        raise NotImplementedError

    def call(self, images: Tensor) -> TensorDict:
        outputs = self.compute_outputs(images)
        evidence = outputs["evidence"]
        score = compute_image_score(
            Calibration(*ops.unstack(self.calibration_parameters.value)),
            compute_max_evidence(evidence),
            compute_mean_evidence(ops.sum(evidence, (1, 2, 3)), _count_pixels(evidence), ops),
            _count_pixels(images),
            self.broad_weight,
            ops=ops,
        )
        return outputs | {"score": score}

    def serve(self, image: Tensor) -> TensorDict:  # type: ignore[override]
        return self(image)

    def get_batch_shapes(self) -> BatchShapes:
        return {"images": create_image_pattern(self.band_count), "masks": create_image_pattern(1)}

    def preprocess_batch(self, batch: Sequence[Tensor], training: bool) -> tuple[Tensor, Tensor]:
        """Return float32 images and masks. Training resets the calibration, which new weights invalidate."""
        if training:
            self.set_calibration(UNCALIBRATED)
        return ops.cast(batch[0], "float32"), ops.cast(batch[1], "float32")

    def set_calibration(self, calibration: Calibration) -> None:
        """Set the mapping from evidence to `score`."""
        self.calibration_parameters.assign(np.array(calibration, np.float32))

    def get_card_fields(self) -> dict[str, Any]:
        calibration = Calibration(*self.calibration_parameters.numpy().tolist())
        detection = self._get_coverage()
        if set(self.generator_ids) <= {UNKNOWN_GENERATOR_ID}:  # On a card, absent IDs mean unknown.
            del detection["generator_ids"]
        detection["calibration"] = None if calibration == UNCALIBRATED else calibration._asdict()
        if self.broad_weight:
            detection["broad_weight"] = self.broad_weight
        return super().get_card_fields() | {"detection": detection}

    def get_config(self) -> dict[str, Any]:
        coverage = {
            name: list(value) if isinstance(value, tuple) else value
            for name, value in self._get_coverage().items()
        }
        return super().get_config() | coverage

    def adopt_dataset_spec(self, spec: DatasetSpec) -> None:
        super().adopt_dataset_spec(spec)
        data_coverage = spec.training_coverage or TrainingCoverage(generator_ids=[UNKNOWN_GENERATOR_ID])
        for name, value in self.merge_coverage(self._get_coverage(), data_coverage).items():
            setattr(self, name, tuple(value) if isinstance(value, list) else value)

    @classmethod
    def merge_coverage(cls, config: Mapping[str, Any], data_coverage: TrainingCoverage) -> dict[str, Any]:
        """Return the coverage arguments of a model with `config` after it is trained on the given data.

        Generators accumulate. `bit_depth` and `metres` are taken from the data only if `config` lacks them.
        """
        names, ids = set(), set()
        if cls.trains_on_forgeries:
            for coverage in (config, data_coverage):
                names |= set(coverage.get("generators", ()))
                ids |= set(coverage.get("generator_ids", ()))
                if coverage.get("generators") and not coverage.get("generator_ids"):
                    ids.add(UNKNOWN_GENERATOR_ID)
        imagery = {name: config[name] or data_coverage.get(name) for name in ("bit_depth", "metres")}
        return {"generators": sorted(names), "generator_ids": sorted(ids), **imagery}

    def _get_coverage(self) -> dict[str, Any]:
        return {
            "generators": tuple(self.generators),
            "generator_ids": tuple(self.generator_ids),
            "bit_depth": self.bit_depth,
            "metres": tuple(self.metres) if self.metres else None,
        }


class PixelDetector(ForgeryDetector):
    """A forgery detector that also predicts `probability` [batch, height, width, 1] that a pixel is forged.

    Its `evidence` has one value per block of 8 pixels, which increases with both confidence and forged area.
    """

    stride = EVIDENCE_BLOCK_SIZE

    def compute_logits(self, images: Tensor, training: bool) -> Tensor:
        """Return one logit per pixel of images whose height and width are multiples of `stride`."""
        raise NotImplementedError

    def compute_outputs(self, images: Tensor) -> TensorDict:
        logits = self.compute_logits(pad_to_multiple(images, self.stride), training=False)
        return {"probability": ops.sigmoid(crop_like(logits, images)), "evidence": compute_evidence(logits)}


def _count_pixels(images: Tensor) -> Tensor:
    _, height, width, _ = ops.shape(images)
    return ops.cast(height * width, "float32")
