"""Rendering of a report as a self-contained HTML file."""

import base64
import io
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imsave

from satzoo.reports.contents import Evaluation, format_label, format_table_rows
from satzoo.reports.templates import render_template
from satzoo.utils.paths import write_text


def write_report(
    path: Path,
    title: str,
    metadata: Mapping[str, object],
    evaluation: Evaluation,
    *,
    losses: Figure | None = None,
    recipe: str | None = None,
    overwrite: bool = False,
) -> None:
    """Write `metadata` and `evaluation`, and for a training run its `losses` and `recipe`, to `path`.

    All text is HTML-escaped. Reports are shared, so callers pass paths through `format_report_path`.
    """
    filters: dict[str, Callable[..., object]] = {
        "data_url": _encode_data_url,
        "label": format_label,
        "rows": format_table_rows,
    }
    html = render_template(
        "page.html",
        filters,
        title=title,
        metadata=metadata,
        evaluation=evaluation,
        losses=losses,
        recipe=recipe,
    )
    write_text(path, html, overwrite=overwrite)


def _encode_data_url(image: np.ndarray | Figure) -> str:
    png = io.BytesIO()
    if isinstance(image, Figure):
        image.savefig(png, format="png", dpi=110)
    else:
        imsave(png, np.ascontiguousarray(image), format="png")
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
