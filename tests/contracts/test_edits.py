"""An edit to a rule, a helper or a constant takes effect in the running process and the next."""

import os
import subprocess
import sys
from types import ModuleType

import pytest

from coopenvs import exact
from coopenvs.core.compiling import compile_kernel
from coopenvs.tasks import coin_game
from coopenvs.views.parallel import ParallelView
from coopenvs.views.single import SingleEnv

TASK_SOURCE = """
from typing import NamedTuple
from gymnasium import spaces
from coopenvs.core.compiling import rule
from coopenvs.core.task import Rules, Task

BONUS = {bonus}

class Config(NamedTuple):
    unused: int = 0

@rule
def get_bonus():
    return BONUS

def step(config, world, pieces, actions, rewards):
    rewards[0, 0] = get_bonus()
    return True

class Bonus(Task):
    rules = Rules(Config, lambda *state: None, step, lambda *state: 0, actions=1, seats=1)
    config = Config()
    observation_space = spaces.Discrete(1)
    state_fields = ()
"""
STEP_EDIT_AND_TRAIN = """
import bonus, coopagents
from coopenvs.views.single import SingleEnv
env = SingleEnv(bonus.Bonus())
env.reset()
print(env.step(0)[1])
bonus.BONUS = 5
print(coopagents.QLearning(env, alpha=1).learn(1).q.item())
"""


def create_notebook(source):
    notebook = ModuleType("__main__")
    exec(source, vars(notebook))
    return notebook


def test_in_memory_edit_takes_effect_and_keeps_disk_cache_valid(tmp_path):
    def run_script(bonus):
        (tmp_path / "bonus.py").write_text(TASK_SOURCE.format(bonus=bonus))
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        command = [sys.executable, "-B", "-c", STEP_EDIT_AND_TRAIN]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).split()

    assert run_script(bonus=1) == ["1.0", "5.0"]
    assert run_script(bonus=5) == ["5.0", "5.0"]


def test_redefined_helper_takes_effect_at_reset_and_in_solver():
    notebook = create_notebook(TASK_SOURCE.format(bonus=1))
    env = SingleEnv(notebook.Bonus())

    def get_reward_and_value():
        env.reset()
        return env.step(0)[1], exact.solve(env).value

    assert get_reward_and_value() == (1, 1)
    exec("@rule\ndef get_bonus():\n    return 7", vars(notebook))
    assert get_reward_and_value() == (7, 7)


def test_patched_helper_of_builtin_task_takes_effect(monkeypatch):
    env = ParallelView(coin_game.CoinGame())

    def get_start_observation():
        return env.reset(seed=0)[0]["player_0"].tolist()

    before = get_start_observation()
    monkeypatch.setattr(coin_game, "_get_channel_piece", lambda pieces, seat, channel: pieces[0])
    assert get_start_observation() != before
    monkeypatch.undo()
    assert get_start_observation() == before


@pytest.mark.parametrize(
    ("source", "edit"),
    [
        ("A = np.array([1])\ndef helper():\n    return A[0]", "A[0] = 2"),
        ("N = 1\nhelper = numba.njit(lambda: N)\nhelper()", "N = 2"),
        ("def helper():\n    return 1", "helper.__code__ = (lambda: 2).__code__"),
        ("def helper(n=1):\n    return n", "helper.__defaults__ = (2,)"),
        ("helper = (lambda n: lambda: n)(1)", "helper.__closure__[0].cell_contents = 2"),
        ("m = type(np)('m')\nm.N = 1\nhelper = lambda: m.N", "m.N = 2"),
        ("P = np.arange(1, 9)\nhelper = lambda: len(P[:1])", "helper = lambda: len(P[:2])"),
    ],
    ids=["array", "njit", "code", "default", "closure", "module", "slice"],
)
def test_kernel_is_recompiled_after_edit(source, edit):
    notebook = create_notebook(f"import numba, numpy as np\n{source}\nroot = lambda: helper()")
    assert compile_kernel(notebook.root)() == 1
    exec(edit, vars(notebook))
    assert compile_kernel(notebook.root)() == 2


def test_rebinding_equal_value_does_not_recompile():
    notebook = create_notebook("RATE = 0.5\nroot = lambda: RATE")
    before = compile_kernel(notebook.root)
    notebook.RATE = float("0.5")
    assert compile_kernel(notebook.root) is before
