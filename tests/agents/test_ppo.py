"""PPO's learning performance, and what it shares with NeuralQ: loops, runs, policies, files."""

import copy
import pickle
import signal
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from gymnasium.wrappers import RecordEpisodeStatistics, TransformObservation, TransformReward
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from threadpoolctl import threadpool_info, threadpool_limits

import coopagents
from coopagents import PPO, NeuralQ
from coopenvs import exact, rollout

CELLULAR, FORAGING, SATYR = (
    f"coopenvs/{name}-v0" for name in ("Cellular", "LevelBasedForaging", "Satyr")
)
FAST_SETTINGS = {
    PPO: {"n_steps": 32, "hidden": (16,), "seed": 0},
    NeuralQ: {"warm_up": 20, "batch_size": 16, "hidden": (16,), "seed": 0},
}
BOTH_AGENTS = pytest.mark.parametrize("cls", [PPO, NeuralQ])


def build_fast_agent(cls, env, **settings):
    return cls(env, **FAST_SETTINGS[cls] | settings)


def make_cellular(**options):
    return pettingzoo.make("parallel", CELLULAR, species=(2, 1), max_cycles=40, **options)


def make_foraging():
    return pettingzoo.make("parallel", FORAGING)


def get_weights(agent):
    return agent._arrays["weights"]


def test_default_settings_reach_near_optimal_exact_value_on_maze():
    env = gymnasium.make("coopenvs/Maze-v0")
    agent = PPO(env, seed=0).learn(400_000)
    optimal_value = exact.solve(env).value
    assert exact.value(env, agent) > 0.95 * optimal_value
    assert 0.9 * optimal_value < exact.value(env, agent.policy) <= optimal_value
    assert not agent.policy[env.unwrapped.task.legal == 0].any()
    assert agent.policy.max(axis=1).min() < 0.9


def test_shared_network_learns_cellular():
    agent = PPO(pettingzoo.make("parallel", CELLULAR), networks="shared", seed=0).learn(250_000)
    assert rollout.play(CELLULAR, agent, episodes=4, seed=0).returns.mean() > 55


def test_cartpole_is_learnt_with_rescaled_observations():
    env = gymnasium.make("CartPole-v1")
    unbounded = spaces.Box(-np.inf, np.inf, (4,))
    env = TransformObservation(
        env, lambda observation: observation * (1e4, 1e-4, 1e3, 1) + 1, unbounded
    )
    agent = PPO(env, n_steps=1024, seed=0).learn(25_000)
    assert evaluate_policy(agent, Monitor(env), 3)[0] > 300


class HiddenStateEnv(pettingzoo.ParallelEnv):
    """The reward depends on the global state, which the observations do not contain."""

    possible_agents = ("left", "right")
    state_space = spaces.Discrete(2)

    def __init__(self):
        self.metadata, self.rng = {}, np.random.default_rng(0)

    def observation_space(self, agent):
        return spaces.Discrete(1)

    def action_space(self, agent):
        return spaces.Discrete(2)

    def state(self):
        return self.hidden_state

    def reset(self, seed=None, options=None):
        self.hidden_state = np.random.default_rng(seed or self.rng).integers(2)
        return dict.fromkeys(self.possible_agents, 0), {}

    def step(self, actions):
        time_step = 0, 10.0 * self.hidden_state, True, False, {}
        return tuple(dict.fromkeys(self.possible_agents, value) for value in time_step)


def test_centralised_critic_uses_global_state(tmp_path):
    agent = build_fast_agent(PPO, HiddenStateEnv(), critic="state", runs=2).learn(1000)
    agent.save(tmp_path / "mappo")
    for run_index in range(2):
        critic = coopagents.load(tmp_path / "mappo").run(run_index).seat("left")
        assert critic.values([0, 0], np.eye(2)) == pytest.approx([0, 10], abs=1)


@pytest.mark.parametrize(
    ("make_env", "wrap", "cls", "settings"),
    [
        (make_foraging, BaseParallelWrapper, PPO, {"critic": "state"}),
        (make_foraging, BaseParallelWrapper, NeuralQ, {}),
        (make_cellular, BaseParallelWrapper, PPO, {"networks": "species"}),
        (lambda: pettingzoo.make("aec", SATYR, max_cycles=9), BaseWrapper, PPO, {}),
        (lambda: gymnasium.make(SATYR, seat=1, max_episode_steps=9), gymnasium.Wrapper, PPO, {}),
    ],
)
def test_batch_loop_matches_drivers_exactly(make_env, wrap, cls, settings):
    batched, driven = (
        build_fast_agent(cls, env, worlds=1, **settings).learn(total_episodes=12, record="episodes")
        for env in (make_env(), wrap(make_env()))
    )
    assert (batched.num_timesteps, batched.num_episodes) == (driven.num_timesteps, 12)
    assert np.array_equal(batched.log[0].lengths, driven.log[0].lengths)
    assert batched.log[0].returns == pytest.approx(driven.log[0].returns)
    assert np.array_equal(get_weights(batched), get_weights(driven))
    assert not np.array_equal(
        get_weights(batched), get_weights(build_fast_agent(cls, make_env(), **settings))
    )


