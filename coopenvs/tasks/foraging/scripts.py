"""Scripted foragers. They read the full state, regardless of `sight`.

To route around foragers that are already adjacent to an item, they use *bitboards* of the 7 by 7
cells centred on it. A bitboard is an integer with eight bits per row, so a shift moves all cells.
"""

from coopenvs.core.compiling import rule
from coopenvs.core.task import Array, Record
from coopenvs.tasks.foraging.rules import (
    LOAD,
    NORTH,
    WAIT,
    Config,
    compute_distance,
    compute_next_position,
    has_piece_within,
    is_inside,
    split_pieces,
)

SCRIPTS = ("team", "loner", "random")
TEAM, LONER = range(2)
_BITBOARD_RADIUS, _BITS_PER_ROW = 3, 8
_LARGE_COST = 2**30


@rule
def _select_target(forager: Record, foragers: Array, food: Array, script: int) -> Record:
    """Return the item nearest to the whole team. `LONER` prefers the nearest it can load alone."""
    target, min_cost = food[0], _LARGE_COST
    for item in food:
        cost = 0
        for member in foragers:
            cost += compute_distance(member, item.row, item.col)
        if script == LONER and item.level <= forager.level:
            cost = compute_distance(forager, item.row, item.col) - _LARGE_COST
        if item.level and cost < min_cost:
            target, min_cost = item, cost
    return target


@rule
def _encode_cell(item: Record, row: int, col: int) -> int:
    """Return the bitboard of one cell, or 0 if the cell is outside the window around `item`."""
    row_offset, col_offset = int(row - item.row), int(col - item.col)
    if max(abs(row_offset), abs(col_offset)) > _BITBOARD_RADIUS:
        return 0
    return 1 << _BITS_PER_ROW * (row_offset + _BITBOARD_RADIUS) + col_offset + _BITBOARD_RADIUS


@rule
def _find_closer_cells(config: Config, pieces: Array, forager: Record, item: Record) -> int:
    """Return the bitboard of free cells with a shorter path to `item` than `forager` has."""
    first_col, last_col = (
        max(item.col - _BITBOARD_RADIUS, 0),
        min(item.col + _BITBOARD_RADIUS, config.cols - 1),
    )
    free = 0
    for row in range(
        max(item.row - _BITBOARD_RADIUS, 0), min(item.row + _BITBOARD_RADIUS + 1, config.rows)
    ):
        free |= 2 * _encode_cell(item, row, last_col) - _encode_cell(item, row, first_col)
    for piece in pieces:
        if piece.level:
            free &= ~_encode_cell(item, piece.row, piece.col)
    reached, goal = (
        _encode_cell(item, item.row, item.col),
        _encode_cell(item, forager.row, forager.col),
    )
    while True:
        adjacent = reached << 1 | reached >> 1 | reached << _BITS_PER_ROW | reached >> _BITS_PER_ROW
        if adjacent & goal:
            return reached
        if not adjacent & free & ~reached:
            return 0
        reached |= adjacent & free


@rule
def script(
    config: Config, world: Record, pieces: Array, seat: int, script: int, weights: Array
) -> None:
    """Move to a free cell adjacent to the target item, then load it."""
    forager = pieces[seat]
    foragers, food = split_pieces(config, pieces)
    item = _select_target(forager, foragers, food, script)
    target_distance = compute_distance(forager, item.row, item.col)
    if item.level and target_distance == 1:
        weights[LOAD] = 1
        return
    closer_cells = (
        _find_closer_cells(config, pieces, forager, item)
        if target_distance <= 2 * _BITBOARD_RADIUS
        else 0
    )
    best_action, min_cost = WAIT, _LARGE_COST
    for action in range(NORTH, LOAD):
        row, col = compute_next_position(forager, action)
        cost = (item.row - row) ** 2 + (item.col - col) ** 2
        if closer_cells & _encode_cell(item, row, col):
            cost -= _LARGE_COST
        if (
            cost < min_cost
            and is_inside(config, row, col)
            and not has_piece_within(pieces, 0, row, col)
        ):
            best_action, min_cost = action, cost
    weights[best_action] = 1
    # Wait at random: two foragers that always request the same cell would deadlock.
    row, col = compute_next_position(forager, best_action)
    if has_piece_within(foragers[:seat], 1, row, col):
        weights[WAIT] = 1
