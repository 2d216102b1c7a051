"""After a helper or a constant is redefined in a notebook, `coopbench.run` uses the new one."""

import pytest
from bench_support import DILEMMA, replace_main

import coopbench
from coopbench import api
from coopbench.execution import workers

AGENT_CELL = """
ACTION = 0

class Constant:
    def __init__(self, env, *, seed): pass
    def learn(self, steps): self.num_timesteps = steps
    def predict(self, observation): return ACTION
"""
TASK_CELL = """
from typing import NamedTuple
from gymnasium.spaces import Discrete
import coopenvs
from coopenvs.core.compiling import rule
from coopenvs.core.task import Rules, Task

BONUS = 1.0

class Config(NamedTuple):
    unused: int

@rule
def get_reward(): return BONUS

@rule
def reset(config, world, pieces): pass

@rule
def step(config, world, pieces, actions, rewards):
    rewards[0, 0] += get_reward()
    return True

@rule
def observe(config, world, pieces, seat): return 0

class Bonus(Task):
    rules = Rules(Config, reset, step, observe, actions=2, seats=1)
    seats, observation_space, config = ("player",), Discrete(1), Config(0)

coopenvs.register("Bonus-v0", "__main__:Bonus", time_limit=1, several_seats=False)
"""


@pytest.fixture
def run_cell(tmp_path, monkeypatch, registries):
    """Return a function that executes a cell and the experiment: (final return, key count)."""
    main = replace_main(monkeypatch)
    exec(AGENT_CELL, vars(main))
    monkeypatch.setattr(workers, "LocalWorkers", lambda count: workers.InProcessWorker())
    monkeypatch.setattr(api, "write_report", lambda results: None)

    def run(source, task):
        exec(source, vars(main))
        experiment = {"tasks": [task | {"name": "task"}], "agents": [{"agent": main.Constant}]}
        results = coopbench.run(experiment, tmp_path, seeds=1, steps=2, evaluations=1, episodes=1)
        return results.finals["return"].item(), len(list(tmp_path.glob("runs/*")))

    return run


def test_redefining_a_rule_gives_new_results_under_a_new_key(run_cell):
    cells = [TASK_CELL, "", "@rule\ndef get_reward(): return 2 * BONUS"]
    outputs = [run_cell(cell, {"env": "Bonus-v0", "exact": False}) for cell in cells]
    assert outputs == [(1, 1), (1, 1), (2, 2)]


def test_loading_an_agent_does_not_freeze_the_globals_of_its_class(run_cell, tmp_path):
    task = {"env": DILEMMA, "options": {"max_episode_steps": 1}, "exact": False}
    assert run_cell("", task) == (-1, 1)
    coopbench.load_agent(tmp_path, "task", "Constant")
    assert run_cell("ACTION = 1", task) == (0, 2)
