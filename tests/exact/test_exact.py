import itertools

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces, wrappers

from coopenvs import exact
from coopenvs.exact import markov_chain

END = None


class TableEnv(gymnasium.Env):
    """`rows[state][action]` is (next state or END, reward), or [(probability, next, reward)]."""

    def __init__(self, *rows):
        def list_outcomes(entry):
            branches = entry if isinstance(entry, list) else [(1.0, *entry)]
            return [
                (probability, next_state or 0, reward, next_state is END)
                for probability, next_state, reward in branches
            ]

        self.P = [[list_outcomes(entry) for entry in row] for row in rows]
        self.observation_space = spaces.Discrete(len(rows))
        self.action_space = spaces.Discrete(len(rows[0]))
        self.initial_state_distrib = np.eye(len(rows))[0]


def run_value_iteration(env, gamma, sweep_count):
    table = env.unwrapped.P
    v = [0.0] * env.observation_space.n
    for _ in range(sweep_count):
        q = [
            [
                sum(
                    p * (r + gamma * v[next_state] * (not terminated))
                    for p, next_state, r, terminated in table[state][action]
                )
                for action in range(env.action_space.n)
            ]
            for state in range(len(v))
        ]
        v = [max(row) for row in q]
    return np.array(q)


@pytest.mark.parametrize("env_id", ["FrozenLake-v1", "CliffWalking-v1", "Taxi-v4"])
def test_third_party_solution_matches_value_iteration(env_id):
    env = gymnasium.make(env_id)
    solution, q = exact.solve(env, gamma=0.8), run_value_iteration(env, 0.8, 130)
    np.testing.assert_allclose(solution.q, q, atol=1e-9)
    np.testing.assert_allclose(solution.v, q.max(axis=1), atol=1e-9)
    assert exact.value(env, solution.policy, gamma=0.8) == pytest.approx(solution.value)


def test_third_party_gamma_defaults_to_099():
    expected = -sum(0.99**step for step in range(13))
    assert exact.solve(gymnasium.make("CliffWalking-v1")).value == pytest.approx(expected)


@pytest.mark.parametrize(("slippery", "probability"), [(True, 14 / 17), (False, 1.0)])
def test_undiscounted_ties_prefer_termination(slippery, probability):
    env = gymnasium.make("FrozenLake-v1", is_slippery=slippery)
    solution = exact.solve(env, gamma=1)
    assert solution.value == pytest.approx(probability)
    assert exact.value(env, solution.policy, gamma=1) == pytest.approx(probability)


@pytest.mark.parametrize(("exit_reward", "value", "action"), [(-1, 0, 0), (0, 0, 1), (2, 2, 1)])
def test_zero_reward_cycle_has_zero_value(exit_reward, value, action):
    solution = exact.solve(TableEnv([(0, 0), (END, exit_reward)]), gamma=1)
    assert (solution.value, solution.policy[0]) == (value, action)


def test_avoidable_negative_cycle_does_not_diverge():
    env = TableEnv([(1, 5), (END, 1)], [(1, -1), (1, -1)])
    solution = exact.solve(env, gamma=1)
    assert solution.v.tolist() == [1, -np.inf]
    assert exact.value(env, solution.policy, gamma=1) == 1
    with pytest.raises(ValueError, match="diverges"):
        exact.value(env, [0, 0], gamma=1)


@pytest.mark.parametrize("row", [[(0, 1), (END, 9)], [(0, -1), (0, -2)], [(0, 1), (0, 0)]])
def test_diverging_optimum_raises(row):
    with pytest.raises(ValueError, match="diverges"):
        exact.solve(TableEnv(row), gamma=1)


def test_undiscounted_optimum_matches_exhaustive_policy_search():
    rng = np.random.default_rng(0)

    def sample_outcomes():
        targets = rng.choice([END, 0, 1, 2, 3], rng.integers(1, 3))
        cost = rng.choice([0, 0, -1])
        return [
            (1 / len(targets), next_state, rng.integers(-3, 2) if next_state is END else cost)
            for next_state in targets
        ]

    for _ in range(60):
        env = TableEnv(*[[sample_outcomes(), sample_outcomes()] for _ in range(4)])
        totals = []
        for policy in itertools.product(range(2), repeat=4):
            chain = np.eye(5)  # the fifth column accumulates the reward
            chain[:4] = 0
            for state, action in enumerate(policy):
                for probability, next_state, reward, terminated in env.P[state][action]:
                    chain[state, next_state] += probability * (not terminated)
                    chain[state, 4] += probability * reward
            totals.append(np.linalg.matrix_power(chain, 2**20)[0, 4])
        if max(totals) < -1000:
            with pytest.raises(ValueError, match="diverges"):
                exact.solve(env, gamma=1)
        else:
            solution = exact.solve(env, gamma=1)
            assert solution.value == pytest.approx(max(totals), abs=1e-6)
            assert totals[int("".join(map(str, solution.policy)), 2)] == pytest.approx(max(totals))


