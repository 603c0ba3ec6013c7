"""Rejects changes to the sublayers of a constructed model, which loading and copying would not reproduce."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NoReturn

import keras

from satzoo.utils.errors import InputError

LIST_MUTATORS = (
    "__setitem__",
    "__delitem__",
    "__iadd__",
    "__imul__",
    "append",
    "clear",
    "extend",
    "insert",
    "pop",
    "remove",
    "reverse",
    "sort",
)


def format_lock_message(subject: str) -> str:
    """Return the error message for an attempt to change `subject`."""
    return (
        f"Cannot change {subject} after construction: loading and copying recreate the layers from the "
        "constructor arguments, and would lose the weights. Use those arguments, or `set_weights`."
    )


def find_layers(value: Any) -> list[keras.Layer]:
    """Return the layers that `value` is or that its containers hold, without their sublayers."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | set):
        return [layer for element in value for layer in find_layers(element)]
    return [value] if isinstance(value, keras.Layer) else []


def lock_sublayers(parent: keras.Layer) -> None:
    """Make the layer lists of `parent` read-only, and lock the layers below it recursively."""
    for name, value in vars(parent).items():
        if name.startswith("_") or not (layers := find_layers(value)):
            continue
        if isinstance(value, list) and type(value) is not list:
            value.__class__ = _create_read_only_type(type(value))  # In place, so that Keras still tracks it.
        for layer in layers:
            if layer.built and not isinstance(layer, keras.Model):
                # Keras does this after `build`, but not for a layer that is built by its constructor.
                layer._tracker.lock(format_lock_message(f"the layers or weights of {type(layer).__name__}"))
                lock_sublayers(layer)


@cache
def _create_read_only_type(list_type: type) -> type:
    def reject_change(*_: Any, **__: Any) -> NoReturn:
        raise InputError(format_lock_message("a model's list of layers"))

    return type(list_type.__name__, (list_type,), dict.fromkeys(LIST_MUTATORS, reject_change))
