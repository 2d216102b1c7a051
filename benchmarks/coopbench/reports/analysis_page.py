"""Formats the analysis of a game as tables, figures and an HTML page."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import matplotlib
import pandas as pd
from matplotlib.figure import Figure

from coopbench.evaluation.analysis import Analysis, format_verdict, is_margin_positive
from coopbench.evaluation.statistics import Estimate
from coopbench.experiments.schema import format_label
from coopbench.output import OutputDirectory
from coopbench.reports import display, plots
from coopbench.reports.page import embed_figure, render_template

MAX_SEAT_COLUMNS = 4
MAX_LEGEND_PLAYERS = 20
_CONDITION_DESCRIPTIONS = {
    "cooperation pays": "A seat gets more if all cooperate than if all defect",
    "exploitation hurts": "A cooperator gets more among cooperators than among defectors",
    "greed": "Among cooperators, a seat gains by defecting",
    "fear": "Among defectors, a seat gains by defecting too",
}


def format_players(analysis: Analysis) -> display.TextRows:
    table_rows = []
    for row in analysis.table.to_dict("records"):
        seats = analysis.seats[analysis.seats["player"] == row["player"]]
        cells = {"Player": row["player"]}
        if len(seats) <= MAX_SEAT_COLUMNS:
            cells |= {
                f"Value of {seat}": display.format_number(value)
                for seat, value in zip(seats["seat"], seats["value"])
            }
        cells["Welfare"] = display.format_estimate(row["welfare"], row["low"], row["high"])
        for name in ("welfare_gap", "nash_conv"):
            text = display.format_number(row[name])
            cells[display.format_title(name)] = f"at most {text}" if text and row["bound"] else text
        cells["Best switch"] = "" if pd.isna(row["switch"]) else row["switch"]
        cells["Its gain"] = display.format_estimate(
            row["switch_gain"], row["switch_low"], row["switch_high"]
        )
        table_rows.append(cells)
    return table_rows


def format_conditions(margins: dict[str, Estimate]) -> display.TextRows:
    return [
        {
            "Condition": name.capitalize(),
            "Meaning": _CONDITION_DESCRIPTIONS[name],
            "Margin": display.format_estimate(*margin),
            "Holds": {True: "yes", False: "no", None: "undecided"}[is_margin_positive(margin)],
        }
        for name, margin in margins.items()
    ]


def describe_method(analysis: Analysis) -> str:
    exact = analysis.table["exact"]
    text = f"Values cover at most {analysis.env_factory.time_limit:,} rounds"
    text += f", discounted by {analysis.task.gamma:g}." if analysis.task.gamma < 1 else "."
    sampled = f"sampled on {analysis.episode_count:,} episodes, with 95% intervals."
    text += " They are " + (
        "exact."
        if exact.all()
        else f"exact or, for a player that may have memory, {sampled}"
        if exact.any()
        else sampled
    )
    if best := analysis.welfare:
        text += (
            f" The best welfare is {'at most ' if best.is_bound else ''}"
            f"{display.format_number(best.value)}."
        )
    if analysis.secondary_scripts:
        text += (
            f" For the last {len(analysis.secondary_scripts)} of the task's scripts, the best "
            "switch is chosen among the other players."
        )
    return text


def format_headline(pair: tuple[str, str], margins: dict[str, Estimate]) -> str:
    return (
        f"With {pair[0]} to cooperate and {pair[1]} to defect, this is {format_verdict(margins)}."
    )


@matplotlib.rc_context(plots.STYLE)
def plot_front(analysis: Analysis) -> Figure:
    """Plot two seats' values and the Pareto front if known, or the welfare for more seats."""
    if analysis.seat_count > 2:
        table = analysis.table
        figure = plots.plot_intervals(
            table["player"], table[["welfare", "low", "high"]], table["player"], "Welfare"
        )
        if analysis.welfare:
            figure.axes[0].axvline(analysis.welfare.value, color="black", linewidth=1, label="best")
            figure.axes[0].legend()
        return figure
    figure = Figure(figsize=(8, 4.4), layout="constrained")
    axes = figure.subplots()
    players_by_point = defaultdict(list)
    if analysis.front is not None:
        label = "a bound on the Pareto front" if analysis.front.is_bound else "Pareto front"
        axes.plot(*analysis.front.T, "k.-", linewidth=1, markersize=4, label=label)
    player_rows = list(analysis.seats.groupby("player", sort=False))
    if unlabelled := [rows["value"].tolist() for _, rows in player_rows[MAX_LEGEND_PLAYERS:]]:
        axes.plot(*zip(*unlabelled), ".", color="grey", label=f"{len(unlabelled)} more")
    for name, seat_rows in player_rows[:MAX_LEGEND_PLAYERS]:
        players_by_point[tuple(map(display.format_number, seat_rows["value"]))].append(
            (name, seat_rows)
        )
    for index, coincident in enumerate(
        players_by_point.values()
    ):  # players at one point share a marker
        value, low, high = coincident[0][1][["value", "low", "high"]].to_numpy().T
        errors = [
            [
                [abs(value[seat_index] - low[seat_index])],
                [abs(high[seat_index] - value[seat_index])],
            ]
            for seat_index in (1, 0)
        ]
        style: Any = plots.get_line_style(index, 1) | {
            "linewidth": 1,
            "markersize": 9,
            "linestyle": "",
        }
        axes.errorbar(
            *value, *errors, label="\n".join(str(name)[-40:] for name, _ in coincident), **style
        )
    axes.set_xlabel(f"Value of {analysis.task.seats[0]}")
    axes.set_ylabel(f"Value of {analysis.task.seats[1]}")
    figure.legend(loc="outside right upper", frameon=False)
    return figure


