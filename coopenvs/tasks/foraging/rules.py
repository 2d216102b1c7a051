"""Level-based foraging (Albrecht and Ramamoorthy 2013), by the rules of `lbforaging` 2.0.0."""

from typing import NamedTuple

import numpy as np

from coopenvs.core.compiling import rule
from coopenvs.core.randomness import below
from coopenvs.core.task import Array, Record

WAIT, NORTH, SOUTH, WEST, EAST, LOAD = range(6)
ROW_STEP, COL_STEP = np.array([0, -1, 1, 0, 0, 0]), np.array([0, 0, 0, -1, 1, 0])  # by action
MAX_LEVEL = 2  # of a forager
MAX_LOADERS = 3  # this many foragers can load any item
MIN_FOOD_DISTANCE = 3  # so that no forager is adjacent to two items
MAX_PLACEMENT_ATTEMPTS = 1000  # after these, an episode starts with the food placed so far

# The pieces are the foragers, then the food in row-major order. Collected food has level 0.
WORLD_FIELDS = (("total_food", np.int32),)  # the sum of the levels at the start
PIECE_FIELDS = (
    ("row", np.int32),
    ("col", np.int32),
    ("level", np.int32),
    ("next_row", np.int32),  # the cell that a forager last requested
    ("next_col", np.int32),
)


class Config(NamedTuple):
    rows: int
    cols: int
    foragers: int
    sight: int
    cooperative: bool


@rule
def split_pieces(config: Config, pieces: Array) -> tuple[Array, Array]:
    return pieces[: config.foragers], pieces[config.foragers :]


@rule
def compute_distance(piece: Record, row: int, col: int) -> int:
    return abs(piece.row - row) + abs(piece.col - col)


@rule
def compute_next_position(piece: Record, action: int) -> tuple[int, int]:
    return piece.row + ROW_STEP[np.uint64(action)], piece.col + COL_STEP[np.uint64(action)]


@rule
def has_piece_within(pieces: Array, max_distance: int, row: int, col: int) -> bool:
    for piece in pieces:  # not any(), since numba does not compile generator expressions
        if (compute_distance(piece, row, col) <= max_distance) & (piece.level > 0):
            return True
    return False


@rule
def is_inside(config: Config, row: int, col: int) -> bool:
    return (row >= 0) & (row < config.rows) & (col >= 0) & (col < config.cols)


@rule
def _set_piece(piece: Record, row: int, col: int, level: int) -> None:
    piece.row, piece.col, piece.level, piece.next_row, piece.next_col = row, col, level, row, col


@rule
def reset(config: Config, world: Record, pieces: Array) -> None:
    foragers, food = split_pieces(config, pieces)
    for piece in pieces:
        _set_piece(piece, 0, 0, 0)
    for forager in foragers:
        while not forager.level:
            row, col = below(world, config.rows), below(world, config.cols)
            if not has_piece_within(foragers, 0, row, col):
                _set_piece(forager, row, col, 1 + below(world, MAX_LEVEL))
    loader_count = min(config.foragers, MAX_LOADERS)
    max_food_level = MAX_LEVEL * loader_count  # reduced below to the sum of the lowest levels
    for forager in foragers:
        max_food_level = max(max_food_level - (MAX_LEVEL - forager.level), loader_count)
    world.total_food = placed_count = 0
    for _ in range(MAX_PLACEMENT_ATTEMPTS):
        row, col = 1 + below(world, config.rows - 2), 1 + below(world, config.cols - 2)
        if has_piece_within(food, MIN_FOOD_DISTANCE - 1, row, col) or has_piece_within(
            foragers, 0, row, col
        ):
            continue
        level = max_food_level if config.cooperative else 1 + below(world, max_food_level)
        slot = placed_count
        while slot and (food[slot - 1].row - row) * config.cols + food[slot - 1].col > col:
            food[slot] = food[slot - 1]
            slot -= 1
        _set_piece(food[slot], row, col, level)
        world.total_food += level
        placed_count += 1
        if placed_count == len(food):
            break


