import gymnasium
import numpy as np
import pettingzoo
import pytest
from scipy import stats

import coopenvs
from coopenvs.rollout import play
from coopenvs.tasks.coin_game import DOWN, LEFT, RIGHT, STAY, UP, CoinGame

ENV_ID = "coopenvs/CoinGame-v0"


def set_positions(env, *cells):
    """Set the positions of the two players, then of their coins."""
    pieces = env.unwrapped.batch.arrays.pieces[0]
    pieces["row"], pieces["col"] = zip(*cells)


def step_from_positions(cells, actions, **options):
    env = pettingzoo.make("parallel", ENV_ID, size=(3, 4), **options)
    env.reset(seed=0)
    set_positions(env, *cells)
    return env, *(
        list(per_agent.values()) for per_agent in env.step(dict(zip(env.agents, actions)))
    )


def decode_positions(grids, cols=4):
    """Decode grid observations to `[..., channel, (row, col)]`."""
    cells = np.reshape(grids, (*np.shape(grids)[:-1], -1, 4))
    assert (cells.sum(axis=-2) == 1).all()
    return np.stack(np.divmod(cells.argmax(axis=-2), cols), axis=-1)


@pytest.mark.parametrize(
    ("action", "expected_first", "expected_last"),
    [
        (RIGHT, [0, 1], [2, 0]),
        (LEFT, [0, 3], [2, 2]),
        (DOWN, [1, 0], [0, 3]),
        (UP, [2, 0], [1, 3]),
        (STAY, [0, 0], [2, 3]),
    ],
)
def test_positions_wrap_and_channels_are_relative_to_seat(action, expected_first, expected_last):
    _, observations, rewards, *_ = step_from_positions(
        [(0, 0), (2, 3), (1, 1), (1, 2)], [action, action]
    )
    assert decode_positions(observations).tolist() == [
        [expected_first, expected_last, [1, 1], [1, 2]],
        [expected_last, expected_first, [1, 2], [1, 1]],
    ]
    assert rewards == [0, 0]


@pytest.mark.parametrize(
    ("cells", "expected_rewards", "expected_counts"),
    [
        ("a.", [1, 0], [1, 0, 0, 0]),
        ("b.", [1, -2], [0, 1, 0, 0]),
        ("ab", [1, 1], [1, 0, 1, 0]),
        ("ba", [-1, -1], [0, 1, 0, 1]),
        ("aa", [-1, 1], [1, 0, 0, 1]),
    ],
)
def test_player_on_coin_cell_collects_coin(cells, expected_rewards, expected_counts):
    positions = {"a": (1, 1), "b": (1, 2), ".": (0, 3)}
    *_, rewards, _, _, infos = step_from_positions(
        [positions[cell] for cell in cells + "ab"], [STAY, STAY]
    )
    assert rewards == expected_rewards
    assert [
        info[name] for info in infos for name in ("own_coins", "other_coins")
    ] == expected_counts


def test_ansi_render_has_column_for_each_piece():
    env, *_ = step_from_positions(
        [(0, 0), (0, 1), (2, 3), (2, 3)], [RIGHT, STAY], render_mode="ansi"
    )
    assert (
        env.render() == ".... AB.. .... ....\n.... .... .... ....\n.... .... .... ..ab\nround 1\n"
    )


def test_start_is_uniform_and_only_collected_coin_respawns():
    env = coopenvs.make_batch(ENV_ID, 40_000, size=(2, 3))
    before = decode_positions(env.reset(seed=0)[0][::2], 3) @ (3, 1)
    after = decode_positions(env.step(np.full(env.num_envs, STAY))[0][::2], 3) @ (3, 1)
    assert stats.chisquare(np.bincount(before @ 6 ** np.arange(4))).pvalue > 0.001
    for coin in (2, 3):
        is_collected = (before[:, :2] == before[:, [coin]]).any(axis=1)
        assert np.array_equal(after[~is_collected, coin], before[~is_collected, coin])
        transitions = 6 * before[is_collected, coin] + after[is_collected, coin]
        assert stats.chisquare(np.bincount(transitions)).pvalue > 0.001


def test_index_observation_encodes_relative_positions():
    grid, index = (
        coopenvs.make_batch(ENV_ID, 500, size=(3, 4), observation=encoding)
        for encoding in ("grid", "index")
    )
    cells = decode_positions(grid.reset(seed=0)[0])
    offsets = (cells[:, 1:] - cells[:, :1]) % (3, 4)
    assert np.array_equal(index.reset(seed=0)[0], offsets @ (4, 1) @ (144, 12, 1))
    assert CoinGame(observation="index").observation_space == gymnasium.spaces.Discrete(729)


def test_retaliator_steals_one_coin_after_theft():
    env = gymnasium.make(ENV_ID, size=(5, 7), others="retaliator")
    env.reset(seed=0)
    coin_adjacent, theft = [(0, 0), (2, 2), (2, 3), (4, 5)], [(4, 5), (2, 2), (0, 3), (4, 5)]
    rewards = []
    for cells in (coin_adjacent, theft, coin_adjacent, coin_adjacent):
        set_positions(env, *cells)
        rewards.append(env.step(STAY)[1])
    assert rewards == [0, 1, -2, 0]


def test_own_coins_script_takes_other_coin_only_from_shared_cell():
    env = gymnasium.make_vec(ENV_ID, 500, others="own-coins")
    env.reset(seed=0)
    pieces = env.unwrapped.batch.arrays.pieces
    shared_cell_count = 0
    for actions in np.random.default_rng(0).integers(5, size=(50, 500)):
        env.step(actions)
        assert not (pieces["took_others"] & ~pieces["took_own"])[:, 1].any()
        shared_cell_count += pieces["took_others"][:, 1].sum()
    assert shared_cell_count


def test_script_returns_form_dilemma_that_retaliation_resolves():
    def play_pair(first, second):
        return play(ENV_ID, {0: first, 1: second}, episodes=300, seed=0)

    fair, greedy = "own-coins", "any-coin"
    pairs = [(greedy, fair), (fair, fair), (greedy, "retaliator"), (greedy, greedy), (fair, greedy)]
    assert (np.diff([play_pair(*pair).returns[:, 0].mean() for pair in pairs]) < -5).all()
    shares = [
        CoinGame().metrics(play_pair(name, name))["own_coin_share"] for name in (greedy, fair)
    ]
    # The coins share a cell with probability 1/9, so 1 in 10 collected coins is the other's.
    assert shares == pytest.approx([0.5, 0.9], abs=0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 1}, "size=1"),
        ({"size": 17, "observation": "index"}, "size=17.* 256 cells"),
        ({"observation": "indx"}, "Did you mean 'index'"),
    ],
)
def test_invalid_option_error_names_option(options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(ENV_ID, **options)
