"""A Keras model zoo for satellite-image forensics.

Each command has a function here, such as `train`, `translate`, `splice`, `remove`, `forge`, `detect` and
`evaluate`. `satzoo.models` contains the Keras models, and `satzoo.data` their input pipelines. Invalid input
raises `satzoo.InputError`.

Public names are imported on first access, so `import satzoo` loads neither Keras nor a backend. Its only side
effect is to set defaults for two TensorFlow environment variables.

Example:
    >>> import satzoo
    >>> output_path = satzoo.translate("summer_to_winter", "summer.tif", "winter.tif")
    >>> results = satzoo.detect([output_path])
"""

from importlib import import_module
from typing import Any

from satzoo.utils.cpu import configure_tensorflow_environment

configure_tensorflow_environment()

_MODULE_BY_NAME = {
    "InputError": "utils.errors",
    "ReadOptions": "rasters",
    "calibrate": "evaluation.calibration",
    "copy_samples": "utils.resources",
    "data_info": "workflows.data_info",
    "detect": "workflows.detect",
    "evaluate": "workflows.evaluate",
    "evaluate_removal": "workflows.evaluate_removal",
    "export": "workflows.export",
    "export_run": "workflows.export",
    "fetch": "workflows.fetch",
    "find_objects": "inference.objects",
    "forge": "workflows.forge",
    "list_models": "workflows.list_models",
    "load": "artifacts.loading",
    "load_imagenet": "artifacts.imagenet",
    "remove": "workflows.remove",
    "serving_config": "deployment.tf_serving",
    "splice": "workflows.splice",
    "tile": "workflows.tile",
    "train": "workflows.train",
    "translate": "workflows.translate",
    "verify": "deployment.parity",
}
_SUBPACKAGE_NAMES = ("data", "datasets", "metrics", "models", "rasters")

__all__ = [*_MODULE_BY_NAME, *_SUBPACKAGE_NAMES]


def __getattr__(name: str) -> Any:
    """Import and return the public function, class or subpackage `name`."""
    if name in _SUBPACKAGE_NAMES:
        return import_module(f"satzoo.{name}")
    if name in _MODULE_BY_NAME:
        return getattr(import_module(f"satzoo.{_MODULE_BY_NAME[name]}"), name)
    raise AttributeError(f"module 'satzoo' has no attribute {name!r}")


def __dir__() -> list[str]:
    """Return the public names, including those that have not been imported yet."""
    return __all__
