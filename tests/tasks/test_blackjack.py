from collections import Counter

import gymnasium
import numpy as np
import pytest
from scipy import stats

from coopenvs import exact
from coopenvs.rollout import play
from coopenvs.tasks.blackjack import HIT, STICK

ENV_ID = "coopenvs/Blackjack-v0"


def test_optimal_policy_sticks_from_16():
    env = gymnasium.make(ENV_ID)
    solution = exact.solve(env)
    assert solution.value == pytest.approx(-0.050449, abs=5e-7)
    assert solution.policy[2:22].tolist() == [HIT] * 14 + [STICK] * 6
    assert exact.value(env, "random") == pytest.approx(-0.467162, abs=5e-7)


def test_textbook_optimal_policy_matches_sutton_and_barto():
    policy = exact.solve(gymnasium.make(ENV_ID, rules="textbook")).policy.reshape(32, 11, 2)
    stick_thresholds = 12 + (policy[12:22, 1:] == STICK).argmax(
        axis=0
    )  # [dealer's card, usable ace]
    assert stick_thresholds[:, 0].tolist() == [17, 13, 13, 12, 12, 12, 17, 17, 17, 17]
    assert stick_thresholds[:, 1].tolist() == [19, 18, 18, 18, 18, 18, 18, 18, 19, 19]


@pytest.mark.parametrize(
    "options",
    [{}, {"rules": "textbook"}, {"dealer_stands": 19, "deck": (1, 1, 5, 10), "rules": "textbook"}],
)
def test_sampled_returns_match_exact_values(options):
    env = gymnasium.make(ENV_ID, **options)
    solution = exact.solve(env)
    for players, value in [
        (solution.policy, solution.value),
        ("random", exact.value(env, "random")),
    ]:
        returns = play(ENV_ID, players, episodes=400_000, seed=0, **options).returns
        assert returns.mean() == pytest.approx(value, abs=4 * stats.sem(returns.ravel()))


def test_textbook_outcome_distribution_matches_gymnasium():
    def count_outcomes(env):
        env.reset(seed=0)
        rng = np.random.default_rng(0)
        counts = Counter()
        for _ in range(15_000):
            observation, _ = env.reset()
            terminated = False
            while not terminated:
                observation, reward, terminated, _, _ = env.step(
                    int(rng.random() < 0.6 and observation[0] < 20)
                )
            counts["hand", observation[0], observation[2], reward] += 1
            counts["dealer", observation[1], reward] += 1
        return counts

    actual = count_outcomes(gymnasium.make(ENV_ID, rules="textbook"))
    expected = count_outcomes(gymnasium.make("Blackjack-v1"))
    for category in ("hand", "dealer"):
        table = [(actual[key], expected[key]) for key in actual | expected if key[0] == category]
        assert stats.chi2_contingency(table).pvalue > 0.001


@pytest.mark.parametrize(
    ("natural", "upcard", "deck", "reward"),
    [(True, 1, [10], 0), (True, 7, [7], 1), (False, 1, [10], 0), (False, 7, [7], 0)],
)
def test_reward_for_natural_and_drawn_21(natural, upcard, deck, reward):
    env = gymnasium.make(ENV_ID, rules="textbook", deck=deck)
    env.reset(seed=0)
    world = env.unwrapped.batch.arrays.worlds[0]
    world.points, world.has_ace, world.natural, world.shown = 11, True, natural, upcard
    assert env.step(STICK)[1:3] == (reward, True)
    assert world.dealer == 21


@pytest.mark.parametrize(
    ("options", "actions", "totals", "reward"),
    [
        ({"deck": [10]}, [STICK], [20, 20], 0),
        ({"deck": [10]}, [HIT], [20, 22], -1),
        ({"deck": [6]}, [STICK], [12, 12], -1),
        ({"deck": [4]}, [HIT, HIT, HIT, STICK], [8, 12, 16, 20, 20], 1),
        ({"deck": [8], "dealer_stands": 17}, [STICK], [16, 16], 1),
        ({"deck": [1]}, [HIT, STICK], [2, 3, 3], -1),
    ],
)
def test_action_sequence_gives_expected_totals_and_reward(options, actions, totals, reward):
    env = gymnasium.make(ENV_ID, **options)
    first_observation, _ = env.reset(seed=0)
    steps = [env.step(action) for action in actions]
    assert [first_observation] + [step[0] for step in steps] == totals
    assert [step[1:3] for step in steps] == [(0, False)] * (len(steps) - 1) + [(reward, True)]


@pytest.mark.parametrize(("rules", "state_count"), [("sterne", 23), ("textbook", 704)])
def test_toy_text_transition_probabilities_sum_to_one(rules, state_count):
    table = gymnasium.make(ENV_ID, rules=rules).unwrapped.P
    totals = [
        sum(outcome[0] for outcome in row[action]) for row in table.values() for action in (0, 1)
    ]
    assert totals == pytest.approx([1] * 2 * state_count)


def test_textbook_policy_accepts_multidiscrete_shape():
    env = gymnasium.make(ENV_ID, rules="textbook")
    solution = exact.solve(env)
    policy = solution.policy.reshape(32, 11, 2).copy()
    policy[:4] = HIT  # unobservable totals, whose states the model uses for naturals
    assert exact.value(env, policy) == pytest.approx(solution.value)


@pytest.mark.parametrize(
    "options",
    [{"deck": []}, {"deck": [11]}, {"deck": 5}, {"dealer_stands": 22}, {"rules": "casino"}],
)
def test_invalid_option_error_names_option(options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}="):
        gymnasium.make(ENV_ID, **options)
