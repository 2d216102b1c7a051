import tracemalloc

import gymnasium
import nashpy
import numpy as np
import pettingzoo
import pytest
from scipy import stats

import coopenvs
from coopenvs.core.task import OPTIMUM
from coopenvs.rollout import play
from coopenvs.tasks.matrix import MatrixGame, PrisonersDilemma, presets, rounds_of

ENV_ID = "coopenvs/MatrixGame-v0"


@pytest.mark.parametrize(
    ("options", "actions", "expected_rewards"),
    [
        ({}, (0, 1), [0, 3]),
        ({"game": "stag-hunt"}, (0, 0), [4, 4]),
        ({"game": "matching-pennies"}, (1, 1), [1, -1]),
        ({"game": "rock-paper-scissors"}, (0, 1), [-1, 1]),
        ({"game": "rock-paper-scissors"}, (0, 2), [1, -1]),
        ({"game": "battle-of-the-sexes"}, (1, 1), [2, 3]),
        ({"game": "climbing"}, (1, 2), [6, 6]),
        ({"game": "climbing"}, (2, 1), [0, 0]),
        ({"game": "penalty"}, (0, 2), [-100, -100]),
        ({"game": "penalty", "k": 0}, (2, 0), [0, 0]),
        ({"game": "public-goods"}, (0, 0, 1, 0), [1.5, 1.5, 2.5, 1.5]),
        ({"game": "public-goods", "seats": 2, "multiplier": 1.5}, (1, 0), [1.75, 0.75]),
    ],
)
def test_preset_game_rewards_match_published_payoffs(options, actions, expected_rewards):
    env = pettingzoo.make("parallel", ENV_ID, **options)
    env.reset(seed=0)
    _, rewards, *_, infos = env.step(dict(zip(env.agents, actions)))
    assert list(rewards.values()) == expected_rewards
    assert infos["player_0"].get("other_action") == (actions[1] if len(actions) == 2 else None)


def test_pricing_matches_published_benchmarks():
    prices = presets.compute_nash_and_monopoly_prices()
    assert prices == pytest.approx((1.47293, 1.92498), abs=1e-5)
    profits = np.array([presets.compute_profit(price, price) for price in prices])
    assert profits == pytest.approx((0.22293, 0.33749), abs=1e-5)
    assert presets.compute_profit_gain(profits) == pytest.approx((0, 1))
    task = MatrixGame(game="pricing")
    assert (task.action_count, task.move_names[0], task.move_names[-1]) == (15, "1.428", "1.970")
    assert task.payoffs[3, 9, 0] == task.payoffs[9, 3, 1] > task.payoffs[9, 3, 0]
    gains = [
        task.metrics(play(ENV_ID, script, seed=0, game="pricing"))["profit_gain"]
        for script in ("best-reply", "cooperator")
    ]
    assert gains == pytest.approx((0.1, 1), abs=0.04)  # neither price is on the grid


@pytest.mark.parametrize(
    ("action_count", "seat_count", "memory"),
    [(3, 2, 0), (5, 2, 3), (3, 3, 2), (2, 5, 1), (4, 2, 5)],
)
def test_custom_payoffs_give_rewards_and_seat_relative_observations(
    action_count, seat_count, memory
):
    rng = np.random.default_rng(0)
    payoffs = rng.normal(size=(*[action_count] * seat_count, seat_count))
    env = coopenvs.make_batch(ENV_ID, payoffs=payoffs.tolist(), memory=memory)
    assert not env.reset(seed=0)[0].any()
    rounds = []
    for actions in rng.integers(action_count, size=(60, seat_count)):
        observations, rewards, *_ = env.step(actions)
        rounds.insert(0, actions)
        assert observations in env.observation_space
        assert np.array_equal(rewards, payoffs[*actions])
        for seat in range(seat_count):
            expected_rounds = [
                tuple(np.roll(joint_action, -seat)) for joint_action in rounds[:memory]
            ]
            assert rounds_of(observations[seat], action_count, seat_count) == expected_rounds


def test_prisoners_dilemma_matches_equivalent_matrix_game():
    options = {"noise": 0.2, "continue_prob": 0.9, "memory": 3}
    dilemma = coopenvs.make_batch("coopenvs/PrisonersDilemma-v0", 8, **options)
    general = coopenvs.make_batch(ENV_ID, 8, payoffs=PrisonersDilemma().payoffs, **options)
    dilemma.reset(seed=0)
    general.reset(seed=0)
    for actions in np.random.default_rng(0).integers(2, size=(50, 16)):
        assert np.array_equal(dilemma.step(actions)[:4], general.step(actions)[:4])


def test_noise_replaces_action_uniformly():
    env = coopenvs.make_batch(ENV_ID, 10_000, game="climbing", noise=0.3)
    env.reset(seed=0)
    counts = np.bincount(env.step(np.full(20_000, 1))[4]["action"])
    assert stats.chisquare(counts, [3000, 14_000, 3000]).pvalue > 0.001


@pytest.mark.parametrize("memory", [0, 2])
@pytest.mark.parametrize(
    ("script", "seat", "expected_actions"),
    [
        ("best-reply", 0, "CABCB"),  # round 1: the best reply to a uniform policy
        ("best-reply", 1, "CABBB"),
        ("tit-for-tat", 0, "AABCB"),
        ("cooperator", 1, "AAAAA"),
        ("always-2", 0, "CCCCC"),
    ],
)
def test_script_actions_in_climbing_game(script, seat, expected_actions, memory):
    env = gymnasium.make(ENV_ID, game="climbing", memory=memory, others=script, seat=seat)
    env.reset(seed=0)
    actions = [env.step("ABC".index(action))[4]["other_action"] for action in "ABCBA"]
    assert "".join("ABC"[action] for action in actions) == expected_actions


