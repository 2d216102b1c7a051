"""LevelBasedForaging's options, spaces and metrics."""

from collections.abc import Sequence
from math import ceil

import numpy as np
from gymnasium import spaces

from coopenvs.core import checks
from coopenvs.core.outcome import Outcome
from coopenvs.core.task import Rules, Task
from coopenvs.tasks.foraging.rules import (
    MAX_LEVEL,
    MAX_LOADERS,
    MIN_FOOD_DISTANCE,
    PIECE_FIELDS,
    WORLD_FIELDS,
    Config,
    mask,
    observe,
    reset,
    step,
)
from coopenvs.tasks.foraging.scripts import SCRIPTS, script

MAX_SIDE, MAX_FORAGERS, MAX_FOOD = 1000, 100, 100


class LevelBasedForaging(Task):
    """Foragers collect a food item if the levels of those that load it sum to at least its level.

    Args:
        size: The board's side, or (rows, cols).
        foragers: The number of seats.
        food: The number of items at the start of an episode.
        sight: The view distance in cells, in each direction. Defaults to the whole board.
        cooperative: Whether every item has the maximum level.
    """

    rules = Rules(
        Config,
        reset,
        step,
        observe,
        actions=6,
        world=WORLD_FIELDS,
        piece=PIECE_FIELDS,
        mask=mask,
        script=script,
    )
    scripts = SCRIPTS
    reward_bounds = ((0, 1),)
    renderer = "coopenvs.render.foraging"

    def __init__(
        self,
        *,
        size: int | Sequence[int] = 8,
        foragers: int = 2,
        food: int = 3,
        sight: int | None = None,
        cooperative: bool = False,
    ) -> None:
        rows, cols = checks.check_grid_shape("size", size, 3, MAX_SIDE)
        foragers = checks.check_integer("foragers", foragers, 1, MAX_FORAGERS)
        self.food = checks.check_integer("food", food, 1, MAX_FOOD)
        interior_cell_count = (rows - 2) * (cols - 2)
        # Each item occupies its cell and the four adjacent cells.
        food_capacity = ceil(interior_cell_count / 5)
        if self.food > food_capacity:
            raise ValueError(
                f"size={size} is too small for food={food}: items are in interior cells and "
                f"{MIN_FOOD_DISTANCE} or more steps apart, so it fits at most {food_capacity}"
            )
        if foragers >= interior_cell_count:
            raise ValueError(
                f"size={size} is too small for foragers={foragers}: they could occupy all "
                f"{interior_cell_count} interior cells, where food is placed"
            )
        sight = (
            max(rows, cols) if sight is None else checks.check_integer("sight", sight, 1, MAX_SIDE)
        )
        self.config = Config(
            rows, cols, foragers, sight, checks.check_bool("cooperative", cooperative)
        )
        self.seats = tuple(f"forager_{seat}" for seat in range(foragers))
        # The maximum food level. Pickled tasks store this attribute's name.
        self._heaviest = MAX_LEVEL * min(foragers, MAX_LOADERS)
        levels = [self._heaviest] * self.food + [MAX_LEVEL] * foragers
        high = np.array([(rows - 1, cols - 1, level) for level in levels], np.float32).ravel()
        self.observation_space = spaces.Box(np.array([-1, -1, 0] * len(levels), np.float32), high)

    @property
    def pieces(self) -> int:
        return len(self.seats) + self.food

    def field_bounds(self, rounds: int) -> dict[str, tuple[float, float]]:
        return {
            **dict.fromkeys(("row", "next_row"), (0, self.config.rows - 1)),
            **dict.fromkeys(("col", "next_col"), (0, self.config.cols - 1)),
            "level": (0, self._heaviest),
            "total_food": (0, self._heaviest * self.food),
        }

    def reference(self, all_seats: bool) -> str:
        return "team" if all_seats else "loner"

    def metrics(self, outcome: Outcome) -> dict[str, float]:
        return {
            "collected": float(outcome.own_returns.sum(axis=1).mean()),
            "cleared": float(outcome.terminated.mean()),
        }