@BOTH_AGENTS
def test_result_is_independent_of_threads_and_callbacks(cls):
    def train_weights(blas_threads, callback=None, **settings):
        with threadpool_limits(blas_threads):
            agent = build_fast_agent(cls, make_foraging(), worlds=8, hidden=(80, 80), **settings)
            return get_weights(agent.learn(2000, callback))

    def check_blas_limit(agent):
        assert {
            pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"
        } == {1}

    three_runs = train_weights(1, runs=3, jobs=1)
    assert np.array_equal(three_runs, train_weights(2, runs=3, jobs=2))
    assert np.array_equal(three_runs[:1], train_weights(2, check_blas_limit))
    assert not np.array_equal(three_runs[0], three_runs[1])


@BOTH_AGENTS
def test_weights_are_invariant_to_reward_scale(cls):
    def train_weights(scale):
        env = TransformReward(gymnasium.make("CartPole-v1"), lambda reward: reward * scale)
        return get_weights(build_fast_agent(cls, env).learn(300))

    expected = train_weights(1)
    for scale in (2.0**-40, 2.0**40):  # scaling by a power of two is exact
        assert np.array_equal(train_weights(scale), expected)


@BOTH_AGENTS
@pytest.mark.parametrize("wrap", [lambda env: env, RecordEpisodeStatistics, gymnasium.Wrapper])
def test_predict_without_mask_uses_cached_masks(cls, wrap, tmp_path):
    env = wrap(gymnasium.make(SATYR, others="random"))
    build_fast_agent(cls, env).learn(3000).save(tmp_path / "satyr")
    agent, action_masks = coopagents.load(tmp_path / "satyr"), env.unwrapped.task.legal
    observations = np.flatnonzero(agent._mask_cache.legal[0].any(axis=1))
    assert len(observations) > 10
    for deterministic in (True, False):
        assert action_masks[
            observations, agent.predict(observations, deterministic=deterministic)[0]
        ].all()


@BOTH_AGENTS
@pytest.mark.parametrize(("env_id", "options"), [(FORAGING, {}), (CELLULAR, {"species": (2, 1)})])
def test_batch_policy_matches_predict(cls, env_id, options):
    class PredictOverride(cls):
        def predict(self, observation, deterministic=False, action_masks=None):
            return super().predict(observation, None, None, deterministic, action_masks)

    def get_returns(agent, deterministic):
        return rollout.play(
            env_id,
            agent,
            episodes=30,
            seed=0,
            max_cycles=50,
            deterministic=deterministic,
            **options,
        ).returns

    env = pettingzoo.make("parallel", env_id, **options)
    compiled, overridden = (
        agent_class(env, **FAST_SETTINGS[cls], worlds=4).learn(3000)
        for agent_class in (cls, PredictOverride)
    )
    assert np.array_equal(get_returns(compiled, True), get_returns(overridden, True))
    assert np.array_equal(get_returns(compiled, False), get_returns(compiled, False))
    assert not np.array_equal(get_returns(compiled, False), get_returns(compiled, True))


@BOTH_AGENTS
def test_copied_and_loaded_agents_resume_training(cls, tmp_path):
    agent, observation = (
        build_fast_agent(cls, make_cellular(), worlds=2, networks="each").learn(600),
        np.full(56, 0.5),
    )
    agent.save(tmp_path / "all")
    agent.seat("animal_2").save(tmp_path / "one")
    single_seat_env = gymnasium.make(CELLULAR, species=(2, 1), seat="animal_2")
    copies = [
        copy.deepcopy(agent),
        pickle.loads(pickle.dumps(agent)),
        coopagents.load(tmp_path / "all", make_cellular()),
        coopagents.load(tmp_path / "one", single_seat_env),
    ]
    action, before = (
        agent.seat(2).predict(observation, deterministic=True)[0],
        get_weights(agent).copy(),
    )
    for clone in copies:
        assert np.array_equal(clone.seat(2).predict(observation, deterministic=True)[0], action)
        assert clone.learn(600).num_timesteps == 1200
        assert not np.array_equal(get_weights(clone)[0, -1], before[0, -1])
    assert np.array_equal(get_weights(agent), before)
    assert np.array_equal(get_weights(copies[0]), get_weights(copies[2]))


