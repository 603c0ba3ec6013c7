"""Exceptions for errors that the user can correct."""

from satzoo.utils.text import redact_secrets

MAX_SEED = 2**31 - 1


class InputError(ValueError):
    """An invalid input, option or output path. The CLI prints it without a traceback.

    Args:
        message: One line that names the file or parameter, the cause and the fix. Passwords and queries
            are removed from the URLs in it.

    Example:
        >>> try:
        ...     satzoo.data_info("missing.tif")
        ... except satzoo.InputError as error:
        ...     print(error)
    """

    def __init__(self, message: str) -> None:
        super().__init__(redact_secrets(message))


class RateLimitError(InputError):
    """A server rejects further requests for now. This is no reason to skip the requested scene."""


def validate_seed(seed: int) -> None:
    """Raise InputError unless `seed` is a non-negative int32."""
    if not 0 <= seed <= MAX_SEED:
        raise InputError(f"--seed must be from 0 to {MAX_SEED}. Received: --seed {seed}.")
