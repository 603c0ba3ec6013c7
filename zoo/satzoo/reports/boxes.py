"""Rendering of an image with labeled bounding boxes."""

from collections.abc import Iterable, Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from satzoo.rasters import to_rgb

OUTPUT_SIZE = 512  # The larger dimension, in pixels.
BOX_COLOR = "yellow"
DPI = 100


def render_boxes(
    reflectance: np.ndarray, band_names: Sequence[str | None], boxes: Iterable[tuple[str, Sequence[float]]]
) -> np.ndarray:
    """Return `reflectance` as uint8 [H, W, 3] with `boxes`, each a (label, (x0, y0, x1, y1)) pair."""
    height, width = reflectance.shape[:2]
    relative_size = np.maximum(np.array([width, height]) / max(width, height), 0.01)
    figure = Figure(figsize=tuple(relative_size * OUTPUT_SIZE / DPI), dpi=DPI)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(to_rgb(reflectance, band_names), extent=(0, width, height, 0))
    for label, (x0, y0, x1, y1) in boxes:
        axes.add_patch(Rectangle((x0, y0), x1 - x0, y1 - y0, fill=False, color=BOX_COLOR, linewidth=0.8))
        axes.text(x0, y0, label, color=BOX_COLOR, fontsize=6, va="bottom", clip_on=True, parse_math=False)
    axes.set(xlim=(0, width), ylim=(height, 0))
    axes.set_axis_off()
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return np.array(canvas.buffer_rgba())[..., :3]
