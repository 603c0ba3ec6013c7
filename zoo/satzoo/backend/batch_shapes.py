"""Validation of the shapes of a batch, on any backend."""

from collections.abc import Mapping
from typing import Any

from satzoo.utils.errors import InputError

# An integer is a fixed size. A string names a size that must be equal wherever it occurs in a batch.
ShapePattern = tuple[int | str, ...]
BatchShapes = Mapping[str, ShapePattern]


def create_image_pattern(channel_count: int) -> ShapePattern:
    """Return the pattern of images that are aligned with the other images of their batch."""
    return "batch", "height", "width", channel_count


def match_batch_elements(model: Any, batch: Any) -> dict[str, Any]:
    """Return the elements of `batch` by their names in `model.get_batch_shapes()`, omitting absent ones."""
    elements = batch if isinstance(batch, tuple | list) else (batch,)
    pairs = zip(model.get_batch_shapes(), elements, strict=False)
    return {name: element for name, element in pairs if element is not None}


def validate_batch(model: Any, batch: Any) -> None:
    """Raise InputError unless the arrays, tensors or tensor specs of `batch` have the shapes for `model`."""
    patterns, elements = model.get_batch_shapes(), match_batch_elements(model, batch)
    for name in patterns:
        if name not in elements and name not in model.optional_batch_elements:
            raise InputError(
                f"{type(model).__name__} expects batches of ({', '.join(patterns)}). Received: no `{name}`."
            )
    validate_shapes(type(model).__name__, patterns, elements)


def validate_shapes(model_name: str, patterns: BatchShapes, elements: Mapping[str, Any]) -> None:
    """Raise InputError if a known dimension of one of `elements` contradicts its pattern."""
    size_by_dimension: dict[str, int] = {}
    for name, element in elements.items():
        expected = [
            size_by_dimension.get(size, size) if isinstance(size, str) else size for size in patterns[name]
        ]
        expectation = f"{model_name} expects `{name}` of shape {format_pattern(tuple(expected))}"
        if not hasattr(element, "shape"):
            raise InputError(f"{expectation}. Received: a {type(element).__name__}, not an array.")
        if getattr(element.shape, "rank", 0) is None:  # A TensorFlow tensor of unknown rank.
            continue
        shape = tuple(element.shape)
        if len(shape) != len(expected) or any(
            isinstance(expected_size, int) and size not in (None, expected_size)
            for size, expected_size in zip(shape, expected, strict=True)
        ):
            raise InputError(
                f"{expectation}. Received: shape {list(shape)}. "
                "The band count must match the model's `bands` or `target_bands`, and aligned images must "
                "have equal sizes."
            )
        for dimension, size in zip(expected, shape, strict=True):
            if isinstance(dimension, str) and size is not None:
                size_by_dimension[dimension] = size


def format_pattern(pattern: ShapePattern) -> str:
    """Return text such as `[batch, height, width, 3]`."""
    return f"[{', '.join(map(str, pattern))}]"
