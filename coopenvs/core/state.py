"""A world's global state as one float32 vector, for centralised critics.

Its entries are the step count, the mover, the world's fields, and then each field of all the
pieces, in the order in which the task's `Rules` declare them.
"""

from collections.abc import Callable
from math import prod

import numpy as np
from gymnasium import spaces

from coopenvs.core import checks
from coopenvs.core.batch import Batch
from coopenvs.core.stepping import NO_LIMIT
from coopenvs.core.task import Array, Rules, Task

type _FieldList = list[tuple[str, np.dtype]]


def _list_fields(rules: Rules) -> tuple[_FieldList, _FieldList]:
    """Return the name and dtype of the world's fields, and of a piece's fields."""
    world_names = ("steps", "mover", *(field[0] for field in rules.world))
    return (
        [(name, rules.world_dtype[name]) for name in world_names],
        [(name, rules.piece_dtype[name]) for name, *_ in rules.piece],
    )


def _list_subscripts(dtype: np.dtype) -> list[str]:
    """Return a subscript such as "[0, 1]" for each entry of an array field, or "" for a scalar."""
    return [str(list(index)) if index else "" for index in np.ndindex(dtype.shape)]


def _list_columns(task: Task) -> list[tuple[str, np.dtype, int]]:
    """Return each field's name, scalar dtype, and number of entries in the state."""
    return [
        (name, dtype.base, record_count * prod(dtype.shape))
        for fields, record_count in zip(_list_fields(task.rules), (1, task.pieces))
        for name, dtype in fields
    ]


def create_batch_state_reader(batch: Batch) -> Callable[[], Array]:
    """Return a function that returns the current states as a new `float32[world, entry]`."""
    shape = batch.count, sum(size for *_, size in _list_columns(batch.task))
    checks.check_allocation_size(f"The states of {batch.count:,} worlds", 4 * prod(shape))
    states = np.empty(shape, np.float32)
    record_arrays = batch.arrays.worlds, batch.arrays.pieces
    sources = [
        array[name]
        for array, fields in zip(record_arrays, _list_fields(batch.task.rules))
        for name, _ in fields
    ]
    offsets = np.cumsum([source[0].size for source in sources])
    copies = [
        (columns.reshape(source.shape, copy=False), source)
        for columns, source in zip(np.split(states, offsets, axis=1), sources)
    ]

    def read_states() -> Array:
        for target, source in copies:
            target[...] = source
        return states.copy()

    return read_states


def list_state_names(task: Task) -> tuple[str, ...]:
    """Return names such as "steps", "satyr_0.cell" and, for a piece without a seat, "piece_8.x"."""
    extra_pieces = (f"piece_{index}" for index in range(len(task.seats), task.pieces))
    piece_prefixes = [f"{name}." for name in (*task.seats, *extra_pieces)][: task.pieces]
    return tuple(
        prefix + name + subscript
        for fields, prefixes in zip(_list_fields(task.rules), ([""], piece_prefixes))
        for name, dtype in fields
        for prefix in prefixes
        for subscript in _list_subscripts(dtype)
    )


def create_state_space(task: Task, time_limit: int | None) -> spaces.Box:
    """Return one world's state space. A field without declared bounds has its dtype's range."""
    max_rounds, columns = time_limit or NO_LIMIT, _list_columns(task)
    max_mover = len(task.seats) - 1 if task.rules.turn_based else 0
    declared = {"steps": (0, max_rounds), "mover": (0, max_mover)} | task.field_bounds(max_rounds)
    for name in declared:
        checks.check_choice("field in field_bounds", name, [column[0] for column in columns])
    bounds = np.array(
        [declared.get(name) or _get_dtype_range(dtype) for name, dtype, _ in columns], float
    )
    low, high = np.repeat(bounds, [size for *_, size in columns], axis=0).astype(np.float32).T
    return spaces.Box(low, np.where(high > low, high, low + 1))  # normalising divides by the width


def _get_dtype_range(dtype: np.dtype) -> tuple[float, float]:
    if dtype.kind == "b":
        return 0, 1
    limits = np.finfo(np.float32) if dtype.kind == "f" else np.iinfo(dtype)
    return float(limits.min), float(limits.max)
