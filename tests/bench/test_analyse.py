"""`coopbench analyse`, on games with analytical solutions."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from bench_support import BLACKJACK, DILEMMA, invoke_cli, read_table

from coopbench.commands import analyse
from coopbench.evaluation import analysis
from coopbench.evaluation.symmetry import find_symmetric_players
from coopbench.experiments.env_factory import EnvFactory
from coopbench.experiments.schema import TaskEntry
from coopbench.reports import analysis_page
from coopenvs import exact
from coopenvs.tasks.matrix import MatrixGame

MATRIX = "coopenvs/MatrixGame-v0"
ONE_ROUND = ("--env-option", "max_cycles=1")
PAIR = ("--no-scripts", "--cooperator", "cooperator", "--defector", "defector")


def test_one_round_dilemma_outputs_match_analytical_values(tmp_path):
    (tmp_path / "my_players.py").write_text("mostly = [[0.9, 0.1]] * 5")
    options = ("--env-option", "payoffs=[3, 0, 5, 1]", *ONE_ROUND, "--player", "my_players:mostly")
    output = invoke_cli(tmp_path, "analyse", DILEMMA, *options, *PAIR, "--out", ".")
    assert "a social dilemma, driven by greed and fear" in output
    players = read_table(tmp_path, "analysis/players").set_index("player")
    measures = players[["welfare", "welfare_gap", "nash_conv"]]
    assert measures.loc["cooperator"].tolist() == pytest.approx([6, 0, 4])
    assert measures.loc["defector"].tolist() == pytest.approx([2, 4, 0])
    assert players.loc["my_players:mostly", "nash_conv"] == pytest.approx(2 * 0.9 * (0.9 * 2 + 0.1))
    assert read_table(tmp_path, "analysis/front").values.tolist() == [[0, 5], [3, 3], [5, 0]]
    assert read_table(tmp_path, "analysis/schelling")["value"].tolist() == [0, 1, 3, 5]
    assert (tmp_path / "analysis.html").read_text("utf-8").count("data:image/png") == 2


@pytest.mark.parametrize(
    ("payoffs", "verdict"),
    [
        ("[4, 0, 3, 3]", "a social dilemma, driven by fear."),
        ("[3, 1, 4, 0]", "a social dilemma, driven by greed."),
        ("[4, 3, 2, 1]", "not a social dilemma."),
    ],
)
def test_verdict_for_the_selected_pair_depends_on_payoffs(tmp_path, payoffs, verdict):
    players = ("--no-scripts", "--player", "defector", "--player", "cooperator")
    output = invoke_cli(
        tmp_path, "analyse", DILEMMA, "--env-option", f"payoffs={payoffs}", *ONE_ROUND, *players
    )
    assert f"With cooperator to cooperate and defector to defect, this is {verdict}" in output


def test_a_large_game_is_sampled_with_intervals(tmp_path):
    options = ("--env-option", "max_cycles=30", "--episodes", 8)
    invoke_cli(tmp_path, "analyse", "coopenvs/Traffic-v0", *options, "--out", ".")
    players, diagram = (
        read_table(tmp_path, "analysis/players"),
        read_table(tmp_path, "analysis/schelling"),
    )
    assert not players["exact"].any()
    assert players.loc[players["welfare"].idxmax(), "player"] == "protocol"
    assert players["switch_gain"].notna().all()
    assert diagram["others"].iloc[[0, -1]].tolist() == [0, 119]
    assert (diagram["low"] < diagram["high"]).any()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((BLACKJACK,), "has one seat"),
        ((DILEMMA, "--player", "grudge"), "Did you mean 'grudger'"),
        ((DILEMMA, "--no-scripts", "--player", "joss"), "at least 2"),
    ],
)
def test_invalid_input_is_reported(tmp_path, arguments, message):
    assert message in invoke_cli(tmp_path, "analyse", *arguments, status=2)


def make_analysis(**options):
    env_factory = EnvFactory(TaskEntry(env=MATRIX, options=options, seats="all", episodes=2))
    return analysis.Analysis(
        env_factory, {name: name for name in env_factory.task.scripts}, 0, False
    )


def test_scripts_do_not_count_towards_the_player_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(analyse, "MAX_PLAYERS", 1)
    assert "always-1" in invoke_cli(tmp_path, "analyse", MATRIX, *ONE_ROUND, "--player", "random")


def test_player_limit_applies_to_the_player_option(tmp_path):
    players = ["--player", "random"] * 101
    assert "0 to 100" in invoke_cli(tmp_path, "analyse", MATRIX, *players, status=2)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_is_shown_only_on_a_terminal(tmp_path, monkeypatch, is_terminal):
    monkeypatch.setenv("TTY_COMPATIBLE", str(int(is_terminal)))
    monkeypatch.setenv("TERM", "xterm")
    output = invoke_cli(tmp_path, "analyse", DILEMMA, *ONE_ROUND, *PAIR)
    assert ("Finding best responses" in output) == is_terminal


def test_symmetry_changes_no_exact_value(monkeypatch):
    options = {"game": "public-goods", "seats": 3, "noise": 0.1, "max_cycles": 5}
    reduced = make_analysis(**options)
    monkeypatch.setattr(analysis, "find_symmetric_players", lambda *_: set())
    full = make_analysis(**options)
    pair = "tit-for-tat", "random"
    pd.testing.assert_frame_equal(reduced.table, full.table, atol=1e-10, rtol=0)
    pd.testing.assert_frame_equal(
        reduced.compute_schelling_diagram(*pair), full.compute_schelling_diagram(*pair), rtol=1e-10
    )


def test_symmetric_game_is_solved_once_for_each_number_of_cooperators():
    public_goods = make_analysis(game="public-goods", seats=5)
    with mock.patch.object(exact.Game, "values", wraps=public_goods.game.values) as values:
        public_goods.compute_schelling_diagram("cooperator", "always-1")
    assert values.call_count == 6


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"game": "stag-hunt"}, {"cooperator", "random"}),
        ({"game": "battle-of-the-sexes"}, set()),
        # The welfare is highest when the actions differ, so `cooperator` depends on its seat.
        ({"payoffs": [[[0, 0], [1, 2]], [[2, 1], [0, 0]]]}, {"random"}),
    ],
)
def test_symmetry_requires_equal_payoffs_and_policies_in_all_seats(options, expected):
    players = {name: name for name in ("cooperator", "random")}
    assert find_symmetric_players(MatrixGame(**options), players) == expected


def test_sampled_best_switch_is_linear_in_the_script_count():
    def count_evaluations(prices):
        with mock.patch.object(exact.Game, "fits", return_value=False):
            pricing = make_analysis(game="pricing", prices=prices, max_cycles=1)
        outcome = mock.Mock(own_returns=np.zeros((2, 2)))
        with mock.patch.object(analysis, "play_episodes", return_value=outcome) as play:
            assert pricing.table["switch"].notna().all()
        return play.call_count

    assert count_evaluations(40) <= 2 * count_evaluations(20)


def test_legend_groups_the_players_beyond_its_limit(monkeypatch):
    monkeypatch.setattr(analysis_page, "MAX_LEGEND_PLAYERS", 2)
    figure = analysis_page.plot_front(make_analysis(game="stag-hunt", max_cycles=1))
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert sorted(labels) == ["4 more", "Pareto front", "best-reply", "tit-for-tat"]
