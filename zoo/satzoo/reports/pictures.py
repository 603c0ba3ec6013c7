"""Image grids and charts for the reports of generative models."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from satzoo.rasters import fit_stretch, to_rgb
from satzoo.reports.contents import ImageGrid, format_label

MAX_CROP_SIZE = 256
MAX_BAND_ROWS = 13
COLOR_ROW = "color"


def create_band_grid(
    title: str,
    images: Mapping[str, np.ndarray],
    band_names: Sequence[str | None],
    *,
    shared_stretch_columns: Sequence[str],
    include_band_rows: bool = True,
) -> ImageGrid:
    """Return a grid with one column per image, a color composite row, and optionally one row per band.

    The columns in `shared_stretch_columns` use one contrast stretch, and the others each use their own.
    """

    def render_row(bands: slice) -> list[np.ndarray]:
        names = band_names[bands]
        crops = {column: crop_center(image)[..., bands] for column, image in images.items()}
        stretch = fit_stretch([crops[column] for column in shared_stretch_columns], names)
        return [
            to_rgb(crop, names, stretch if column in shared_stretch_columns else None)
            for column, crop in crops.items()
        ]

    rows = {COLOR_ROW: render_row(slice(None))}
    for index, name in enumerate(band_names[:MAX_BAND_ROWS] if include_band_rows else ()):
        rows[name or f"band {index + 1}"] = render_row(slice(index, index + 1))
    return ImageGrid(title, list(images), rows)


def crop_center(image: np.ndarray) -> np.ndarray:
    """Return the central crop of at most `MAX_CROP_SIZE` pixels. Downsampling would hide the texture."""
    top, left = (max(0, (size - MAX_CROP_SIZE) // 2) for size in image.shape[:2])
    return image[top : top + MAX_CROP_SIZE, left : left + MAX_CROP_SIZE]


def format_plot_label(name: str) -> str:
    """Return `name` as a literal label. Matplotlib parses text between unescaped dollar signs as math."""
    return format_label(name).replace("$", r"\$")


def plot_loss_curves(history: Sequence[Mapping[str, float]]) -> Figure:
    """Return one panel per loss in `history`, with its training and validation values by step."""
    names = [name for name in history[0] if name not in ("step", "seconds") and not name.startswith("val_")]
    figure = Figure(figsize=(2.7 * len(names), 2.6), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(names), squeeze=False)[0], names, strict=True):
        for key, label, style in ((name, "training", "-"), (f"val_{name}", "validation", ".-")):
            if rows := [row for row in history if key in row]:
                axes.plot([row["step"] for row in rows], [row[key] for row in rows], style, label=label)
        axes.set(title=name, xlabel="step")
    figure.axes[0].legend()
    return figure


def render_ndvi(ndvi: np.ndarray) -> np.ndarray:
    """Return the center of `ndvi` [H, W] as uint8 RGB: brown for bare soil, white at 0.35, green above."""
    return colormaps["BrBG"]((crop_center(ndvi) + 0.3) / 1.3, bytes=True)[..., :3]


def plot_ndvi_histograms(bins: np.ndarray, histograms: Mapping[str, Mapping[str, Sequence[float]]]) -> Figure:
    """Return one panel per domain. `histograms` is keyed by domain name, then by legend label."""
    figure = Figure(figsize=(10, 3), layout="constrained")
    for axes, (domain, densities) in zip(
        figure.subplots(1, len(histograms)), histograms.items(), strict=True
    ):
        for label, density in densities.items():
            is_real = label == "real"
            axes.stairs(density, bins, label=label, fill=is_real, alpha=0.35 if is_real else 1)
        axes.set(title=format_plot_label(domain), xlabel="NDVI", yticks=[], xlim=(-0.4, 1))
        axes.legend()
    return figure
