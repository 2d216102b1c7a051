"""Invalid input raises a clear error in every view, and leaves the worlds unchanged."""

import copy
from functools import partial

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium.error import ResetNeeded
from registry_cases import (
    TIME_LIMIT,
    assert_nested_equal,
    create_task_from_id,
    parametrize_all_cases,
    parametrize_env_ids,
    parametrize_pettingzoo_cases,
    run_aec_steps,
    run_parallel_steps,
    sample_actions,
)

import coopenvs

pytestmark = pytest.mark.filterwarnings("error", "ignore:overflow encountered in cast")


def list_invalid_actions(space):
    always_invalid = [None, "1", {}, [[0], [0, 1]]]
    if isinstance(space, gymnasium.spaces.Discrete):
        return [
            *always_invalid,
            -1,
            int(space.n),
            np.int64(2**40),
            2**70,
            1.0,
            np.nan,
            [0],
            np.ones(1),
        ]
    invalid_actions = [np.full(space.shape, value) for value in (np.nan, np.inf, 1e300, 1j)]
    return [
        *always_invalid,
        *invalid_actions,
        0,
        0.5,
        np.zeros(space.shape[0] + 1),
        np.zeros((1, *space.shape)),
    ]


def list_factories(env_id):
    """Return each factory of `env_id`, with the name of its time limit keyword."""
    factories = [(gymnasium.make, "max_episode_steps"), (gymnasium.make_vec, "max_episode_steps")]
    factories += [(coopenvs.make_batch, "max_cycles"), (coopenvs.rollout.play, "max_cycles")]
    if coopenvs.REGISTRY[env_id].several_seats:
        factories += [(partial(pettingzoo.make, api), "max_cycles") for api in ("aec", "parallel")]
    return [(partial(make, env_id), limit_keyword) for make, limit_keyword in factories]


@parametrize_env_ids
def test_unknown_option_error_names_option(env_id):
    for make, _ in list_factories(env_id):
        with pytest.raises(TypeError, match=r"no option 'colour'.*Known: "):
            make(colour=1)
    with pytest.raises(TypeError, match="Did you mean 'others'"):
        gymnasium.make(env_id, other="random")


@parametrize_env_ids
def test_wrong_time_limit_keyword_error_names_valid_keyword(env_id):
    for make, valid_keyword in list_factories(env_id):
        (invalid_keyword,) = {"max_cycles", "max_episode_steps"} - {valid_keyword}
        with pytest.raises(TypeError, match=f"the time limit is {valid_keyword}"):
            make(**{invalid_keyword: 5})


@parametrize_env_ids
@pytest.mark.parametrize(
    ("option", "value"),
    [
        *(("num_envs", count) for count in (0, 1.5, 2**40)),
        *(("max_episode_steps", limit) for limit in (0, -2, 2.5)),
        ("autoreset_mode", "sometimes"),
        ("copy", "no"),
        ("render_mode", "png"),
        ("seat", "nobody"),
        ("seat", -1),
        ("vector_reward", 1),
    ],
)
def test_invalid_view_option_error_names_option(env_id, option, value):
    with pytest.raises((ValueError, TypeError), match=option):
        gymnasium.make_vec(env_id, **{option: value})


@parametrize_all_cases
def test_single_env_rejects_invalid_actions(env_id, options):
    env = gymnasium.make(env_id, **options)
    env.reset(seed=0)
    env_copy = copy.deepcopy(env)
    for action in list_invalid_actions(env.action_space):
        with pytest.raises(ValueError, match=r"The action .* is outside .*: it must be"):
            env.step(action)
    action = sample_actions(env.action_space, 1)[0]
    assert_nested_equal(env.step(action), env_copy.step(action))


