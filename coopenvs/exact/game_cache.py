"""Builds a task's game for given fixed players, and caches it for the lifetime of the task."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from gymnasium import spaces

from coopenvs.core.call_graph import CallGraph
from coopenvs.core.policies import players
from coopenvs.core.policies.factory import (
    PolicySpec,
    ScriptPolicy,
    TablePolicy,
    Usage,
    create_policy,
)
from coopenvs.core.task import Array, Task
from coopenvs.exact.enumeration import MAX_TRANSITIONS, Enumerator, FixedPlayers, TooLargeError
from coopenvs.exact.markov_game import MarkovGame
from coopenvs.exact.validation import validate_state_fields

MAX_CACHE_ENTRIES = 12  # entries per task; enough for `nash_conv` among a few scripts
# The entry's name, then (seat index, script name or table bytes) for each fixed seat.
type _CacheKey = tuple[Any, ...]
_caches: WeakKeyDictionary[Task, tuple[CallGraph, dict[_CacheKey, Any]]] = WeakKeyDictionary()


def get_or_build[Entry](
    task: Task, name: Hashable, fixed_players: FixedPlayers, build: Callable[[], Entry]
) -> Entry:
    """Return `build()`, cached by task, `name` and players. A `TooLargeError` is cached too."""
    call_graph = task.get_call_graph()
    if task not in _caches or _caches[task][0] is not call_graph:  # a rule has been edited
        _caches[task] = call_graph, {}
    cache = _caches[task][1]
    key = (
        name,
        *(
            (seat, player if isinstance(player, str) else player.tobytes())
            for seat, player in fixed_players.items()
        ),
    )
    entry = cache.pop(key, None)
    if entry is None:
        try:
            entry = build()
        except TooLargeError as error:
            entry = str(error)
        # Tables change as agents learn, so keep only the latest entry per seat assignment.
        for stale_key in [other for other in cache if _strip_tables(other) == _strip_tables(key)]:
            del cache[stale_key]
    cache[key] = entry
    if len(cache) > MAX_CACHE_ENTRIES:
        del cache[next(iter(cache))]
    if isinstance(entry, str):
        raise TooLargeError(entry)
    return entry


def _strip_tables(key: _CacheKey) -> list[Hashable]:
    return [
        key[0],
        *((seat, player if isinstance(player, str) else None) for seat, player in key[1:]),
    ]


def get_game(
    task: Task, fixed_players: FixedPlayers, max_transitions: int = MAX_TRANSITIONS
) -> MarkovGame:
    """Return the game among the seats that are not in `fixed_players`."""

    def measure_game() -> tuple[Enumerator, int, int]:
        enumerator = Enumerator(task, fixed_players)
        if not task.is_builtin:  # the test suite validates built-in tasks
            scripts = select_scripts(fixed_players)
            get_or_build(task, "audit", scripts, lambda: validate_state_fields(task, scripts))
        return enumerator, *enumerator.count_states_and_rows(max_transitions)

    def build_game() -> MarkovGame:
        enumerator, *size = measure_game()
        free_seats = tuple(seat for seat in range(len(task.seats)) if seat not in fixed_players)
        return MarkovGame.from_enumeration(
            enumerator.enumerate_states(*size), free_seats, task.action_count
        )

    if max_transitions < MAX_TRANSITIONS:
        get_or_build(task, ("size", max_transitions), fixed_players, lambda: measure_game()[1:])
    return get_or_build(task, "game", fixed_players, build_game)


def select_scripts(seat_players: Mapping[int, players.Player]) -> FixedPlayers:
    return {
        seat: player for seat, player in sorted(seat_players.items()) if isinstance(player, str)
    }


def tabulate_players(
    task: Task, seat_players: Mapping[int, players.Player], deterministic: bool
) -> FixedPlayers:
    """Return the scripts in `seat_players`, and the tables of players that can be tabulated."""
    fixed_players: FixedPlayers = {}
    for seat, player in sorted(seat_players.items()):
        match create_policy(player, PolicySpec.from_task(task, Usage.EXACT), deterministic):
            case ScriptPolicy(name):
                fixed_players[seat] = name
            case TablePolicy(table):
                fixed_players[seat] = table
    return fixed_players


def compute_state_probabilities(
    game: MarkovGame,
    seat: int,
    player: players.Player,
    space: spaces.Space,
    deterministic: bool = True,
) -> Array:
    """Return `[state, action]` for a free seat, querying `player` once per distinct input."""
    partition = game.get_observation_partition(seat)
    observations = decode_observations(game.observations[partition.representatives, seat], space)
    masks = game.masks[partition.representatives, seat] if game.masks.size else None
    probabilities = players.compute_probabilities(
        player, space, game.action_count, observations, masks, deterministic
    )
    if probabilities is None:
        raise ValueError(
            f"{type(player).__name__} may have memory, so it has no exact value. If it has none, "
            "implement action_probabilities(observations), or pass its probability table"
        )
    return probabilities[partition.labels]


def decode_observations(observations: Array, space: spaces.Space) -> Array:
    """Convert the output of the `observe` rule to elements of `space`."""
    if isinstance(space, spaces.MultiDiscrete):
        return np.column_stack(np.unravel_index(observations, space.nvec.tolist()))
    return observations
