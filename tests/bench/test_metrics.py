"""Measures that are not linear in the episodes' returns."""

import numpy as np
import pytest

from coopbench.evaluation import social_metrics
from coopbench.reports.tables import get_metrics
from coopenvs.rollout import Outcome
from coopenvs.tasks.coin_game import CoinGame
from coopenvs.tasks.matrix import MatrixGame


def make_outcome(returns, lengths=1, **totals):
    returns = np.array(returns, float)
    lengths = np.broadcast_to(lengths, len(returns))
    totals = {name: np.array(values) for name, values in totals.items()}
    return Outcome(returns, lengths, np.ones(len(returns), bool), totals, {})


def compute_metrics(outcome):
    return social_metrics.compute_metrics(MatrixGame(game="battle-of-the-sexes"), outcome)


@pytest.mark.parametrize(
    "returns", [[2, 2], [0, 0, 0, 8], [-3, -3], [-1, -3], [-5, 5], [0, -4], [7, -2, 0, 1]]
)
def test_equality_is_one_minus_the_gini_coefficient(returns):
    returns = np.array(returns, float)
    absolute_differences = np.abs(returns[:, None] - returns).sum()
    expected = 1 - absolute_differences / (2 * len(returns) * np.abs(returns).sum())
    assert social_metrics.compute_equality(returns[None]) == pytest.approx(expected)


@pytest.mark.parametrize("episode_count", [1, 5, 2000])
def test_equality_does_not_average_out_a_changing_winner(episode_count):
    outcome = make_outcome(np.eye(2)[np.arange(episode_count) % 2])
    assert compute_metrics(outcome)["equality"] == pytest.approx(0.5)


def test_episode_with_zero_returns_has_equality_one():
    assert compute_metrics(make_outcome([[0, 0], [9, 0]]))["equality"] == (1 + 0.5) / 2


def test_efficiency_weights_rounds_equally():
    outcome = make_outcome([[1, 1], [9, 9]], lengths=[1, 3])
    assert compute_metrics(outcome)["efficiency"] == 20 / 4


def test_own_coin_share_weights_coins_equally():
    outcome = make_outcome(
        np.zeros((2, 2)), own_coins=[[1, 0], [0, 0]], other_coins=[[0, 0], [2, 1]]
    )
    assert CoinGame().metrics(outcome)["own_coin_share"] == pytest.approx(1 / 4)


def test_own_coin_share_is_nan_without_coins():
    outcome = make_outcome([[0, 0]], own_coins=[[0, 0]], other_coins=[[0, 0]])
    assert np.isnan(CoinGame().metrics(outcome)["own_coin_share"])


def test_stored_equality_of_a_single_seat_task_keeps_its_name():
    assert get_metrics({"metrics": {"equality": 0.3}}) == {"equality": 0.3}
