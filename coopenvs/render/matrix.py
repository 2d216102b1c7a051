"""Renders a matrix game: the payoff table, with the last round's joint action highlighted."""

import numpy as np

from coopenvs.core.task import Array, Record
from coopenvs.render.canvas import (
    BLUE,
    DARK_GREY,
    GREY,
    LIGHT_GREY,
    SKY,
    VERMILION,
    YELLOW,
    Canvas,
    tint_colour,
)
from coopenvs.render.controls import Controls, create_numeric_controls
from coopenvs.tasks.matrix import COOPERATE, DEFECT, NO_MOVE, MatrixGame, PrisonersDilemma

_DILEMMA_CONTROLS = Controls(
    {"c": COOPERATE, "d": DEFECT}, "C: cooperate or swerve    D: defect or drive straight"
)
_TEXT_COLOURS = (BLUE, VERMILION)  # the second seat's default orange is too pale for text
_LEFT, _TOP, _SIDE = 2.65, 2.25, 7.0  # of the table, on a board of 10 by 10
_MAX_LABELLED_ACTIONS = 6  # actions; a larger table is drawn as a heat map


def _create_controls(task: MatrixGame) -> Controls:
    if isinstance(task, PrisonersDilemma):
        return _DILEMMA_CONTROLS
    is_named = task.game is not None and task.action_count <= _MAX_LABELLED_ACTIONS
    return create_numeric_controls(task.action_count, task.move_names if is_named else ())


CONTROLS = _create_controls


def text(task: MatrixGame, world: Record, players: Array) -> str:
    action_labels = [
        f"{name}: {task.move_names[action]}"
        for name, action in zip(task.seats, players["move"])
        if action != NO_MOVE
    ]
    return "    ".join([f"round {world.steps}", *action_labels]) + "\n"


def draw(task: MatrixGame, world: Record, players: Array, seat: int | None = None) -> Array:
    canvas, last_actions = Canvas(10, 10), tuple(players["move"].tolist())
    names = [f"{name} (you)" if index == seat else name for index, name in enumerate(task.seats)]
    if len(names) > 2:
        _draw_seat_rows(canvas, task, names, last_actions)
        return canvas.frame(f"round {world.steps}")
    canvas.label(1.3, 1.7, 0.36, names[0], _TEXT_COLOURS[0])
    canvas.label(_LEFT + _SIDE / 2, 0.9, 0.36, names[1], _TEXT_COLOURS[1])
    if task.action_count <= _MAX_LABELLED_ACTIONS:
        _draw_payoff_table(canvas, task, last_actions)
    else:
        _draw_payoff_heat_map(canvas, task, last_actions, seat or 0)
    for action in range(0, task.action_count, -(-task.action_count // 8)):
        x, y = _get_cell_centre(task, action, action)
        size = 0.48 if task.action_count <= 3 else 0.3
        canvas.label(1.3, y, size, task.move_names[action], _TEXT_COLOURS[0])
        canvas.label(x, 1.7, size, task.move_names[action], _TEXT_COLOURS[1])
    return canvas.frame(text(task, world, players).strip())


def _get_cell_centre(task: MatrixGame, row: int, col: int) -> tuple[float, float]:
    cell_size = _SIDE / task.action_count
    return _LEFT + (col + 0.5) * cell_size, _TOP + (row + 0.5) * cell_size


def _draw_payoff_table(canvas: Canvas, task: MatrixGame, last_actions: tuple[int, ...]) -> None:
    cell_size = _SIDE / task.action_count
    for joint_action in np.ndindex(task.payoffs.shape[:2]):
        x, y = _get_cell_centre(task, *joint_action)
        half_diagonal = 0.37 * cell_size
        canvas.box(
            x,
            y,
            0.94 * cell_size,
            0.94 * cell_size,
            tint_colour(YELLOW, 0.5) if joint_action == last_actions else LIGHT_GREY,
        )
        canvas.line(
            (x - half_diagonal, y - half_diagonal), (x + half_diagonal, y + half_diagonal), GREY
        )
        for payoff, colour, offset in zip(
            task.payoffs[joint_action], _TEXT_COLOURS, (-cell_size, cell_size)
        ):
            label = f"{payoff:.4g}"
            size = cell_size * min(0.21, 0.85 / len(label))
            canvas.label(x + 0.19 * offset, y - 0.22 * offset, size, label, colour)


def _draw_payoff_heat_map(
    canvas: Canvas, task: MatrixGame, last_actions: tuple[int, ...], seat: int
) -> None:
    payoffs, cell_size = task.payoffs[..., seat], _SIDE / task.action_count
    for joint_action, shade in np.ndenumerate((payoffs - payoffs.min()) / (np.ptp(payoffs) or 1)):
        canvas.box(
            *_get_cell_centre(task, *joint_action), cell_size, cell_size, tint_colour(SKY, shade)
        )
    canvas.label(_LEFT + _SIDE / 2, 9.62, 0.3, f"darker pays {task.seats[seat]} more")
    if NO_MOVE not in last_actions:
        canvas.ring(*_get_cell_centre(task, *last_actions), cell_size / 2, DARK_GREY)


def _draw_seat_rows(
    canvas: Canvas, task: MatrixGame, names: list[str], last_actions: tuple[int, ...]
) -> None:
    """Draw a row for each seat, with its last action and payoff."""
    height = min(9.6 / len(names), 1.6)
    for seat, (name, action) in enumerate(zip(names, last_actions)):
        y, size = 5 + (seat - (len(names) - 1) / 2) * height, min(0.6 * height, 0.48)
        canvas.box(
            5, y, 9.4, 0.88 * height, tint_colour(YELLOW, 0.5) if action == 0 else LIGHT_GREY
        )
        canvas.label(2.4, y, size, name)
        if action != NO_MOVE:
            canvas.label(5.7, y, size, task.move_names[action], BLUE)
            canvas.label(8.2, y, size, f"{task.payoffs[last_actions][seat]:.4g}", VERMILION)
