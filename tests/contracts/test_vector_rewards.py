"""Reward vectors, as MO-Gymnasium and MOMAland expect them."""

import copy
import sys
from importlib import import_module

import gymnasium
import numpy as np
import pettingzoo
import pytest
from mo_gymnasium import wrappers
from mo_gymnasium.wrappers import vector as vector_wrappers
from momaland.utils import parallel_wrappers
from registry_cases import (
    TIME_LIMIT,
    assert_nested_equal,
    parametrize_cases,
    parametrize_vector_reward_cases,
    run_aec_steps,
    run_parallel_steps,
    sample_actions,
)

import coopenvs


def make_and_reset_env(api, env_id, options, vector_reward):
    env = pettingzoo.make(api, env_id, max_cycles=60, vector_reward=vector_reward, **options)
    env.reset(seed=0)
    return env


@parametrize_cases(lambda _, task: len(task.rules.rewards) == 1)
def test_single_component_task_rejects_vector_reward(env_id, options):
    with pytest.raises(ValueError, match="has one reward"):
        gymnasium.make(env_id, vector_reward=True, **options)


@parametrize_vector_reward_cases
@pytest.mark.parametrize("make", [gymnasium.make_vec, coopenvs.make_batch])
def test_reward_vectors_are_within_space_and_sum_to_scalar(env_id, options, make):
    scalar_env, mo_env = (
        make(env_id, 8, vector_reward=vector_reward, **options) for vector_reward in (False, True)
    )
    assert_nested_equal(scalar_env.reset(seed=0), mo_env.reset(seed=0))
    assert mo_env.reward_space.shape == (mo_env.reward_dim,) == (len(mo_env.reward_names),)
    for actions in sample_actions(scalar_env.single_action_space, 200, scalar_env.num_envs):
        (observation, total, *rest), (other_observation, reward_components, *other_rest) = (
            scalar_env.step(actions),
            mo_env.step(actions),
        )
        assert_nested_equal((observation, rest), (other_observation, other_rest))
        assert reward_components.dtype == np.float32
        assert reward_components.min(axis=0) in mo_env.reward_space
        assert reward_components.max(axis=0) in mo_env.reward_space
        np.testing.assert_allclose(reward_components.sum(axis=1), total, atol=1e-5)


@parametrize_vector_reward_cases
def test_linear_reward_and_statistics_wrappers_match_scalar_reward(env_id, options):
    options = {"max_episode_steps": TIME_LIMIT, **options}
    scalar_env = gymnasium.make(env_id, **options)
    mo_env = gymnasium.make(env_id, vector_reward=True, **options)
    weights = np.ones(mo_env.unwrapped.reward_dim, np.float32)
    wrapped = wrappers.LinearReward(wrappers.MORecordEpisodeStatistics(mo_env), weight=weights)
    assert_nested_equal(wrapped.reset(seed=0), scalar_env.reset(seed=0))
    reward_components = []
    for action in sample_actions(scalar_env.action_space, TIME_LIMIT):
        _, reward, terminated, _, info = wrapped.step(action)
        assert reward == pytest.approx(scalar_env.step(action)[1], abs=1e-5)
        reward_components.append(info["vector_reward"])
        if terminated:
            break
    np.testing.assert_allclose(info["episode"]["r"], np.sum(reward_components, axis=0), atol=1e-5)


@parametrize_vector_reward_cases
def test_mo_vector_wrappers_agree_on_native_and_sync_vectors(env_id, options):
    options = {"max_episode_steps": TIME_LIMIT, "vector_reward": True, **options}
    sync = vector_wrappers.MOSyncVectorEnv([lambda: gymnasium.make(env_id, **options)] * 2)
    results = []
    for env in (gymnasium.make_vec(env_id, 2, **options), sync):
        env = vector_wrappers.MORecordEpisodeStatistics(env)
        env.reset(seed=0)
        steps = list(map(env.step, sample_actions(env.single_action_space, 3 * TIME_LIMIT, 2)))
        episodes = [step[4]["episode"] for step in steps if "episode" in step[4]]
        assert episodes
        results.append(
            [[step[:4] for step in steps], [(episode["r"], episode["l"]) for episode in episodes]]
        )
    assert_nested_equal(*results)


@parametrize_vector_reward_cases
def test_momaland_parallel_wrappers_match_scalar_reward(env_id, options):
    scalar_env, mo_env = (
        make_and_reset_env("parallel", env_id, options, vector_reward)
        for vector_reward in (False, True)
    )
    weights = {name: np.ones(mo_env.reward_space(name).shape) for name in mo_env.agents}
    wrapped = parallel_wrappers.RecordEpisodeStatistics(
        parallel_wrappers.LinearizeReward(mo_env, weights)
    )
    actions = sample_actions(scalar_env.task.action_space, 60, scalar_env.num_agents)
    expected, last_result = (
        run_parallel_steps(scalar_env, actions),
        run_parallel_steps(wrapped, actions)[-1],
    )
    returns = {name: sum(result[1][name] for result in expected) for name in weights}
    assert last_result[4]["episode"]["r"] == pytest.approx(returns, abs=1e-3)
    normalised = parallel_wrappers.NormalizeReward(mo_env, scalar_env.possible_agents[0], 0)
    normalised.reset(seed=0)
    assert len(run_parallel_steps(normalised, actions)) == len(expected)


@parametrize_vector_reward_cases
def test_momaland_aec_wrappers_match_scalar_reward(env_id, options, monkeypatch):
    # MOMAland 0.2.0 imports RunningMeanStd from where Gymnasium kept it before 1.0.
    monkeypatch.setitem(sys.modules, "gymnasium.wrappers.normalize", gymnasium.wrappers.utils)
    aec_wrappers = import_module("momaland.utils.aec_wrappers")
    scalar_env, mo_env = (
        make_and_reset_env("aec", env_id, options, vector_reward) for vector_reward in (False, True)
    )
    weights = {name: np.ones(mo_env.reward_space(name).shape) for name in mo_env.agents}
    actions = sample_actions(scalar_env.task.action_space, 1000)
    expected = [turn[2] for turn in run_aec_steps(scalar_env, actions)]
    actual = [
        turn[2] for turn in run_aec_steps(aec_wrappers.LinearizeReward(mo_env, weights), actions)
    ]
    assert actual == pytest.approx(expected, abs=1e-5)
    normalised = aec_wrappers.NormalizeReward(mo_env, scalar_env.possible_agents[0], 0)
    normalised.reset(seed=0)
    assert len(run_aec_steps(normalised, actions)) == len(expected)


@parametrize_vector_reward_cases
def test_aec_does_not_mutate_returned_reward_vectors(env_id, options):
    env = make_and_reset_env("aec", env_id, options, vector_reward=True)
    returned, snapshots = [], []
    for action in sample_actions(env.task.action_space, 100):
        for reward in (*env.rewards.values(), *(turn[2] for turn in run_aec_steps(env, [action]))):
            assert reward.dtype == np.float32
            returned.append(reward)
            snapshots.append(copy.copy(reward))
    assert_nested_equal(returned, snapshots)
