"""The training package, used by a learner that has no dense network."""

from dataclasses import dataclass

import gymnasium
import numpy as np
import pettingzoo
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation
from pettingzoo.utils import BaseParallelWrapper

from coopagents import PPO
from coopagents.training.batch_agent import BatchAgent
from coopagents.training.batch_learner import BaseLearner
from coopagents.training.gae import NONE, TERMINAL, compute_gae
from coopagents.training.settings import BasePPOSettings


class RecordingLearner(BaseLearner):
    """Records the observations, and always takes action 0."""

    def get_default_world_count(self):
        return 3

    def _attach_buffer(self, buffer):
        self.observations = []

    def process_steps(self, rows):
        buffer = self.buffer
        self.observations.extend(buffer.observations[rows])
        self.counters["steps"] += np.count_nonzero(buffer.is_waiting[rows])
        buffer.is_waiting[rows] = ~(buffer.terminated[rows] | buffer.truncated[rows])


@dataclass(kw_only=True)
class RecordingSettings(BasePPOSettings):
    architecture: str = "none"


class RecordingAgent(BatchAgent):
    _settings_class = RecordingSettings

    def _create_learner(self, run_index, seed):
        settings, counters = (
            self._build_settings(self._config.data),
            self._counters[run_index : run_index + 1],
        )
        return RecordingLearner(settings, self._encoder, 0, self._network_indices, counters, 1)


def create_constant_env(space, observation):
    return TransformObservation(gymnasium.make("CartPole-v1"), lambda _: observation, space)


@pytest.mark.parametrize(("is_wrapped", "world_count"), [(False, 3), (True, 1)])
def test_both_loops_train_a_custom_learner(is_wrapped, world_count):
    env = pettingzoo.make("parallel", "coopenvs/PrisonersDilemma-v0")
    agent = RecordingAgent(BaseParallelWrapper(env) if is_wrapped else env, seed=0).learn(60)
    learner = agent._get_learner(0)
    assert agent.num_timesteps == 60
    assert learner.buffer.network_indices.tolist() == [0] * world_count + [1] * world_count
    assert all(map(agent.observation_space.contains, learner.observations))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, 255, (3, 4, 2), np.uint8),
        spaces.Box(-1, 1, (), np.float64),
        spaces.Discrete(4, start=-2),
        spaces.MultiBinary((2, 2)),
    ],
    ids=str,
)
def test_buffer_holds_observations_in_the_dtype_and_shape_of_the_space(space):
    space.seed(0)
    expected = np.asarray(space.sample())
    agent = RecordingAgent(create_constant_env(space, expected), seed=0).learn(1)
    np.testing.assert_array_equal(agent._get_learner(0).observations[0], expected, strict=True)


def test_observation_that_the_dtype_cannot_represent_is_rejected():
    env = create_constant_env(spaces.Box(0, 9, (1,), np.int64), np.array([0.5]))
    with pytest.raises(ValueError, match="observation"):
        RecordingAgent(env, seed=0).learn(1)


def test_ppo_subtracts_the_start_of_a_discrete_observation():
    first, second = (
        PPO(create_constant_env(spaces.Discrete(4, start=start), start + 1), seed=0).learn(100)
        for start in (0, -7)
    )
    np.testing.assert_array_equal(first._arrays["weights"], second._arrays["weights"])


def test_gae_bootstraps_after_a_truncation_but_not_after_a_termination():
    # Samples 0 and 2 are an episode that terminates, 1 is truncated, and 3 is incomplete.
    advantages, returns = np.empty((2, 4))
    compute_gae(
        rewards=np.array([1.0, 2.0, 3.0, 9.0]),
        values=np.array([1.0, 2.0, 4.0, 8.0, 16.0]),
        value_indices=np.arange(4),
        next_value_indices=np.array([2, 4, TERMINAL, NONE]),
        successor_indices=np.array([2, NONE, NONE, NONE]),
        gamma=0.5,
        gae_lambda=0.5,
        advantages=advantages,
        returns=returns,
    )
    expected = np.array([(1 + 0.5 * 4 - 1) + 0.25 * (3 - 4), 2 + 0.5 * 16 - 2, 3 - 4, 0])
    np.testing.assert_array_equal(advantages, expected)
    np.testing.assert_array_equal(returns, expected + np.array([1, 2, 4, 8]))
