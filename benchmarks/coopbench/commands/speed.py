"""`coopbench speed`."""

import sys
from importlib.util import find_spec
from pathlib import Path
from textwrap import shorten
from typing import Annotated

import typer


def measure_speed(
    out: Annotated[
        Path, typer.Option(help="The directory for the table and chart.", file_okay=False)
    ],
    only: Annotated[
        list[str] | None,
        typer.Option(help='Time only cases with these words, as in "Maze make_vec". Repeatable.'),
    ] = None,
    seconds: Annotated[
        float, typer.Option(help="The CPU time of one sample. A rate is the best of several.")
    ] = 0.05,
    peers: Annotated[
        list[str] | None,
        typer.Option(metavar="PYTHON", help="A Python that has peers installed. Repeatable."),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="PYTHON", help="A Python with another release, to time beside this."),
    ] = None,
) -> None:
    """Time every interface and learner, and compare with the installed peer libraries."""
    from coopbench.output import OutputDirectory
    from coopbench.speed.cases import select_cases
    from coopbench.speed.chart import write_chart
    from coopbench.speed.formatting import format_line
    from coopbench.speed.peers.worker import get_installed_versions
    from coopbench.speed.rows import to_csv
    from coopbench.speed.runner import BenchmarkRunner
    from coopenvs.core import checks

    interpreters = [sys.executable, *(peers or [])]
    try:
        checks.number("--seconds", seconds, 0.001, 60)
        selected_cases = select_cases(only)
        for interpreter in interpreters:
            get_installed_versions(interpreter)
        if baseline is not None and "coopenvs" not in get_installed_versions(baseline):
            checks.raise_invalid_value(
                "--baseline", baseline, "a Python that has coopenvs installed"
            )
        output_directory = OutputDirectory(out)
    except (ValueError, OSError) as error:
        raise typer.BadParameter(str(error)) from error
    runnable_cases = [
        case
        for case in selected_cases
        if not case.required_package or find_spec(case.required_package)
    ]
    measured_rows = []
    try:
        with BenchmarkRunner(seconds, interpreters, baseline) as stopwatch:
            for case in runnable_cases:
                for row in stopwatch.measure_case(case):
                    typer.echo(format_line(row))
                    measured_rows.append(row)
    finally:  # also write the measured rows after a KeyboardInterrupt
        csv_path = output_directory.write("speed.csv", to_csv(measured_rows))
    write_chart(measured_rows, output_directory)
    if skipped_count := len(selected_cases) - len(runnable_cases):
        typer.echo(f"Skipped {skipped_count} cases that need coopenvs[deep].")
    if stopwatch.skipped_peers:
        reasons = (f"{peer.label} ({reason})" for peer, reason in stopwatch.skipped_peers.items())
        typer.echo(f"Peers skipped: {', '.join(reasons)}.")
    for name, reason in stopwatch.baseline_errors.items():
        typer.echo(f"The baseline cannot run {name}: {shorten(reason, 80)}")
    typer.echo(f"Wrote {csv_path}")
