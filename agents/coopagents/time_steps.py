"""Validates the masks and rewards that an environment returns, before a learner uses them."""

import math
from typing import Any

import numpy as np

from coopagents.interface import MASK_KEY, EnvInterface
from coopenvs.core import checks
from coopenvs.core.actions import to_boolean_masks
from coopenvs.core.task import Array

TimeStep = tuple[Any, Any, Any, Any, Any]  # observation, reward, terminated, truncated, info


def create_empty_mask_error() -> ValueError:
    return ValueError("The action_mask allows no action, but the episode has not ended")


def read_mask(
    interface: EnvInterface, observation: Any, info: Any, action_count: int
) -> Array | None:
    """Return the mask in `observation` or `info`: one byte per action, non-zero if valid."""
    mask = observation[MASK_KEY] if interface.masked else info.get(MASK_KEY)
    if mask is None:
        return None
    if (
        type(mask) is not np.ndarray or mask.dtype.itemsize > 1
    ):  # a one-byte array needs no conversion
        mask = np.not_equal(mask, 0)
    if mask.shape != (action_count,):
        checks.raise_invalid_value(MASK_KEY, mask, f"{action_count} values, one for each action")
    return mask


def read_masks(
    interface: EnvInterface, observations: Any, action_masks: Any, shape: tuple[int, int]
) -> Array | None:
    """Return `bool[row, action]` for `predict`, from `action_masks` or else `observations`."""
    if action_masks is None and interface.masked:
        action_masks = observations[MASK_KEY]
    if action_masks is None:
        return None
    if np.size(action_masks) != shape[0] * shape[1]:
        checks.raise_invalid_value(
            "action_masks", action_masks, f"{shape[1]} values for each observation"
        )
    return to_boolean_masks(np.reshape(action_masks, shape))


def read_reward(reward: Any, component_count: int, has_acted: bool) -> Array:
    """Return `reward` as `[component]`. PettingZoo gives a scalar 0 before the first action."""
    reward_components = np.asarray(reward, dtype=float)
    if component_count == 1 and reward_components.size != 1:
        raise ValueError(
            f"This learner takes scalar rewards, but got the vector {reward}: use "
            "RewardVector, or make the environment without vector_reward=True"
        )
    if reward_components.size != component_count and (reward_components.ndim or has_acted):
        checks.raise_invalid_value("reward", reward, f"a vector of {component_count} components")
    if not math.isfinite(sum(reward_components.ravel().tolist())):
        checks.raise_invalid_value("reward", reward, "finite")
    return (
        reward_components.ravel()
        if reward_components.size == component_count
        else np.full(component_count, reward_components)
    )
