import gymnasium
import numpy as np
import pettingzoo
import pytest
from lbforaging.foraging import ForagingEnv
from scipy import stats

import coopenvs
from coopenvs.rollout import play
from coopenvs.tasks.foraging import EAST, LOAD, NORTH, WAIT, WEST

ENV_ID = "coopenvs/LevelBasedForaging-v0"


def create_reference_env(size=8, foragers=2, food=3, sight=None, cooperative=False):
    shape = np.broadcast_to(size, 2).tolist()
    env = ForagingEnv(foragers, 1, 2, 1, None, shape, food, sight or max(shape), 50, cooperative)
    # lbforaging's bounds swap rows and columns, and checking them dominates its run time.
    env.observation_space[0].contains = lambda _: True
    env.seed(0)
    return env


def create_env_with_pieces(foragers, food, **options):
    """Return a reset environment whose pieces have the given (row, col, level)."""
    counts = {"foragers": len(foragers), "food": len(food)}
    env = pettingzoo.make("parallel", ENV_ID, size=(5, 7), **counts, **options)
    env.reset(seed=0)
    arrays = env.unwrapped.batch.arrays
    for name, values in zip(("row", "col", "level"), zip(*foragers, *food)):
        arrays.pieces[name][0] = values
    arrays.worlds["total_food"] = sum(level for *_, level in food)
    return env


def step_env(env, *actions):
    return [list(per_agent.values()) for per_agent in env.step(dict(zip(env.agents, actions)))]


def test_defaults_match_lbforaging_8x8_2p_3f():
    env, reference = gymnasium.make(ENV_ID), gymnasium.make("Foraging-8x8-2p-3f-v3").unwrapped
    assert env.observation_space == reference.observation_space[0]
    assert env.action_space == reference.action_space[0]
    assert env.spec.max_episode_steps == reference._max_episode_steps
    assert env.unwrapped.task.config == (
        *reference.field_size,
        2,
        reference.sight,
        reference.force_coop,
    )


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"sight": 2},
        {"size": (5, 9), "foragers": 5, "food": 4, "sight": 1},
        {"size": (7, 5), "foragers": 7, "food": 2, "cooperative": True},
        {"size": 5, "foragers": 1, "food": 2},
    ],
    ids=str,
)
def test_transitions_match_lbforaging(options):
    env, reference = pettingzoo.make("parallel", ENV_ID, **options), create_reference_env(**options)
    rng = np.random.default_rng(0)
    load_count = cleared_count = 0
    for seed in range(40):
        env.reset(seed=seed)
        reference.reset()
        foragers, food = np.split(env.unwrapped.batch.arrays.pieces[0], [env.num_agents])
        food = food[food["level"] > 0]
        reference.field[:] = 0
        reference.field[food["row"], food["col"]] = food["level"]
        reference._food_spawned = reference.field.sum()
        for player, forager in zip(reference.players, foragers):
            player.setup((int(forager.row), int(forager.col)), int(forager.level), None)
        reference._gen_valid_moves()
        masks = list(env.unwrapped.action_masks().values())
        while env.agents:
            # Include invalid actions, but favour LOAD where it is valid, so that food is collected.
            forces_load = np.array(masks)[:, LOAD] * rng.random(len(masks)) > 0.15
            actions = np.where(forces_load, LOAD, rng.integers(6, size=len(masks))).tolist()
            observations, rewards, terminated, truncated, infos = step_env(env, *actions)
            expected_observations, expected_rewards, done, *_ = reference.step(actions)
            masks = [info["action_mask"] for info in infos]
            assert np.array_equal(observations, expected_observations)
            assert rewards == expected_rewards
            assert (terminated[0], terminated[0] or truncated[0]) == (
                not reference.field.any(),
                done,
            )
            expected_actions = [
                [action.value for action in valid_actions]
                for valid_actions in reference._valid_actions.values()
            ]
            assert [np.flatnonzero(mask).tolist() for mask in masks] == expected_actions
            load_count += any(rewards)
            cleared_count += terminated[0]
    assert load_count >= 20
    assert cleared_count or "food" not in options


