"""NeuralQ: learning performance, input validation and saved files."""

from pathlib import Path

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation, TransformReward
from mo_gymnasium.wrappers import LinearReward
from momaland.utils.parallel_wrappers import LinearizeReward
from pettingzoo.utils.wrappers import BaseParallelWrapper
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

import coopagents
from coopagents import NeuralQ, checkpoint
from coopenvs import rollout

CELLULAR = "coopenvs/Cellular-v0"
FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL_SETTINGS = {"hidden": (32,), "warm_up": 50, "batch_size": 64, "train_every": 2, "seed": 0}


def make_cellular(view="parallel", **options):
    return pettingzoo.make(view, CELLULAR, **{"species": (2, 1), "max_cycles": 40} | options)


class OneStepEnv(gymnasium.Env):
    """One-step episodes with reward 1, which either terminate or are truncated."""

    observation_space = spaces.Box(0, 1, (1,))
    action_space = spaces.Discrete(2, start=-1)

    def __init__(self, terminates):
        self.terminates = terminates

    def reset(self, *, seed=None, options=None):
        return np.ones(1, np.float32), {"action_mask": np.array([0, 1], np.int8)}

    def step(self, action):
        assert action == 0
        observation, info = self.reset()
        return observation, 1.0, self.terminates, not self.terminates, info


@pytest.mark.parametrize(
    ("terminates", "bootstrap", "value"), [(True, True, 1), (False, True, 2), (False, False, 1)]
)
def test_target_bootstraps_only_after_truncation(terminates, bootstrap, value):
    agent = NeuralQ(OneStepEnv(terminates), gamma=0.5, bootstrap=bootstrap, **SMALL_SETTINGS).learn(
        500
    )
    assert agent.q_values(np.ones(1), 0) == pytest.approx(value, abs=0.1)


def test_default_settings_learn_cellular():
    agent = NeuralQ(pettingzoo.make("parallel", CELLULAR), seed=0).learn(100_000)
    assert rollout.play(CELLULAR, agent, episodes=4, seed=0).returns.mean() > 53


def test_default_settings_learn_pendulum():
    env = gymnasium.make("Pendulum-v1")
    agent = NeuralQ(env, seed=0).learn(12_000)
    env.reset(seed=0)
    assert evaluate_policy(agent, Monitor(env), 10)[0] > -300


def test_each_head_learns_its_reward_component():
    env = gymnasium.make("coopenvs/Traffic-v0", vector_reward=True, others="always-go", cars=30)
    agent = NeuralQ(env, gamma=0, lookahead=1, epsilon=1, **SMALL_SETTINGS).learn(6000)
    car_opposite = 2
    wait, go = agent.q_values([car_opposite, car_opposite], [0, 1])
    assert wait == pytest.approx([-1, 0], abs=0.35)
    assert go[0] == pytest.approx(1, abs=0.35)
    assert go[1] < -0.5
    for weights, action in [({"environment": 1}, 1), ({"peers": 1}, 0)]:
        agent.weights = weights
        assert agent.predict(car_opposite, deterministic=True)[0] == action


@pytest.mark.parametrize(
    ("settings", "distinct_count"),
    [
        ({"networks": "shared"}, 1),
        ({"networks": "species"}, 2),
        ({"networks": "each"}, 3),
        ({"networks": "each", "copy_best_every": 100}, 2),
    ],
)
def test_networks_setting_determines_weight_sharing(settings, distinct_count):
    env = make_cellular()
    agent = coopagents.make("sterne-neural-q", env, seed=0, **settings).learn(300)
    observation, action = np.full(56, 0.5), np.zeros(2)
    values = {agent.seat(name).q_values(observation, action).item() for name in env.possible_agents}
    assert len(values) == distinct_count


def test_seed_determines_result():
    observation = np.full(56, 0.5)
    values = [
        NeuralQ(make_cellular(), **SMALL_SETTINGS | {"seed": seed})
        .learn(600)
        .seat(0)
        .q_values(observation, [0, 0])
        for seed in (1, 1, 2)
    ]
    assert values[0] == values[1] != values[2]


@pytest.mark.parametrize("wrap", [lambda env: env, BaseParallelWrapper])
def test_episodes_are_counted_and_logged(wrap):
    agent = NeuralQ(wrap(make_cellular()), **SMALL_SETTINGS).learn(
        total_episodes=3, record="episodes"
    )
    assert (agent.num_episodes, agent.num_timesteps) == (3, 3 * 40 * 3)
    assert agent.log[0].returns.shape == (3, 3)


