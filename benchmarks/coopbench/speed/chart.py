"""Draws each comparison with another project as a bar."""

from collections.abc import Sequence

import matplotlib
from matplotlib.figure import Figure

from coopbench.output import OutputDirectory
from coopbench.reports import plots
from coopbench.speed.formatting import format_compact, format_label
from coopbench.speed.rows import OTHER_RULES, SAME_RULES, Row

_PANELS = {
    SAME_RULES: ("On the same rules", plots.COLOURS[0]),
    OTHER_RULES: ("Beside the nearest task, whose rules differ", "0.65"),
}


def _select_fastest_peer_rows(rows: Sequence[Row], category: str) -> list[Row]:
    lowest: dict[str, Row] = {}
    for row in (row for row in rows if row.comparison == category):
        lowest[row.name] = min(
            row, lowest.get(row.name, row), key=lambda candidate: candidate.ratio or 0
        )
    return list(lowest.values())


@matplotlib.rc_context(plots.STYLE)
def write_chart(rows: Sequence[Row], output_directory: OutputDirectory) -> None:
    """Write speed.png, or only remove it if `rows` has no comparison with another project."""
    output_directory.remove("speed.png")
    groups = {
        category: group_rows
        for category in _PANELS
        if (group_rows := _select_fastest_peer_rows(rows, category))
    }
    if not groups:
        return
    bar_counts = [len(group_rows) for group_rows in groups.values()]
    figure = Figure(
        figsize=(9, 0.6 + 0.5 * len(bar_counts) + 0.25 * sum(bar_counts)), layout="constrained"
    )
    axes_list = figure.subplots(
        len(bar_counts), sharex=True, squeeze=False, height_ratios=bar_counts
    )[:, 0]
    for axes, (category, group_rows) in zip(axes_list, groups.items()):
        (title, colour), ratios = _PANELS[category], [row.ratio or 0 for row in group_rows]
        bars = axes.barh(range(len(group_rows)), ratios, color=colour, zorder=2)
        labels = [f"{format_compact(ratio)}× {row.peer}" for ratio, row in zip(ratios, group_rows)]
        axes.bar_label(bars, labels, padding=4, fontsize=8)
        axes.set_yticks(
            range(len(group_rows)), [format_label(row).replace("`", "") for row in group_rows]
        )
        axes.set_title(title, loc="left")
        axes.set(xscale="log", ylim=(len(group_rows) - 0.4, -0.6))
        axes.grid(False, axis="y")
    ratios = [row.ratio or 0 for group_rows in groups.values() for row in group_rows]
    limits = min(1, min(ratios) / 2), 30 * max(ratios)
    axes_list[-1].set(xlabel="Our rate over the fastest peer's", xlim=limits)
    axes_list[-1].xaxis.set_major_formatter("{x:g}×")
    output_directory.write_figure("speed.png", figure, dpi=120)
