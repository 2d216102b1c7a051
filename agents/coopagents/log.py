"""The training log that `learn(record=...)` produces."""

from typing import NamedTuple

import numpy as np

from coopenvs.core.task import Array

RECORD_MODES = (None, "episodes", "steps")
DISABLED, EPISODES, STEPS = range(3)
LENGTH, RETURN, FIRST_INFO = range(3)  # the columns of a row, for each seat


class Log(NamedTuple):
    """The training log of one run, with one row per episode or step.

    Attributes:
        lengths: `[row]`, in steps of a seat.
        returns: `[row, seat]`.
        info: Each of the task's info values at the row's end, `[row, seat]`.
    """

    lengths: Array
    returns: Array
    info: dict[str, Array]

    @classmethod
    def from_rows(cls, rows: Array, names: tuple[str, ...]) -> Log:
        info = {name: rows[..., FIRST_INFO + index] for index, name in enumerate(names)}
        return cls(rows[..., LENGTH].max(axis=1).astype(np.int64), rows[..., RETURN], info)
