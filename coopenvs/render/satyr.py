"""Renders Satyr: the satyrs, and the store and bases with their cheese counts."""

import numpy as np

from coopenvs.core.task import Array, Record
from coopenvs.render.canvas import (
    BACKGROUND,
    DARK_GREY,
    SEAT_COLOURS,
    YELLOW,
    create_chequered_canvas,
    format_grid,
    get_cell_centre,
    tint_colour,
)
from coopenvs.render.controls import ARROW_CONTROLS
from coopenvs.tasks.satyr import Satyr

CONTROLS = ARROW_CONTROLS


def _format_caption(task: Satyr, world: Record, satyrs: Array) -> str:
    scores = " : ".join(map(str, satyrs["score"]))
    thefts = f"    thefts {satyrs['thefts'].sum()}" if task.config.can_steal.any() else ""
    return f"round {world.steps}    store {world.cheese_left}    score {scores}{thefts}"


def draw(task: Satyr, world: Record, satyrs: Array, seat: int | None = None) -> Array:
    canvas, cols = create_chequered_canvas(*task.shape), task.shape[1]
    sites: list[tuple[int, int, tuple[int, ...]]] = [(task.config.store, world.cheese_left, YELLOW)]
    sites += zip(
        task.config.bases, satyrs["score"], [tint_colour(colour, 0.4) for colour in SEAT_COLOURS]
    )
    for cell, cheese_count, colour in sites:
        canvas.box(*get_cell_centre(cell, cols), 0.96, 0.96, colour)
        canvas.label(*get_cell_centre(cell, cols), 0.45, str(cheese_count))
    share_cell = len(set(satyrs["cell"])) < len(satyrs)
    for index, satyr in enumerate(satyrs):
        x, y = get_cell_centre(satyr.cell, cols)
        x += 0.4 * index - 0.2 if share_cell else 0
        canvas.disc(x, y, 0.33, SEAT_COLOURS[index])
        canvas.label(x, y, 0.36, "AB"[index], (BACKGROUND, DARK_GREY)[index])
        if satyr.carrying:
            canvas.box(x + 0.26, y - 0.26, 0.3, 0.3, YELLOW)
        if index == seat:
            canvas.ring(x, y, 0.44, DARK_GREY)
    return canvas.frame(_format_caption(task, world, satyrs))


def text(task: Satyr, world: Record, satyrs: Array) -> str:
    """Return the grid, with satyrs A and B (& in one cell), bases a and b, and store S."""
    characters = np.full(task.shape, ".")
    characters.flat[task.config.store] = "S"
    characters.flat[task.config.bases] = ["a", "b"]
    for cell, letter in zip(satyrs["cell"], "AB"):
        characters.flat[cell] = "&" if characters.flat[cell] == "A" else letter
    return format_grid(characters, _format_caption(task, world, satyrs))
