"""Users' own forgery generators: functions, and Keras models that are not from `satzoo.models`."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from satzoo.rasters.unit_check import MAX_MEDIAN_MAGNITUDE
from satzoo.utils.errors import InputError
from satzoo.utils.hashing import compute_digest

if TYPE_CHECKING:
    import keras

INPUT_NAMES = ("image", "mask", "seed")
PROBE_DECIMALS = 4

# Takes float32 reflectance [H, W, bands], a boolean mask [H, W] and a seed. Returns the same kind of image.
GeneratorFunction = Callable[[np.ndarray, np.ndarray, int], np.ndarray]


@dataclass(frozen=True)
class CustomGenerator:
    """A user's generator. A function has no `weights_digest`."""

    name: str
    function: GeneratorFunction
    weights_digest: str | None = None

    def generate_image(self, image: np.ndarray, mask: np.ndarray, seed: int) -> np.ndarray:
        """Return the validated output. The function gets copies, which it may modify."""
        output = self.function(image.copy(), mask.copy(), seed)
        if (shape := np.shape(output)) != image.shape:
            received = "None" if output is None else f"shape {shape}"
            raise InputError(
                f"The generator {self.name} must return the shape {image.shape}. Received: {received}."
            )
        output = np.asarray(output, np.float32)[mask]
        if not np.isfinite(output).all() or np.median(np.abs(output)) > MAX_MEDIAN_MAGNITUDE:
            raise InputError(
                f"The generator {self.name} must return reflectance (8-bit images: 0 to 1). "
                f"Received: values from {output.min():.3g} to {output.max():.3g}."
            )
        forged = image.copy()
        forged[mask] = output
        return forged

    def compute_revision(self, size: int, band_count: int) -> str:
        """Return a digest that changes with the generator: of its weights, or of its output for a probe.

        The probe also reveals an unusable generator before any file is written.
        """
        image = np.random.default_rng(0).uniform(0.05, 0.4, (size, size, band_count)).astype(np.float32)
        mask = np.zeros((size, size), bool)
        mask[size // 4 : size // 2, size // 4 : size // 2] = True
        output = self.generate_image(image, mask, 0).round(PROBE_DECIMALS)
        return self.weights_digest or hashlib.sha256(output.tobytes()).hexdigest()


def adapt_keras_model(model: "keras.Model", name: str, size: int, band_count: int) -> CustomGenerator:
    """Return the generator that runs `model` on images of `size` pixels and `band_count` bands.

    The inputs of `model` are the image and, optionally, the mask and the seed: by those names, or else in
    that order. A single input with one additional channel receives the mask as its last channel.
    """
    inputs = getattr(model, "inputs", None) or [None]  # A subclassed model does not declare its inputs.
    names = [getattr(tensor, "name", "") for tensor in inputs]
    roles: Sequence[str] = (
        names if "image" in names and {*names} <= {*INPUT_NAMES} else INPUT_NAMES[: len(inputs)]
    )
    image_shape = getattr(inputs[roles.index("image")], "shape", (None,) * 4)
    if len(inputs) == 1 and image_shape[-1] == band_count + 1:
        roles, band_count = ["image_with_mask"], band_count + 1
    expected_shape = (1, size, size, band_count)
    if (
        len(inputs) > len(INPUT_NAMES)
        or len(image_shape) != 4
        or any(
            actual not in (None, expected)
            for actual, expected in zip(image_shape, expected_shape, strict=True)
        )
    ):
        raise InputError(
            f"The generator {name} must take the shape {(None, *expected_shape[1:])}, and optionally a "
            f"mask and a seed. Received: {len(inputs)} input(s) with the image shape {tuple(image_shape)}. "
            "Change `size` or `bands`, or wrap the model in a function."
        )
    function = partial(_run_keras_model, model, roles)
    return CustomGenerator(name, function, compute_keras_digest(model) if model.weights else None)


def compute_keras_digest(model: "keras.Model") -> str:
    """Return a digest of the weights of `model`."""
    return compute_digest(*(hashlib.sha256(weights.tobytes()).hexdigest() for weights in model.get_weights()))


def _run_keras_model(
    model: "keras.Model",
    roles: Sequence[str],
    image: np.ndarray,
    mask: np.ndarray,
    seed: int,
) -> np.ndarray:
    import keras  # Loaded already, since `model` exists.

    mask_channel = mask[..., None].astype(np.float32)
    arrays = {
        "image": image,
        "mask": mask_channel,
        "seed": np.array(seed, np.int32),
        "image_with_mask": np.concatenate([image, mask_channel], axis=-1),
    }
    batch = [arrays[role][None] for role in roles]
    is_functional = isinstance(model, keras.Function)  # Its inputs can be a list or a dict.
    outputs = model.predict_on_batch(
        keras.tree.pack_sequence_as(model.input, batch) if is_functional else batch[0]
    )
    return keras.tree.flatten(outputs)[0][0]
