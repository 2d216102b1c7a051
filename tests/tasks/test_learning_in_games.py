"""Learning outcomes in the standard games, with fewer runs than the manual's figures use."""

import numpy as np
import pettingzoo
import pytest

import coopagents
from coopenvs import exact, rollout

MATRIX_ID, COIN_GAME_ID = "coopenvs/MatrixGame-v0", "coopenvs/CoinGame-v0"


def train_agent(name, env_id, step_count, run_count, **options):
    env = pettingzoo.make("parallel", env_id, **options)
    return coopagents.make(name, env, runs=run_count, seed=1).learn(step_count)


def evaluate_metric(agent, run_count, metric, env_id, episode_count, **options):
    task = agent.env.unwrapped.task
    outcomes = (
        rollout.play(env_id, agent.run(run_index), episodes=episode_count, seed=0, **options)
        for run_index in range(run_count)
    )
    return np.array([task.metrics(outcome)[metric] for outcome in outcomes])


@pytest.mark.parametrize(("name", "low", "high"), [("lenient-q", 0.95, 1), ("q-learning", 0, 0.05)])
def test_only_lenient_q_reaches_climbing_optimum(name, low, high):
    agent = train_agent(name, MATRIX_ID, 30_000, 100, game="climbing", memory=0)
    assert low <= (agent.policy[:, :, 0, 0] == 1).all(axis=1).mean() <= high


@pytest.mark.parametrize(
    ("game", "start"),
    [
        ("matching-pennies", [[0.8, 0.2], [0.3, 0.7]]),
        ("rock-paper-scissors", [[0.8, 0.1, 0.1], [0.1, 0.2, 0.7]]),
    ],
)
def test_wolf_converges_to_mixed_equilibrium(game, start):
    agent = train_agent("wolf-phc", MATRIX_ID, 0, 3, game=game, memory=0)
    agent.table("pi")[:, :, 0] = start
    assert np.abs(agent.learn(2_000_000).policy - 1 / len(start[0])).max() < 0.05


def test_pricing_algorithms_learn_to_collude():
    agent = train_agent("calvano", MATRIX_ID, 6_000_000, 10, game="pricing", max_cycles=-1)
    gains = evaluate_metric(
        agent, 10, "profit_gain", MATRIX_ID, 1, game="pricing", max_cycles=10_000
    )
    assert gains.mean() == pytest.approx(0.849, abs=0.12)  # three standard errors of ten runs


@pytest.mark.parametrize(("prosocial", "low", "high"), [(0, 0.45, 0.6), (1, 0.85, 1)])
def test_prosocial_reward_raises_own_coin_share(prosocial, low, high):
    agent = train_agent(
        "q-learning", COIN_GAME_ID, 2_000_000, 2, observation="index", prosocial=prosocial
    )
    shares = evaluate_metric(agent, 2, "own_coin_share", COIN_GAME_ID, 200, observation="index")
    assert ((low <= shares) & (shares <= high)).all()


def test_own_coins_scripts_are_near_optimal_welfare():
    env = pettingzoo.make("parallel", COIN_GAME_ID, observation="index")
    optimal_welfare = exact.welfare(env).value
    assert 0.99 * optimal_welfare < exact.values(env, "own-coins").sum() < optimal_welfare
