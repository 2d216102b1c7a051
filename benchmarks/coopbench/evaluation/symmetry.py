"""Detects when rotating the players around the seats only rotates their values."""

from collections.abc import Iterator, Mapping

import numpy as np

from coopenvs.core.policies import players
from coopenvs.core.task import Task
from coopenvs.tasks.matrix import MatrixGame


def find_symmetric_players(task: Task, named_players: Mapping[str, players.Player]) -> set[str]:
    """Return the names of the players whose seats can be rotated without changing the game.

    A `MatrixGame` seat observes the actions in cyclic order from its own. A rotation is thus a
    symmetry if every seat has the same `own_payoffs`, and a player has one policy for all seats.
    A subclass can have other rules, so the result is empty for it, as for any other task.
    """
    if type(task) is not MatrixGame:
        return set()
    seats = range(len(task.seats))
    if not _are_all_equal(map(task.own_payoffs, seats)):
        return set()

    def has_shared_policy(player: players.Player) -> bool:
        if isinstance(player, str):
            return _are_all_equal(task.script(player, seat) for seat in seats)
        return all(players.select_seat_player(task, player, seat) is player for seat in seats)

    return {name for name, player in named_players.items() if has_shared_policy(player)}


def _are_all_equal(arrays: Iterator[np.ndarray]) -> bool:
    first = next(arrays)
    return all(np.array_equal(first, array) for array in arrays)
