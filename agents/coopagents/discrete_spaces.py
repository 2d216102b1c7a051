"""Enumerates finite spaces, for tabular and neural agents."""

import math

import numpy as np
from gymnasium import spaces

from coopenvs.core.task import Array


def is_integer_box(space: spaces.Space) -> bool:
    """Return whether `space` is a bounded `Box` of integers or booleans."""
    return isinstance(space, spaces.Box) and space.dtype.kind in "biu" and space.is_bounded()


def get_discrete_ranges(space: spaces.Space) -> tuple[Array, Array] | None:
    """Return each entry's lowest value and value count, or None if `space` is not discrete."""
    if isinstance(space, spaces.Discrete):
        return np.array(space.start, np.int64), np.array(space.n, np.int64)
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.astype(np.int64), space.nvec.astype(np.int64)
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, np.int64), np.full(space.shape, 2)
    if isinstance(space, spaces.Box) and is_integer_box(space):
        sizes = np.minimum(space.high.astype(float) - space.low + 1, 2.0**62)
        return space.low.astype(np.int64), sizes.astype(np.int64)
    return None


def enumerate_actions(space: spaces.Space, max_count: int) -> Array | None:
    """Return all actions, `[action, ...]` in row-major order, or None if `space` is not discrete.

    Raises:
        ValueError: If there are more than `max_count`.
    """
    ranges = get_discrete_ranges(space)
    if ranges is None:
        return None
    low, sizes = ranges
    count = math.prod(map(int, sizes.flat))
    if count > max_count:
        raise ValueError(
            f"The number of actions in {space} is {count:,}, but this agent enumerates at most "
            f"{max_count:,}: map a smaller space onto it with an action wrapper"
        )
    digits = np.indices(sizes.ravel().tolist()).reshape(-1, count).T
    return (digits.reshape(count, *low.shape) + low).astype(space.dtype)