def test_horizon_gives_time_varying_policy():
    env = gymnasium.make("FrozenLake-v1")
    solution = exact.solve(env, gamma=1, horizon=30)
    np.testing.assert_allclose(solution.q, run_value_iteration(env, 1, 30))
    assert solution.policy.shape == (30, 16)
    assert exact.value(env, solution.policy, gamma=1, horizon=30) == pytest.approx(solution.value)
    assert exact.value(env, solution.policy[0], gamma=1, horizon=30) < solution.value
    with pytest.raises(ValueError, match="horizon"):
        exact.value(env, solution.policy)


def test_value_accepts_probability_table():
    env = TableEnv([(0, 1), (END, 4)])
    # v = 0.75 * (1 + 0.5 v) + 0.25 * 4
    assert exact.value(env, [[0.75, 0.25]], gamma=0.5) == pytest.approx(1.75 / 0.625)


def test_iterative_and_direct_solvers_agree(monkeypatch):
    env = gymnasium.make("FrozenLake8x8-v1")
    direct_solution = exact.solve(env)
    monkeypatch.setattr(markov_chain, "MAX_DENSE_STATES", 0)
    monkeypatch.setattr(markov_chain, "MAX_DIRECT_STATES", 0)
    np.testing.assert_allclose(exact.solve(env).v, direct_solution.v, atol=1e-9)


def test_start_sets_initial_state_distribution():
    env = TableEnv([(END, 1)], [(END, 3)])
    assert exact.solve(env, start=1).value == 3
    del env.initial_state_distrib
    assert exact.value(env, "random", start=[0.5, 0.5]) == 2
    with pytest.raises(ValueError, match="start="):
        exact.solve(env)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda env: wrappers.TransformReward(env, abs),
        lambda env: wrappers.FlattenObservation(env),
        lambda env: wrappers.TransformAction(env, lambda action: 1 - action, None),
        lambda env: wrappers.TimeLimit(wrappers.StickyAction(env, 0.5), 10),
    ],
)
def test_modifying_wrappers_are_rejected(wrap):
    with pytest.raises(ValueError, match="wrapper"):
        exact.solve(wrap(gymnasium.make("coopenvs/Blackjack-v0")))


def test_passive_wrappers_are_accepted():
    env = gymnasium.make("coopenvs/Blackjack-v0")
    wrapped = wrappers.RecordEpisodeStatistics(gymnasium.Wrapper(env))
    assert exact.solve(wrapped).value == exact.solve(env).value


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": [0] * 22}, r"shape \(22,\)"),
        ({"policy": [2] * 23}, "action=2"),
        ({"policy": [0.5] * 23}, "action=0.5"),
        ({"policy": np.ones((23, 2))}, r"table\[0\]"),
        ({"policy": np.full((23, 2), np.nan)}, r"table\[0\]"),
        ({"policy": object()}, "a table, an agent"),
        ({"policy": "best"}, "Known: random"),
        ({"policy": "random", "gamma": float("nan")}, "gamma=nan"),
        ({"policy": "random", "horizon": 0}, "horizon=0"),
        ({"policy": "random", "start": 23}, "start=23"),
    ],
)
def test_invalid_argument_error_names_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        exact.value(gymnasium.make("coopenvs/Blackjack-v0"), **arguments)


@pytest.mark.parametrize(
    ("make_env", "message"),
    [
        (lambda: gymnasium.make("CartPole-v1"), "no transition table"),
        (lambda: gymnasium.make("coopenvs/Traffic-v0"), "no transition table"),
        (lambda: gymnasium.make("Taxi-v4", fickle_passenger=True), "fickle_passenger"),
        (lambda: pettingzoo.make("aec", "coopenvs/Chicken-v0"), "gymnasium.make"),
        (lambda: TableEnv([[(0.5, END, 1)]]), r"P\[0\]\[0\]"),
        (lambda: TableEnv([(7, 0)]), r"P\[0\]\[0\]"),
    ],
)
def test_unsupported_env_raises_descriptive_error(make_env, message):
    with pytest.raises(ValueError, match=message):
        exact.solve(make_env())
