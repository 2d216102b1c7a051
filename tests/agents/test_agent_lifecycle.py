"""Rebinding, reconfiguring and subclassing an agent, and stepping it in a custom loop."""

import copy
import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from agent_support import make_dilemma, make_env, make_maze
from gymnasium import spaces
from gymnasium.wrappers import RecordEpisodeStatistics, TransformObservation
from pettingzoo import AECEnv
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import coopagents
from coopagents import Bins, Exponential, Linear, QLearning, RandomAgent, Scripted
from coopagents.tabular.compiled_loop import CompiledLoop
from coopenvs import exact, rollout

TESTS_DIRECTORY = Path(__file__).parents[1]
DILEMMA = "coopenvs/PrisonersDilemma-v0"


def save_and_load(agent, env, directory):
    agent.save(directory / "agent")
    return coopagents.load(directory / "agent", env)


def test_rebound_agent_matches_python_loop_or_raises(tmp_path):
    # As plain Python, every index is checked.
    path = os.pathsep.join([str(TESTS_DIRECTORY), os.environ.get("PYTHONPATH", "")])
    result = subprocess.run(
        [
            sys.executable,
            TESTS_DIRECTORY / "agents" / "rebind_agents.py",
            "120",
            tmp_path / "agent",
        ],
        env=os.environ | {"NUMBA_DISABLE_JIT": "1", "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert 60 < int(result.stdout) < 120


def test_load_remaps_seat_missing_from_new_env(tmp_path):
    agent = QLearning(make_env("one", "Traffic", seat="car_119"), seed=0)
    agent = save_and_load(agent, make_env("one", "Traffic", cars=10), tmp_path).learn(1000)
    assert agent.interface.seats == ("car_0",)
    assert np.ptp(agent.q) > 0


def test_loaded_agent_learns_in_different_seat(tmp_path):
    env = make_dilemma(seat=1)
    agent = save_and_load(QLearning(make_dilemma(), gamma=0.95, seed=0), env, tmp_path).learn(
        500_000
    )
    assert exact.value(env, agent.policy) == pytest.approx(-20)


@pytest.mark.parametrize("wrap", [lambda env: env, RecordEpisodeStatistics])
def test_load_uses_action_mask_of_new_env(wrap, tmp_path):
    env = make_maze(size=21, layout_seed=1)
    agent = save_and_load(QLearning(make_maze(size=21), seed=0).learn(1000), wrap(env), tmp_path)
    assert not agent.policy[env.unwrapped.task.legal == 0].any()
    agent.env = env
    assert exact.value(env, agent.learn(3_000_000).policy) == pytest.approx(0.448, abs=0.005)


def test_cached_masks_persist_until_state_is_observed_in_new_env():
    def hide_task(env):
        return TransformObservation(env, int, env.observation_space)

    first, second = make_maze(size=9), make_maze(size=9, layout_seed=1)
    agent = QLearning(hide_task(first), epsilon=1, seed=0).learn(3000)
    before = agent.policy
    agent.env = hide_task(second)
    assert np.array_equal(agent.policy, before)
    visited = agent.table("visits").sum(axis=1) < agent.learn(3000).table("visits").sum(axis=1)
    assert not agent.policy[visited][second.unwrapped.task.legal[visited] == 0].any()


def test_passive_wrapper_preserves_task_masks():
    env = RecordEpisodeStatistics(make_maze())
    masks = env.unwrapped.task.legal
    for agent in (RandomAgent(env), QLearning(env)):
        assert np.array_equal(agent.policy > 0, masks > 0)


@pytest.mark.parametrize(
    "change",
    [
        lambda agent: setattr(agent, "gamma", 0.1),
        lambda agent: agent.settings.update(gamma=0.1),
        lambda agent: setattr(agent, "settings", agent.settings | {"gamma": 0.1}),
    ],
)
def test_changed_setting_is_applied_and_saved(change, tmp_path):
    agent = QLearning(make_maze(), seed=0)
    change(agent)
    assert save_and_load(agent, None, tmp_path).gamma == 0.1
    assert np.array_equal(
        agent.learn(500).q, QLearning(make_maze(), gamma=0.1, seed=0).learn(500).q
    )


ALTERNATIVE_VALUES = {
    **{"exploration": "softmax", "trace": "accumulating", "reading": "scaled-target"},
    **{"restart_every": 3, "planning": 1, "runs": 2, "jobs": 2, "seed": 5, "tables": "shared"},
    **{"discretiser": Bins(), "weights": [0.7, 0.1, 0.1, 0.1]},
}


TABULAR_PRESETS = [
    *("q-learning", "korgaonkar", "monte-carlo", "sterne-maze", "max-trace", "reward-vector"),
    *("opponent-model", "dyna-q", "wolf-phc", "lenient-q"),
]


@pytest.mark.parametrize("name", TABULAR_PRESETS)
def test_setting_assignment_matches_constructor_or_raises(name, interpreted):
    agent_class = getattr(coopagents, coopagents.NAMED[name].kind)
    env = make_env(
        "one", "Satyr", vector_reward=agent_class.algorithm.vector_reward, max_episode_steps=9
    )
    env = gymnasium.Wrapper(env)
    for setting, before in coopagents.make(name, env, seed=0).settings.items():
        agent = coopagents.make(name, env, seed=0)
        value = not before if setting == "on_policy" else ALTERNATIVE_VALUES.get(setting, 0.37)
        try:
            setattr(agent, setting, value)
        except ValueError as error:
            assert "make a new agent" in str(error)  # noqa: PT017
            continue
        constructed = coopagents.make(name, env, **{"seed": 0, setting: value})
        assert agent.settings == constructed.settings
        assert np.array_equal(agent.learn(20).q, constructed.learn(20).q), setting


def test_invalid_assignments_raise():
    agent, multi_seat_agent = QLearning(make_maze()), QLearning(make_env("parallel", "Chicken"))
    for name in ("epsilom", "num_timesteps", "observation_space", "interface", "policy"):
        with pytest.raises(AttributeError):
            setattr(agent, name, 0)
    with pytest.raises(ValueError, match="epsilon=2"):
        agent.epsilon = 2
    with pytest.raises(ValueError, match="share its settings"):
        multi_seat_agent.seat(0).epsilon = 0
    with pytest.raises(AttributeError, match="make a new environment"):
        make_dilemma().unwrapped.task.noise = 1
    agent.q = 3
    assert (agent.q == 3).all()


@pytest.mark.parametrize("wrap", [lambda env: env, gymnasium.Wrapper])
def test_callback_changes_setting_mid_episode(wrap):
    def record_and_zero_alpha(agent):
        snapshots.append(agent.q.copy())
        agent.alpha = 0

    snapshots = []
    agent = QLearning(wrap(make_dilemma()), alpha=0.5, seed=0).learn(
        150, record_and_zero_alpha, callback_every=50
    )
    assert snapshots[0].any()
    assert np.array_equal(snapshots[0], agent.q)
    assert agent.num_episodes == 1
    with pytest.raises(ValueError, match="between calls"):
        agent.learn(10, lambda agent: setattr(agent, "lam", 0.9))


def test_epsilon_change_applies_immediately_to_predict_and_step():
    agent = QLearning(make_dilemma(), epsilon=1, alpha=0, initial=[0, 1], seed=0)
    assert {agent.step(0) for _ in range(30)} == set(agent.predict(np.zeros(30, int))[0]) == {0, 1}
    agent.epsilon = 0
    assert {agent.step(0) for _ in range(30)} == set(agent.predict(np.zeros(30, int))[0]) == {1}


def test_exponential_schedule_decays_alpha(interpreted):
    assert Exponential(2, 0.5)(4) == pytest.approx(2 * np.exp(-2))
    agent = QLearning(make_dilemma(), alpha={"start": 1, "rate": np.log(2)}, gamma=0, epsilon=0)
    agent.step(0, info={"action_mask": [1, 0]})
    agent.step(1, 8.0)
    assert agent.q[0, 0] == pytest.approx(4)


@pytest.mark.parametrize(("view", "runs"), [("one", None), ("one", 2), ("parallel", None)])
def test_learn_calls_overridden_step(view, runs):
    class DoubledRewardQ(QLearning):
        def step(self, observation, reward=0.0, *rest):
            return super().step(observation, 2 * reward, *rest)

    def train(agent_class):
        env = make_env(view, "PrisonersDilemma")
        return agent_class(env, epsilon=1, gamma=0, alpha=1, runs=runs, seed=0).learn(900)

    subclassed, baseline = train(DoubledRewardQ), train(QLearning)
    assert subclassed.num_timesteps == 900
    assert subclassed.q.min() == 2 * baseline.q.min() == -6


def test_rollout_calls_overridden_predict():
    class AlwaysDefect(QLearning):
        def predict(self, observation, **_):
            return np.ones_like(observation), None

    agent = AlwaysDefect(make_dilemma(), initial=[1, 0])
    assert rollout.play(DILEMMA, agent, episodes=3).per_step("action") == 1


def test_seat_agents_learn_through_step():
    env = make_env("aec", "PrisonersDilemma")
    agent = QLearning(env, seed=0)
    child = agent.seat("player_1")
    env.reset(seed=0)
    for name in env.agent_iter():
        env.step(agent.seat(name).step(*env.last()))
    assert (agent.q.min(axis=(1, 2)) < 0).all()
    assert (agent.num_timesteps, agent.num_episodes) == (400, 1)
    agent.epsilon = 0.5
    assert (child.epsilon, child.num_timesteps) == (0.5, 400)
    assert np.array_equal(pickle.loads(pickle.dumps(child)).q, agent.q[1])


@pytest.mark.parametrize("env_id", ["coopenvs/Blackjack-v0", "FrozenLake-v1"])
def test_step_raises_if_final_transition_is_skipped(env_id):
    env = gymnasium.make(env_id)
    agent = QLearning(env, seed=0)

    def skip_final_step():
        (observation, info), reward, done = env.reset(seed=0), 0.0, False
        while not done:
            observation, reward, done, _, info = env.step(
                agent.step(observation, reward, done, False, info)
            )

    skip_final_step()
    agent.forget_episode()
    skip_final_step()
    with pytest.raises(ValueError, match="last reward is lost"):
        skip_final_step()


@pytest.mark.parametrize("agent_class", [QLearning, coopagents.MonteCarlo])
def test_callback_can_evaluate_on_training_env(agent_class, interpreted):
    env = Monitor(make_maze(layout=["S....G"], max_episode_steps=30))
    agent = agent_class(env, alpha=1, gamma=0.9, epsilon=1, seed=0)

    def evaluate(agent):
        copy.deepcopy(env.unwrapped).reset()
        evaluate_policy(agent, env, 1)

    agent.learn(1500, evaluate, callback_every=37)
    optimal_q, masks = exact.solve(env, 0.9).q, env.unwrapped.task.legal != 0
    masks[5] = False
    assert "reset" not in vars(env)
    assert agent.num_timesteps == 1500
    if agent_class is QLearning:
        assert agent.q[masks] == pytest.approx(optimal_q[masks])
    else:  # no return is better than the best
        assert agent.q[masks].min() > 0
        assert (agent.q - optimal_q)[masks].max() < 1e-9


def test_self_play_matches_in_compiled_and_python_loops():
    def train(wrap):
        agent = QLearning(make_dilemma(), seed=0)
        agent.env = wrap(make_dilemma(others=agent))
        return agent.learn(3000).q

    assert np.array_equal(train(lambda env: env), train(gymnasium.Wrapper))


def test_partner_changed_by_callback_is_used_in_both_loops():
    def train(wrap):
        partner = QLearning(make_dilemma(), initial=[1, 0])
        agent = QLearning(wrap(make_dilemma(others=partner)), alpha=1, gamma=0, seed=0)
        return agent.learn(500, lambda _: setattr(partner, "q", [0, 1]), callback_every=250).q

    assert train(gymnasium.Wrapper).min() == -3
    assert np.array_equal(train(lambda env: env), train(gymnasium.Wrapper))


def test_compiled_loop_raises_if_callback_changes_env():
    env = make_dilemma()
    with pytest.raises(ValueError, match="between calls"):
        QLearning(env).learn(100, lambda _: setattr(env.unwrapped, "others", "defector"))


def test_deep_copy_of_seat_is_independent(interpreted):
    multi_seat_agent = QLearning(make_env("parallel", "Traffic"), seed=0)
    seat_copy = copy.deepcopy(multi_seat_agent.seat("car_119"))
    assert [seat_copy.step(0, 1.0) in (0, 1) for _ in range(3)] == [True] * 3
    assert (seat_copy.q.any(), multi_seat_agent.q.any()) == (True, False)


def test_run_agents_learn_through_step_and_share_settings():
    agent = QLearning(make_dilemma(), epsilon=1, runs=2, seed=0)
    assert {agent.run(1).step(0, 1.0) for _ in range(30)} == {0, 1}
    assert {agent.run(0).predict(0)[0] for _ in range(30)} == {0, 1}
    assert agent.q.any(axis=(1, 2)).tolist() == [False, True]
    child, agent.epsilon = agent.run(0), 0.5
    assert child.epsilon == 0.5
    with pytest.raises(ValueError, match="share its settings"):
        child.epsilon = 0


def test_predict_override_with_kwargs_is_deterministic_and_shares_attributes():
    class FlippedActionQ(QLearning):
        flips = 0

        def predict(self, observation, **keywords):
            return super().predict(observation, **keywords)[0] ^ self.flips, None

    agent = FlippedActionQ(make_env("parallel", "PrisonersDilemma"), initial=[1, 0])
    assert rollout.play(DILEMMA, agent).per_step("action") == 0
    agent.flips = 1
    assert rollout.play(DILEMMA, agent).per_step("action") == 1


@pytest.mark.parametrize("alpha", [Linear(1, 0), Linear(1, 0, 1000), Exponential(1, 0.01)])
def test_schedule_assigned_after_training_starts_at_current_step(alpha):
    agent = QLearning(make_dilemma(), alpha=0, gamma=0, seed=0).learn(5000)
    agent.alpha = alpha
    assert agent.learn(1000).q.min() < -2.5


def test_episode_counts_once_if_seat_terminates_before_another_acts():
    class SequentialSeatsEnv(AECEnv):
        metadata, possible_agents = {}, ["first", "second"]
        observation_space = action_space = staticmethod(lambda _: spaces.Discrete(2))
        observe = staticmethod(lambda _: 0)

        def reset(self, seed=None, options=None):
            self.agents, self.agent_selection = list(self.possible_agents), "first"
            self.terminations, self.truncations, self._cumulative_rewards = (
                dict.fromkeys(self.agents, 0) for _ in range(3)
            )
            self.infos = {name: {} for name in self.agents}

        def step(self, action):
            if action is None:
                self.agents, self.agent_selection = self.agents[1:], "second"
            else:
                self.terminations[self.agent_selection] = True

    agent = QLearning(SequentialSeatsEnv()).learn(total_episodes=10, record="episodes")
    assert (agent.num_timesteps, len(agent.log[0].lengths)) == (20, 10)


def test_keyboard_interrupt_preserves_log(monkeypatch):
    train_until = CompiledLoop.train_until

    def train_and_interrupt(*arguments):
        train_until(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(CompiledLoop, "train_until", train_and_interrupt)
    agent = QLearning(make_maze(), runs=3, jobs=1, seed=0)
    with pytest.raises(KeyboardInterrupt):
        agent.learn(1000, record="episodes")
    assert [log.lengths.sum() for log in agent.log] == [1000] * 3


def test_runs_raise_if_env_cannot_be_copied():
    env = gymnasium.make("FrozenLake-v1")
    env.lock = threading.Lock()
    with pytest.raises(ValueError, match="runs= needs a copy"):
        QLearning(env, runs=2).learn(10)


def test_bins_with_explicit_bounds_learn_cartpole():
    env = gymnasium.make("CartPole-v1")
    with pytest.raises(ValueError, match=r"\[1, 3\].*Bins\(low=, high=\)"):
        coopagents.make("binned-q", env)
    bins = Bins([1, 1, 6, 12], low=[None, -3, -0.21, -2], high=[None, 3, 0.21, 2])
    agent = QLearning(env, discretiser=bins, epsilon=Linear(1, 0), seed=0).learn(20_000)
    assert evaluate_policy(agent, Monitor(env), 3)[0] > 100  # random play lasts about 22 steps


@pytest.mark.parametrize("nest", [lambda *parts: parts, lambda a, b: {"a": a, "b": b}])
def test_bins_discretise_box_nested_in_tuple_or_dict(nest, tmp_path):
    parts = nest(spaces.Box(0, 1, (2,)), spaces.Discrete(3))
    env = gymnasium.Wrapper(make_dilemma())
    env.observation_space = spaces.Dict(parts) if isinstance(parts, dict) else spaces.Tuple(parts)
    agent = QLearning(env, discretiser=Bins([2, 5]))
    agent.q[2 * 10 + 1 * 5 + 3, 1] = 1
    agent = save_and_load(agent, None, tmp_path)
    assert agent.predict(nest(np.array([0.9, 0.7]), 2), deterministic=True)[0] == 1
    batch = nest(np.array([[0.9, 0.7], [0.1, 0.7]]), np.array([2, 2]))
    assert agent.predict(batch, deterministic=True)[0].tolist() == [1, 0]


@pytest.mark.parametrize("script", ["any-coin", "retaliator"])
def test_rule_script_accepts_only_observations_of_bound_env(script):
    env = make_env("parallel", "CoinGame", max_cycles=50)
    agent, reward_magnitude = Scripted(env, script, seed=0), 0.0
    observations, _ = env.reset(seed=0)
    while env.agents:
        observations, rewards, *_ = env.step(
            {name: agent.seat(name).step(observations[name]) for name in observations}
        )
        reward_magnitude += abs(rewards[env.possible_agents[0]])
    assert reward_magnitude > 15
    with pytest.raises(ValueError, match="its own environment"):
        agent.predict(np.zeros(36, np.float32))


@pytest.mark.parametrize(
    ("name", "total"),
    [
        ("korgaonkar-reward-vector", 2442.391905655145),
        ("opponent-model", 283.8523554440313),
        ("sight-q", 111.87217211577305),
        ("sterne-maze", 30.25000055724535),
    ],
)
def test_v1_checkpoint_round_trips_all_arrays(name, total, tmp_path, interpreted):
    path = TESTS_DIRECTORY / "fixtures" / "agents-v1" / f"{name}.npz"
    agent = coopagents.load(path)
    assert np.abs(agent.q).sum() == pytest.approx(total, rel=1e-12)
    agent.save(tmp_path / "again")
    before, after = map(coopagents.checkpoint.read, (path, tmp_path / "again"))
    np.testing.assert_equal(after.arrays, before.arrays)


def test_v1_random_agent_checkpoint_restores_masks():
    agent = coopagents.load(TESTS_DIRECTORY / "fixtures" / "agents-v1" / "random.npz")
    assert np.array_equal(agent.policy > 0, make_maze().unwrapped.task.legal > 0)
