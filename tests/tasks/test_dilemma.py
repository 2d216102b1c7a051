from itertools import combinations_with_replacement, product

import gymnasium
import numpy as np
import pettingzoo
import pytest
from scipy import stats

from coopenvs import exact
from coopenvs.rollout import play
from coopenvs.tasks.matrix import PrisonersDilemma, rounds_of

ENV_ID = "coopenvs/PrisonersDilemma-v0"
AXELROD_PAYOFFS = (3, 0, 5, 1)
DETERMINISTIC = {
    "cooperator": "Cooperator",
    "defector": "Defector",
    "alternator": "Alternator",
    "tit-for-tat": "TitForTat",
    "tit-for-two-tats": "TitFor2Tats",
    "suspicious-tit-for-tat": "SuspiciousTitForTat",
    "grudger": "Grudger",
    "win-stay-lose-shift": "WinStayLoseShift",
}
AXELROD_CLASS_NAMES = DETERMINISTIC | {
    "random": "Random",
    "generous-tit-for-tat": "GTFT",
    "joss": "FirstByJoss",
    "extortioner": "ZDExtort2",
}


def compute_scores(pair, match_count, turn_count, noise=0):
    options = {"payoffs": AXELROD_PAYOFFS, "noise": noise, "max_cycles": turn_count}
    return play(ENV_ID, dict(enumerate(pair)), episodes=match_count, seed=0, **options).returns


def compute_axelrod_scores(pair, match_count, turn_count, noise=0):
    import axelrod

    scores = []
    for seed in range(match_count):
        players = [getattr(axelrod, AXELROD_CLASS_NAMES[name])() for name in pair]
        match = axelrod.Match(players, turns=turn_count, noise=noise, seed=seed)
        match.play()
        scores.append(match.final_score())
    return np.array(scores)


def test_every_strategy_has_axelrod_counterpart():
    assert set(AXELROD_CLASS_NAMES) == set(PrisonersDilemma().scripts)


def test_deterministic_pair_scores_equal_axelrod():
    for pair in product(DETERMINISTIC, repeat=2):
        assert (
            compute_scores(pair, 1, 200).tolist() == compute_axelrod_scores(pair, 1, 200).tolist()
        ), pair


@pytest.mark.parametrize("noise", [0, 0.1])
def test_stochastic_pair_scores_match_axelrod(noise):
    match_count = 40
    z_scores = []
    for pair in combinations_with_replacement(AXELROD_CLASS_NAMES, 2):
        if noise or not DETERMINISTIC.keys() >= set(pair):
            actual = compute_scores(pair, 4000, 25, noise)
            expected = compute_axelrod_scores(pair, match_count, 25, noise)
            standard_error = np.maximum(actual.std(axis=0) / match_count**0.5, 1e-9)
            z_scores += ((expected.mean(axis=0) - actual.mean(axis=0)) / standard_error).tolist()
            assert np.abs(z_scores[-2:]).max() < 4.5, pair
    assert np.mean(np.square(z_scores)) < 1.5


@pytest.mark.parametrize(
    ("env_id", "payoffs"),
    [
        (ENV_ID, [[-1, -1], [-3, 0], [0, -3], [-2, -2]]),
        ("coopenvs/Chicken-v0", [[0, 0], [-10, 10], [10, -10], [-100, -100]]),
    ],
)
def test_rewards_and_observations_are_relative_to_seat(env_id, payoffs):
    env = pettingzoo.make("parallel", env_id)
    assert env.reset(seed=0)[0] == {"player_0": 0, "player_1": 0}
    for (first, second), expected_rewards in zip(product(range(2), repeat=2), payoffs):
        observations, rewards, _, _, infos = env.step({"player_0": first, "player_1": second})
        assert list(rewards.values()) == expected_rewards
        assert list(observations.values()) == [1 + 2 * first + second, 1 + 2 * second + first]
        assert infos["player_1"] == {"action": second, "other_action": first}


