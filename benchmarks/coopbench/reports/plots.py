"""The figures of a report."""

from collections.abc import Sequence
from math import ceil
from textwrap import shorten, wrap
from typing import Any, NamedTuple

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from coopbench.evaluation.statistics import SOLVED_SCORE
from coopbench.reports.display import format_title

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#009e73", "#56b4e9", "#555555", "#d55e00", "#e69f00", "#cc79a7", "#000000")
MAX_CURVES, MAX_PROFILES = len(COLOURS), 9
STYLE: Any = {
    "text.parse_math": False,  # a dollar sign in a user's name is text
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#ececec",
}
_COLOUR_ORDER = (0, 4, 1, 5, 6, 2, 7, 3)
_MARKERS = "os^DvPX*"
_RANDOM_POLICY_STYLE: Any = {"color": "#777777", "linewidth": 1, "linestyle": "--", "zorder": 1.6}


class LearningCurves(NamedTuple):
    """One task's curves, the agents to plot, and each measure of the random policy."""

    curves: pd.DataFrame
    agents: Sequence[str]
    random_measures: dict[str, Any]
    gamma: float


def get_line_style(index: int, count: int) -> dict[str, Any]:
    """Return the style of curve `index`. Widths decrease so that coincident curves stay visible."""
    return {
        "color": COLOURS[_COLOUR_ORDER[index % MAX_CURVES]],
        "linewidth": 1 + min(0.7, 2 / count) * (count - 1 - index),
        "marker": _MARKERS[index % len(_MARKERS)],
        "markersize": 5,
        "markeredgecolor": "white",
        "markeredgewidth": 0.5,
    }


