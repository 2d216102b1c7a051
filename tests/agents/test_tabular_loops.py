"""Equivalence of the compiled and Python loops, and the guarantees of `learn` in both."""

import copy

import gymnasium
import numpy as np
import pettingzoo
import pytest
from agent_support import WRAPPERS, make_env
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward

import coopagents
import coopenvs
from coopagents import Bins, Linear, QLearning, RewardVector, Sarsa
from coopagents.tabular.compiled_loop import CompiledLoop

SATYR = {"stage": 5, "meeting_penalty": 10.1, "cheese": 4, "max_cycles": 150}
VECTORS = {"vector_reward": True}


@pytest.mark.parametrize(
    ("name", "view", "task", "options", "settings"),
    [
        ("q-learning", "one", "Maze", {"size": (7, 9), "max_episode_steps": 30}, {"runs": 3}),
        ("sarsa", "one", "Maze", {"size": 7}, {"exploration": "softmax", "restart_every": 9}),
        ("sterne-maze", "one", "Maze", {"size": 7, "max_episode_steps": 20}, {}),
        ("max-trace", "one", "Maze", {"size": 7, "teleports": 1}, {}),
        ("monte-carlo", "one", "Blackjack", {"rules": "textbook"}, {}),
        ("q-learning", "one", "Chicken", {"seat": 1, "others": "joss", "noise": 0.1}, {}),
        ("q-learning", "aec", "PrisonersDilemma", {"continue_prob": 0.9}, {"tables": "shared"}),
        ("opponent-model", "parallel", "PrisonersDilemma", {}, {}),
        ("patient-q", "parallel", "Traffic", {"cars": 10}, {"tables": 4}),
        ("korgaonkar-weighted", "aec", "Satyr", SATYR, {}),
        ("korgaonkar-reward-vector", "aec", "Satyr", SATYR | VECTORS, {}),
        ("dyna-q", "one", "Maze", {"size": 7}, {"planning": 3}),
        ("wolf-phc", "parallel", "MatrixGame", {"game": "rock-paper-scissors"}, {}),
        ("lenient-q", "parallel", "MatrixGame", {"game": "climbing"}, {}),
        ("q-learning", "parallel", "CoinGame", {"observation": "index", "prosocial": 1}, {}),
        ("binned-q", "parallel", "LevelBasedForaging", {}, {"discretiser": Bins(2), "lam": 0}),
        ("sight-q", "parallel", "Cellular", {"max_cycles": 100}, {}),
    ],
)
def test_both_loops_give_the_same_tables(name, view, task, options, settings, monkeypatch, request):
    calls = []
    train_until = CompiledLoop.train_until
    monkeypatch.setattr(CompiledLoop, "train_until", lambda *a: calls.append(train_until(*a)))

    def train(env):
        calls.clear()
        agent = coopagents.make(name, env, seed=1, **settings).learn(1500, record="episodes")
        first_log = agent.log
        return (
            agent.learn(total_episodes=2, record="episodes"),
            first_log + agent.log,
            bool(calls),
        )

    compiled_agent, compiled_logs, unwrapped_was_compiled = train(make_env(view, task, **options))
    request.getfixturevalue("interpreted")
    python_agent, python_logs, wrapped_was_compiled = train(
        WRAPPERS[view](make_env(view, task, **options))
    )
    assert (unwrapped_was_compiled, wrapped_was_compiled) == (True, False)
    assert np.ptp(compiled_agent.q) > 0
    assert np.array_equal(compiled_agent.q, python_agent.q)
    assert np.array_equal(compiled_agent.policy, python_agent.policy)
    assert (compiled_agent.num_timesteps, compiled_agent.num_episodes) == (
        python_agent.num_timesteps,
        python_agent.num_episodes,
    )
    np.testing.assert_equal(compiled_logs, python_logs)


def test_wrappers_are_applied():
    env = make_env("one", "Maze", size=7)
    plain = QLearning(env, seed=0).learn(2000).q
    doubled = QLearning(TransformReward(env, lambda reward: 2 * reward), seed=0).learn(2000).q
    assert np.array_equal(doubled, 2 * plain)
    mirrored = TransformObservation(env, lambda cell: 48 - cell, env.observation_space)
    assert np.array_equal(QLearning(mirrored, seed=0).learn(2000).q[::-1], plain)


def test_runs_are_independent_of_threads_callbacks_and_each_other():
    env = make_env("one", "Maze", size=7)
    single_run_q = QLearning(env, seed=5).learn(2000).q
    callback_steps = []
    multi_run_agent = QLearning(env, seed=5, runs=5, jobs=2)
    multi_run_agent.learn(
        2000, lambda agent: callback_steps.append(agent.num_timesteps), callback_every=700
    )
    assert callback_steps == [700, 1400, 2000]
    assert np.array_equal(
        multi_run_agent.q, QLearning(env, seed=5, runs=5, jobs=1).learn(2000, progress_bar=True).q
    )
    assert np.array_equal(multi_run_agent.run(0).q, single_run_q)
    assert len({table.tobytes() for table in multi_run_agent.q}) == 5
    run_copy = copy.deepcopy(multi_run_agent.run(3)).learn(500)
    assert np.array_equal(run_copy.q, multi_run_agent.learn(500).q[3])


def test_callback_returning_false_stops_training():
    agent = QLearning(make_env("one", "Maze")).learn(1000, lambda agent: False, callback_every=10)
    assert agent.num_timesteps == 10


