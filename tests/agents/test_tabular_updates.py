"""The update rules, compared with analytic values and with plain reference loops."""

import gymnasium
import numpy as np
import pytest
from agent_support import FORCE_ACTION_INFOS, StubEnv, force_trajectory
from gymnasium import spaces

from coopagents import (
    DynaQ,
    Hybrid,
    LenientQ,
    Linear,
    MaxTrace,
    MonteCarlo,
    OpponentModel,
    QLearning,
    RewardVector,
    Sarsa,
    Visits,
    WoLFPHC,
)

pytestmark = pytest.mark.usefixtures("interpreted")


@pytest.mark.parametrize("agent_class", [QLearning, Sarsa, MonteCarlo])
def test_truncation_bootstraps_and_termination_does_not(agent_class):
    def compute_value(end_type):
        return force_trajectory(
            agent_class(StubEnv(), alpha=1, gamma=0.5, initial=8), [0, 1], [1.0], end_type
        )[0]

    assert (compute_value("terminated"), compute_value("truncated")) == (1, 1 + 0.5 * 8)


def test_trace_propagates_td_error():
    agent = Sarsa(StubEnv(), alpha=0.5, gamma=0.5, lam=0.5)
    assert force_trajectory(agent, [0, 1, 2, 3], [0.0, 0.0, 16.0]) == [0.5, 2, 8, 0]
    # The trace does not outlive the episode.
    assert force_trajectory(agent, [3, 3], [2.0]) == [0.5, 2, 8, 1]


@pytest.mark.parametrize(("trace", "value"), [("replacing", 1), ("accumulating", 1.5)])
def test_revisit_replaces_or_accumulates_trace(trace, value):
    agent = Sarsa(StubEnv(), alpha=0.5, gamma=1, lam=0.5, trace=trace)
    assert force_trajectory(agent, [0, 0, 3], [0.0, 2.0])[0] == value


def test_watkins_clears_traces_after_exploratory_action():
    agent = QLearning(StubEnv(), alpha=1, gamma=1, lam=1, epsilon=1, seed=0)
    agent.q[1, 1] = agent.q[0, 0] = 5
    while True:
        agent.forget_episode()
        agent.step(0, 0.0, False, False, FORCE_ACTION_INFOS[0])
        if agent.step(1, 0.0, False, False, {}) == 0:
            break
    agent.step(2, 100.0, True, False, {})
    assert agent.q[:2, 0].tolist() == [5, 100]


def test_monte_carlo_averages_first_visit_returns():
    agent = MonteCarlo(StubEnv(), alpha=Visits(1), gamma=0.5)
    assert force_trajectory(agent, [0, 1, 0, 2, 3], [1.0, 2.0, 4.0, 8.0]) == [4, 6, 8, 0]
    assert force_trajectory(agent, [0, 3], [10.0])[0] == 7


@pytest.mark.parametrize(
    ("reading", "values"),
    [("scaled-step", [1.75, 1.875, 1.5]), ("scaled-target", [1.25, 1.125, 1.5])],
)
def test_hybrid_readings(reading, values):
    agent = Hybrid(StubEnv(), alpha=0.5, decay=0.5, reading=reading, initial=2)
    # The traces are 0.5 (from state 0's last visit), 0.25 and 1.
    assert force_trajectory(agent, [0, 1, 0, 2, 3], [0.0, 0.0, 0.0, 1.0])[:3] == values


def test_max_trace_keeps_shortest_path():
    agent = MaxTrace(StubEnv(), decay=0.5)
    assert force_trajectory(agent, [0, 1, 3], [0.0, 1.0]) == [0.5, 1, 0, 0]
    assert force_trajectory(agent, [0, 1, 2, 3], [0.0, 0.0, 1.0]) == [0.5, 1, 1, 0]


def test_hysteresis_scales_only_negative_td_errors():
    agent = QLearning(StubEnv(), alpha=0.5, hysteresis=0.25)
    assert force_trajectory(agent, [0, 3], [8.0])[0] == 4
    assert force_trajectory(agent, [0, 3], [-4.0])[0] == 3


def test_gamma_can_differ_by_action():
    agent = QLearning(StubEnv(), alpha=1, gamma=[0.5, 0], initial=8)
    assert force_trajectory(agent, [0, 1], [0.0], "truncated", action=0)[0] == 4
    assert force_trajectory(agent, [0, 1], [0.0], "truncated", action=1)[0] == 0


def test_step_sizes_follow_their_schedules():
    agent = QLearning(StubEnv(), alpha=Linear(1, 0, over=4))
    assert [force_trajectory(agent, [s, 3], [4.0])[s] for s in (0, 1, 2, 3)] == [3, 2, 1, 0]
    rewards = np.random.default_rng(0).normal(size=20_000)  # past the tabulated counts
    agent = QLearning(StubEnv(), alpha=Visits(1), gamma=0)
    assert force_trajectory(agent, [0] * 20_001, rewards.tolist())[0] == pytest.approx(
        rewards.mean()
    )


def test_sparse_traces_match_a_dense_textbook_loop():
    env = gymnasium.make("FrozenLake-v1")
    agent = Sarsa(env, alpha=0.1, gamma=0.9, lam=0.8, epsilon=0.5, initial=1, seed=0)
    q = np.ones((16, 4))
    for episode in range(200):
        traces, (state, _) = np.zeros_like(q), env.reset(seed=episode)
        action = agent.step(state)
        while action is not None:
            next_state, reward, terminated, _, _ = env.step(action)
            next_action = agent.step(next_state, reward, terminated)
            next_value = 0 if terminated else q[next_state, next_action]
            traces[state, action] = 1
            q += 0.1 * (reward + 0.9 * next_value - q[state, action]) * traces
            traces *= 0.9 * 0.8
            state, action = next_state, next_action
    assert np.allclose(agent.q, q, atol=1e-5)


