"""Figures for the evaluation of forgery detectors."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from satzoo.reports.contents import Table
from satzoo.reports.pictures import crop_center, format_plot_label

PANELS_PER_ROW = 5

RocCurve = tuple[np.ndarray, np.ndarray]  # False positive rates and true positive rates.


def render_probability_map(probability: np.ndarray) -> np.ndarray:
    """Return the center of `probability` [H, W] as uint8 RGB, from black at 0 to yellow at 1."""
    return colormaps["inferno"](crop_center(probability).astype(float), bytes=True)[..., :3]


def plot_roc_curves(curves: Mapping[str, Mapping[str, RocCurve]]) -> Figure:
    """Return one panel per generator. `curves` is keyed by model name, then by generator name."""
    generators = list(next(iter(curves.values())))
    row_count = math.ceil(len(generators) / PANELS_PER_ROW)
    figure = Figure(figsize=(11, 2.3 * row_count + 0.7), layout="constrained")
    for panel_number, generator in enumerate(generators, 1):
        axes = figure.add_subplot(row_count, PANELS_PER_ROW, panel_number, xticks=(0, 1), yticks=(0, 1))
        for model_curves in curves.values():
            axes.plot(*model_curves[generator])
        axes.plot((0, 1), (0, 1), ":", color="gray")
        axes.set_title(format_plot_label(generator), fontsize=10)
    figure.supxlabel("false positive rate")
    figure.supylabel("true positive rate")
    _add_legend(figure, list(curves))
    return figure


def plot_robustness(auc_table: Table, degradations: Sequence[str]) -> Figure:
    """Return one panel per degradation. `auc_table` has the rows `unchanged` and `DEGRADATION LEVEL`."""
    figure = Figure(figsize=(13, 3.2), layout="constrained")
    for axes, degradation in zip(
        figure.subplots(1, len(degradations), sharey=True), degradations, strict=True
    ):
        for column in auc_table.values():
            estimates = {"none": column["unchanged"]}
            estimates |= {
                row.split()[1]: value for row, value in column.items() if row.startswith(degradation)
            }
            levels = list(estimates)
            values, lows, highs = (
                [estimate[key] for estimate in estimates.values()] for key in ("value", "low", "high")
            )
            (line,) = axes.plot(levels, values, ".-")
            if lows[0] is not None:
                axes.fill_between(levels, lows, highs, color=line.get_color(), alpha=0.15, linewidth=0)
        axes.set(xlabel=format_plot_label(degradation))
    figure.axes[0].set(ylabel="AUC")
    _add_legend(figure, list(auc_table))
    return figure


def plot_embedding(points: np.ndarray, is_forged: np.ndarray) -> Figure:
    """Return a scatter plot of the t-SNE `points` [N, 2], by class."""
    figure = Figure(figsize=(6, 5.5), layout="constrained")
    axes = figure.add_subplot(title="t-SNE of ResNet-50 class probabilities", xticks=(), yticks=())
    for is_in_class, marker in ((~is_forged, "o"), (is_forged, "x")):
        axes.plot(*points[is_in_class].T, marker, markersize=4, alpha=0.7)
    _add_legend(figure, ["pristine", "forged"])
    return figure


def _add_legend(figure: Figure, names: Sequence[str]) -> None:
    lines = figure.axes[0].lines[: len(names)]
    figure.legend(lines, [*map(format_plot_label, names)], loc="outside upper center", ncols=4, frameon=False)
