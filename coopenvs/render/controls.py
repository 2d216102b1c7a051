"""Key bindings. A renderer defines `CONTROLS` as a `Controls`, or as a function of the task."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Controls:
    """Key bindings, by pygame's key names.

    Attributes:
        keys: The action of each key. If `rest` is set, what holding the key adds to `rest`.
        hint: One line of instructions for the user.
        rest: For a `Box` task, which runs in real time: the action while no key is held.
        idle: An observation at which the seat has no decision, so play continues without input.
    """

    keys: Mapping[str, Any]
    hint: str
    rest: tuple[float, ...] | None = None
    idle: int | None = None

    def compute_held_action(self, held_keys: Collection[str]) -> np.ndarray:
        offsets = [offset for key, offset in self.keys.items() if key in held_keys]
        return np.array([self.rest, *offsets], np.float32).sum(axis=0)


def create_numeric_controls(action_count: int, names: Sequence[str] = ()) -> Controls:
    """Bind each action to its index, zero-padded to the width of the largest index."""
    numbers = [str(action).zfill(len(str(action_count - 1))) for action in range(action_count)]
    hint = "    ".join(f"{number}: {name}" for number, name in zip(numbers, names))
    return Controls(
        {number: action for action, number in enumerate(numbers)},
        hint or f"{numbers[0]} to {numbers[-1]}: act",
    )


ARROW_CONTROLS = Controls({"up": 0, "right": 1, "down": 2, "left": 3}, "arrows: move")
