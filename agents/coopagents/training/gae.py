"""Generalised advantage estimation (Schulman et al., 2016)."""

from coopenvs.core.compiling import rule
from coopenvs.core.task import Array

NONE, TERMINAL = -1, -2  # sentinels in the index arrays


@rule
def compute_gae(
    rewards: Array,
    values: Array,
    value_indices: Array,
    next_value_indices: Array,
    successor_indices: Array,
    gamma: float,
    gae_lambda: float,
    advantages: Array,
    returns: Array,
) -> None:
    """Fill `advantages` with A = r + gamma V' - V + gamma gae_lambda A', and `returns` with V + A.

    All arrays but `values` are `[sample]`, and the samples of different episodes may interleave.

    Args:
        values: The critic's value of each observation.
        value_indices: The index in `values` of the sample's observation.
        next_value_indices: The index of the next observation, also after a truncation. TERMINAL
            after a termination, where V' is 0. NONE if the step is incomplete, where A is 0.
        successor_indices: The seat's next sample in the episode, which must have a higher index,
            or NONE, where A' is 0.
    """
    for index in range(len(rewards) - 1, -1, -1):
        value, advantage = values[value_indices[index]], 0.0
        next_value_index, successor_index = next_value_indices[index], successor_indices[index]
        if next_value_index != NONE:
            next_value = 0.0 if next_value_index == TERMINAL else values[next_value_index]
            advantage = rewards[index] + gamma * next_value - value
            if successor_index != NONE:
                advantage += gamma * gae_lambda * advantages[successor_index]
        advantages[index], returns[index] = advantage, value + advantage
