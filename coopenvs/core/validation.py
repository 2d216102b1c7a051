"""Compiled checks on what a user's rules return. Built-in tasks skip them."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from coopenvs.core.compiling import allocating, rule

UNSET_MASK_ENTRY = -128


class RuleError(ValueError):
    """A rule produced an invalid value. Compiled code passes a format string and its arguments."""

    def __str__(self) -> str:
        template, *values = self.args
        return template.format(*values)


class ObservationLimits(NamedTuple):
    """A task's observation space, as compiled code reads it.

    Attributes:
        sizes: The size of a `Discrete`, or the sizes of a `MultiDiscrete`.
        low: The flattened lower bounds of a `Box`, and likewise `high`.
    """

    index_count: int
    sizes: tuple[int, ...]
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def from_space(cls, space: spaces.Space) -> ObservationLimits:
        if isinstance(space, spaces.Box):
            return cls(0, (0,), space.low.flatten(), space.high.flatten())
        sizes = tuple(np.ravel(getattr(space, "nvec", getattr(space, "n", 0))).tolist())
        return cls(math.prod(sizes), sizes, np.zeros(0), np.zeros(0))


@rule
def is_index(value: float, count: int) -> bool:
    return 0 <= value < count and value == int(value)


@allocating
def _raise_observation_index_error(value: float, seat: int, sizes: tuple[int, ...]) -> None:
    if len(sizes) == 1:
        raise RuleError(
            "The rule observe returned {} for seat {}, which is outside the observation_space "
            "Discrete({})",
            value, seat, sizes[0],
        )  # fmt: skip
    raise RuleError(
        "The rule observe returned {} for seat {}, which is not a row-major index into the "
        "observation_space MultiDiscrete{}",
        value, seat, sizes,
    )  # fmt: skip


@rule
def validate_observation_index(value: float, seat: int, limits: ObservationLimits) -> None:
    if not is_index(value, limits.index_count):
        _raise_observation_index_error(value, seat, limits.sizes)


@allocating
def _raise_observation_array_error(
    values: np.ndarray, seat: int, low: np.ndarray, high: np.ndarray
) -> None:
    for index in range(len(low)):
        if not low[index] <= values.flat[index] <= high[index]:
            raise RuleError(
                "The rule observe wrote {} into entry {} for seat {}, which is outside the "
                "observation_space Box({}, {})",
                values.flat[index], index, seat, low[index], high[index],
            )  # fmt: skip


@rule
def validate_observation_array(values: np.ndarray, seat: int, limits: ObservationLimits) -> None:
    low, high, entries, is_valid = limits.low, limits.high, values.flat, True
    for index in range(len(low)):
        is_valid &= (low[index] <= entries[index]) & (entries[index] <= high[index])
    if not is_valid:
        _raise_observation_array_error(values, seat, low, high)


@allocating
def raise_reward_error(value: float, seat: int, component: int) -> None:
    raise RuleError(
        "The rule step set the reward rewards[{}, {}] to {}, but a reward must be finite",
        seat, component, value,
    )  # fmt: skip


@allocating
def raise_shared_reward_error(value: float, seat: int) -> None:
    raise RuleError(
        "The reward rule share set the reward rewards[{}] to {}, but a reward must be finite",
        seat, value,
    )  # fmt: skip


@allocating
def raise_mover_error(value: int, seat_count: int) -> None:
    raise RuleError(
        "The rule reset or step set world.mover to {}, but the task has {} seats", value, seat_count
    )


@allocating
def raise_info_error(value: float, index: int) -> None:
    raise RuleError(
        "The rule describe returned {} at index {} of its tuple, but info values must be integers",
        value, index,
    )  # fmt: skip


@allocating
def raise_memory_error(value: float, seat: int, row_count: int) -> None:
    raise RuleError(
        "The rule memory (or the method recall) returned {} for seat {}, but the script's table "
        "has {} rows",
        value, seat, row_count,
    )  # fmt: skip


@rule
def validate_mask(mask: np.ndarray) -> None:
    """Check that the rule replaced every `UNSET_MASK_ENTRY`, and reduce the entries to 0 and 1."""
    for action in range(len(mask)):
        if mask[action] == UNSET_MASK_ENTRY:
            raise ValueError("The rule mask must set every entry of mask[action]")
        mask[action] = mask[action] != 0


@rule
def validate_script_weights(weights: np.ndarray) -> None:
    total, is_valid = 0.0, True
    for action in range(len(weights)):
        total += weights[action]
        is_valid &= weights[action] >= -1e-12
    if not (is_valid and 0 < total < np.inf):
        raise ValueError(
            "The rule script must leave weights that are finite, not negative and not all zero"
        )


@rule
def validate_steering(action: np.ndarray) -> None:
    for axis in range(len(action)):
        if not math.isfinite(action[axis]):
            raise ValueError("The rule steer wrote an action that is not finite")