def test_three_seat_scripts_use_seat_relative_payoffs():
    payoffs = np.random.default_rng(0).normal(size=(3, 3, 3, 3))
    env = gymnasium.make(ENV_ID, payoffs=payoffs, seat=1, others="best-reply")
    env.reset(seed=0)
    task = env.unwrapped.task
    last_actions = None
    for action in np.random.default_rng(1).integers(3, size=30):
        observation = env.step(action)[0]
        second, third, first = rounds_of(observation, 3, 3)[0]
        if last_actions:
            assert first == payoffs[:, last_actions[1], last_actions[2], 0].argmax()
            assert third == payoffs[last_actions[0], last_actions[1], :, 2].argmax()
        last_actions = first, second, third
        row = task.recall(np.zeros(1, int), np.array([observation]))[0]
        assert task.script("best-reply", 1)[row].argmax() == payoffs[first, :, third, 1].argmax()
        assert 2 * task.script("tit-for-tat", 1)[row] == pytest.approx(
            np.bincount([first, third], minlength=3)
        )


def test_payoffs_are_copied_and_read_only():
    payoffs = np.ones((2, 2, 2))
    task = MatrixGame(payoffs=payoffs)
    payoffs[:] = 7
    assert (task.payoffs == 1).all()
    with pytest.raises(ValueError, match="read-only"):
        task.payoffs[0, 0, 0] = 7


def test_constant_sum_game_has_no_all_seats_reference():
    games = "matching-pennies", "rock-paper-scissors", "climbing"
    assert [MatrixGame(game=game).reference(True) for game in games] == [None, None, OPTIMUM]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"payoffs": (3, 0, 5, 1)}, r"payoffs has shape \(4,\)"),
        ({"payoffs": np.zeros((3, 3))}, r"payoffs has shape \(3, 3\)"),
        ({"payoffs": np.zeros((2, 3, 2))}, "the same two or more actions"),
        ({"payoffs": np.zeros((2, 2, 3))}, r"payoffs has shape \(2, 2, 3\)"),
        ({"payoffs": [[(1, 1), (0, 0)], [(0, 0)]]}, r"payoffs\[1\]=.* sequence of 2"),
        ({"payoffs": [[(1, 1), (0, 0)], [(0, 0), range(10**9)]]}, r"payoffs\[1, 1\]=range"),
        ({"payoffs": [[(1, 1), (0, np.nan)], [(0, 0), (1, 1)]]}, r"payoffs\[0, 1, 1\]=nan"),
        ({"payoffs": np.full((2, 2, 2), np.inf)}, "=inf"),
        ({"payoffs": np.full((2, 2, 2), "1")}, "payoffs.* number"),
        ({"payoffs": np.broadcast_to(0.0, (10**5, 10**5, 2))}, "at most 100 actions"),
        ({"payoffs": np.broadcast_to(0.0, (*[2] * 30, 30))}, "65,536 joint actions"),
        ({"game": "pricing", "memory": 4}, "memory=4 gives 2,574,332,101 observations"),
        ({"game": "climbing", "payoffs": np.zeros((2, 2, 2))}, "only one of"),
        ({"game": "climing"}, "Did you mean 'climbing'"),
        ({"game": "climbing", "k": -5}, "k is an option of game='penalty'"),
        ({"game": "public-goods", "seats": 40}, "seats=40"),
    ],
)
def test_invalid_option_raises_before_allocation(options, message):
    tracemalloc.start()
    with pytest.raises(ValueError, match=message):
        MatrixGame(**options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**6


ROW_PAYOFFS, COLUMN_PAYOFFS = np.array([[1, 2], [3, 4]]), np.array([[5, 6], [7, 8]])


@pytest.mark.parametrize("container", [tuple, list])
def test_sequence_of_matrices_is_rejected_as_payoffs(container):
    with pytest.raises(ValueError, match=r"ambiguous.*payoff_matrices=\(A, B\)"):
        MatrixGame(payoffs=container([ROW_PAYOFFS, COLUMN_PAYOFFS]))


@pytest.mark.parametrize("convert", [np.array, np.ndarray.tolist])
def test_payoff_matrices_follow_nashpys_convention(convert):
    task = MatrixGame(payoff_matrices=(convert(ROW_PAYOFFS), convert(COLUMN_PAYOFFS)))
    game = nashpy.Game(ROW_PAYOFFS, COLUMN_PAYOFFS)
    for row, column in np.ndindex(2, 2):
        expected = game[np.eye(2)[row], np.eye(2)[column]]
        assert task.payoffs[row, column].tolist() == expected.tolist()


def test_payoff_matrices_take_an_array_for_each_of_three_seats():
    arrays = np.arange(24).reshape(3, 2, 2, 2)
    assert MatrixGame(payoff_matrices=list(arrays)).payoffs[0, 1, 1].tolist() == [3, 11, 19]


@pytest.mark.parametrize("matrices", [[ROW_PAYOFFS], [ROW_PAYOFFS, np.ones((3, 3))], ROW_PAYOFFS])
def test_payoff_matrices_of_other_shapes_are_rejected(matrices):
    with pytest.raises(ValueError, match="payoff_matrices"):
        MatrixGame(payoff_matrices=matrices)