@BOTH_AGENTS
def test_step_trains_each_seat_in_user_loop(cls):
    env = pettingzoo.make("aec", SATYR, max_cycles=100)
    agent = build_fast_agent(cls, env, networks="each")
    before = get_weights(agent).copy()
    env.reset(seed=0)
    for name in env.agent_iter():
        env.step(agent.seat(name).step(*env.last()))
    assert (agent.num_timesteps, agent.num_episodes) == (200, 1)
    assert (get_weights(agent) != before).any(axis=2).all()


def test_changed_n_steps_sets_the_update_count():
    agent = build_fast_agent(PPO, make_foraging(), worlds=1, n_epochs=1, minibatches=1).learn(
        2 * 64
    )
    agent.n_steps = 100
    assert (agent.learn(2 * 300)._arrays["adam_steps"] == 2 + 3).all()


def test_changed_setting_takes_effect_or_raises():
    agent = build_fast_agent(PPO, make_foraging(), worlds=1).learn(100)
    before = get_weights(agent)[..., :100].copy()  # of the actor
    agent.learning_rate = 0
    assert np.array_equal(get_weights(agent.learn(500))[..., :100], before)
    agent.learning_rate = 0.003
    assert not np.array_equal(get_weights(agent.learn(500))[..., :100], before)
    with pytest.raises(ValueError, match="hidden is fixed"):
        agent.hidden = (4,)
    with pytest.raises(ValueError, match="too large for memory"):
        agent.n_steps = 10**9
    assert agent.learn(100).n_steps == 32


@pytest.mark.parametrize("runs", [1, 2])
def test_sigint_interrupts_long_update(runs):
    agent = PPO(make_foraging(), n_epochs=10_000, minibatches=1, runs=runs, jobs=runs).learn(0)
    threading.Timer(0.3, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()
    with pytest.raises(KeyboardInterrupt):
        agent.learn(10**9, record="episodes")
    assert len(agent.log) == runs
    assert agent._arrays["adam_steps"].max() < 10_000
    agent.n_epochs = 1
    assert np.isfinite(get_weights(agent.learn(10_000))).all()


def test_divergence_error_names_learning_rate():
    agent = build_fast_agent(PPO, gymnasium.make("Pendulum-v1"), learning_rate=1, ent_coef=1000)
    with pytest.raises(FloatingPointError, match="lower learning_rate"):
        agent.learn(5000)


def make_cartpole():
    return gymnasium.make("CartPole-v1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: PPO(make_cartpole(), n_epoch=3), "Did you mean 'n_epochs'"),
        (lambda: PPO(make_cartpole(), critic="central"), "Known: own, state"),
        (lambda: PPO(make_cartpole(), critic="state"), "state\\(\\) and state_space"),
        (lambda: PPO(make_cartpole(), worlds=8).learn(1), "worlds=8 .* no wrapper"),
        (lambda: PPO(make_cartpole(), gae_lambda=2), "gae_lambda=2"),
        (lambda: PPO(make_cartpole(), hidden=(65_536, 65_536)), "networks would be too large"),
        (lambda: PPO(make_cartpole(), runs=10**6), "networks would be too large"),
        (lambda: PPO(make_foraging(), worlds=4096, n_steps=10**9).learn(1), "n_steps.* too large"),
        (lambda: PPO(make_foraging(), runs=50, n_steps=10**4).learn(1), "50 runs .* too large"),
        (lambda: PPO(make_cellular(vector_reward=True)), "scalar rewards"),
        (lambda: PPO(make_foraging()).predict(np.zeros(15)), "seat\\(name\\)"),
        (lambda: PPO(gymnasium.make(SATYR)).predict(-1), "does not match"),
        (lambda: PPO(gymnasium.make(SATYR)).predict(0.5), "does not match"),
        (lambda: PPO(make_cartpole()).values(np.zeros(4), state=[1]), "must be None"),
    ],
)
def test_invalid_input_raises_with_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_neural_agents_do_not_import_torch():
    code = (
        "import sys, gymnasium, coopagents; sys.modules['torch'] = None\n"
        "for name in ('ppo', 'neural-q'):\n"
        "    coopagents.make(name, gymnasium.make('CartPole-v1')).learn(9)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
