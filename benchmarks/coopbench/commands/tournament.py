"""`coopbench tournament`."""

from pathlib import Path
from typing import Annotated

import typer

from coopbench.commands.common import AllowPickle, exit_on_error, resolve_player


def run_tournament(
    game: Annotated[str, typer.Option(help="prisoners-dilemma or chicken.")] = "prisoners-dilemma",
    player: Annotated[
        list[str] | None,
        typer.Option(
            help="An additional player: a script's name, a saved agent's file, or module:name "
            "for a function, a table or an agent. Repeatable."
        ),
    ] = None,
    scripts: Annotated[bool, typer.Option(help="Whether all scripted strategies play too.")] = True,
    noise: Annotated[float, typer.Option(help="The probability that an action is flipped.")] = 0.0,
    repetitions: Annotated[int, typer.Option(help="Matches per pair.")] = 20,
    rounds: Annotated[int, typer.Option(help="Rounds per match.")] = 200,
    payoffs: Annotated[
        tuple[float, float, float, float] | None,
        typer.Option(metavar="R S T P", help="By default the thesis's. Axelrod's are 3 0 5 1."),
    ] = None,
    memory: Annotated[int, typer.Option(help="Past rounds in an observation.")] = 1,
    seed: int = 0,
    out: Annotated[
        Path | None,
        typer.Option(
            help="A directory for ranking.csv, payoffs.csv and payoffs.png.", file_okay=False
        ),
    ] = None,
    allow_pickle: AllowPickle = False,
) -> None:
    """Play a round robin, and rank the strategies."""
    from rich.console import Console

    from coopbench.output import OutputDirectory
    from coopbench.tournament import report, tournament
    from coopenvs.tasks.matrix import PrisonersDilemma

    script_names = PrisonersDilemma().scripts
    with exit_on_error():
        names = [*(script_names if scripts else ()), *(player or ())]
        players = {name: resolve_player(name, script_names, allow_pickle) for name in names}
        output_directory = OutputDirectory(out) if out else None
        standings = tournament(
            players,
            game=game,
            rounds=rounds,
            repetitions=repetitions,
            seed=seed,
            noise=noise,
            payoffs=payoffs,
            memory=memory,
        )
        file_names = report.write_results(standings, output_directory) if output_directory else ()
        console = Console()
        console.print(report.create_ranking_table(standings))
        console.print(report.create_text_heat_map(standings), soft_wrap=True)
        if file_names:
            typer.echo(f"\nWrote {', '.join(file_names)} to {out}")
