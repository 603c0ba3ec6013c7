"""Records the constructor arguments of a model, so that no subclass needs `get_config`."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from satzoo.utils.errors import InputError


class ConstructorArguments:
    """The arguments of each constructor in the class hierarchy of one model.

    Attributes:
        config: The keywords that recreate the model. They are those of the outermost constructor, including
            the keywords that it forwards through `**kwargs`, but not those that it sets itself.
        values: The value of every parameter at the innermost constructor that has it.
    """

    def __init__(self) -> None:
        self.config: dict[str, Any] = {}
        self.values: dict[str, Any] = {}
        self._is_outermost, self._forwards_keywords, self._forwards_bands = True, True, False

    def record_call(
        self, signature: inspect.Signature, args: Sequence[Any], kwargs: Mapping[str, Any]
    ) -> None:
        """Validate and record one constructor call. `args` starts with `self`."""
        passed = signature.bind(*args, **kwargs).arguments
        _, *parameters = signature.parameters.values()
        for parameter in parameters:
            name = parameter.name
            if parameter.kind is parameter.VAR_POSITIONAL:
                self._forwards_bands |= self._is_outermost and name in passed
            elif parameter.kind is parameter.VAR_KEYWORD:
                self.config |= passed.get(name, {}) if self._is_outermost else {}
            else:
                value = self.values[name] = passed.get(name, parameter.default)
                _validate_choice(parameter, value)
                is_forwarded_default = self._forwards_keywords and name not in passed
                if self._is_outermost or is_forwarded_default or (name == "bands" and self._forwards_bands):
                    self.config.setdefault(name, value)
        self._forwards_keywords &= any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
        self._is_outermost = False


def _validate_choice(parameter: inspect.Parameter, value: Any) -> None:
    choices = get_args(parameter.annotation) if get_origin(parameter.annotation) is Literal else None
    if choices and value not in choices:
        raise InputError(
            f"`{parameter.name}` must be one of {', '.join(map(str, choices))}. "
            f"Received: {parameter.name}={value!r}."
        )