def _draw_curve(
    axes: Axes, x: pd.Series, estimate: Sequence[pd.Series], index: int, count: int, **style: Any
) -> Line2D:
    value, low, high = estimate
    marker_stride = max(count, len(x) // 6)
    marker_slice = slice(min(index * marker_stride // count, len(x) - 1), None, marker_stride)
    (line,) = axes.plot(x, value, markevery=marker_slice, **get_line_style(index, count), **style)
    axes.fill_between(
        x, low, high, color=line.get_color(), alpha=0.15, linewidth=0, step="pre" if style else None
    )
    return line


def _draw_measure(
    axes: Axes, learning_curves: LearningCurves, measure: str, against: str
) -> dict[str, Line2D]:
    """Draw each agent's curve of `measure`, and return the lines by label."""
    curves, lines = learning_curves.curves[learning_curves.curves["measure"] == measure], {}
    if against == "cpu_seconds":
        curves = curves[curves[against] > 0]
    for index, agent in enumerate(learning_curves.agents):
        if len(agent_curve := curves[curves["agent"] == agent]):
            estimate = agent_curve["value"], agent_curve["low"], agent_curve["high"]
            lines[agent] = _draw_curve(
                axes, agent_curve[against], estimate, index, len(learning_curves.agents)
            )
    if (random_value := learning_curves.random_measures.get(measure)) is not None:
        lines["random play"] = axes.axhline(random_value, **_RANDOM_POLICY_STYLE)
    is_discounted = learning_curves.gamma < 1 and measure.partition(" ")[0] == "return"
    axes.set_ylabel(
        format_title(measure) + (f" (γ = {learning_curves.gamma:g})" if is_discounted else "")
    )
    axes.ticklabel_format(axis="y", useOffset=False)
    low, high = axes.get_ylim()
    if high - low < 1e-6 * max(abs(high), 1):  # do not magnify rounding errors
        axes.set_ylim(low - 0.05 * max(abs(low), 1), high + 0.05 * max(abs(high), 1))
    if against == "step":
        axes.set_xlabel("Steps")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(axis="x", nbins=5)
    else:
        _configure_time_axis(axes, curves[against])
    return lines


def _configure_time_axis(axes: Axes, seconds: pd.Series) -> None:
    first, last = np.log10([seconds.min(), seconds.max()]) if len(seconds) else (-3, 0)
    limits = 10 ** np.floor(first), 10 ** np.floor(last + 1)
    axes.set(xlim=limits, xscale="log", xlabel="CPU seconds of learning")
    axes.xaxis.set_major_formatter("{x:g}")
    axes.xaxis.set_minor_formatter("")


def _add_legend(figure: Figure, lines: dict[str, Line2D], location: Any, columns: int = 1) -> None:
    figure.legend(
        lines.values(), list(map(_shorten_label, lines)), loc=location, ncols=columns, frameon=False
    )


@matplotlib.rc_context(STYLE)
def plot_measure(learning_curves: LearningCurves, measure: str, against: str = "step") -> Figure:
    column_count = max(
        min(44 // (max(map(len, [*learning_curves.agents, "random play"])) + 3), 3), 1
    )
    legend_height = 0.1 + 0.2 * ceil((len(learning_curves.agents) + 1) / column_count)  # inches
    height = 2.7 + legend_height
    figure = Figure(figsize=(4.2, height))
    # Fixed margins align across figures, and take half the time of a layout engine.
    figure.subplots_adjust(0.19, (legend_height + 0.45) / height, 0.97, 1 - 0.1 / height)
    _add_legend(
        figure,
        _draw_measure(figure.subplots(), learning_curves, measure, against),
        "lower center",
        column_count,
    )
    return figure


@matplotlib.rc_context(STYLE)
def plot_overview(learning_curves: LearningCurves, measure: str, solved_by_score: bool) -> Figure:
    """Plot `measure` against steps and against CPU time."""
    figure = Figure(figsize=(10, 3.4), layout="constrained")
    step_axes, time_axes = figure.subplots(1, 2, sharey=True)
    lines = _draw_measure(step_axes, learning_curves, measure, "step")
    _draw_measure(time_axes, learning_curves, measure, "cpu_seconds")
    time_axes.set_ylabel("")
    if solved_by_score:
        for axes in (step_axes, time_axes):
            lines["solved"] = axes.axhline(
                SOLVED_SCORE, **_RANDOM_POLICY_STYLE | {"linestyle": ":"}
            )
    _add_legend(figure, lines, "outside right upper")
    return figure


def _create_grid(count: int) -> tuple[Figure, list[Axes]]:
    rows = ceil(count / 3)
    figure = Figure(figsize=(10, 2.5 * rows), layout="constrained")
    return figure, [figure.add_subplot(rows, 3, index + 1) for index in range(count)]


@matplotlib.rc_context(STYLE)
def plot_measure_grid(learning_curves: LearningCurves, measures: Sequence[str]) -> Figure:
    """Plot each measure with the colours of the overview, which has the legend."""
    figure, axes_list = _create_grid(len(measures))
    for axes, measure in zip(axes_list, measures):
        _draw_measure(axes, learning_curves, measure, "step")
    return figure


@matplotlib.rc_context(STYLE)
def plot_intervals(
    names: Sequence[str], estimates: pd.DataFrame, groups: pd.Series, label: str
) -> Figure:
    """Plot `estimates[name, (value, low, high)]` as horizontal bars, coloured by group."""
    figure = Figure(figsize=(10, 0.8 + 0.26 * len(names)), layout="constrained")
    axes, positions = figure.subplots(), np.arange(len(names))
    colours = [get_line_style(code, 1)["color"] for code in pd.factorize(groups)[0]]
    value, low, high = np.asarray(estimates, float).T
    axes.hlines(positions, low, high, colours, linewidth=7, alpha=0.4)
    axes.scatter(value, positions, c=colours, zorder=3)
    axes.set_yticks(positions, [_shorten_label(name, 80) for name in names])
    axes.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    return figure


@matplotlib.rc_context(STYLE)
def plot_profiles(frame: pd.DataFrame) -> Figure:
    """Plot a performance profile for each of the largest task sets with comparable agents."""
    task_sets = list(frame.groupby("tasks", sort=False))
    task_sets = ([pair for pair in task_sets if pair[1]["agent"].nunique() > 1] or task_sets)[
        :MAX_PROFILES
    ]
    figure, axes_list = _create_grid(len(task_sets))
    figure.set_figheight(figure.get_figheight() * 1.25)
    for axes, (tasks, set_rows) in zip(axes_list, task_sets):
        best = set_rows.groupby("agent", sort=False)["share"].mean().nlargest(MAX_CURVES).index
        lines = []
        for index, agent in enumerate(best):
            agent_rows = set_rows[set_rows["agent"] == agent]
            estimate = agent_rows["share"], agent_rows["low"], agent_rows["high"]
            lines.append(
                _draw_curve(
                    axes, agent_rows["score"], estimate, index, len(best), drawstyle="steps-pre"
                )
            )
        axes.set(xlabel="Score", ylabel="Share of runs that reach it", ylim=(-0.04, 1.04))
        axes.set_title("\n".join(wrap(str(tasks), 48, max_lines=3, placeholder="…")), size=8)
        axes.legend(lines, [_shorten_label(agent, 30) for agent in best], fontsize=7)
    return figure


def _shorten_label(name: str, max_length: int = 48) -> str:
    return (
        shorten(name, max_length, placeholder="…")
        if " " in name[: max_length - 8]
        else name[:max_length]
    )