def test_step_trains_in_user_loop():
    env = make_cellular("aec")
    players = {
        name: NeuralQ(env, seat=name, **SMALL_SETTINGS | {"warm_up": 0})
        for name in env.possible_agents
    }
    probe, first_player = np.full(56, 0.5), players["animal_0"]
    before = first_player.q_values(probe, [0, 0])
    env.reset(seed=0)
    for name in env.agent_iter():
        observation, reward, *rest = env.last()
        env.step(players[name].step(observation, reward + 1, *rest))
    assert (first_player.num_timesteps, first_player.num_episodes) == (40, 1)
    assert first_player.q_values(probe, [0, 0]) != before


def make_pendulum():
    return gymnasium.make("Pendulum-v1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: NeuralQ(make_pendulum(), hiden=(3,)), "Did you mean 'hidden'"),
        (lambda: NeuralQ(make_pendulum(), gamma=float("nan")), "gamma=nan"),
        (lambda: NeuralQ(make_pendulum(), hidden=(65_536,) * 8), "too large for memory"),
        (lambda: NeuralQ(make_pendulum(), copy_best_every=5), "networks='each'"),
        (lambda: NeuralQ(make_pendulum()).predict(np.zeros(4)), "does not match"),
        (lambda: NeuralQ(make_cellular()).predict(np.zeros(56)), "seat\\(name\\)"),
        (lambda: NeuralQ(make_cellular(vector_reward=True), weights=[0.5] * 5), "sum to 1"),
        (
            lambda: NeuralQ(TransformReward(make_pendulum(), lambda _: np.nan)).learn(5),
            "reward=nan",
        ),
        (
            lambda: NeuralQ(
                TransformObservation(make_pendulum(), lambda s: s * np.nan, None)
            ).learn(5),
            "finite",
        ),
    ],
)
def test_invalid_input_raises_with_cause(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_save_and_load_round_trip_without_pickle(tmp_path):
    path, agent = tmp_path / "animals.npz", NeuralQ(make_cellular(), **SMALL_SETTINGS).learn(600)
    agent.save(path)
    with np.load(path, allow_pickle=False) as contents:
        assert all(array.dtype.kind in "fiu" for array in contents.values())
    loaded, observations = (
        coopagents.load(path, make_cellular()),
        np.random.default_rng(0).random((9, 56)),
    )
    for seat in range(3):
        expected, actual = (
            source.seat(seat).predict(observations, deterministic=True)
            for source in (agent, loaded)
        )
        assert np.array_equal(expected[0], actual[0])
    assert loaded.learn(240).num_timesteps == 840
    class_path, header, arrays = checkpoint.read(path)
    checkpoint.save(path, class_path, header, arrays | {"weights": arrays["weights"] * np.nan})
    with pytest.raises(ValueError, match="damaged"):
        NeuralQ.load(path)


def test_v1_file_keeps_its_return():
    agent = coopagents.load(FIXTURES / "cellular-agent-v1.npz")
    assert rollout.play(CELLULAR, agent, episodes=2, seed=0).returns.mean() > 45


@pytest.mark.parametrize(
    ("name", "file_suffix"),
    [("cellular", "agent"), ("pendulum", "network"), ("traffic", "network")],
)
def test_v1_file_reproduces_recorded_values_and_actions(name, file_suffix):
    agent = coopagents.load(FIXTURES / f"{name}-{file_suffix}-v1.npz").seat(0)
    with np.load(FIXTURES / "network-answers-v1.npz") as recorded:
        observations, actions, values, choices = (
            recorded[f"{name}_{suffix}"]
            for suffix in ("observations", "actions", "values", "choices")
        )
    np.testing.assert_allclose(agent.q_values(observations, actions), values, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(
        agent.predict(observations, deterministic=True)[0], choices, atol=1e-5
    )


def test_v1_file_resumes_training():
    agent = coopagents.load(FIXTURES / "pendulum-network-v1.npz", make_pendulum())
    before = agent.q_values(np.ones(3), [0])
    assert agent.learn(100).num_timesteps == 700
    assert 0 < abs(agent.q_values(np.ones(3), [0]) - before) < abs(before) / 2


def test_diverging_values_raise():
    agent = NeuralQ(OneStepEnv(False), gamma=1, **SMALL_SETTINGS).learn(100)
    agent._arrays["scale"][:] = 1e38
    with pytest.raises(FloatingPointError, match="lower learning_rate"):
        agent.learn(100)


def test_linearised_reward_vector_is_treated_as_scalar():
    single_env = gymnasium.make(CELLULAR, vector_reward=True)
    parallel_env = make_cellular(vector_reward=True)
    weights = dict.fromkeys(parallel_env.possible_agents, np.ones(5))
    for env in (LinearReward(single_env, np.ones(5)), LinearizeReward(parallel_env, weights)):
        agent = NeuralQ(env, **SMALL_SETTINGS).learn(60)
        assert agent.seat(0).q_values(np.zeros(56), [0, 0]).shape == ()