@parametrize_all_cases
@pytest.mark.parametrize("make", [gymnasium.make_vec, coopenvs.make_batch])
def test_vector_envs_reject_invalid_actions(env_id, options, make):
    env = make(env_id, 2, **options)
    env.reset(seed=0)
    env_copy = copy.deepcopy(env)
    valid_actions = sample_actions(env.single_action_space, env.num_envs)
    invalid_actions = [
        [*valid_actions[:-1], action] for action in list_invalid_actions(env.single_action_space)
    ]
    for actions in (*invalid_actions, valid_actions[0], valid_actions[:-1], valid_actions[None]):
        with pytest.raises(ValueError, match=r"The actions? .*must be"):
            env.step(actions)
    assert_nested_equal(env.step(valid_actions), env_copy.step(valid_actions))


@parametrize_pettingzoo_cases
def test_parallel_invalid_action_error_names_seat(env_id, options):
    env = pettingzoo.make("parallel", env_id, **options)
    env.reset(seed=0)
    env_copy, last_seat = copy.deepcopy(env), env.agents[-1]
    valid_actions = dict(
        zip(env.agents, sample_actions(env.action_space(last_seat), env.num_agents))
    )
    for action in list_invalid_actions(env.action_space(last_seat)):
        with pytest.raises(ValueError, match=f"of {last_seat} is outside"):
            env.step(valid_actions | {last_seat: action})
    with pytest.raises(ValueError, match=f"missing the seat '{last_seat}'"):
        env.step({name: valid_actions[name] for name in env.agents[:-1]})
    with pytest.raises(ValueError, match=r"Unknown seat='nobody'.*Known: "):
        env.step(valid_actions | {"nobody": valid_actions[last_seat]})
    with pytest.raises(ValueError, match="a dict from seat names"):
        env.step(list(valid_actions.values()))
    assert_nested_equal(env.step(valid_actions), env_copy.step(valid_actions))


@parametrize_pettingzoo_cases
def test_aec_invalid_action_error_names_seat(env_id, options):
    env = pettingzoo.make("aec", env_id, max_cycles=TIME_LIMIT, **options)
    env.reset(seed=0)
    env_copy, space = copy.deepcopy(env), env.task.action_space
    for action in list_invalid_actions(space):
        with pytest.raises(ValueError, match=f"of {env.agent_selection} is outside"):
            env.step(action)
    assert_nested_equal(
        *(run_aec_steps(view, sample_actions(space, 500)) for view in (env, env_copy))
    )


@parametrize_all_cases
def test_step_before_reset_raises(env_id, options):
    action = sample_actions(create_task_from_id(env_id, options).action_space, 1)
    with pytest.raises(ResetNeeded, match="no episode has started"):
        gymnasium.make(env_id, **options).step(action[0])
    with pytest.raises(ResetNeeded, match="no episode has started"):
        gymnasium.make_vec(env_id, **options).step(action)


def test_step_after_termination_raises():
    env = gymnasium.make("coopenvs/Blackjack-v0")
    env.reset(seed=0)
    env.step(0)
    with pytest.raises(ResetNeeded, match="the episode has ended"):
        env.step(0)


@parametrize_pettingzoo_cases
def test_pettingzoo_step_requires_running_episode(env_id, options):
    parallel, aec = (
        pettingzoo.make(api, env_id, max_cycles=1, **options) for api in ("parallel", "aec")
    )
    actions = sample_actions(aec.task.action_space, aec.max_num_agents)
    for call in (partial(parallel.step, {}), partial(aec.step, 0), aec.last, aec.agent_iter):
        with pytest.raises(ResetNeeded, match="no episode has started"):
            call()
    parallel.reset(seed=0)
    aec.reset(seed=0)
    run_parallel_steps(parallel, [actions])
    run_aec_steps(aec, actions)
    with pytest.raises(ValueError, match="must be None"):
        aec.step(actions[0])
    run_aec_steps(aec, actions)
    for call in (partial(parallel.step, {}), partial(aec.step, None)):
        with pytest.raises(ResetNeeded, match="the episode has ended"):
            call()
