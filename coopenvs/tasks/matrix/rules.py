"""The rules of every repeated matrix game.

A *joint action* is an integer whose digits are all seats' actions. A seat's *rotated* joint action
starts with its own action, followed by the other seats' in cyclic order. A *history* is an integer
too: 0 if empty, and otherwise `joint_action_count * earlier + 1 + latest`.
"""

from typing import NamedTuple

import numpy as np

from coopenvs.core.compiling import rule
from coopenvs.core.randomness import below, chance
from coopenvs.core.task import Array, Record, Rules, get_fixed_action_count, get_fixed_seat_count

NO_MOVE = -1
PLAYER_FIELDS = (("move", np.int64), ("history", np.int64))


class Config(NamedTuple):
    payoffs: Array  # [joint action, seat]
    action_count: int
    partial_history_count: int  # the number of histories with fewer than `memory` rounds
    full_history_count: int  # the number with exactly `memory` rounds
    noise: float
    continue_prob: float


class PairConfig(Config):
    """Config type that selects the rules for two seats, which report `other_action`."""


def count_histories(joint_action_count: int, round_count: int) -> tuple[int, int]:
    """Return the numbers of histories with fewer than, and with exactly, `round_count` rounds."""
    return sum(
        joint_action_count**length for length in range(round_count)
    ), joint_action_count**round_count


def rounds_of(history: int, moves: int = 2, seats: int = 2) -> list[tuple[int, ...]]:
    """Return the rounds in an observation, latest first. Each starts with the seat's own action."""
    rounds = []
    while history > 0:
        history, joint_action = divmod(int(history) - 1, moves**seats)
        rounds.append(
            tuple(
                joint_action // moves**digit_index % moves for digit_index in reversed(range(seats))
            )
        )
    return rounds


@rule
def extend_history(
    history: int,
    joint_action: int,
    joint_action_count: int,
    partial_history_count: int,
    full_history_count: int,
) -> int:
    """Return `history` with `joint_action` appended, dropping the oldest round if it was full."""
    history = joint_action_count * history + 1 + joint_action
    if history < partial_history_count + full_history_count:
        return history
    return partial_history_count + int(
        np.uint32(history - partial_history_count) % np.uint32(full_history_count)
    )


@rule
def _get_game_shape(config: Config, players: Array) -> tuple[int, int]:
    """Return (seat count, action count), as constants if the rules fix them, so loops unroll."""
    return get_fixed_seat_count(config) or len(players), get_fixed_action_count(
        config
    ) or config.action_count


@rule
def reset(config: Config, world: Record, players: Array) -> None:
    for seat in range(_get_game_shape(config, players)[0]):
        players[seat].move, players[seat].history = NO_MOVE, 0


@rule
def step(config: Config, world: Record, players: Array, actions: Array, rewards: Array) -> bool:
    seat_count, action_count = _get_game_shape(config, players)
    joint_action, joint_action_count = 0, 1
    for seat in range(seat_count):
        action = actions[seat]
        if config.noise > 0 and chance(world, config.noise):
            action = (
                action + 1 + (below(world, action_count - 1) if action_count > 2 else 0)
            ) % action_count
        players[seat].move = action
        joint_action, joint_action_count = (
            joint_action * action_count + action,
            joint_action_count * action_count,
        )
    rotated_action = joint_action
    for seat in range(seat_count):
        player = players[seat]
        rewards[seat, 0] = config.payoffs[np.uint64(joint_action), seat]
        player.history = extend_history(
            player.history,
            rotated_action,
            joint_action_count,
            config.partial_history_count,
            config.full_history_count,
        )
        # Rotate the first digit to the last position.
        rotated_action = rotated_action * action_count - player.move * (joint_action_count - 1)
    return config.continue_prob < 1 and not chance(world, config.continue_prob)


@rule
def observe(config: Config, world: Record, players: Array, seat: int) -> int:
    return players[seat].history


# Pickled tasks refer to the next three rules by name, so a rename breaks saved environments.
@rule
def last_round(config: Config, world: Record, players: Array, seat: int) -> int:
    """Return the scripts' memory: a history of one round, whatever the `memory` option is."""
    seat_count, action_count = _get_game_shape(config, players)
    joint_action = 0
    for other in range(seat, seat + seat_count):
        joint_action = (
            joint_action * action_count + players[other - seat_count * (other >= seat_count)].move
        )
    return max(1 + joint_action, 0)


@rule
def own_move(config: Config, world: Record, players: Array, seat: int) -> tuple[int]:
    return (players[seat].move,)


@rule
def both_moves(config: Config, world: Record, players: Array, seat: int) -> tuple[int, int]:
    return players[seat].move, players[1 - seat].move


# The info reports actions as executed, after noise.
GROUP_RULES = Rules(
    Config,
    reset,
    step,
    observe,
    actions=0,
    piece=PLAYER_FIELDS,
    info=("action",),
    describe=own_move,
    memory=last_round,
)
PAIR_RULES = Rules(
    PairConfig,
    reset,
    step,
    observe,
    actions=0,
    seats=2,
    piece=PLAYER_FIELDS,
    info=("action", "other_action"),
    describe=both_moves,
    memory=last_round,
)