@pytest.mark.parametrize(
    ("options", "start_count"),
    [
        ({}, 4000),
        ({"size": (5, 7), "foragers": 4, "food": 2, "cooperative": True}, 2000),
        ({"size": 5, "food": 2}, 400),  # a first item in the centre excludes a second
    ],
    ids=str,
)
def test_start_distribution_matches_lbforaging(options, start_count):
    reference = create_reference_env(**options)
    reference_observations = []
    for _ in range(start_count):
        for player in reference.players:
            player.position = None  # otherwise reset avoids the previous positions
        reference_observations.append(reference.reset()[0][0])
    env = coopenvs.make_batch(ENV_ID, 50_000, **options)
    samples = env.reset(seed=0)[0][:: len(reference.players)], np.array(reference_observations)

    def compute_features(observations):
        pieces = observations.reshape(len(observations), -1, 3)
        distances = np.abs(pieces[:, :, None, :2] - pieces[:, None, :, :2]).sum(axis=-1)
        pairs = distances[:, *np.triu_indices(pieces.shape[1], 1)]
        return np.column_stack([observations, pairs, pieces[..., 2].sum(axis=1)]).T

    for actual, expected in zip(*map(compute_features, samples)):
        assert set(expected) <= set(actual)
        table = [
            [np.sum(sample == value) for value in np.unique(actual)]
            for sample in (actual, expected)
        ]
        assert stats.chi2_contingency(table).pvalue > 1e-4


def test_reward_is_split_by_loader_level():
    env = create_env_with_pieces([(1, 1, 1), (2, 2, 2)], [(1, 2, 3), (3, 5, 1)], render_mode="ansi")
    assert step_env(env, WAIT, LOAD)[1] == [0, 0]
    assert env.render().splitlines()[1:3] == [".. A1 *3 .. .. .. ..", ".. .. B2 .. .. .. .."]
    observations, rewards, terminated, *_ = step_env(env, LOAD, LOAD)
    assert rewards == [1 / 4, 2 / 4]
    assert observations[1].tolist() == [3, 5, 1, -1, -1, 0, 2, 2, 2, 1, 1, 1]
    assert not any(terminated)
    assert env.render().endswith("round 2    collected 75%\n")


def test_conflicting_moves_are_cancelled_and_swaps_are_allowed():
    env = create_env_with_pieces([(0, 0, 1), (0, 2, 1)], [(3, 5, 1)])
    action_pairs = [(EAST, WEST), (NORTH, WEST), (EAST, WAIT), (EAST, WEST)]
    assert [step_env(env, *pair)[0][0][[4, 7]].tolist() for pair in action_pairs] == [
        [0, 2],
        [0, 1],
        [0, 1],
        [1, 0],
    ]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"foragers": 3, "food": 6, "cooperative": True},
        {"size": (6, 11), "foragers": 6, "food": 6, "cooperative": True},
    ],
    ids=str,
)
def test_team_script_never_deadlocks(options):
    outcome = play(ENV_ID, "team", episodes=2000, seed=0, max_cycles=300, **options)
    metrics = gymnasium.make(ENV_ID, **options).unwrapped.task.metrics(outcome)
    assert metrics == {"collected": pytest.approx(1), "cleared": 1}


def test_loner_script_earns_more_than_team_partner():
    loner, member = play(ENV_ID, {0: "loner", 1: "team"}, episodes=2000, seed=0).returns.mean(
        axis=0
    )
    assert loner > 0.53 > 0.47 > member


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 5}, "size=5 is too small for food=3.* at most 2"),
        ({"size": (3, 4), "food": 1}, "too small for foragers=2"),
        ({"size": 2}, "size=2"),
        ({"sight": 0}, "sight=0"),
        ({"cooperative": 1}, "cooperative=1"),
    ],
)
def test_invalid_option_error_names_option(options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(ENV_ID, **options)
