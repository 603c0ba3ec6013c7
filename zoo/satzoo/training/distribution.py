"""Selecting the devices of a run, and explaining why a GPU is not used."""

import logging
import os
from pathlib import Path
from types import ModuleType
from typing import Any

from satzoo.backend.distribution import DistributionContext
from satzoo.utils.errors import InputError
from satzoo.utils.keras_backend import get_backend_name

DEVICE_DIRECTORY = Path("/dev")
PCI_DIRECTORY = Path("/sys/bus/pci/devices")
WSL_DRIVER_PATH = Path("/usr/lib/wsl/lib/libcuda.so")
NVIDIA_VENDOR_ID, DISPLAY_CLASS_PREFIX = "0x10de", "0x03"
GPU_ADVICE_BY_BACKEND = {
    "tensorflow": "Run `pip install 'tensorflow[and-cuda]'`, or set TF_CPP_MIN_LOG_LEVEL=0 to see the cause.",
    "jax": "Run `pip install 'jax[cuda13]'`, or 'jax[cuda12]' with a driver older than version 580.",
}

logger = logging.getLogger(__name__)


def create_distribution_context(batch_size: int, strategy: Any = None) -> DistributionContext:
    """Return the context of the active backend.

    Args:
        batch_size: The global batch size, which the replica count must divide.
        strategy: A `tf.distribute.Strategy`. If it is None, use the TF_CONFIG cluster, or else the
            largest count of local GPUs that divides `batch_size`.
    """
    context = _import_context_module().create_context(batch_size, strategy)
    if batch_size % context.replica_count:
        raise InputError(
            f"train.batch_size={batch_size} must be a multiple of the {context.replica_count} replicas. "
            f"Pass --set train.batch_size={batch_size + -batch_size % context.replica_count}."
        )
    _warn_if_gpu_is_unused(context)
    return context


def create_single_device_context() -> DistributionContext:
    """Return the context of the active backend's default device."""
    context = _import_context_module().create_default_context()
    _warn_if_gpu_is_unused(context)
    return context


def _import_context_module() -> ModuleType:
    if get_backend_name() == "jax":
        from satzoo.backend.jax import context as jax_context

        return jax_context
    from satzoo.backend.tensorflow import context as tensorflow_context

    return tensorflow_context


def _warn_if_gpu_is_unused(context: DistributionContext) -> None:
    if not context.uses_accelerator and (cause := diagnose_unused_gpu(get_backend_name())):
        logger.warning(f"Training on the CPU although an NVIDIA GPU is present: {cause}")


def diagnose_unused_gpu(backend_name: str) -> str | None:
    """Return why the backend sees no GPU, with the fix, or None if the machine has no NVIDIA GPU."""
    if not (any(DEVICE_DIRECTORY.glob("nvidia[0-9]*")) or WSL_DRIVER_PATH.exists()):
        if not any(map(_is_nvidia_gpu, PCI_DIRECTORY.glob("*"))):
            return None
        return (
            "its driver is not available. Install the NVIDIA driver, or start the container with --gpus all."
        )
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        return f"CUDA_VISIBLE_DEVICES={visible_devices!r} hides it."
    if backend_name == "jax" and os.environ.get("JAX_PLATFORMS") == "cpu":
        return "JAX_PLATFORMS=cpu disables it."
    return f"{backend_name} cannot load its CUDA libraries. {GPU_ADVICE_BY_BACKEND[backend_name]}"


def _is_nvidia_gpu(pci_device: Path) -> bool:
    try:
        vendor_id, device_class = ((pci_device / name).read_text().strip() for name in ("vendor", "class"))
    except OSError:
        return False
    return vendor_id == NVIDIA_VENDOR_ID and device_class.startswith(DISPLAY_CLASS_PREFIX)
