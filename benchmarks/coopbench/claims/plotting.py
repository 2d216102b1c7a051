"""The plot types that the papers use."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike
from scipy import stats

from coopbench.claims.hypothesis_tests import Array, estimate_mean

_LINE_STYLES = ("-", "--", "-.", ":", (0, (6, 1)))  # keep overlapping curves visible


def create_subplots(
    *titles: str, column_count: int = 0, height: float = 3.2
) -> tuple[Figure, list[Axes]]:
    column_count = column_count or len(titles)
    row_count = -(-len(titles) // column_count)
    figure = Figure(figsize=(11, height * row_count), layout="constrained")
    subplots = [
        figure.add_subplot(row_count, column_count, index + 1) for index in range(len(titles))
    ]
    for axes, title in zip(subplots, titles):
        axes.set_title(title, fontsize=10)
    return figure, subplots


def plot_mean_curves(
    axes: Axes, curves: Mapping[str, Array], xlabel: str, ylabel: str, x: ArrayLike | None = None
) -> None:
    """Plot the mean of each `[run, point]` array, with a band of two standard errors."""
    for (label, values), line_style in zip(curves.items(), cycle(_LINE_STYLES)):
        x_values = np.arange(1, values.shape[1] + 1) if x is None else x
        means, half_width = values.mean(axis=0), 2 * stats.sem(values)
        axes.plot(x_values, means, label=label, linewidth=1.3, linestyle=line_style)
        axes.fill_between(x_values, means - half_width, means + half_width, alpha=0.2, linewidth=0)
    axes.set(xlabel=xlabel, ylabel=ylabel)
    if len(curves) > 1:
        axes.legend(fontsize=8, frameon=False)


def plot_run_values(axes: Axes, values_by_label: Mapping[str, Array], xlabel: str) -> None:
    """Plot a row for each label, with a dot for each run, and the mean with its interval."""
    for row, values in enumerate(values_by_label.values()):
        estimate = estimate_mean(values)
        y_values = row + np.linspace(-0.25, 0.25, len(values))
        axes.plot(values, y_values, ".", color="C0", alpha=min(0.5, 3 / len(values) ** 0.5), ms=4)
        axes.plot([estimate.low, estimate.high], [row, row], color="black")
        axes.plot(estimate.value, row, "o", color="black", markersize=4)
    axes.set_yticks(range(len(values_by_label)), list(values_by_label), fontsize=9)
    axes.set(xlabel=xlabel, ylim=(len(values_by_label) - 0.5, -0.5))


def plot_alpha_surface(
    alphas: Sequence[float], curves_by_alpha: Sequence[Array], x: Array, xlabel: str, zlabel: str
) -> Figure:
    """Plot the means of `curves_by_alpha[alpha][run, point]` as a surface, and its last points."""
    figure = Figure(figsize=(11, 4.2), layout="constrained")
    surface_axes: Any = figure.add_subplot(1, 2, 1, projection="3d")
    means = np.array([values.mean(axis=0) for values in curves_by_alpha])
    surface_axes.plot_surface(
        *np.meshgrid(x, alphas), means, cmap="viridis", edgecolor="k", lw=0.15
    )
    surface_axes.set(xlabel=xlabel, ylabel="α", zlabel=zlabel)
    surface_axes.view_init(elev=22, azim=35)
    surface_axes.set_box_aspect((1.3, 1.3, 0.9), zoom=0.95)
    final_axes = figure.add_subplot(1, 2, 2)
    final_values = np.column_stack([values[:, -1] for values in curves_by_alpha])
    plot_mean_curves(
        final_axes, {"": final_values}, "α", f"{zlabel} after {x[-1]:,} {xlabel}", alphas
    )
    return figure


def average_blocks(values: Array, block_size: int) -> Array:
    """Return the means of consecutive blocks of `block_size` values along the last axis."""
    return values.reshape(*values.shape[:-1], -1, block_size).mean(axis=-1)
