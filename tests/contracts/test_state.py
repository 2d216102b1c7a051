"""`state()` is the same in every view, matches `state_names` and lies in `state_space`."""

import copy
import re
from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.error import ResetNeeded
from registry_cases import TIME_LIMIT, assert_nested_equal, parametrize_all_cases, sample_actions

import coopenvs

MANUAL = (Path(__file__).parents[2] / "docs/interfaces.md").read_text("utf-8")


@parametrize_all_cases
def test_state_entries_match_named_fields(env_id, options):
    env = coopenvs.make_batch(env_id, 3, **options)
    env.reset(seed=0)
    for actions in sample_actions(env.single_action_space, 4, env.num_envs):
        env.step(actions)
    states, arrays = env.state(), env.batch.arrays
    assert states in env.state_space
    assert states.shape == (3, len(set(env.state_names)))
    for name, column in zip(env.state_names, states.T):
        piece_name, _, field = name.rpartition(".")
        records = arrays.worlds
        if piece_name:
            piece_index = (
                env.seats.index(piece_name)
                if piece_name in env.seats
                else int(piece_name.split("_")[-1])
            )
            records = arrays.pieces[:, piece_index]
        field, *subscripts = re.findall(r"\w+", field)
        assert_nested_equal(column, records[field][:, *map(int, subscripts)].astype(np.float32))


@parametrize_all_cases
def test_every_view_returns_same_state(env_id, options):
    batch = coopenvs.make_batch(env_id, 2, max_cycles=TIME_LIMIT, **options)
    with pytest.raises(ResetNeeded):
        batch.state()
    batch.reset(seed=4)
    single_world_envs = [
        gymnasium.make(env_id, seat=seat, **options).unwrapped for seat in (0, "all")
    ]
    if coopenvs.REGISTRY[env_id].several_seats:
        single_world_envs += [
            pettingzoo.make(api, env_id, **options) for api in ("aec", "parallel")
        ]
    for env in single_world_envs:
        env.reset(seed=5)
        assert_nested_equal(env.state(), batch.state()[1])
        assert_nested_equal(copy.deepcopy(env).state(), batch.state()[1])
        assert env.state_names == batch.state_names
        assert env.state() in env.state_space
    vec_env = coopenvs.sb3.make_vec_env(
        env_id, 2, 4, all_seats=True, max_cycles=TIME_LIMIT, **options
    )
    vec_env.reset()
    assert_nested_equal(vec_env.state(), batch.state())
    assert_nested_equal(
        vec_env.env_method("state"), list(batch.state().repeat(len(batch.seats), axis=0))
    )
    assert (vec_env.state_space, vec_env.state_names) == (
        batch.single_state_space,
        batch.state_names,
    )


@parametrize_all_cases
def test_state_stays_within_bounds_and_is_restored_by_reset(env_id, options):
    env = gymnasium.make_vec(env_id, 8, max_episode_steps=60, **options)
    env.reset(seed=0)
    initial_state = env.state()
    for script in env.task.scripts[:3]:
        env.others = script
        for actions in sample_actions(env.single_action_space, 70, 8):
            env.step(actions)
            assert env.state() in env.state_space
    env.reset(seed=0)
    assert_nested_equal(env.state(), initial_state)


@parametrize_all_cases
def test_builtin_tasks_bound_and_document_every_field(env_id, options):
    env = coopenvs.make_batch(env_id, max_cycles=TIME_LIMIT, **options)
    if type(env.task).__module__.startswith("coopenvs."):
        rules = env.task.rules
        required_fields = {
            name for name, dtype in (*rules.world, *rules.piece) if dtype is not np.bool_
        }
        assert required_fields <= env.task.field_bounds(TIME_LIMIT).keys()
        row = re.search(rf"^\| [\w, ]*\b{type(env.task).__name__}\b.*", MANUAL, re.M)[0]
        assert re.findall(r"`(\w+)`", row) == [name for name, _ in (*rules.world, *rules.piece)]
    assert env.single_state_space.high[0] == TIME_LIMIT


def test_satyr_state_matches_expected_values():
    env = pettingzoo.make("parallel", "coopenvs/Satyr-v0", max_cycles=9)
    env.reset(seed=0)
    env.step({"satyr_0": 2, "satyr_1": 1})  # south from (0, 2), and east from (0, 6)
    space = env.state_space
    entries = dict(zip(env.state_names, zip(space.low, env.state(), space.high)))
    assert entries["steps"] == (0, 1, 9)
    assert entries["cheese_left"] == (0, 21, 21)
    assert (entries["satyr_0.cell"], entries["satyr_1.cell"]) == ((0, 12, 99), (0, 7, 99))
    env.max_cycles = 30
    assert env.state_space.high[0] == 30
