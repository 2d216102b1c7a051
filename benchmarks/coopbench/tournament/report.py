"""Format a tournament's standings for the terminal, and write them to files."""

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import Normalize, to_hex
from matplotlib.figure import Figure
from pandas import DataFrame
from rich import box
from rich.table import Column, Table
from rich.text import Text

from coopbench.output import OutputDirectory
from coopbench.tournament.round_robin import Standings, Traits
from coopenvs.core.task import Array

COLOUR_MAP = colormaps["viridis"]
MAX_LABELLED_PLAYERS = 24  # with more players, a cell is too small for its label


def get_ranked_payoffs(standings: Standings) -> DataFrame:
    """Return each row player's payoff per round against each column player, in rank order."""
    order = standings.table["player"].tolist()
    return DataFrame(standings.payoffs, standings.names, standings.names).loc[order, order]


def create_ranking_table(standings: Standings) -> Table:
    numeric_columns = [Column(name, justify="right") for name in ("score", "±95%")]
    numeric_columns += [
        Column(name, justify="right") for name in ("nice", "forgiving", "responsive")
    ]
    table = Table("rank", Column("player", overflow="fold"), *numeric_columns, box=box.SIMPLE_HEAD)
    table.collapse_padding = True
    for row in standings.table.itertuples():
        half_width = "" if np.isnan(row.high) else f"{(row.high - row.low) / 2:.3f}"
        traits = (f"{getattr(row, name):.2f}" for name in Traits._fields)
        table.add_row(str(row.rank), Text(row.player), f"{row.score:.3f}", half_width, *traits)
    return table


def create_text_heat_map(standings: Standings) -> Text:
    """Return the heat map for a terminal. Columns are labelled with the rows' numbers."""
    payoffs = get_ranked_payoffs(standings)
    labels = payoffs.map(_format_payoff).to_numpy()
    width = 1 + max(3, *map(len, labels.flat))
    positions = range(1, len(payoffs) + 1)
    lines = [
        Text("row's payoff".ljust(14) + "".join(f"{position:>{width}}" for position in positions))
    ]
    for position, name, row, row_levels in zip(
        positions, payoffs.index, labels, _normalise_payoffs(payoffs)
    ):
        cells = (
            (label.rjust(width), f"{_select_text_colour(level)} on {to_hex(COLOUR_MAP(level))}")
            for label, level in zip(row, row_levels)
        )
        lines.append(Text.assemble(f"{position:>3} {name:<10.10}", *cells))
    return Text("\n").join(lines)


def plot_heat_map(standings: Standings) -> Figure:
    payoffs = get_ranked_payoffs(standings)
    size_inches = 3.5 + min(0.45 * len(payoffs), 26)
    figure = Figure(figsize=(size_inches + 1, size_inches), layout="constrained")
    axes = figure.add_subplot()
    figure.colorbar(axes.imshow(payoffs, cmap=COLOUR_MAP), shrink=0.7, label="row's payoff a round")
    positions, names = range(len(payoffs)), [name[-40:] for name in payoffs.index]
    axes.set_yticks(positions, names, parse_math=False)
    axes.set_xticks(
        positions, names, parse_math=False, rotation=45, ha="right", rotation_mode="anchor"
    )
    axes.set(xlabel="opponent", ylabel="player, best first")
    if len(payoffs) <= MAX_LABELLED_PLAYERS:
        for (row, column), level in np.ndenumerate(_normalise_payoffs(payoffs)):
            label = f"{payoffs.iat[row, column]:.3g}"
            axes.text(
                column,
                row,
                label,
                ha="center",
                va="center",
                size=8,
                color=_select_text_colour(level),
            )
    return figure


def write_results(standings: Standings, output_directory: OutputDirectory) -> list[str]:
    """Write ranking.csv, payoffs.csv and payoffs.png, and return the actual file names."""
    payoffs = get_ranked_payoffs(standings).rename_axis(index="player", columns="opponent")
    paths = (
        output_directory.write_csv("ranking.csv", standings.table),
        output_directory.write_csv("payoffs.csv", payoffs.stack().reset_index(name="payoff")),
        output_directory.write_figure("payoffs.png", plot_heat_map(standings), dpi=110),
    )
    return [path.name for path in paths]


def _normalise_payoffs(payoffs: DataFrame) -> Array:
    return np.asarray(Normalize()(payoffs.to_numpy()))


def _format_payoff(value: float) -> str:
    return f"{value:.1f}" if abs(value) < 9.95 else f"{value:.0f}"


def _select_text_colour(level: float) -> str:
    return "#000000" if level > 0.55 else "#ffffff"
