"""The monitor counts an agent's steps by replacing its environments' `step` and `reset`."""

import copy
import pickle

import gymnasium
import pytest

from coopbench.evaluation.evaluator import Evaluator
from coopbench.execution.monitor import Monitor, TrainingMeter
from coopbench.experiments.env_factory import EnvFactory
from coopbench.experiments.schema import TaskEntry


class FailingAgent:
    def __init__(self, env):
        self.env = env

    def learn(self, step_count):
        self.env.reset(seed=0)
        self.env.step(0)
        raise RuntimeError("learn failed")


def test_methods_are_restored_when_learn_raises():
    env_factory = EnvFactory(TaskEntry(env="FrozenLake-v1"))
    env, batch, meter = (
        env_factory.create_training_env(),
        env_factory.create_training_batch(2),
        TrainingMeter(),
    )
    expected = env.step, env.reset, batch.step, batch.reset
    meter.attach(batch)
    monitor = Monitor(FailingAgent(env), meter, Evaluator(env_factory), seed=0)
    with pytest.raises(RuntimeError, match="learn failed"):
        monitor.learn(env)
    assert meter.steps == 1
    assert (env.step, env.reset, batch.step, batch.reset) == expected


@pytest.mark.parametrize("copy_env", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_steps_of_an_env_copy_are_not_counted(copy_env):
    env = gymnasium.make("FrozenLake-v1", is_slippery=False)
    with TrainingMeter() as meter:
        meter.attach(env)
        env.reset(seed=0)
        assert copy_env(env).step(2)[0] == 1
        assert (meter.steps, env.unwrapped.s) == (0, 0)