@pytest.mark.parametrize("memory", [0, 1, 3, 8])
def test_observation_encodes_last_rounds(memory):
    env = gymnasium.make(ENV_ID, memory=memory, others="random")
    env.reset(seed=0)
    rounds = []
    for action in np.random.default_rng(0).integers(2, size=50):
        observation, *_, info = env.step(action)
        rounds.insert(0, (action, info["other_action"]))
        assert observation in env.observation_space
        assert rounds_of(observation) == rounds[:memory]


@pytest.mark.parametrize(
    ("strategy", "actions", "expected_actions"),
    [("grudger", "CDCCC", "CCDDD"), ("tit-for-two-tats", "DCDDDCC", "CCCCDDC")],
)
def test_strategy_memory_ignores_memory_option_and_clears_on_reset(
    strategy, actions, expected_actions
):
    env = gymnasium.make(ENV_ID, memory=0, others=strategy)
    for _ in range(2):
        env.reset()
        other_actions = [
            env.step("CD".index(action))[4]["other_action"] for action in actions + "DD"
        ]
        assert "".join("CD"[action] for action in other_actions[:-2]) == expected_actions


def test_noise_and_termination_rates_match_options():
    outcome = play(ENV_ID, "cooperator", episodes=20_000, seed=0, noise=0.2, continue_prob=0.9)
    assert outcome.per_step("action") == pytest.approx(0.2, abs=0.003)
    assert outcome.lengths.mean() == pytest.approx(10, abs=0.3)
    assert outcome.terminated.all()


@pytest.mark.parametrize(
    ("others", "gamma", "value"),
    [
        ("tit-for-tat", 0.9, 3 / 0.1),  # always cooperate
        ("tit-for-tat", 0.1, 5 + 0.1 / 0.9),  # always defect
        ("grudger", 0.9, 3 / 0.1),
        ("cooperator", 0.9, 5 / 0.1),
        ("random", 0.9, 3 / 0.1),
        ("tit-for-two-tats", 0.9, (5 + 0.9 * 3) / (1 - 0.81)),  # defect every other round
    ],
)
def test_best_response_value_matches_closed_form(others, gamma, value):
    env = gymnasium.make(ENV_ID, others=others, payoffs=AXELROD_PAYOFFS)
    assert exact.solve(env, gamma=gamma).value == pytest.approx(value)


def test_finite_horizon_best_response_defects_only_in_last_round():
    env = gymnasium.make(ENV_ID, others="grudger", payoffs=AXELROD_PAYOFFS)
    assert exact.solve(env, gamma=1, horizon=200).value == 199 * 3 + 5


@pytest.mark.parametrize("others", AXELROD_CLASS_NAMES)
def test_exact_values_match_noisy_rollouts(others):
    options = {"noise": 0.1, "continue_prob": 0.9}
    env = gymnasium.make(ENV_ID, others=others, seat=1, **options)
    players = {0: others, 1: "win-stay-lose-shift"}
    returns = play(ENV_ID, players, episodes=20_000, seed=0, **options).returns[:, 1]
    value = exact.value(env, [0, 0, 1, 1, 0], gamma=1)
    assert returns.mean() == pytest.approx(value, abs=4 * stats.sem(returns))
    solution = exact.solve(env, gamma=1)
    assert exact.value(env, solution.policy, gamma=1) == pytest.approx(solution.value)
    assert solution.value >= value - 1e-9


def test_transition_table_requires_markov_observations():
    assert gymnasium.make(ENV_ID).unwrapped.P[0][1] == [(1, 3, 0, False)]
    assert not hasattr(gymnasium.make(ENV_ID, others="tit-for-two-tats").unwrapped, "P")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"payoffs": (1, 2, 3)}, "payoffs="),
        ({"payoffs": (1, 2, 3, float("inf"))}, "payoffs=inf"),
        ({"memory": 9}, "memory=9"),
        ({"noise": 1.5}, "noise=1.5"),
        ({"continue_prob": -1}, "continue_prob=-1"),
        ({"others": "tit-for-tot"}, "Did you mean 'tit-for-tat'.*grudger"),
    ],
)
def test_invalid_option_error_names_option(options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(ENV_ID, **options)