class FourActionEnv(StubEnv):
    action_space = spaces.Discrete(4)


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({"epsilon": 0}, [0, 0, 1, 0]),
        ({"epsilon": 0.3}, [1, 1, 8, 0]),
        ({"epsilon": 1, "exploration": "weighted"}, [1, 3, 0, 0]),
        ({"exploration": "softmax", "temperature": 2}, [*np.exp([0, 1, 1.5]), 0]),
    ],
)
def test_exploration_frequencies_match_probabilities(settings, weights):
    agent = QLearning(FourActionEnv(), seed=0, **settings)
    agent.q[0] = [0, 2, 3, 99]
    masks = np.tile([1, 1, 1, 0], (8000, 1))
    actions, _ = agent.predict(np.zeros(8000, int), action_masks=masks)
    probabilities = agent.action_probabilities([0], deterministic=False, action_masks=masks[:1])
    assert probabilities[0] == pytest.approx(weights / np.sum(weights))
    assert np.bincount(actions, minlength=4) / 8000 == pytest.approx(
        weights / np.sum(weights), abs=0.02
    )


def test_ties_break_at_random():
    actions, _ = QLearning(FourActionEnv(), epsilon=0, seed=0).predict(np.zeros(8000, int))
    assert np.bincount(actions) / 8000 == pytest.approx([0.25] * 4, abs=0.02)


def test_random_initial_values_differ_by_run_and_stay_in_range():
    q = QLearning(FourActionEnv(), initial=1, initial_spread=0.1, runs=2, seed=0).q
    assert len(np.unique(q)) == q.size
    assert 0.9 <= q.min() < 1 < q.max() <= 1.1


class TwoComponentEnv(StubEnv):
    reward_space = spaces.Box(-99, 99, (2,))


def test_components_use_separate_rates_and_same_bootstrap_action():
    agent = RewardVector(TwoComponentEnv(), alpha=[1, 0.5], gamma=[0.5, 1], on_policy=False)
    agent.table("q")[1] = [[8, 0], [2, 10]]  # the second action has the better sum
    agent.step(0, info=FORCE_ACTION_INFOS[0])
    agent.step(1, [1.0, 4.0], False, True)
    assert agent.table("q")[0, 0].tolist() == [1 + 0.5 * 2, 0.5 * (4 + 10)]
    assert agent.q[0, 0] == (2 + 7) / 2


def test_opponent_model_weights_joint_actions_by_frequency():
    agent = OpponentModel(StubEnv(), alpha=1)
    for opponent_action, reward in ((0, 4.0), (1, -8.0), (0, 4.0), (0, 4.0)):
        value = force_trajectory(agent, [0, 3], [reward], other_action=opponent_action)[0]
    assert value == pytest.approx(0.75 * 4 - 0.25 * 8)


@pytest.mark.parametrize(("planning", "values"), [(0, [0, 0, 8]), (50, [2, 4, 8])])
def test_dyna_q_planning_propagates_reward(planning, values):
    agent = DynaQ(StubEnv(), alpha=1, gamma=0.5, planning=planning, seed=0)
    assert force_trajectory(agent, [0, 1, 2, 3], [0.0, 0.0, 8.0])[:3] == values


def test_dyna_q_plans_for_each_component():
    agent = DynaQ(TwoComponentEnv(), alpha=1, gamma=[0.5, 0.25], seed=0)
    force_trajectory(agent, [0, 1, 3], [[0.0, 0.0], [8.0, 16.0]])
    assert agent.table("q")[0, 0].tolist() == [4, 4]


def test_wolf_policy_step_is_larger_when_losing():
    agent = WoLFPHC(StubEnv(), alpha=0, delta=0.1, delta_halves=1, losing=3, initial=[5, 0], seed=0)

    def run_episode():
        agent.step(0)
        agent.step(3, 0.0, True)
        return agent.policy[0, 0]

    first = 0.5 + 3 * 0.1 / 2  # the policy equals its average, so it is not yet winning
    assert [run_episode(), run_episode()] == pytest.approx([first, first + 0.1 / 3])


@pytest.mark.parametrize(("theta", "value"), [(1e7, 6), (1e-9, 1)])
def test_lenient_q_stores_first_target_then_ignores_negative_td_errors(theta, value):
    agent = LenientQ(StubEnv(), alpha=0.5, decay=0.5, theta=theta, seed=0)
    assert [force_trajectory(agent, [0, 3], [reward])[0] for reward in (4.0, 8.0, -4.0)] == [
        4,
        6,
        value,
    ]
    assert agent.table("temperatures")[0].tolist() == [50 / 8, 50]


@pytest.mark.parametrize("agent_class", [QLearning, DynaQ, OpponentModel])
def test_initial_accepts_table(agent_class, tmp_path):
    table = np.arange(8.0).reshape(4, 2)
    agent_class(
        TwoComponentEnv() if agent_class is DynaQ else StubEnv(), initial=table, runs=2
    ).save(tmp_path / "a")
    # The components sum to the table, and q is their mean.
    components = 2 if agent_class is DynaQ else 1
    assert components * agent_class.load(tmp_path / "a").q == pytest.approx(
        np.array([table, table])
    )
    with pytest.raises(ValueError, match=r"initial has shape \(2, 4\)"):
        agent_class(StubEnv(), initial=table.T)
