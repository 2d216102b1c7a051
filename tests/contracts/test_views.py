"""A seed produces the same trajectory in every view and in every copy of a view."""

import copy
import pickle

import gymnasium
import numpy as np
import pettingzoo
import pytest
from registry_cases import (
    TIME_LIMIT,
    assert_nested_equal,
    parametrize_all_cases,
    parametrize_multi_seat_cases,
    parametrize_pettingzoo_cases,
    run_aec_steps,
    run_parallel_steps,
    sample_actions,
)

import coopenvs
from coopenvs import rollout
from coopenvs.core.episodes import derive_episode_seeds

parametrize_copy_functions = pytest.mark.parametrize(
    "copy_env",
    [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))],
    ids=["deepcopy", "pickle"],
)


def run_parallel_episode(env_id, options, seed):
    """Return the env, its `actions[round, seat]`, the reset result and the step results."""
    env = pettingzoo.make("parallel", env_id, max_cycles=TIME_LIMIT, **options)
    actions = sample_actions(env.task.action_space, TIME_LIMIT, env.max_num_agents, seed=seed)
    reset_result = env.reset(seed=seed)
    return env, actions, reset_result, run_parallel_steps(env, actions)


def select_seat(results, name):
    return [by_seat[name] for by_seat in results]


def select_row(results, row):
    *arrays, info = results
    row_info = {key: values[row] for key, values in info.items() if not key.startswith("_")}
    return [*(array[row] for array in arrays), row_info]


@parametrize_pettingzoo_cases
@pytest.mark.parametrize("world_count", [3, 17])
def test_batch_world_matches_parallel_env(env_id, options, world_count):
    env, actions, reset_result, step_results = run_parallel_episode(env_id, options, seed=12)
    batch = coopenvs.make_batch(env_id, world_count, max_cycles=TIME_LIMIT, **options)
    actual = [batch.reset(seed=10)]
    actual += [
        batch.step(np.concatenate([step_actions] * world_count))
        for step_actions in actions[: len(step_results)]
    ]
    actual.append(batch.step(np.concatenate([actions[0]] * world_count)))
    next_observations, infos = env.reset()
    zeros = dict.fromkeys(next_observations, 0)
    expected = [reset_result, *step_results, (next_observations, zeros, zeros, zeros, infos)]
    for seat, name in enumerate(env.possible_agents):
        row = 2 * env.max_num_agents + seat
        assert_nested_equal(
            [select_row(result, row) for result in actual],
            [select_seat(result, name) for result in expected],
        )


@parametrize_pettingzoo_cases
def test_same_step_autoreset_matches_manual_reset(env_id, options):
    same_step_env, manual_reset_env = (
        coopenvs.make_batch(env_id, 3, max_cycles=TIME_LIMIT, autoreset_mode=mode, **options)
        for mode in ("SameStep", "Disabled")
    )
    assert_nested_equal(same_step_env.reset(seed=0), manual_reset_env.reset(seed=0))
    for actions in sample_actions(
        manual_reset_env.single_action_space, 3 * TIME_LIMIT, manual_reset_env.num_envs
    ):
        observations, *actual_results, info = same_step_env.step(actions)
        expected_observations, *expected_results, final_info = manual_reset_env.step(actions)
        assert_nested_equal(actual_results, expected_results)
        done = expected_results[1] | expected_results[2]
        if done.any():
            for row in np.flatnonzero(done):
                final = select_row((info["final_obs"], info["final_info"]), row)
                assert_nested_equal(final, select_row((expected_observations, final_info), row))
            expected_observations, _ = manual_reset_env.reset(options={"reset_mask": done})
        assert_nested_equal(observations, expected_observations)


@parametrize_pettingzoo_cases
@pytest.mark.parametrize("seed", range(4))
def test_aec_equals_parallel(env_id, options, seed):
    _, actions, _, step_results = run_parallel_episode(env_id, options, seed)
    env = pettingzoo.make("aec", env_id, max_cycles=TIME_LIMIT, **options)
    env.reset(seed=seed)
    for step_actions, expected in zip(actions, step_results):
        rewards = dict.fromkeys(env.possible_agents, 0.0)
        for _ in env.possible_agents:
            if not any(env.terminations.values()):
                env.step(step_actions[env.possible_agents.index(env.agent_selection)])
                rewards = {name: rewards[name] + env.rewards[name] for name in rewards}
        observation = {name: env.observe(name) for name in env.possible_agents}
        assert_nested_equal(
            (observation, rewards, env.terminations, env.truncations, env.infos), expected
        )


