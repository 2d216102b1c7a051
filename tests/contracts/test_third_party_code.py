"""Third-party wrappers, adapters and worker processes run on every task, unmodified."""

import copy
import multiprocessing
from functools import partial

import gymnasium
import numpy as np
import pettingzoo
import pytest
import supersuit
from gymnasium import wrappers
from pettingzoo.utils import parallel_to_aec
from pettingzoo.utils import wrappers as pettingzoo_wrappers
from registry_cases import (
    TIME_LIMIT,
    assert_nested_equal,
    parametrize_all_cases,
    parametrize_pettingzoo_cases,
    parametrize_renderable_cases,
    run_aec_steps,
    run_parallel_steps,
    sample_actions,
)
from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecNormalize

import coopagents
import coopenvs

parametrize_start_methods = pytest.mark.parametrize(
    "method", sorted({"fork", "spawn"} & set(multiprocessing.get_all_start_methods()))
)


def make_parallel_env(env_id, options):
    return pettingzoo.make("parallel", env_id, max_cycles=TIME_LIMIT, **options)


@parametrize_all_cases
def test_common_wrappers_run(env_id, options):
    env = wrappers.PassiveEnvChecker(
        gymnasium.make(env_id, max_episode_steps=TIME_LIMIT, **options)
    )
    for wrapper in (
        wrappers.RecordEpisodeStatistics,
        wrappers.FlattenObservation,
        wrappers.TimeAwareObservation,
        partial(wrappers.FrameStackObservation, stack_size=2),
        partial(wrappers.DtypeObservation, dtype=np.float32),
        wrappers.NormalizeObservation,
        wrappers.NormalizeReward,
        partial(wrappers.ClipReward, min_reward=-1, max_reward=1),
        wrappers.Autoreset,
    ):
        env = wrapper(env)
    env.reset(seed=0)
    steps = list(map(env.step, sample_actions(env.action_space, 3 * TIME_LIMIT)))
    assert all(step[0] in env.observation_space for step in steps)
    assert len(env.get_wrapper_attr("length_queue")) >= 2


@parametrize_all_cases
def test_vector_wrappers_match_on_native_and_sync_envs(env_id, options):
    results = []
    for mode in ("vector_entry_point", "sync"):
        env = gymnasium.make_vec(env_id, 3, mode, max_episode_steps=TIME_LIMIT, **options)
        for wrapper in (
            wrappers.vector.FlattenObservation,
            partial(wrappers.vector.DtypeObservation, dtype=np.float32),
            wrappers.vector.NormalizeObservation,
            wrappers.vector.NormalizeReward,
            wrappers.vector.DictInfoToList,
        ):
            env = wrapper(env)
        actions = sample_actions(env.single_action_space, 3 * TIME_LIMIT, 3)
        results.append([env.reset(seed=0), *map(env.step, actions)])
    assert_nested_equal(*results)


@parametrize_renderable_cases
def test_frames_can_be_collected_and_observed(env_id, options):
    env = gymnasium.make(env_id, render_mode="rgb_array_list", **options)
    env.reset(seed=0)
    env.step(sample_actions(env.action_space, 1)[0])
    first, second = env.render()
    assert first.shape == second.shape
    assert not np.shares_memory(first, second)
    pixel_env = wrappers.AddRenderObservation(
        gymnasium.make(env_id, render_mode="rgb_array", **options)
    )
    assert_nested_equal(pixel_env.reset(seed=0)[0], first)


@parametrize_all_cases
def test_vec_normalize_keeps_original_results(env_id, options):
    reference_env, inner_env = (
        coopenvs.sb3.make_vec_env(env_id, 3, seed=0, **options) for _ in range(2)
    )
    env = VecNormalize(
        inner_env, norm_obs=isinstance(inner_env.observation_space, gymnasium.spaces.Box)
    )
    reference_env.reset()
    env.reset()
    for actions in sample_actions(env.action_space, 20, 3):
        env.step(actions)
        assert_nested_equal(
            (env.get_original_obs(), env.get_original_reward()), reference_env.step(actions)[:2]
        )


@pytest.mark.parametrize("env_id", list(coopenvs.REGISTRY))
def test_sb3_evaluates_each_agent_type(env_id):
    env = gymnasium.make(env_id)
    task = env.unwrapped.task
    names = ["neural-q", "random"]
    if task.has_indices:
        names.append("q-learning")
    if env_id == "coopenvs/Cellular-v0":
        names.append("sight-q")
    agents = [coopagents.make(name, env, seed=0) for name in names]
    if task.rules.script is None:  # a script rule reads the world, which predict does not receive
        agents.append(coopagents.Scripted(env, task.scripts[0]))
    for agent in agents:
        vec_env = coopenvs.sb3.make_vec_env(env_id, 2, seed=0, max_episode_steps=TIME_LIMIT)
        returns, lengths = evaluate_policy(agent, vec_env, 4, return_episode_rewards=True)
        assert len(returns) == 4
        assert max(lengths) <= TIME_LIMIT


@parametrize_pettingzoo_cases
def test_pettingzoo_wrappers_and_conversions_preserve_rewards(env_id, options):
    reference_env = make_parallel_env(env_id, options)
    reference_env.reset(seed=0)
    actions = sample_actions(reference_env.task.action_space, TIME_LIMIT, reference_env.num_agents)
    total = sum(sum(result[1].values()) for result in run_parallel_steps(reference_env, actions))
    env = pettingzoo_wrappers.AssertOutOfBoundsWrapper(
        parallel_to_aec(make_parallel_env(env_id, options))
    )
    env.reset(seed=0)
    turns = run_aec_steps(env, np.concatenate([*actions, actions[0]]))
    assert sum(turn[2] for turn in turns) == pytest.approx(total)


