"""Maze (Sterne 2002, chapter 4): reach a goal from any start cell."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from scipy import ndimage

from coopenvs.core import checks
from coopenvs.core.compiling import rule
from coopenvs.core.model import Model, Transitions
from coopenvs.core.randomness import below, shuffle_values
from coopenvs.core.task import OPTIMUM, Array, Record, Rules, Task
from coopenvs.tasks import grid
from coopenvs.tasks.layouts import WALL, Layout, read_layout

MAX_SIDE = 2001
DIGITS = "0123456789"
_OPENINGS_SALT = "openings"
_GOALS_SALT = "goals"


class Config(NamedTuple):
    next_cells: Array  # [cell, direction]: the next cell, after any teleport
    is_goal: Array  # [cell]
    starts: Array


@rule
def reset(config: Config, world: Record, pieces: Array) -> None:
    world.cell = config.starts[below(world, len(config.starts))]


@rule
def step(config: Config, world: Record, pieces: Array, actions: Array, rewards: Array) -> bool:
    world.cell = config.next_cells[world.cell, actions[0]]
    reached_goal = config.is_goal[world.cell]
    rewards[0, 0] = reached_goal
    return reached_goal


@rule
def observe(config: Config, world: Record, pieces: Array, seat: int) -> int:
    return world.cell


class Maze(Task):
    """Walk from a random cell to a goal.

    Args:
        size: One side or (rows, cols), border included.
        openness: The fraction of the labyrinth's inner walls to remove.
        goals: The number of goals.
        teleports: The number of teleport pairs.
        layout_seed: The seed of the generated maze.
        layout: A custom maze, which overrides the options above: text, a list of rows or a
            path. `#` is wall, `.` or a space free, `G` a goal, `S` a start, a digit a teleport.

    Attributes:
        free: `bool[rows, cols]`.
        teleports: `int[pair, 2]`, the cells of each pair.
        distances: The shortest path length from each cell to a goal.
    """

    rules = Rules(Config, reset, step, observe, actions=4, seats=1, world=(("cell", np.uint32),))
    reward_bounds = ((0.0, 1.0),)
    gamma = 0.95
    state_fields = ("cell",)
    size_options = ("size",)
    renderer = "coopenvs.render.maze"
    reset_options = ("start",)

    def __init__(
        self,
        *,
        size: int | tuple[int, int] = 21,
        openness: float = 0.25,
        goals: int = 1,
        teleports: int = 0,
        layout_seed: int = 0,
        layout: Layout | None = None,
    ) -> None:
        generator_arguments = (
            checks.check_grid_shape("size", size, 3, MAX_SIDE),
            checks.number("openness", openness, 0, 1),
            checks.check_integer("goals", goals, 1, MAX_SIDE**2),
            checks.check_integer("teleports", teleports, 0, MAX_SIDE**2),
            checks.check_integer("layout_seed", layout_seed),
        )
        maze = _generate_layout(*generator_arguments) if layout is None else _parse_layout(layout)
        self.free, self.teleports = maze.free, maze.teleports
        adjacent_cells = grid.compute_next_cells(maze.free)
        is_open = grid.is_unblocked(adjacent_cells)
        destinations = np.arange(maze.free.size, dtype=np.int32)
        destinations[maze.teleports] = maze.teleports[:, ::-1]
        next_cells = np.where(is_open, destinations[adjacent_cells], adjacent_cells)
        is_goal = np.zeros(maze.free.size, dtype=bool)
        is_goal[maze.goals] = True
        self.distances = grid.compute_distances(next_cells, maze.goals)
        self.config = Config(next_cells.astype(np.uint32), is_goal, self._select_starts(maze))
        # Wall cells are never observed, but tabular code requires a valid action in every row.
        self.legal = (is_open | ~is_open.any(axis=1, keepdims=True)).astype(np.int8)
        self.observation_space = spaces.Discrete(maze.free.size)

    def _select_starts(self, maze: _MazeLayout) -> Array:
        cols = maze.free.shape[1]
        unreachable = maze.starts[np.isinf(self.distances[maze.starts])]
        if len(unreachable):
            raise ValueError(
                f"layout has no reachable goal from the start "
                f"{grid.format_cell(unreachable[0], cols)}"
            )
        is_valid_start = np.isfinite(self.distances) & (self.distances > 0)
        is_valid_start[maze.teleports] = False
        starts = maze.starts if len(maze.starts) else np.flatnonzero(is_valid_start)
        if not len(starts):
            raise ValueError(
                f"layout has no reachable goal: no free cell leads to the goal at "
                f"{grid.format_cell(maze.goals[0], cols)}"
            )
        return starts.astype(np.uint32)

    def start(self, world: Record, pieces: Array, options: dict[str, Any]) -> None:
        """Set the start cell to `options["start"]`: an observation, or (row, col)."""
        requested_start = options["start"]
        rows, cols = self.free.shape
        if checks.is_sequence(requested_start):
            row, col = checks.check_sequence("start", requested_start, 2)
            cell = checks.check_integer("start's row", row, 0, rows - 1) * cols
            cell += checks.check_integer("start's column", col, 0, cols - 1)
        else:
            cell = checks.check_integer("start", requested_start, 0, self.free.size - 1)
        if not 0 < self.distances[cell] < np.inf:
            reason = "a goal" if self.config.is_goal[cell] else "cut off from every goal"
            reason = reason if self.free.flat[cell] else "a wall"
            checks.raise_invalid_value(
                "start",
                requested_start,
                f"a free cell that leads to a goal, and {grid.format_cell(cell, cols)} is {reason}",
            )
        world["cell"] = cell

    @cached_property
    def shortest_moves(self) -> Array:
        """`bool[cell, direction]`: whether the action is on a shortest path to a goal."""
        return self.distances[self.config.next_cells] < self.distances[:, None]

    def wrong_cells(self, policy: Array) -> Array:
        """Count the cells where `policy[..., cell, :]` has a greedy action on no shortest path.

        This is Sterne's error measure.
        """
        is_wrong = ((policy > 0) & (self.legal != 0) & ~self.shortest_moves).any(axis=-1)
        return (is_wrong & self.shortest_moves.any(axis=1)).sum(axis=-1)

    def field_bounds(self, rounds: int) -> dict[str, tuple[float, float]]:
        return {"cell": (0, self.free.size - 1)}

    def reference(self, all_seats: bool) -> str:
        return OPTIMUM

    def model(self, seat: int, others: dict[int, tuple[Array, bool]]) -> Model:
        """Return the transition model, built directly from `config`.

        Unlike enumeration, this needs no compilation and includes cells that no start reaches.
        """
        next_cells, is_goal, starts = self.config
        cells = np.flatnonzero(self.free.ravel() & ~is_goal)
        destinations = next_cells[cells].ravel().astype(np.int64)
        transitions = Transitions(
            state=np.repeat(cells, 4),
            action=np.tile(np.arange(4), len(cells)),
            chance=np.ones(len(destinations)),
            next_state=destinations,
            reward=is_goal[destinations].astype(float),
            ends=is_goal[destinations],
        )
        start_probabilities = np.bincount(starts, minlength=len(next_cells)) / len(starts)
        return Model(len(next_cells), 4, start_probabilities, transitions, self.legal)


class _MazeLayout(NamedTuple):
    free: Array
    goals: Array
    teleports: Array
    starts: Array  # empty if any cell with a path to a goal is a start


def _generate_layout(
    shape: tuple[int, int], openness: float, goal_count: int, teleport_count: int, seed: int
) -> _MazeLayout:
    interior = grid.generate_labyrinth((shape[0] - 2, shape[1] - 2), seed)
    walls = shuffle_values(np.flatnonzero(~interior), seed, _OPENINGS_SALT)
    interior.flat[walls[: round(openness * len(walls))]] = True
    free = np.pad(interior, 1)
    regions, _ = ndimage.label(free)
    cells = shuffle_values(np.flatnonzero(regions == regions[1, 1]), seed, _GOALS_SALT)
    reserved_count = goal_count + 2 * teleport_count
    if len(cells) <= reserved_count:
        raise ValueError(
            f"size={shape} has {len(cells)} connected cells, but a start with "
            f"goals={goal_count} and teleports={teleport_count} needs {reserved_count + 1}"
        )
    return _MazeLayout(
        free, cells[:goal_count], cells[goal_count:reserved_count].reshape(-1, 2), cells[:0]
    )


def _parse_layout(layout: Layout) -> _MazeLayout:
    symbols = read_layout(layout, "GS" + DIGITS, MAX_SIDE)
    goals = np.flatnonzero(symbols == "G")
    if not len(goals):
        raise ValueError("layout has no goal: mark at least one cell G")
    pairs = []
    for digit in DIGITS:
        cells = np.flatnonzero(symbols == digit)
        if len(cells) not in (0, 2):
            raise ValueError(
                f"layout has {len(cells)} cells for teleport {digit}, the first at "
                f"{grid.format_cell(cells[0], symbols.shape[1])}: a digit must appear exactly twice"
            )
        pairs.append(cells)
    teleports = np.concatenate(pairs).reshape(-1, 2)
    return _MazeLayout(symbols != WALL, goals, teleports, np.flatnonzero(symbols == "S"))
