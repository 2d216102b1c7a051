"""Renders Maze: the agent's position, or a policy's arrows over its state values."""

import numpy as np

from coopenvs.core.task import Array, Record
from coopenvs.render.canvas import (
    BACKGROUND,
    BLUE,
    DARK_GREY,
    GREEN,
    PURPLE,
    SKY,
    VERMILION,
    Canvas,
    format_grid,
    get_cell_centre,
)
from coopenvs.render.controls import ARROW_CONTROLS
from coopenvs.tasks.grid import OFFSETS
from coopenvs.tasks.maze import Maze

CONTROLS = ARROW_CONTROLS


def _draw_board(task: Maze, floor_colours: Array | tuple[int, ...]) -> Canvas:
    rows, cols = task.free.shape
    canvas = Canvas(cols, rows)
    canvas.cells(
        np.where(
            task.free[..., None], np.asarray(floor_colours, np.uint8), np.array(DARK_GREY, np.uint8)
        )
    )
    for goal in np.flatnonzero(task.config.is_goal):
        canvas.box(*get_cell_centre(goal, cols), 0.9, 0.9, GREEN)
        canvas.label(*get_cell_centre(goal, cols), 0.7, "G", BACKGROUND)
    for index, pair in enumerate(task.teleports):
        for cell in pair:
            canvas.disc(*get_cell_centre(cell, cols), 0.42, PURPLE)
            canvas.label(*get_cell_centre(cell, cols), 0.6, str(index))
    return canvas


def draw(task: Maze, world: Record, pieces: Array, seat: int | None = None) -> Array:
    canvas = _draw_board(task, BACKGROUND)
    canvas.disc(*get_cell_centre(world.cell, task.free.shape[1]), 0.38, BLUE)
    return canvas.frame(f"step {world.steps}")


def text(task: Maze, world: Record, pieces: Array) -> str:
    characters = np.where(task.free, ".", "#")
    characters.flat[task.config.is_goal] = "G"
    for index, pair in enumerate(task.teleports):
        characters.flat[pair] = str(index % 10)
    characters.flat[world.cell] = "@"
    return format_grid(characters, f"step {world.steps}")


def draw_policy(task: Maze, values: Array, policy: Array) -> Array:
    """Draw a policy's arrows, red if not on a shortest path, over cells shaded by value.

    Args:
        task: The maze, `env.unwrapped.task`.
        values: `[cell]`, or `[cell, direction]`, of which the unmasked maximum is shown.
        policy: Directions `[cell]`, or probabilities `[cell, direction]`.
    """
    values, policy = np.asarray(values, float), np.asarray(policy)
    cell_count = task.free.size
    for name, table in (("values", values), ("policy", policy)):
        if table.shape not in ((cell_count,), (cell_count, 4)):
            raise ValueError(
                f"{name} has shape {table.shape}: it must be ({cell_count},) or ({cell_count}, 4)"
            )
    action_masks, is_decision_cell = task.legal != 0, task.shortest_moves.any(axis=1)
    if values.ndim == 2:
        values = np.where(action_masks, values, -np.inf).max(axis=1)
    if policy.ndim == 1:
        policy = policy[:, None] == np.arange(4)
    low, high = values[is_decision_cell].min(), values[is_decision_cell].max()
    shade = np.where(is_decision_cell, (values - low) / (high - low or 1), 0).reshape(
        *task.free.shape, 1
    )
    canvas = _draw_board(task, BACKGROUND + shade * np.subtract(SKY, BACKGROUND))
    is_chosen = (policy > 0) & action_masks & np.reshape(is_decision_cell, (-1, 1))
    for cell, direction in np.argwhere(is_chosen):
        (x, y), (down, right) = get_cell_centre(cell, task.free.shape[1]), OFFSETS[direction]
        radius, shift = (0.3, 0.0) if is_chosen[cell].sum() == 1 else (0.18, 0.24)
        colour = DARK_GREY if task.shortest_moves[cell, direction] else VERMILION
        canvas.arrow(x + shift * right, y + shift * down, radius, (right, down), colour)
    return canvas.frame(f"values {low:.2f} to {high:.2f}    wrong cells {task.wrong_cells(policy)}")
