"""Short checks for differences between a task's enumerated game and its simulation."""

from typing import NoReturn

import numpy as np

from coopenvs.core import stepping
from coopenvs.core.batch import Batch
from coopenvs.core.compiling import compile_kernel
from coopenvs.core.seat_assignment import SeatAssignment
from coopenvs.core.task import Array, Task
from coopenvs.exact.enumeration import (
    Enumerator,
    FixedPlayers,
    describe_fault,
    list_all_fields,
    list_state_fields,
)
from coopenvs.exact.markov_game import Partition, generate_noise
from coopenvs.exact.search import STOCHASTIC_OBSERVATION, TERMINAL

MAX_CHECKED_STATES, MAX_CHECKED_TRANSITIONS = (
    4000,
    20_000,
)  # limits of the enumeration over all fields
TURN_CHECK_ROUND_COUNT = 300
PLAYED_WORLD_COUNT, PLAYED_ROUND_COUNT = 64, 2000


def validate_state_fields(task: Task, fixed_players: FixedPlayers) -> bool:
    """Raise a `ValueError` if a field that is not declared as state affects play."""
    declared = list_state_fields(task, fixed_players)
    _validate_first_rounds(task, fixed_players, declared)
    _validate_played_episodes(task.copy_with_reward_rule(None), fixed_players, declared)
    return True


def _raise_incomplete_state(task: Task, field_names: list[str]) -> NoReturn:
    raise ValueError(
        f"{type(task).__name__}.state_fields is incomplete: two worlds that differ only in "
        f"{', '.join(field_names)} behave differently. Add the field that affects play"
    )


def _validate_first_rounds(
    task: Task, fixed_players: FixedPlayers, declared: tuple[str, ...]
) -> None:
    """Enumerate the first rounds over all fields, and compare states equal in `declared`."""
    enumerator = Enumerator(task, fixed_players, list_all_fields(task))
    enumeration = enumerator.enumerate_states(
        min(MAX_CHECKED_STATES, MAX_CHECKED_TRANSITIONS // enumerator.joint_action_count + 1),
        MAX_CHECKED_TRANSITIONS,
    )
    expanded_count = len(enumeration.observations)
    if expanded_count:

        def get_keys(*fields: str) -> np.ndarray:
            return (
                enumerator.keys
                & enumerator.compute_field_bitmask(fields)[enumerator.key_word_indices]
            )

        class_hashes = generate_noise(len(enumerator.keys))[Partition(get_keys(*declared)).labels]
        next_hashes = np.where(
            enumeration.next_state == TERMINAL, -1, class_hashes[enumeration.next_state]
        )
        expectations = (
            enumeration.compute_expectation(enumeration.rewards),
            enumeration.compute_expectation(next_hashes[:, None]),
        )
        partition = Partition(get_keys(*declared)[:expanded_count])
        for table in (
            enumeration.observations,
            enumeration.masks,
            *(expectation.reshape(expanded_count, -1) for expectation in expectations),
        ):
            if (mismatches := np.nonzero(partition.compute_deviations(table) > 1e-9)[0]).size:
                pair = [mismatches[0], partition.representatives[partition.labels[mismatches[0]]]]
                names = [
                    name
                    for name in list_all_fields(task)
                    if not np.array_equal(*get_keys(name)[pair])
                ]
                _raise_incomplete_state(task, names)


def _validate_played_episodes(
    task: Task, fixed_players: FixedPlayers, declared: tuple[str, ...]
) -> None:
    """Play whole episodes, and repeat each round from the state that the enumeration would use.

    That state has the `declared` fields of the played state, and all others as after a reset.
    """
    played = Batch(task, PLAYED_WORLD_COUNT, SeatAssignment.from_partners(task, fixed_players))
    projected = played.create_similar(PLAYED_WORLD_COUNT)
    played.seed(0)
    played.reset()
    actual, model = played.arrays, projected.arrays
    fields = [
        (name, getattr(actual, array_name)[name], getattr(model, array_name)[name])
        for array_name in ("worlds", "pieces")
        for name in getattr(actual, array_name).dtype.names
    ]
    copied_names = (*declared, "rng", "ended")
    state = [field for field in fields if field[0] in copied_names]
    hidden = [(*field, field[1][0].copy()) for field in fields if field[0] not in copied_names]
    outcomes = [
        (actual.reward_components, model.reward_components),
        *(field[1:] for field in state if field[0] != "rng"),
    ]
    show_worlds = compile_kernel(stepping.refresh_outputs, model, played.all_worlds_mask)
    rng, actions = np.random.default_rng(0), actual.actions.copy()
    # Worlds range from uniform play to repeating one action, which reaches long streaks.
    change_probabilities = np.geomspace(1, 1 / PLAYED_ROUND_COUNT, PLAYED_WORLD_COUNT)[:, None]
    for round_index in range(PLAYED_ROUND_COUNT):
        changes = rng.random(actions.shape) < (change_probabilities if round_index else 1)
        actions[changes] = rng.integers(task.action_count, size=changes.sum())
        for _, source, target in state:
            target[...] = source
        differences = {}
        for name, source, target, reset_value in hidden:
            target[...] = reset_value
            differences[name] = _find_different_worlds([(source, target)])
        is_running = ~actual.worlds["ended"]
        show_worlds(model, is_running)
        if not np.array_equal(model.worlds["rng"], actual.worlds["rng"]):
            raise ValueError(describe_fault(task, STOCHASTIC_OBSERVATION, 0))
        mismatches = _find_different_worlds(
            [(actual.observations, model.observations), (actual.masks, model.masks)]
        )
        actual.actions[...] = model.actions[...] = actions
        model.script_streams[...] = actual.script_streams
        played.step(None)
        projected.step(None)
        mismatches = (mismatches | _find_different_worlds(outcomes)) & is_running
        if mismatches.any():
            index = mismatches.argmax()
            _raise_incomplete_state(
                task, [name for name in differences if differences[name][index]]
            )


def _find_different_worlds(pairs: list[tuple[Array, Array]]) -> Array:
    """Return `bool[world]`: where the two arrays of any pair differ."""
    is_different = np.zeros(PLAYED_WORLD_COUNT, bool)
    for first, second in pairs:
        is_different |= (first != second).any(axis=tuple(range(1, first.ndim)))
    return is_different


def validate_turn_observations(task: Task) -> bool:
    """Raise a `ValueError` if earlier turns in a round change a seat's observation or mask.

    The enumerated game has simultaneous rounds, so it cannot represent that information.
    """
    batch, seat_count = Batch(task, 1), len(task.seats)
    batch.seed(0)
    arrays, terminated = batch.arrays, True
    for round_actions in (
        (generate_noise(TURN_CHECK_ROUND_COUNT * seat_count) * task.action_count)
        .astype(int)
        .reshape(-1, seat_count)
        .tolist()
    ):
        if terminated:
            batch.reset()
        snapshots = [(array[0].copy(), array[0]) for array in (arrays.observations, arrays.masks)]
        for turn, action in enumerate(round_actions):
            mover = arrays.worlds["mover"][0]
            if not all(
                np.array_equal(initial[mover], current[mover]) for initial, current in snapshots
            ):
                raise ValueError(
                    f"In the AEC form of {type(task).__name__}, a seat observes an action taken "
                    "earlier in the round. Exact solutions apply to the parallel form, where it "
                    "does not"
                )
            _, terminated = batch.step_mover(
                arrays, action, turn == seat_count - 1, stepping.NO_LIMIT
            )
            if terminated:
                break
    return True
