import csv
import dataclasses

import gymnasium
import numpy as np
import pettingzoo
import pytest
from typer.testing import CliRunner

from coopagents import QLearning
from coopbench.cli import app
from coopbench.output import OutputDirectory
from coopbench.tournament import report, tournament

DILEMMA_ID = "coopenvs/PrisonersDilemma-v0"


def copy_opponent_action(observation):
    return int(observation in (2, 4))


def invoke_tournament(*arguments):
    return CliRunner().invoke(app, ["tournament", *map(str, arguments)], env={"COLUMNS": "200"})


def read_csv_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def test_payoffs_scores_and_ranks_match_analytic_values():
    players = ["tit-for-tat", "defector", "cooperator"]
    standings = tournament(players, rounds=10, repetitions=3, payoffs=(3, 0, 5, 1))
    np.testing.assert_allclose(standings.payoffs, [[3, 0.9, 3], [1.4, 1, 5], [3, 0, 3]])
    assert standings.table["player"].tolist() == ["defector", "tit-for-tat", "cooperator"]
    for column in ("score", "low", "high"):
        np.testing.assert_allclose(standings.table[column], [7.4 / 3, 6.9 / 3, 2])
    assert standings.turns == 6 * 3 * 10


def test_noise_flips_actions_in_chicken():
    standings = tournament(["cooperator"], game="chicken", noise=0.1, repetitions=2000)
    [row] = standings.table.itertuples()
    assert row.score == pytest.approx(
        -100 * 0.1**2, abs=0.07
    )  # one seat's flip has a mean payoff of 0
    assert row.high - row.low == pytest.approx(2 * 1.96 * (99 / 400_000) ** 0.5, rel=0.1)


def test_traits_are_measured_without_noise():
    traits = tournament(noise=0.2, repetitions=1).table.set_index("player")
    expected = {
        "tit-for-tat": (1, 0.9, 1),
        "tit-for-two-tats": (1, 1, 98 / 99),
        "grudger": (1, 0, 1),
        "cooperator": (1, 1, 0),
        "defector": (0, 0, 0),
        "joss": (0, 0.81, 0.9),
    }
    for name, values in expected.items():
        measured = traits.loc[name, ["niceness", "forgiveness", "responsiveness"]].tolist()
        assert measured == pytest.approx(values, abs=0.03), name


def test_function_player_matches_equivalent_script():
    players = {
        "function": copy_opponent_action,
        "tit-for-tat": "tit-for-tat",
        "alternator": "alternator",
    }
    table = tournament(players, repetitions=2).table.set_index("player")
    assert table.loc["function"].tolist() == pytest.approx(table.loc["tit-for-tat"].tolist())


def test_table_and_stateful_players_match_equivalent_scripts():
    class Alternator:
        def predict(self, observation, episode_start):
            self.count = 0 if episode_start else self.count + 1
            return self.count % 2

    players = {"table": [0, 0, 1, 0, 1], "object": Alternator()}
    payoffs = tournament(players, rounds=9, repetitions=3).payoffs
    np.testing.assert_allclose(payoffs, tournament(["tit-for-tat", "alternator"], rounds=9).payoffs)


def test_pair_payoff_depends_on_seed_and_not_on_other_players():
    two_players = tournament(["joss", "random"], noise=0.1).payoffs
    three_players = tournament(["random", "grudger", "joss"], noise=0.1).payoffs
    assert two_players[0, 1] == three_players[2, 0]
    assert two_players[0, 1] != tournament(["joss", "random"], noise=0.1, seed=1).payoffs[0, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"players": ["tit-for-tot"]}, "Did you mean 'tit-for-tat'"),
        ({"players": ["joss", "joss"]}, "used once"),
        ({"players": [copy_opponent_action]}, "name: agent"),
        ({"players": []}, "players="),
        ({"players": {"odd": lambda observation: 7}}, "'odd'.*7"),
        ({"players": {"broken": lambda observation: 1 // 0}}, "'broken'.*ZeroDivisionError"),
        ({"game": "poker"}, "Known: prisoners-dilemma, chicken"),
        ({"repetitions": 0}, "repetitions=0"),
        ({"rounds": -1}, "rounds=-1"),
    ],
)
def test_invalid_argument_raises_value_error(arguments, message):
    with pytest.raises(ValueError, match=message):
        tournament(**arguments)


def test_player_names_are_not_parsed_as_formulas_or_markup(tmp_path):
    standings = tournament({"=1+1": "defector", r"[red]$\x$": "grudger"})
    report.write_results(standings, OutputDirectory(tmp_path))
    assert {row[1] for row in read_csv_rows(tmp_path / "payoffs.csv")} == {"'=1+1", r"[red]$\x$"}
    assert "[red]" in report.create_text_heat_map(standings).plain


def test_command_accepts_saved_agents_and_functions(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my_strategies.py").write_text("def cooperate(observation):\n    return 0\n")
    QLearning(gymnasium.make(DILEMMA_ID), gamma=0, seed=0).learn(5000).save("myopic.npz")
    QLearning(pettingzoo.make("parallel", DILEMMA_ID), seed=0).learn(100).save("pair.npz")
    player_names = ["my_strategies:cooperate", "myopic.npz", "pair.npz"]
    result = invoke_tournament(
        *(f"--player={name}" for name in player_names), "--repetitions=2", "--out=results"
    )
    assert result.exit_code == 0, result.output
    assert all(name in result.output for name in player_names)
    payoffs = {
        (player, opponent): payoff
        for player, opponent, payoff in read_csv_rows(tmp_path / "results/payoffs.csv")
    }
    assert float(payoffs["my_strategies:cooperate", "myopic.npz"]) == -3
    assert len(read_csv_rows(tmp_path / "results/ranking.csv")) == 15
    assert (tmp_path / "results/payoffs.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--player=grudge", "grudger"),
        ("--player=absent.npz", "absent.npz"),
        ("--player=absent_module:f", "absent_module"),
        ("--noise=2", "noise=2"),
        ("--no-scripts", "players="),
    ],
)
def test_command_reports_invalid_input(argument, message):
    result = invoke_tournament(argument)
    assert isinstance(result.exception, SystemExit)
    assert message in result.output


def test_constant_payoff_has_zero_width_interval_with_random_lengths():
    table = tournament(["cooperator"], payoffs=(3, 0, 5, 1), continue_prob=0.8).table
    assert table.loc[0, ["score", "low", "high"]].tolist() == pytest.approx([3, 3, 3])


def test_interval_of_unequal_groups_contains_the_score():
    standings = tournament(["cooperator"], repetitions=750, rounds=1)
    scores = np.repeat([0.0, 1.0], [500, 250])[:, None]  # groups of 2, and then groups of 1
    row = dataclasses.replace(standings, scores=scores).table.loc[0]
    assert row["low"] < row["score"] < row["high"]
