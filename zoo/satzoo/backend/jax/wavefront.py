"""The wavefront schedule has data-dependent shapes, which JAX cannot compile."""

from typing import Any, NoReturn

from satzoo.utils.errors import InputError


def scan_pixels(*args: Any, **kwargs: Any) -> NoReturn:
    """Raise `InputError`. See `satzoo.backend.tensorflow.wavefront.scan_pixels`."""
    require_support()


def require_support() -> NoReturn:
    """Raise `InputError`, because this backend cannot run `scan_pixels`."""
    raise InputError(
        "ImageGPT sampling and likelihood maps have data-dependent shapes, which the JAX backend does not "
        "support. Save the model and load it with KERAS_BACKEND=tensorflow, or use its TFLite export."
    )