@parametrize_pettingzoo_cases
def test_supersuit_vec_env_matches_batch_and_trains_ppo(env_id, options):
    bridge = supersuit.pettingzoo_env_to_vec_env_v1(make_parallel_env(env_id, options))
    batch = coopenvs.make_batch(env_id, max_cycles=TIME_LIMIT, autoreset_mode="SameStep", **options)
    assert_nested_equal(bridge.reset(seed=0)[0], batch.reset(seed=0)[0])
    for actions in sample_actions(batch.single_action_space, 3 * TIME_LIMIT, batch.num_envs):
        for actual, expected in zip(batch.step(actions)[:4], bridge.step(actions)):
            np.testing.assert_allclose(actual, expected, atol=1e-6)
    vec_env = supersuit.concat_vec_envs_v1(bridge, 2, base_class="stable_baselines3")
    model = PPO("MlpPolicy", vec_env, n_steps=16, batch_size=16, n_epochs=1, device="cpu").learn(1)
    assert model.num_timesteps == 16 * 2 * batch.num_envs


@parametrize_pettingzoo_cases
def test_supersuit_wrappers_are_reproducible(env_id, options):
    generic_wrappers = [
        partial(supersuit.frame_skip_v0, num_frames=(1, 3)),  # samples from np_random
        partial(supersuit.sticky_actions_v0, repeat_action_probability=0.5),
        partial(supersuit.frame_stack_v1, stack_size=2),
        supersuit.clip_reward_v0,
    ]
    array_wrappers = [
        pettingzoo_wrappers.FlattenObservationParallelV1,  # one-hot, for an index
        partial(supersuit.dtype_v0, dtype=np.float32),
        supersuit.normalize_obs_v0,
        partial(supersuit.delay_observations_v0, delay=1),
        partial(supersuit.max_observation_v0, memory=2),
        supersuit.agent_indicator_v0,
        supersuit.pad_observations_v0,
        supersuit.flatten_v0,
    ]
    for chain in (generic_wrappers, array_wrappers):
        env = make_parallel_env(env_id, options)
        actions = sample_actions(env.task.action_space, TIME_LIMIT, env.max_num_agents)
        for wrapper in chain:
            env = wrapper(env)
        first, second = ([env.reset(seed=0), *run_parallel_steps(env, actions)] for _ in range(2))
        assert_nested_equal(first, second)
        assert all(
            observation in env.observation_space(name) for name, observation in first[-1][0].items()
        )


@parametrize_all_cases
def test_torchrl_creates_env_from_id(env_id, options):
    from torchrl.envs import GymEnv

    env = GymEnv(env_id, categorical_action_encoding=True, max_episode_steps=TIME_LIMIT, **options)
    env.set_seed(0)
    assert env.rollout(TIME_LIMIT)["next", "done"][-1].all()


def test_env_with_trained_sb3_partner_can_be_copied():
    vec_env = coopenvs.sb3.make_vec_env("coopenvs/Chicken-v0")
    model = PPO("MlpPolicy", vec_env, n_steps=4, batch_size=4, n_epochs=1, device="cpu").learn(1)
    env = gymnasium.make("coopenvs/Chicken-v0", others=model)
    env.reset(seed=0)
    assert_nested_equal(copy.deepcopy(env).step(0), env.step(0))


@parametrize_pettingzoo_cases
@pytest.mark.parametrize("api", ["parallel", "aec"])
def test_torchrl_adapter_passes_spec_check(env_id, options, api):
    from torchrl.envs import PettingZooWrapper, check_env_specs

    env = pettingzoo.make(api, env_id, max_cycles=TIME_LIMIT, **options)
    use_mask = api == "aec" or env.task.has_masks
    adapter = PettingZooWrapper(env, use_mask=use_mask, return_state=True, seed=0)
    check_env_specs(adapter, seed=0, break_when_any_done="both")
    assert adapter.rollout(1000)["next", "done"][-1].all()


@parametrize_start_methods
def test_async_vector_env_works_after_parent_steps(method):
    actions = np.arange(40).reshape(20, 2) % 4
    results = []
    for mode, settings in (("vector_entry_point", {}), ("async", {"context": method})):
        env = gymnasium.make_vec("coopenvs/Satyr-v0", 2, mode, vector_kwargs=settings)
        results.append([env.reset(seed=0), *map(env.step, actions)])
        env.close()
    assert_nested_equal(*results)


@parametrize_start_methods
def test_subproc_vec_env_works_after_parent_steps(method):
    results = []
    for vec_env_class in (DummyVecEnv, partial(SubprocVecEnv, start_method=method)):
        env = vec_env_class([partial(gymnasium.make, "coopenvs:coopenvs/Satyr-v0")])
        env.seed(0)
        results.append([env.reset(), *map(env.step, np.arange(20)[:, None] % 4)])
        env.close()
    for actual, expected in zip(results[0][1:], results[1][1:], strict=True):
        assert_nested_equal(
            (actual[0], actual[1].tolist(), actual[3]),
            (expected[0], expected[1].tolist(), expected[3]),
        )
