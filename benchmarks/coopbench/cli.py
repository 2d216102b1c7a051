"""The `coopbench` command. Each subcommand imports what it needs only when it runs."""

import io
import sys

import typer

from coopbench.commands import (
    analyse,
    listing,
    play,
    record,
    report,
    reproduce,
    run,
    speed,
    tournament,
)

app = typer.Typer(
    help="Train, score and compare agents on small tasks about cooperation.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.callback()
def _replace_unencodable_output() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # redirected output on Windows is not UTF-8
        sys.stdout.reconfigure(errors="replace")


app.command("list")(listing.list_components)
app.command("run")(run.run_experiment)
app.command("report")(report.report_results)
app.command("analyse")(analyse.analyse_task)
app.command("reproduce")(reproduce.reproduce_claims)
app.command("tournament")(tournament.run_tournament)
app.command("speed")(speed.measure_speed)
app.command("play")(play.play_with_keyboard)
app.command("record")(record.record_gif)
