"""Selects the dtype policy of inner layers. Inputs, outputs, losses and exports are always float32."""

from typing import Literal

from satzoo.backend import devices

Precision = Literal["auto", "float32", "mixed_bfloat16"]

MIN_CPU_BFLOAT16_WIDTH = 32  # In narrower layers, the casts cost a CPU more time than bfloat16 saves.


def resolve_precision(precision: Precision, width: int) -> str:
    """Return the name of the Keras dtype policy for a model's `precision` and `width` arguments."""
    if precision != "auto":
        return precision
    is_wide_enough = width >= MIN_CPU_BFLOAT16_WIDTH or not devices.trains_on_cpu()
    return "mixed_bfloat16" if devices.supports_bfloat16() and is_wide_enough else "float32"
