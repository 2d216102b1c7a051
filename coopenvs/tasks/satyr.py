"""Satyr (Korgaonkar 2006): two satyrs race for cheese, and may steal it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from coopenvs.core import checks
from coopenvs.core.compiling import rule
from coopenvs.core.outcome import Outcome
from coopenvs.core.randomness import below
from coopenvs.core.task import OPTIMUM, Array, Record, Rules, Task
from coopenvs.tasks import grid

STEP, CHEESE, MEETING, OUTCOME = range(4)
NO_MOVE = -1
MAX_SIDE, MAX_SIDE_OBSERVING, MAX_CHEESE = 500, 32, 1_000_000


class Config(NamedTuple):
    next_cells: Array  # [cell, direction]
    bases: Array  # [seat]
    capacity: Array  # [seat]
    can_steal: Array  # [seat]
    store: int
    cheese: int
    step_cost: float
    cheese_reward: float
    meeting_penalty: float
    win_weight: float
    loss_weight: float
    walks_to_base: bool
    observe_opponent: bool


@rule
def reset(config: Config, world: Record, satyrs: Array) -> None:
    world.cheese_left = config.cheese
    world.mover = below(world, len(satyrs))
    for seat in range(len(satyrs)):
        satyr = satyrs[seat]
        satyr.cell = config.bases[seat]
        satyr.move = NO_MOVE
        satyr.score = satyr.carrying = satyr.from_store = satyr.thefts = satyr.meetings = 0
        satyr.on_store = False


@rule
def _get_opponent_seat(satyrs: Array, seat: int) -> int:
    """Return the other seat's index, or `seat` itself in stage 1."""
    return len(satyrs) - 1 - seat


@rule
def _pick_up_cheese(config: Config, world: Record, satyrs: Array, seat: int) -> int:
    satyr, opponent = satyrs[seat], _get_opponent_seat(satyrs, seat)
    if satyr.carrying:
        return 0
    if satyr.cell == config.store:
        block_count = min(config.capacity[seat], world.cheese_left)
        world.cheese_left -= block_count
        satyr.from_store += block_count
        return block_count
    if (
        satyr.cell == config.bases[opponent]
        and config.can_steal[seat]
        and satyrs[opponent].score > 0
    ):
        satyrs[opponent].score -= 1
        satyr.thefts += 1
        return 1
    return 0


@rule
def _enter_cell(config: Config, world: Record, satyrs: Array, seat: int, rewards: Array) -> None:
    satyr = satyrs[seat]
    if len(satyrs) == 2 and satyr.cell == satyrs[1 - seat].cell:
        rewards[seat, MEETING] -= config.meeting_penalty
        satyr.meetings += 1
    block_count = _pick_up_cheese(config, world, satyrs, seat)
    if block_count:
        rewards[seat, CHEESE] += config.cheese_reward * block_count
        if config.walks_to_base:
            satyr.carrying = block_count
        else:
            satyr.score += block_count
            satyr.cell = config.bases[seat]
    elif satyr.carrying and satyr.cell == config.bases[seat]:
        rewards[seat, CHEESE] += config.cheese_reward * satyr.carrying
        satyr.score += satyr.carrying
        satyr.carrying = 0


@rule
def step(config: Config, world: Record, satyrs: Array, actions: Array, rewards: Array) -> bool:
    seat = int(world.mover)
    world.mover = _get_opponent_seat(satyrs, seat)
    satyr = satyrs[seat]
    satyr.move = actions[seat]
    rewards[seat, STEP] -= config.step_cost
    cell = config.next_cells[satyr.cell, satyr.move]
    satyr.on_store = cell == config.store
    if cell != satyr.cell:
        satyr.cell = cell
        _enter_cell(config, world, satyrs, seat, rewards)
    if world.cheese_left > 0:
        return False
    for seat_index in range(len(satyrs)):
        margin = satyrs[seat_index].score - satyrs[_get_opponent_seat(satyrs, seat_index)].score
        rewards[seat_index, OUTCOME] += margin * (
            config.win_weight if margin > 0 else config.loss_weight
        )
    return True


@rule
def observe(config: Config, world: Record, satyrs: Array, seat: int) -> int:
    cell_count = len(config.next_cells)
    observation = satyrs[seat].cell + cell_count * int(satyrs[seat].carrying > 0)
    return (
        observation * cell_count + satyrs[1 - seat].cell if config.observe_opponent else observation
    )


