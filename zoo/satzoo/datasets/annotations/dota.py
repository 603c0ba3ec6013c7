"""Reader for DOTA: one text file per image. A line has four corners, a class and an optional difficulty."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from satzoo.datasets.annotations.objects import LabeledShape
from satzoo.datasets.annotations.shapes import PolygonShape, parse_ring
from satzoo.utils.errors import InputError

_HEADER_PREFIXES = ("imagesource:", "gsd:", "acquisition dates:")


def read_dota(path: Path) -> Iterator[LabeledShape]:
    """Yield the objects in the DOTA file `path`."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    for line_number, line in enumerate(map(str.strip, lines), start=1):
        if not line or line.lower().startswith(_HEADER_PREFIXES):
            continue
        try:
            yield _parse_fields(line.split())
        except ValueError:
            raise InputError(
                f"{path}, line {line_number}: expected `x1 y1 x2 y2 x3 y3 x4 y4 class`, "
                f"received {line!r:.60}."
            ) from None


def _parse_fields(fields: list[str]) -> LabeledShape:
    coordinates, class_words = fields[:8], fields[8:]
    if len(class_words) > 1 and class_words[-1].isdigit():
        class_words.pop()  # the difficulty
    if not class_words or not any(map(str.isalpha, class_words[0])):
        raise ValueError("missing class name")
    return LabeledShape(" ".join(class_words), PolygonShape([[parse_ring(np.reshape(coordinates, (4, 2)))]]))
