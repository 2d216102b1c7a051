"""Sizes above those in docs/limits.md raise errors that name the option. See also `test_fuzz`."""

import gymnasium
import pettingzoo
import pytest

import coopagents
import coopenvs
from coopagents import Bins, QLearning


def make_single_env(name, **options):
    return gymnasium.make(f"coopenvs/{name}-v0", **options)


def make_large_traffic_env():
    return pettingzoo.make("parallel", "coopenvs/Traffic-v0", cars=5000)


def create_neural_q(**settings):
    return coopagents.NeuralQ(make_single_env("Cellular"), **settings)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_single_env("Blackjack", deck=[1] * 1001), "deck=.* 1,000"),
        (lambda: make_single_env("Maze", layout=["." * 2001] * 10_000), "layout's characters"),
        (lambda: make_single_env("Satyr", capacity=(10**6 + 1, 1)), "capacity=.* 1,000,000"),
        (lambda: coopenvs.make_batch("coopenvs/Chicken-v0", 2**24 + 1), "num_worlds=.* 16,777,216"),
        (lambda: coopenvs.rollout.play("coopenvs/Maze-v0", "random", episodes=2**25), "episodes="),
        (lambda: QLearning(make_single_env("Maze"), runs=10**6 + 1), "runs=.* 1,000,000"),
        (lambda: QLearning(make_single_env("Maze"), runs=10**6), "table.* too large for memory"),
        (
            lambda: QLearning(make_large_traffic_env(), runs=20_000, tables="shared").learn(1),
            "runs=.* too large",
        ),
        (lambda: QLearning(make_single_env("Cellular"), discretiser=Bins(10**30)), "observation="),
        (
            lambda: QLearning(make_single_env("Cellular"), discretiser=Bins(1, 1000)),
            "actions=.* 100,000",
        ),
        (lambda: create_neural_q(hidden=(8,) * 17), "hidden=.* 16"),
        (lambda: create_neural_q(hidden=(65_536, 65_536)), "networks would be too large"),
        (lambda: create_neural_q(batch_size=100_000, updates=10_000), "batch_size.* too large"),
        (lambda: create_neural_q(memory=10**9).learn(1), "memory=.* too large"),
    ],
)
def test_size_above_limit_is_rejected(call, message):
    with pytest.raises(ValueError, match=message):
        call()