@matplotlib.rc_context(plots.STYLE)
def plot_schelling_diagram(frame: pd.DataFrame) -> Figure:
    figure = Figure(figsize=(8, 3.4), layout="constrained")
    axes = figure.subplots()
    for index, ((role, name), role_rows) in enumerate(
        frame.groupby(["role", "player"], sort=False)
    ):
        style = plots.get_line_style(index, 2)
        axes.plot(
            role_rows["others"], role_rows["value"], label=f"{role}: {str(name)[-40:]}", **style
        )
        axes.fill_between(
            role_rows["others"],
            role_rows["low"],
            role_rows["high"],
            color=style["color"],
            alpha=0.15,
            linewidth=0,
        )
    axes.set(
        xlabel="Other seats that cooperate",
        ylabel="A seat's value",
        xticks=frame["others"].unique(),
    )
    figure.legend(loc="outside right upper", frameon=False)
    return figure


def write_page(
    analysis: Analysis, pair: tuple[str, str], output_directory: OutputDirectory
) -> Path:
    """Write analysis.html, and its tables and figures in analysis/. Return the page's path."""
    diagram, margins = analysis.compute_schelling_diagram(*pair), analysis.compute_conditions(*pair)
    frames = {"players": analysis.table, "seats": analysis.seats, "schelling": diagram}
    if analysis.front is not None:
        frames["front"] = pd.DataFrame(analysis.front, columns=list(analysis.task.seats))
    for name, frame in frames.items():
        output_directory.write_csv(f"analysis/{name}.csv", frame)
    figures = {"front": plot_front(analysis), "schelling": plot_schelling_diagram(diagram)}
    for name, figure in figures.items():
        output_directory.write_figure(f"analysis/{name}.pdf", figure)
    page = render_template(
        "analysis.html",
        title=format_label(analysis.env_factory.entry.env, analysis.env_factory.entry.options),
        headline=format_headline(pair, margins),
        method=describe_method(analysis),
        conditions=format_conditions(margins),
        players=format_players(analysis),
        plots={
            name: embed_figure(output_directory, f"analysis/{name}.png", figure)
            for name, figure in figures.items()
        },
    )
    return output_directory.write("analysis.html", page)
