"""The Gymnasium `Env` and `VectorEnv` contracts, for every registered task."""

import copy

import gymnasium
import numpy as np
import pytest
from gymnasium.error import ResetNeeded
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from registry_cases import (
    TIME_LIMIT,
    assert_nested_equal,
    collect_arrays,
    parametrize_all_cases,
    parametrize_cases,
    parametrize_env_ids,
    parametrize_renderable_cases,
    sample_actions,
)

import coopenvs

pytestmark = pytest.mark.filterwarnings("error")


def create_native_and_sync_envs(env_id, options, mode=AutoresetMode.NEXT_STEP):
    options = {"max_episode_steps": TIME_LIMIT, **options}
    return (
        gymnasium.make_vec(env_id, 3, autoreset_mode=mode, **options),
        gymnasium.make_vec(env_id, 3, "sync", vector_kwargs={"autoreset_mode": mode}, **options),
    )


@parametrize_env_ids
def test_check_env_passes_with_default_options(env_id, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    check_env(gymnasium.make(env_id).unwrapped)


@parametrize_all_cases
def test_check_env_passes_with_option_variants(env_id, options):
    check_env(gymnasium.make(env_id, **options).unwrapped, skip_render_check=True)


@parametrize_all_cases
def test_results_have_documented_types_and_are_not_reused(env_id, options):
    env = gymnasium.make(env_id, max_episode_steps=TIME_LIMIT, **options)
    results = [env.reset(seed=0)]
    snapshots = copy.deepcopy(results)
    for action in sample_actions(env.action_space, 60):
        observation, reward, terminated, truncated, info = result = env.step(action)
        assert observation in env.observation_space
        assert (type(reward), type(terminated), type(truncated)) == (float, bool, bool)
        if "action_mask" in info:
            assert_nested_equal(info["action_mask"], env.unwrapped.action_masks())
            assert info["action_mask"].dtype == np.int8
            assert info["action_mask"].any()
        results.append(result)
        snapshots.append(copy.deepcopy(result))
        if terminated or truncated:
            env.reset()
    assert_nested_equal(results, snapshots)


@parametrize_all_cases
@pytest.mark.parametrize("copy_results", [True, False])
def test_mutating_results_does_not_affect_worlds(env_id, options, copy_results):
    reference_env = gymnasium.make_vec(env_id, 3, **options)
    mutated_env = gymnasium.make_vec(env_id, 3, copy=copy_results, **options)
    reference_env.reset(seed=0)
    result = mutated_env.reset(seed=0)
    for actions in sample_actions(reference_env.single_action_space, 30, 3):
        for array in collect_arrays(result if copy_results else result[:-1]):
            array[...] = 1
        result = mutated_env.step(actions)
        assert_nested_equal(result, reference_env.step(actions))


@parametrize_all_cases
def test_seeds_of_any_size_are_reproducible_and_distinct(env_id, options):
    env = gymnasium.make_vec(env_id, 8, **options)
    actions = sample_actions(env.single_action_space, 10, 8)

    def run_with_seed(seed):
        env.reset(seed=seed)
        assert env.np_random_seed == seed
        return env.batch.arrays.worlds.tobytes(), [
            env.step(step_actions)[:2] for step_actions in actions
        ]

    seeds = [0, 2**64 - 4, 2**64 + 9, 2**200]
    assert_nested_equal(
        [run_with_seed(seed) for seed in seeds], [run_with_seed(seed) for seed in seeds]
    )
    assert len({run_with_seed(seed)[0] for seed in seeds}) == len(seeds)
    for seed in (-1, 1.5, "7"):
        with pytest.raises(ValueError, match="seed="):
            env.reset(seed=seed)


@parametrize_cases(lambda _, task: task.action_count > 0)
@pytest.mark.parametrize("integer_type", [np.int64, np.int32, np.uint8, np.uint64, np.array])
def test_numpy_integer_actions_are_accepted(env_id, options, integer_type):
    results = []
    for action in (1, integer_type(1)):
        env = gymnasium.make(env_id, **options)
        env.reset(seed=3)
        results.append(env.step(action))
    assert_nested_equal(*results)


@parametrize_all_cases
def test_strided_and_read_only_actions_are_accepted(env_id, options):
    native, sync = create_native_and_sync_envs(env_id, options)
    actions = sample_actions(native.single_action_space, 6)[::2]
    actions.flags.writeable = False
    assert_nested_equal(native.reset(seed=0), sync.reset(seed=0))
    assert_nested_equal(native.step(actions), sync.step(actions))
    assert_nested_equal(native.step(actions.tolist()), sync.step(actions))


@parametrize_all_cases
@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_native_vector_equals_sync_vector(env_id, options, mode):
    native, sync = create_native_and_sync_envs(env_id, options, mode)
    assert type(native).__module__.startswith("coopenvs")
    assert native.metadata["autoreset_mode"] is mode
    assert (native.observation_space, native.action_space) == (
        sync.observation_space,
        sync.action_space,
    )
    actual, expected = [native.reset(seed=2**64 - 2)], [sync.reset(seed=2**64 - 2)]
    episode_count = 0
    for actions in sample_actions(native.single_action_space, 4 * TIME_LIMIT, 3):
        actual.append(native.step(actions))
        expected.append(copy.deepcopy(sync.step(actions)))
        done = actual[-1][2] | actual[-1][3]
        episode_count += done.sum()
        if mode is AutoresetMode.DISABLED and done.any():
            with pytest.raises(ResetNeeded, match="reset_mask"):
                native.step(actions)
            reset_options = {"reset_mask": done}
            actual.append(native.reset(options=reset_options))
            expected.append(
                sync.reset(options=reset_options)
            )  # fails if native.reset removed the key
    assert_nested_equal(actual, expected)
    assert episode_count >= 9


@parametrize_all_cases
def test_seed_lists_and_partial_resets_equal_sync_vector(env_id, options):
    results = []
    for env in create_native_and_sync_envs(env_id, options):
        actions = sample_actions(env.single_action_space, 3)
        mask = np.array([True, False, True])
        results.append(
            [
                *(env.reset(seed=[5, 5, 9]), env.step(actions)),
                *(env.reset(seed=[None, 4, None]), env.step(actions)),
                *(env.reset(seed=7, options={"reset_mask": mask}), env.step(actions)),
            ]
        )
    assert_nested_equal(*results)


@parametrize_env_ids
def test_vector_envs_do_not_share_metadata(env_id):
    first = gymnasium.make_vec(env_id, 1, autoreset_mode="SameStep", disable_env_checker=True)
    second = gymnasium.make_vec(env_id, 1)
    assert first.metadata["autoreset_mode"] is AutoresetMode.SAME_STEP
    assert second.metadata["autoreset_mode"] is AutoresetMode.NEXT_STEP


@parametrize_env_ids
def test_time_limit_defaults_to_registered_value_and_can_be_disabled(env_id):
    time_limit = coopenvs.REGISTRY[env_id].time_limit
    assert gymnasium.make(env_id).spec.max_episode_steps == time_limit
    assert gymnasium.make_vec(env_id).time_limit == time_limit
    assert coopenvs.make_batch(env_id).time_limit == time_limit
    assert coopenvs.make_batch(env_id, max_cycles=-1).time_limit is None
    unlimited_env = gymnasium.make(env_id, max_episode_steps=-1)
    vector_env = gymnasium.make_vec(env_id, max_episode_steps=-1)
    unlimited_env.reset(seed=0)
    vector_env.reset(seed=0)
    action = sample_actions(unlimited_env.action_space, 1)
    for _ in range((time_limit or 0) + 2):
        _, _, terminated, truncated, _ = unlimited_env.step(action[0])
        assert not truncated
        assert not vector_env.step(action)[3].any()
        if terminated:
            break


@parametrize_all_cases
def test_episode_statistics_exclude_autoreset_step(env_id, options):
    single_env = gymnasium.make(env_id, max_episode_steps=TIME_LIMIT, **options)
    vector_env = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        gymnasium.make_vec(env_id, 1, max_episode_steps=TIME_LIMIT, **options)
    )
    actions = iter(sample_actions(single_env.action_space, 5 * (TIME_LIMIT + 1), 1))
    single_env.reset(seed=1)
    vector_env.reset(seed=1)
    for _ in range(5):
        rewards, done = [], False
        while not done:
            action = next(actions)
            _, reward, terminated, truncated, _ = single_env.step(action[0])
            rewards.append(reward)
            done, info = terminated or truncated, vector_env.step(action)[4]
        assert info["episode"]["l"][0] == len(rewards)
        assert info["episode"]["r"][0] == pytest.approx(sum(rewards))
        single_env.reset()
        vector_env.step(next(actions))


@parametrize_all_cases
def test_episode_is_independent_of_previous_episode(env_id, options):
    used_env, new_env = (gymnasium.make_vec(env_id, 2, **options) for _ in range(2))
    actions = sample_actions(new_env.single_action_space, 30, 2)
    used_env.reset(seed=1)
    for step_actions in actions[::-1]:
        used_env.step(step_actions)
    assert_nested_equal(
        *([env.reset(seed=0), *map(env.step, actions)] for env in (used_env, new_env))
    )


@parametrize_renderable_cases
def test_vector_env_frame_matches_single_env_frame(env_id, options):
    vector_env = gymnasium.make_vec(env_id, 2, render_mode="rgb_array", **options)
    single_env = gymnasium.make(env_id, render_mode="rgb_array", **options)
    vector_env.reset(seed=4)
    single_env.reset(seed=5)
    assert_nested_equal(vector_env.render()[1], single_env.render())