@rule
def describe(config: Config, world: Record, satyrs: Array, seat: int) -> tuple[np.integer, ...]:
    satyr, opponent = satyrs[seat], satyrs[_get_opponent_seat(satyrs, seat)]
    is_alone = len(satyrs) == 1
    return (
        satyr.on_store,
        satyr.score,
        np.int32(0) if is_alone else opponent.score,
        satyr.from_store,
        satyr.thefts,
        satyr.meetings,
        world.cheese_left,
        np.int32(NO_MOVE) if is_alone else opponent.move,
    )


class Satyr(Task):
    """Fetch cheese from a store, in turns, on an open grid.

    Args:
        stage: 1, `satyr_0` alone; 2, both; 3, with a reward for the margin; 4, with stealing;
            5, `satyr_0` cannot steal but carries three.
        size: The grid's side, or (rows, cols).
        bases: Each seat's (row, col).
        store: The store's (row, col).
        cheese: The initial number of blocks in the store.
        meeting_penalty: The penalty for entering the opponent's cell.
        delivery: `"instant"`, or `"walk"` to carry the cheese to the base.
        observe_opponent: Whether observations include the opponent's cell.
        step_cost: The penalty for each action.
        cheese_reward: The reward for each block.
        margin_weights: The weight of the score margin for (winner, loser). Defaults by stage.
        capacity: The number of blocks that each seat takes from the store. Defaults by stage.
        can_steal: Whether each seat may steal. Defaults by stage.

    Attributes:
        shape: (rows, cols).
    """

    rules = Rules(
        Config,
        reset,
        step,
        observe,
        actions=4,
        most_seats=2,
        world=(("cheese_left", np.int32),),
        piece=tuple(
            (name, np.int32)
            for name in (
                *("cell", "score", "carrying"),
                *("move", "on_store", "from_store", "thefts", "meetings"),
            )
        ),
        rewards=("step", "cheese", "meeting", "outcome"),
        info=(
            *("on_store", "score", "other_score", "from_store"),
            *("thefts", "meetings", "cheese_left", "other_action"),
        ),
        describe=describe,
        turn_based=True,
    )
    scripts = ("collector", "thief", "random")
    gamma = 0.95
    size_options = ("size", "cheese")
    renderer = "coopenvs.render.satyr"

    def __init__(
        self,
        *,
        stage: int = 4,
        size: int | tuple[int, int] = 10,
        bases: Sequence[Sequence[int]] = ((0, 2), (0, 6)),
        store: Sequence[int] = (8, 4),
        cheese: int = 21,
        meeting_penalty: float = 0.0,
        delivery: str = "instant",
        observe_opponent: bool = False,
        step_cost: float = 1.0,
        cheese_reward: float = 20.0,
        margin_weights: Sequence[float] | None = None,
        capacity: Sequence[int] | None = None,
        can_steal: Sequence[bool] | None = None,
    ) -> None:
        self.stage = stage = checks.check_integer("stage", stage, 1, 5)
        self.seats = ("satyr_0",) if stage == 1 else ("satyr_0", "satyr_1")
        if checks.check_bool("observe_opponent", observe_opponent) and stage == 1:
            checks.raise_invalid_value(
                "observe_opponent", True, "False in stage 1, which has no opponent"
            )
        self.shape = checks.check_grid_shape(
            "size", size, 1, MAX_SIDE_OBSERVING if observe_opponent else MAX_SIDE
        )
        if margin_weights is None:
            margin_weights = (1, 2) if stage >= 3 else (0, 0)
        if capacity is None:
            capacity = (3, 1) if stage == 5 else (1, 1)
        if can_steal is None:
            can_steal = (stage == 4, stage >= 4)
        base_cells = [
            self._parse_cell("bases", base) for base in self._check_per_seat("bases", bases)
        ]
        store_cell = self._parse_cell("store", store)
        if len({*base_cells, store_cell}) <= len(base_cells):
            checks.raise_invalid_value(
                "bases", bases, f"distinct from each other and from the store at {store}"
            )
        capacities = [
            checks.check_integer("capacity", count, 1, MAX_CHEESE)
            for count in self._check_per_seat("capacity", capacity)
        ]
        steal_flags = [
            checks.check_bool("can_steal", flag)
            for flag in self._check_per_seat("can_steal", can_steal)
        ]
        weights = checks.check_sequence("margin_weights", margin_weights, 2)
        self.config = Config(
            grid.compute_next_cells(np.ones(self.shape, dtype=bool)),
            np.array(base_cells),
            np.array(capacities),
            np.array(steal_flags) & (stage > 1),
            store_cell,
            checks.check_integer("cheese", cheese, 1, MAX_CHEESE),
            checks.number("step_cost", step_cost, 0),
            checks.number("cheese_reward", cheese_reward, 0),
            checks.number("meeting_penalty", meeting_penalty, 0),
            checks.number("margin_weights", weights[0], 0),
            checks.number("margin_weights", weights[1], 0),
            checks.check_choice("delivery", delivery, ("instant", "walk")) == "walk",
            bool(observe_opponent),
        )
        self.legal = self._expand_to_observations(
            grid.is_unblocked(self.config.next_cells).astype(np.int8)
        )
        self.observation_space = spaces.Discrete(len(self.legal))
        self.reward_bounds = self._compute_reward_bounds()
        self.state_fields = ("cheese_left", "cell", "carrying")
        if self.config.can_steal.any() or any(weights):
            self.state_fields += ("score",)

    def _check_per_seat[T](self, name: str, values: Sequence[T]) -> list[T]:
        return checks.check_sequence(name, values, len(self.seats), 2)[: len(self.seats)]

    def _parse_cell(self, name: str, position: Sequence[int]) -> int:
        row, col = (
            checks.check_integer(name, coordinate, -(2**62))
            for coordinate in checks.check_sequence(name, position, 2)
        )
        rows, cols = self.shape
        if not (0 <= row < rows and 0 <= col < cols):
            checks.raise_invalid_value(
                name, position, f"a (row, col) on the {rows} by {cols} grid, zero-based"
            )
        return row * cols + col

    def _expand_to_observations(
        self, unloaded_rows: Array, loaded_rows: Array | None = None
    ) -> Array:
        """Expand tables indexed by cell into one table indexed by observation."""
        rows = unloaded_rows
        if self.config.walks_to_base:
            rows = np.concatenate([rows, rows if loaded_rows is None else loaded_rows])
        return rows.repeat(len(unloaded_rows), axis=0) if self.config.observe_opponent else rows

    def _compute_reward_bounds(self) -> tuple[tuple[float, float], ...]:
        config = self.config
        return (
            (-config.step_cost, 0.0),
            (0.0, config.cheese_reward * int(config.capacity.max())),
            (-config.meeting_penalty, 0.0),
            (-config.loss_weight * config.cheese, config.win_weight * config.cheese),
        )

    def script(self, name: str, seat: int) -> Array:
        if name == "random":
            return super().script(name, seat)
        config = self.config
        steals = name == "thief" and config.can_steal[seat]
        source = config.bases[1 - seat] if steals else config.store
        return self._expand_to_observations(
            self._compute_route(source), self._compute_route(config.bases[seat])
        )

    def _compute_route(self, target: int) -> Array:
        """Return one-hot rows that select the lowest direction on a shortest path to `target`.

        The row of `target` itself selects a direction that leaves it.
        """
        next_cells = self.config.next_cells
        distances = grid.compute_distances(next_cells, np.array([target]))[next_cells]
        return np.eye(4)[np.where(grid.is_unblocked(next_cells), distances, np.inf).argmin(axis=1)]

    def field_bounds(self, rounds: int) -> dict[str, tuple[float, float]]:
        cheese, cell_count = self.config.cheese, len(self.config.next_cells)
        return {
            **dict.fromkeys(("cheese_left", "score", "from_store"), (0, cheese)),
            **dict.fromkeys(("thefts", "meetings"), (0, rounds)),
            "cell": (0, cell_count - 1),
            "carrying": (0, min(self.config.capacity.max(), cheese)),
            "move": (NO_MOVE, 3),
            "on_store": (0, 1),
        }

    def reference(self, all_seats: bool) -> str | None:
        if self.config.can_steal.any():
            return None  # endless stealing maximises the return: the paper's failure mode
        return OPTIMUM if self.stage == 1 else "collector"

    def metrics(self, outcome: Outcome) -> dict[str, float]:
        info_keys = {"blocks": "score"} | {key: key for key in ("from_store", "thefts", "meetings")}
        means = {
            name: float(outcome.last[key].sum(axis=1).mean()) for name, key in info_keys.items()
        }
        return means | {"truncated": float(1 - outcome.terminated.mean())}
