"""The arrays through which a training loop and a learner exchange time steps and actions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from coopagents.training.space_encoder import SpaceEncoder
from coopenvs.core.task import Array

type ArraySpecs = dict[str, tuple[int | tuple[int, ...], DTypeLike]]  # name: (shape, dtype)


class AgentStepBuffer(NamedTuple):
    """The latest time step and action of each controlled seat in each world.

    Arrays are `[row, ...]`, where `row = seat_index * world_count + world_index`. The learner
    writes `actions` and `is_waiting`. The loop overwrites the time step in every iteration, so
    a learner must copy what it stores.

    Attributes:
        network_indices: The network that controls each row.
        observations: In the dtype and shape of the observation space, if that is a single array or
            number apart from any action mask. Otherwise float32 rows of fields (`SpaceEncoder`).
        states: The world's global state. It has no columns unless the learner reads it.
        action_masks: True for each legal action. It has no columns for continuous actions.
        rewards: `[row, component]`.
        actions: `[row, axis]`: a discrete action's index, or a continuous action scaled so that its
            bounds are -1 and 1.
        is_waiting: Whether the row has acted and has not yet received the next time step.
    """

    network_indices: Array
    observations: Array
    states: Array
    action_masks: Array
    rewards: Array
    terminated: Array
    truncated: Array
    actions: Array
    is_waiting: Array

    @staticmethod
    def get_array_specs(encoder: SpaceEncoder, state_size: int, row_count: int) -> ArraySpecs:
        """Return the shape and dtype of each array except `network_indices`."""
        return {
            "observations": ((row_count, *encoder.observation_shape), encoder.observation_dtype),
            "states": ((row_count, state_size), np.float32),
            "action_masks": ((row_count, encoder.action_count), bool),
            "rewards": ((row_count, encoder.reward_size), np.float64),
            "actions": ((row_count, max(encoder.action_size, 1)), np.float32),
            **dict.fromkeys(("terminated", "truncated", "is_waiting"), (row_count, bool)),
        }
