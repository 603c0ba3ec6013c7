"""The names of the checks, and the `--checks` option."""

from collections.abc import Sequence

from satzoo.utils.errors import InputError

DETECTOR, COPY_MOVE, REFERENCE = CHECK_NAMES = ("detector", "copy-move", "reference")


def select_checks(
    checks: str | Sequence[str] | None, has_reference: bool, has_model: bool
) -> tuple[str, ...]:
    """Return the names of the checks to run. By default they are all whose inputs are given."""
    if checks is None:
        return CHECK_NAMES if has_reference else (DETECTOR, COPY_MOVE)
    names = [
        name.strip().lower().replace("_", "-")
        for name in (checks.split(",") if isinstance(checks, str) else checks)
    ]
    if not names or not set(names) <= set(CHECK_NAMES):
        raise InputError(
            f"--checks takes names from {', '.join(CHECK_NAMES)}. Received: {','.join(names)!r}."
        )
    if REFERENCE in names and not has_reference:
        raise InputError("--checks reference requires a trusted image. Pass it with --reference FILE.")
    if has_reference and REFERENCE not in names:
        raise InputError("--reference is given, but --checks omits `reference`. Add it, or omit --reference.")
    if has_model and DETECTOR not in names:
        raise InputError("--model is given, but --checks omits `detector`. Add it, or omit --model.")
    return tuple(name for name in CHECK_NAMES if name in names)
