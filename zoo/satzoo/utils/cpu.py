"""CPU feature detection, and the TensorFlow environment variables that depend on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# NumPy detects the same features on every platform, but importing it would double the startup time.
CPU_INFO_PATH = Path("/proc/cpuinfo")

# Values of ONEDNN_MAX_CPU_ISA that disable an instruction set.
_ISA_LIMITS_WITHOUT_AVX512 = ("SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX2_VNNI_2")
_ISA_LIMITS_WITHOUT_BFLOAT16 = (*_ISA_LIMITS_WITHOUT_AVX512, "AVX512_CORE", "AVX512_CORE_VNNI")

_core_limit: int | None = None


def has_bfloat16() -> bool:
    """Return whether oneDNN can use the bfloat16 instructions of the CPU."""
    return "avx512_bf16" in _read_cpu_flags() and _get_isa_limit() not in _ISA_LIMITS_WITHOUT_BFLOAT16


def count_usable_cores() -> int:
    """Return the number of cores in the affinity mask of the process, up to `limit_usable_cores`."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(core_count, _core_limit or core_count)


@contextmanager
def limit_usable_cores(core_count: int) -> Iterator[None]:
    """Limit `count_usable_cores` in this process, which shares the machine with other workers."""
    global _core_limit
    previous_limit, _core_limit = _core_limit, core_count
    try:
        yield
    finally:
        _core_limit = previous_limit


def configure_tensorflow_environment() -> None:
    """Set defaults for TensorFlow's environment variables. They apply only before it is imported."""
    # Otherwise each large tensor is newly mapped memory, and page faults take up to a third of a step.
    os.environ.setdefault("TF_CPU_ALLOCATOR_USE_BFC", "true")
    # Without AVX-512, oneDNN uses its reference convolution for batch size 1, up to 1,000 times slower.
    flags = _read_cpu_flags()
    if "sse2" in flags and ("avx512bw" not in flags or _get_isa_limit() in _ISA_LIMITS_WITHOUT_AVX512):
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")


def _read_cpu_flags() -> list[str]:
    return CPU_INFO_PATH.read_text().split() if CPU_INFO_PATH.exists() else []


def _get_isa_limit() -> str:
    return os.environ.get("ONEDNN_MAX_CPU_ISA", os.environ.get("DNNL_MAX_CPU_ISA", "")).upper()