@rule
def _move_foragers(config: Config, foragers: Array, food: Array, actions: Array) -> None:
    """Move each forager to the cell that it requests, unless another requests the same cell."""
    for seat in range(len(foragers)):
        forager = foragers[seat]
        row, col = compute_next_position(forager, actions[seat])
        is_open = is_inside(config, row, col) & (not has_piece_within(food, 0, row, col))
        forager.next_row = row if is_open else forager.row
        forager.next_col = col if is_open else forager.col
    for forager in foragers:
        row, col = forager.next_row, forager.next_col
        request_count = 0
        for other in foragers:
            request_count += int((other.next_row == row) & (other.next_col == col))
        if request_count == 1:
            forager.row, forager.col = row, col


@rule
def _get_load_level(forager: Record, action: int, item: Record) -> int:
    return forager.level * int(
        (action == LOAD) & (compute_distance(forager, item.row, item.col) == 1)
    )


@rule
def step(config: Config, world: Record, pieces: Array, actions: Array, rewards: Array) -> bool:
    foragers, food = split_pieces(config, pieces)
    _move_foragers(config, foragers, food, actions)
    remaining_level = 0
    for item in food:
        total_level = 0
        for seat in range(len(foragers)):
            total_level += _get_load_level(foragers[seat], actions[seat], item)
        if (total_level >= item.level) & (item.level > 0):
            for seat in range(len(foragers)):
                weighted_level = _get_load_level(foragers[seat], actions[seat], item) * item.level
                rewards[seat, 0] += weighted_level / (total_level * world.total_food)
            item.level = 0
        remaining_level += item.level
    return remaining_level == 0


@rule
def _write_entry(observation: Array, slot: int, row: int, col: int, level: int) -> None:
    offset = np.uint64(3 * slot)
    observation[offset], observation[offset + np.uint64(1)], observation[offset + np.uint64(2)] = (
        row,
        col,
        level,
    )


@rule
def observe(config: Config, world: Record, pieces: Array, observations: Array) -> None:
    """Write (row, col, level) for each item and forager: visible entries first, then padding."""
    (foragers, food), sight = split_pieces(config, pieces), config.sight
    for seat in range(len(foragers)):
        forager, observation = foragers[seat], observations[seat]
        slot = 0
        top, left = max(forager.row - sight, 0), max(forager.col - sight, 0)
        for index in range(len(food)):
            item = food[index]
            _write_entry(observation, index, -1, -1, 0)
            if (item.level > 0) & (
                max(abs(item.row - forager.row), abs(item.col - forager.col)) <= sight
            ):
                _write_entry(observation, slot, item.row - top, item.col - left, item.level)
                slot += 1
        _write_entry(observation, len(food), forager.row - top, forager.col - left, forager.level)
        slot = len(food) + 1
        for index in range(len(foragers) - 1):
            other = foragers[index + int(index >= seat)]
            _write_entry(observation, len(food) + 1 + index, -1, -1, 0)
            # For foragers, the window is shifted inwards at the top and left edges, not clipped.
            row, col = other.row - top, other.col - left
            if (min(row, col) >= 0) & (max(row, col) <= 2 * sight):
                _write_entry(observation, slot, row, col, other.level)
                slot += 1


@rule
def mask(config: Config, world: Record, pieces: Array, seat: int, mask: Array) -> None:
    forager = pieces[seat]
    row_offset = col_offset = 0  # the offset to the adjacent food item, if any
    for item in split_pieces(config, pieces)[1]:
        is_adjacent = (item.level > 0) & (compute_distance(item, forager.row, forager.col) == 1)
        row_offset += is_adjacent * (item.row - forager.row)
        col_offset += is_adjacent * (item.col - forager.col)
    mask[WAIT], mask[LOAD] = True, row_offset != col_offset
    mask[NORTH], mask[SOUTH] = (
        (forager.row > 0) & (row_offset >= 0),
        (forager.row < config.rows - 1) & (row_offset <= 0),
    )
    mask[WEST], mask[EAST] = (
        (forager.col > 0) & (col_offset >= 0),
        (forager.col < config.cols - 1) & (col_offset <= 0),
    )