@parametrize_multi_seat_cases
@pytest.mark.parametrize("seat", [0, -1])
def test_single_env_matches_parallel_env(env_id, options, seat):
    parallel, actions, reset_result, step_results = run_parallel_episode(env_id, options, seed=5)
    name = parallel.possible_agents[seat]

    def create_replay_player(seat_actions):
        remaining = iter(seat_actions)
        return lambda observation: next(remaining)

    others = dict(zip(parallel.possible_agents, map(create_replay_player, actions.swapaxes(0, 1))))
    del others[name]
    env = gymnasium.make(env_id, seat=name, others=others, max_episode_steps=TIME_LIMIT, **options)
    actual = [env.reset(seed=5), *map(env.step, actions[: len(step_results), seat])]
    assert_nested_equal(
        actual, [select_seat(result, name) for result in (reset_result, *step_results)]
    )


@parametrize_all_cases
def test_rollout_matches_single_env(env_id, options):
    env = gymnasium.make(env_id, max_episode_steps=TIME_LIMIT, **options)
    action_table = sample_actions(env.action_space, 7)

    def select_action(observation):
        assert observation in env.observation_space
        return action_table[int(np.sum(observation) * 3) % len(action_table)]

    outcome = rollout.play(
        env_id, {0: select_action}, episodes=4, seed=20, gamma=0.9, max_cycles=TIME_LIMIT, **options
    )
    for episode, seed in enumerate(derive_episode_seeds(20, 4)):
        observation, _ = env.reset(seed=seed)
        rewards, terminated, truncated = [], False, False
        while not (terminated or truncated):
            observation, reward, terminated, truncated, info = env.step(select_action(observation))
            rewards.append(reward * 0.9 ** len(rewards))
        assert outcome.returns[episode, 0] == pytest.approx(sum(rewards))
        assert (outcome.lengths[episode], outcome.terminated[episode]) == (len(rewards), terminated)
        assert all(values[episode, 0] == info[name] for name, values in outcome.last.items())


@parametrize_all_cases
@parametrize_copy_functions
@pytest.mark.parametrize("view", ["single", "vector", "all seats"])
def test_copies_of_gymnasium_views_continue_identically(env_id, options, copy_env, view):
    if view == "single":
        env = gymnasium.make(env_id, max_episode_steps=TIME_LIMIT, **options)
        env = gymnasium.wrappers.Autoreset(env)
    elif view == "vector":
        env = gymnasium.make_vec(env_id, 2, max_episode_steps=TIME_LIMIT, **options)
    else:
        env = coopenvs.make_batch(env_id, 2, max_cycles=TIME_LIMIT, **options)
    leading_shape = () if view == "single" else (env.num_envs,)
    actions = sample_actions(env.unwrapped.task.action_space, 3 * TIME_LIMIT, *leading_shape)
    env.reset(seed=0)
    for step_actions in actions[:5]:
        env.step(step_actions)
    env_copy = copy_env(env)
    assert_nested_equal(list(map(env.step, actions)), list(map(env_copy.step, actions)))


@parametrize_pettingzoo_cases
@parametrize_copy_functions
def test_copies_of_pettingzoo_views_continue_identically(env_id, options, copy_env):
    for api, run_steps, is_parallel in (
        ("parallel", run_parallel_steps, True),
        ("aec", run_aec_steps, False),
    ):
        env = pettingzoo.make(api, env_id, max_cycles=TIME_LIMIT, **options)
        shape = (200, env.max_num_agents) if is_parallel else (200,)
        actions = sample_actions(env.task.action_space, *shape)
        for seed in range(20):  # find an episode that lasts longer than one step
            env.reset(seed=seed)
            run_steps(env, actions[:1])
            if env.agents:
                break
        env_copy = copy_env(env)
        expected = run_steps(env, actions)
        assert expected
        assert_nested_equal(run_steps(env_copy, actions), expected)


@parametrize_all_cases
def test_padded_batch_info_matches_small_batch(env_id, options):
    large, small = (gymnasium.make_vec(env_id, count, **options) for count in (512, 3))
    large.reset(seed=0)
    small.reset(seed=0)
    for actions in sample_actions(large.single_action_space, 5, 512):
        info = large.step(actions)[4]
        assert all(len(values) == 512 for values in info.values())
        assert_nested_equal(
            {key: values[:3] for key, values in info.items()}, small.step(actions[:3])[4]
        )
