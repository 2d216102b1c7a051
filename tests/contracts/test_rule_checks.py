"""A mistake in a user's task raises an error that names the rule."""

import re
from collections import namedtuple
from math import nan
from typing import NamedTuple

import numba
import numpy as np
import pytest
from gymnasium import spaces

from coopagents import PPO, QLearning
from coopenvs.core.episodes import play_task
from coopenvs.core.task import Rules, Task
from coopenvs.tasks.coin_game import CoinGame
from coopenvs.tasks.maze import Maze
from coopenvs.views.parallel import ParallelView
from coopenvs.views.single import SingleEnv
from coopenvs.views.vector import AllSeatsEnv


class Config(NamedTuple):
    """The values that the rules return or write."""

    observation: float = 0.0
    reward: float = 0.0
    info: float = 2.0
    weight: float = 1.0
    mover: int = 0
    mask_size: int = 2
    sites: np.ndarray = np.array([3, 4])


def reset(config, world, pieces):
    world.apples[:] = config.sites


def step(config, world, pieces, actions, rewards):
    world.count += 1
    pieces[0].total += 1
    world.mover, rewards[0, 0] = config.mover, config.reward
    return world.count == 3


def observe(config, world, pieces, seat):
    return config.observation


def describe(config, world, pieces, seat):
    return world.count + pieces[0].total, world.apples[1] == 4, config.info


def mask(config, world, pieces, seat, mask):
    mask[: config.mask_size] = 2


def script(config, world, pieces, seat, script, weights):
    weights[0] += config.weight


FIELDS = {
    "actions": 0,
    "seats": 2,
    "world": (("count", np.int64), ("apples", (np.int64, 2))),
    "piece": (("total", np.int64),),
}


class ConfigurableTask(Task):
    rules = Rules(
        Config,
        reset,
        step,
        observe,
        **FIELDS,
        info=("count", "flag", "number"),
        describe=describe,
        mask=mask,
        script=script,
    )
    seats, scripts = ("a", "b"), ("first",)

    def __init__(self, space=None, **values):
        self.config = Config(**values)
        self.observation_space = space or spaces.Discrete(5)
        self.action_space = spaces.Discrete(2)


def create_task(space=None, table=None, **overrides):
    """Return a `ConfigurableTask` whose rules are replaced by `overrides`."""
    config_class = namedtuple("OtherConfig", "unused")
    functions = {"reset": lambda *state: None, "step": lambda *state: False}
    functions |= {"observe": lambda *state: 0}

    class CustomRulesTask(ConfigurableTask):
        rules = Rules(config_class, **functions | FIELDS | overrides)

        def __init__(self):
            super().__init__(space)
            self.config = config_class(0)

        def script(self, name, seat):
            return table

    return CustomRulesTask()


@pytest.fixture
def disable_jit(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", True)


def step_once(task):
    env = ParallelView(task)
    env.reset(seed=0)
    return env.step(dict.fromkeys(task.seats, 0))


@pytest.mark.parametrize("value", [5.0, -1.0, 0.5, nan])
@pytest.mark.parametrize(
    "run_task",
    [
        lambda task: SingleEnv(task).reset(),
        lambda task: AllSeatsEnv(task, 4).reset(),
        lambda task: play_task(task, "random", 2, 0, 5),
        lambda task: QLearning(ParallelView(task)).learn(10),
        lambda task: PPO(ParallelView(task)).learn(10),
    ],
    ids=["single", "batch", "rollout", "QLearning", "PPO"],
)
def test_out_of_space_observation_error_names_rule_value_and_space(run_task, value):
    with pytest.raises(ValueError, match=rf"observe returned {value} .*Discrete\(5\)"):
        run_task(ConfigurableTask(observation=value))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"reward": nan}, r"step set the reward rewards\[0, 0\] to nan"),
        ({"reward": -np.inf}, "step set the reward .* to -inf"),
        ({"info": 0.5}, r"describe returned 0\.5 at index 2"),
        ({"weight": 0.0}, "script must leave weights"),
        ({"weight": -1.0}, "script must leave weights"),
        ({"weight": nan}, "script must leave weights"),
        ({"mover": 2}, r"set world\.mover to 2"),
        ({"mask_size": 1}, "mask must set every entry"),
    ],
)
def test_invalid_result_error_names_rule(values, message):
    with pytest.raises(ValueError, match=message):
        play_task(ConfigurableTask(**values), "first", 2, 0, 5)


def test_nan_reward_is_not_reported_as_divergence():
    with pytest.raises(ValueError, match="reward must be finite"):
        QLearning(ParallelView(ConfigurableTask(reward=nan))).learn(10)


def test_mixed_type_info_tuple_and_slice_assignment_compile():
    info = step_once(ConfigurableTask())[4]["a"]
    assert (info["count"], info["flag"], info["number"]) == (2, 1, 2)


