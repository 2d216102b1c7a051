"""Renders LevelBasedForaging: foragers as squares and food as discs, labelled with levels."""

from string import ascii_uppercase

import numpy as np

from coopenvs.core.task import Array, Record
from coopenvs.render.canvas import (
    BACKGROUND,
    BLUE,
    DARK_GREY,
    GREEN,
    SKY,
    create_chequered_canvas,
    format_grid,
)
from coopenvs.render.controls import Controls
from coopenvs.tasks.foraging import EAST, LOAD, NORTH, SOUTH, WAIT, WEST, LevelBasedForaging

CONTROLS = Controls(
    {"up": NORTH, "down": SOUTH, "left": WEST, "right": EAST, "l": LOAD, "w": WAIT},
    "arrows: move    L: load    W: wait",
)


def _split_pieces(task: LevelBasedForaging, pieces: Array) -> tuple[Array, Array]:
    foragers, food = np.split(pieces, [len(task.seats)])
    return foragers, food[food["level"] > 0]


def _format_caption(world: Record, food: Array) -> str:
    return (
        f"round {world.steps}    collected {1 - food['level'].sum() / (world.total_food or 1):.0%}"
    )


def draw(task: LevelBasedForaging, world: Record, pieces: Array, seat: int | None = None) -> Array:
    canvas = create_chequered_canvas(*task.config[:2])
    foragers, food = _split_pieces(task, pieces)
    for item in food:
        canvas.disc(item.col + 0.5, item.row + 0.5, 0.4, GREEN)
        canvas.label(item.col + 0.5, item.row + 0.5, 0.5, str(item.level), BACKGROUND)
    for index, forager in enumerate(foragers):
        x, y = forager.col + 0.5, forager.row + 0.5
        canvas.box(x, y, 0.74, 0.74, BLUE if seat in (None, index) else SKY)
        canvas.label(x, y, 0.5, str(forager.level), BACKGROUND)
    if seat is not None:
        canvas.ring(foragers[seat].col + 0.5, foragers[seat].row + 0.5, 0.6, DARK_GREY)
    return canvas.frame(_format_caption(world, food))


def text(task: LevelBasedForaging, world: Record, pieces: Array) -> str:
    """Return the grid, with letters for foragers and * for food, each followed by its level."""
    characters = np.full(task.config[:2], ".. ")
    foragers, food = _split_pieces(task, pieces)
    for item in food:
        characters[item.row, item.col] = f"*{item.level} "
    for index, forager in enumerate(foragers):
        characters[forager.row, forager.col] = f"{ascii_uppercase[index % 26]}{forager.level} "
    characters[:, -1] = np.strings.rstrip(characters[:, -1])
    return format_grid(characters, _format_caption(world, food))
