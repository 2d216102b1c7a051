"""Reads an environment's global state, for centralised critics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces

from coopagents.native import get_task
from coopagents.training.space_encoder import MAX_MAGNITUDE
from coopenvs.core import checks
from coopenvs.core.state import create_batch_state_reader, list_state_names
from coopenvs.core.task import Array


def get_state_size(env: Any) -> int:
    if task := get_task(env):
        return len(list_state_names(task))
    space = getattr(env, "state_space", None)
    if not (isinstance(space, spaces.Space) and callable(getattr(env, "state", None))):
        raise ValueError("critic='state' requires an environment with state() and state_space")
    return spaces.flatdim(space)


def create_state_reader(env: Any) -> Callable[[], Array]:
    if get_task(env):
        return create_batch_state_reader(env.unwrapped.batch)

    def read_state() -> Array:
        state = np.asarray(spaces.flatten(env.state_space, env.state()))
        if state.size != spaces.flatdim(env.state_space) or not abs(state).max() < MAX_MAGNITUDE:
            checks.raise_invalid_value("state()", state, f"finite, and in {env.state_space}")
        return state

    return read_state
