"""Helpers shared by the agent tests."""

import gymnasium
import numpy as np
import pettingzoo
from gymnasium import spaces
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

WRAPPERS = {"one": gymnasium.Wrapper, "aec": BaseWrapper, "parallel": BaseParallelWrapper}
FORCE_ACTION_INFOS = [{"action_mask": np.eye(2, dtype=np.int8)[action]} for action in range(2)]


def make_env(view, task, **options):
    env_id = f"coopenvs/{task}-v0"
    if view == "one":
        return gymnasium.make(env_id, **options)
    return pettingzoo.make(view, env_id, **options)


def make_maze(**options):
    return make_env("one", "Maze", **{"size": 7} | options)


def make_dilemma(**options):
    return make_env("one", "PrisonersDilemma", **options)


class StubEnv(gymnasium.Env):
    observation_space = spaces.Discrete(4)
    action_space = spaces.Discrete(2)


def force_trajectory(agent, states, rewards, end_type="terminated", action=0, **info):
    """Step `agent` through `states` with `action` and `rewards`. Return that action's values."""
    agent.step(states[0], 0.0, False, False, FORCE_ACTION_INFOS[action] | info)
    for step_number, (state, reward) in enumerate(zip(states[1:], rewards, strict=True), 1):
        is_last = step_number == len(rewards)
        flags = is_last and end_type == "terminated", is_last and end_type == "truncated"
        agent.step(state, reward, *flags, FORCE_ACTION_INFOS[action] | info)
    return agent.q[:, action].tolist()