def test_seat_steps_are_counted_and_tables_assigned_round_robin():
    agent = QLearning(make_env("parallel", "Traffic", cars=10), tables=4, runs=2, seed=0)
    agent.learn(1000, record="steps")
    assert agent.q.shape == (2, 4, 33, 2)
    assert agent.log[1].returns.shape == agent.log[1].info["trips"].shape == (100, 10)
    assert np.array_equal(agent.run(1).seat("car_6").q, agent.q[1, 2])
    with pytest.raises(ValueError, match="run"):
        agent.predict(0)
    with pytest.raises(ValueError, match="car_3"):
        agent.run(0).predict(0)


def test_schedule_binds_to_first_nonzero_budget():
    env = make_env("one", "Maze")
    agent = QLearning(env, epsilon=Linear(1, 0, fraction=0.5)).learn(0).learn(100).learn(700)
    assert agent.settings["epsilon"].over == 50
    with pytest.raises(ValueError, match="over="):
        QLearning(env, epsilon=Linear(1, 0)).step(*env.reset(seed=0)[:1])


def test_equally_weighted_reward_vector_matches_scalar_learner():
    # Integers, halves and quarters are exact, so rounding cannot change an action.
    settings = {"alpha": 0.5, "gamma": 1, "lam": 1, "initial": 20, "exploration": "weighted"}
    settings |= {"epsilon": 0.2, "seed": 0}
    options = {"stage": 4, "size": 3, "bases": ((0, 0), (0, 2)), "store": (2, 1), "cheese": 2}
    scalar = Sarsa(make_env("aec", "Satyr", **options), **settings).learn(total_episodes=3)
    vector = RewardVector(make_env("aec", "Satyr", **options, **VECTORS), **settings).learn(
        total_episodes=3
    )
    assert scalar.num_timesteps > 20
    assert np.allclose(4 * vector.q, scalar.q)


class EchoEnv(gymnasium.Env):
    """Rewards the action that equals the first value of the observation."""

    action_space = spaces.Discrete(3, start=-1)

    def __init__(self, space, get_first_value):
        self.observation_space, self.get_first_value = space, get_first_value

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.observation = self.observation_space.sample()
        return self.observation, {}

    def step(self, action):
        assert action in self.action_space
        return (
            self.observation,
            float(action == self.get_first_value(self.observation)),
            True,
            False,
            {},
        )


@pytest.mark.parametrize(
    ("space", "get_first_value"),
    [
        (spaces.Discrete(3, start=-1), lambda observation: observation),
        (spaces.MultiDiscrete([3, 2], start=[-1, 5]), lambda observation: observation[0]),
        (spaces.MultiBinary([2, 1]), lambda observation: observation[0, 0]),
        (spaces.Box(-1, 1, (1, 2), np.int8), lambda observation: observation[0, 0]),
        (
            spaces.Tuple([spaces.Discrete(2), spaces.MultiBinary(2)]),
            lambda observation: observation[0],
        ),
        (spaces.Box(-1.5, 1.5, (1,)), lambda observation: round(observation[0])),
    ],
)
def test_learns_in_each_observation_space_type(space, get_first_value, tmp_path):
    env = EchoEnv(space, get_first_value)
    continuous = space.dtype == np.float32
    QLearning(env, discretiser=Bins(3) if continuous else None, seed=0).learn(600).save(
        tmp_path / "a"
    )
    agent = QLearning.load(tmp_path / "a")
    for _ in range(20):
        observation, _ = env.reset()
        assert agent.predict(observation, deterministic=True)[0] == get_first_value(observation)
    batch = gymnasium.vector.utils.batch_space(space, 4)
    sample = batch.sample()
    expected = [get_first_value(item) for item in gymnasium.vector.utils.iterate(batch, sample)]
    assert agent.predict(sample, deterministic=True)[0].tolist() == expected


def test_joint_env_matches_parallel_env():
    joint_env = gymnasium.Wrapper(make_env("one", "Satyr", seat="all"))
    joint_agent, parallel_agent = (
        QLearning(env, seed=0).learn(900) for env in (joint_env, make_env("parallel", "Satyr"))
    )
    assert np.array_equal(joint_agent.q, parallel_agent.q)
    assert np.array_equal(QLearning(joint_env.env, seed=0).learn(900).q, parallel_agent.q)


def test_learns_in_lbforaging_env():
    env = gymnasium.make("lbforaging:Foraging-5x5-2p-1f-v3", disable_env_checker=True)
    agent = QLearning(env, discretiser=Bins(3), seed=0).learn(4000, record="episodes")
    assert agent.log[0].returns.shape[1] == len(agent.q) == 2
    assert agent.q.max(axis=(1, 2)).min() > 0


@pytest.mark.parametrize("env_id", list(coopenvs.REGISTRY))
def test_every_registered_task_trains_without_view_step(env_id, interpreted, monkeypatch):
    several_seats = coopenvs.REGISTRY[env_id].several_seats
    envs = [gymnasium.make(env_id)]
    envs += [pettingzoo.make(view, env_id) for view in ("aec", "parallel") if several_seats]
    task = envs[0].unwrapped.task
    for env in envs:
        monkeypatch.setattr(type(env.unwrapped), "step", None)
        agent = coopagents.make("q-learning" if task.has_indices else "ppo", env, seed=0)
        assert agent.learn(10).num_timesteps >= 10
