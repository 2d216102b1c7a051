"""Renders CoinGame: each player is a square, and its coin is a disc of the same colour."""

import numpy as np

from coopenvs.core.task import Array, Record
from coopenvs.render.canvas import (
    BACKGROUND,
    DARK_GREY,
    SEAT_COLOURS,
    create_chequered_canvas,
    format_grid,
    tint_colour,
)
from coopenvs.render.controls import Controls
from coopenvs.tasks.coin_game import COIN, DOWN, LEFT, RIGHT, STAY, UP, CoinGame

CONTROLS = Controls(
    {"right": RIGHT, "left": LEFT, "down": DOWN, "up": UP, "w": STAY}, "arrows: move    W: wait"
)
_PICKUP_LABELS = ("", "its own coin", "the other's coin", "both coins")


def _format_caption(world: Record, pieces: Array) -> str:
    pickups = [_PICKUP_LABELS[piece.took_own + 2 * piece.took_others] for piece in pieces[:COIN]]
    events = [f"{letter} took {coins}" for letter, coins in zip("AB", pickups) if coins]
    return "    ".join([f"round {world.steps}", *events])


def draw(task: CoinGame, world: Record, pieces: Array, seat: int | None = None) -> Array:
    canvas = create_chequered_canvas(*task.config)
    # Each piece is drawn in a different corner, since all four may share a cell.
    for index, colour in enumerate(SEAT_COLOURS):
        player, coin, x_offset = pieces[index], pieces[COIN + index], 0.28 + 0.44 * index
        x, y = player.col + x_offset, player.row + 0.32
        if index == seat:
            canvas.box(x, y, 0.46, 0.46, DARK_GREY)
        canvas.box(x, y, 0.4, 0.4, colour)
        canvas.label(x, y, 0.26, "AB"[index], (BACKGROUND, DARK_GREY)[index])
        canvas.disc(coin.col + x_offset, coin.row + 0.76, 0.17, colour)
        canvas.disc(coin.col + x_offset, coin.row + 0.76, 0.11, tint_colour(colour, 0.5))
    return canvas.frame(_format_caption(world, pieces))


def text(task: CoinGame, world: Record, pieces: Array) -> str:
    """Return the grid, with players A and B and coins a and b. A cell has a column for each."""
    characters = np.full((*task.config, 5), list(".... "))
    characters[pieces["row"], pieces["col"], range(4)] = list("ABab")
    return format_grid(
        characters.reshape(task.config.rows, -1)[:, :-1], _format_caption(world, pieces)
    )
