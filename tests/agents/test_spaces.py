"""Every agent accepts the ordinary Gymnasium spaces, and emits actions inside them."""

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import FilterObservation

import coopagents
from coopagents import PPO, Bins, NeuralQ, QLearning, RandomAgent

INT32 = spaces.Discrete(3, dtype=np.int32)
SPACES = [
    INT32,
    spaces.Discrete(3, start=-1, dtype=np.int8),
    spaces.Discrete(3, start=2, dtype=np.uint64),
    spaces.Box(0, 10, shape=()),
    spaces.Box(0, 2, (2,), np.int32),
    spaces.MultiDiscrete([2, 3], np.int32, start=[1, -1]),
    spaces.MultiBinary((2, 2)),
]
SETTINGS = {
    QLearning: {"discretiser": Bins(3, 3)},
    PPO: {"hidden": (8,)},
    NeuralQ: {"hidden": (8,), "batch_size": 16},
    RandomAgent: {},
}

pytestmark = pytest.mark.usefixtures("interpreted")


class Bandit(gymnasium.Env):
    """Checks each action, and returns reward 1 for `best_action`."""

    def __init__(self, observation_space, action_space, best_action=None):
        self.observation_space, self.action_space = observation_space, action_space
        self.best_action = best_action

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(0)
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        reward = float(np.array_equal(action, self.best_action))
        return self.observation_space.sample(), reward, True, False, {}


def build_agent(cls, env):
    return cls(env, seed=0, **SETTINGS[cls])


@pytest.mark.parametrize("cls", SETTINGS)
@pytest.mark.parametrize("space", SPACES, ids=str)
def test_actions_are_in_space_after_learn_save_and_load(cls, space, tmp_path):
    env = Bandit(space, space)
    build_agent(cls, env).learn(20).save(tmp_path / "agent")
    agent = coopagents.load(tmp_path / "agent")
    agent.set_env(env)
    observation = space.sample()
    assert np.asarray(agent.predict(observation, deterministic=True)[0]) in space
    assert agent.step(observation) in space
    batch = agent.predict(np.array([observation] * 2), deterministic=True)[0]
    assert (batch.shape, batch.dtype) == ((2, *space.shape), space.dtype)


def test_nested_discrete_dtype_is_saved(tmp_path):
    env = Bandit(spaces.Dict(pair=spaces.Tuple([INT32, INT32])), INT32)
    QLearning(env).save(tmp_path / "agent")
    assert coopagents.load(tmp_path / "agent").observation_space == env.observation_space


@pytest.mark.parametrize("cls", [PPO, NeuralQ])
@pytest.mark.parametrize(
    ("space", "best_action"),
    [(spaces.MultiDiscrete([2, 3], start=[1, -1]), [2, 0]), (spaces.MultiBinary(3), [1, 0, 1])],
)
def test_network_learns_best_joint_action(cls, space, best_action):
    agent = build_agent(cls, Bandit(spaces.Discrete(1), space, best_action)).learn(1000)
    assert agent.predict(0, deterministic=True)[0].tolist() == best_action


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_q_values_accepts_actions_of_space(space):
    agent = build_agent(NeuralQ, Bandit(INT32, space))
    assert agent.q_values(0, space.sample().tolist()).shape == ()


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_q_values_rejects_actions_outside_space(space):
    with pytest.raises(ValueError, match="action="):
        build_agent(NeuralQ, Bandit(INT32, space)).q_values(0, np.full(space.shape, 11))


@pytest.mark.parametrize("cls", [PPO, NeuralQ])
def test_too_many_joint_actions_raise(cls):
    with pytest.raises(ValueError, match=r"2,048, .* at most 1,024"):
        cls(Bandit(INT32, spaces.MultiBinary(11)))


@pytest.mark.parametrize("cls", [QLearning, PPO, NeuralQ])
def test_text_entry_error_names_a_wrapper_that_works(cls):
    env = Bandit(spaces.Dict(image=spaces.Box(0, 1, (2,)), mission=spaces.Text(9)), INT32)
    with pytest.raises(ValueError, match=r"\['mission'\] is a Text.*\(env, \['image'\]\)$"):
        cls(env)
    assert build_agent(cls, FilterObservation(env, ["image"])).learn(5).num_timesteps == 5