def test_nonzero_mask_entries_are_normalized_to_one():
    assert step_once(ConfigurableTask())[4]["a"]["action_mask"].tolist() == [1, 1]


def test_fields_omitted_by_reset_start_at_zero():
    env = AllSeatsEnv(ConfigurableTask(), 1)
    env.reset(seed=0)
    counts = [env.step([0, 0])[4]["count"][0] for _ in range(7)]
    assert counts == [2, 4, 6, 0, 2, 4, 6]


def test_assigned_action_space_is_copied_for_each_seat():
    env = ParallelView(ConfigurableTask())
    assert env.action_space("a") == env.action_space("b") == spaces.Discrete(2)
    assert env.action_space("a") is not env.action_space("b")


def test_index_outside_multi_discrete_space_is_rejected():
    with pytest.raises(ValueError, match=r"returned 6\.0 .*MultiDiscrete\(2, 3\)"):
        SingleEnv(ConfigurableTask(spaces.MultiDiscrete([2, 3]), observation=6.0)).reset()


def test_array_observation_outside_box_is_rejected():
    def write_observations(config, world, pieces, observations):
        observations[1, 1, 0] = 2

    with pytest.raises(ValueError, match=r"observe wrote 2\.0 into entry 2 for seat 1.*Box"):
        ParallelView(create_task(spaces.Box(0, 1, (2, 2)), observe=write_observations)).reset()


def test_memory_index_outside_script_table_is_rejected(disable_jit):
    task = create_task(table=np.eye(2), memory=lambda config, world, pieces, seat: 2)
    with pytest.raises(ValueError, match=r"memory .*returned 2 .*has 2 rows"):
        play_task(task, "first", 1, 0, 5)


@pytest.mark.parametrize("row", [[0, 0], [-1, 2], [nan, 1]])
def test_invalid_script_table_is_rejected(row):
    with pytest.raises(ValueError, match="table of the script 'first'"):
        SingleEnv(create_task(table=np.array([row] * 5)))


def test_space_with_nonzero_start_is_rejected():
    with pytest.raises(ValueError, match="starts at 0"):
        SingleEnv(ConfigurableTask(spaces.Discrete(3, start=-1)))


def test_rule_with_wrong_signature_is_rejected():
    with pytest.raises(ValueError, match=r"observe\(config, world, pieces, seat\)"):
        ParallelView(create_task(observe=lambda config, world: 0))


def test_subclass_of_builtin_task_is_checked():
    class SmallSpaceMaze(Maze):
        def __init__(self):
            super().__init__()
            self.observation_space, self.legal = spaces.Discrete(2), None

    with pytest.raises(ValueError, match=r"observe returned .*Discrete\(2\)"):
        SingleEnv(SmallSpaceMaze()).reset(seed=0)


def test_builtin_rule_is_bounds_checked_in_subclass():
    class ThreePieceCoinGame(CoinGame):
        pieces = 3

    with pytest.raises(IndexError, match=r"the rule reset \(coopenvs\.tasks\.coin_game\.reset\)"):
        SingleEnv(ThreePieceCoinGame()).reset()


def read_unknown_field(world):
    return world.cuont


def call_faulty_helper(config, world, pieces, seat):
    return read_unknown_field(world)


def return_on_one_path(config, world, pieces, seat):
    if world.count:
        return 1


def read_flat_index(config, world, pieces, seat):
    return world.apples.flat[seat + 5]


def sample_unseeded(config, world, pieces, seat):
    return np.random.randint(5)  # noqa: NPY002


@pytest.mark.parametrize(
    ("observe", "faulty_function", "line_offset", "reason"),
    [
        (call_faulty_helper, read_unknown_field, 1, "called from the rule observe.*cuont"),
        (return_on_one_path, return_on_one_path, 0, "must always return a number"),
        (read_flat_index, read_flat_index, 1, r"array\.flat"),
        (sample_unseeded, sample_unseeded, 0, "no seed controls"),
    ],
)
def test_compile_error_starts_with_file_line_and_rule(
    observe, faulty_function, line_offset, reason
):
    line = faulty_function.__code__.co_firstlineno + line_offset
    pattern = rf"^{re.escape(__file__)}:{line}: .*{faulty_function.__name__}.*{reason}"
    with pytest.raises(ValueError, match=pattern) as caught:
        ParallelView(create_task(observe=observe)).reset()
    assert len(str(caught.value).splitlines()) <= 2


def test_describe_must_return_one_value_per_info_name():
    task = create_task(info=("one",), describe=lambda config, world, pieces, seat: (1, 2))
    with pytest.raises(ValueError, match=r"rule describe.*a tuple of 1 numbers"):
        ParallelView(task).reset()
