"""Renders Traffic: queues of cars coloured by intent, the light, and a cross at each collision."""

import numpy as np

from coopenvs.core.task import Array, Record
from coopenvs.render.canvas import (
    BACKGROUND,
    BLUE,
    DARK_GREY,
    GREEN,
    GREY,
    LIGHT_GREY,
    ORANGE,
    VERMILION,
    Canvas,
    format_grid,
    get_cell_centre,
    tint_colour,
)
from coopenvs.render.controls import Controls
from coopenvs.tasks.grid import OFFSETS
from coopenvs.tasks.traffic import task as traffic

CONTROLS = Controls(
    {"g": traffic.GO, "w": traffic.WAIT},
    "G: go    W: wait    (blue goes straight, orange turns)",
    idle=traffic.NO_DECISION,
)
_INTENT_COLOURS = {traffic.STRAIGHT: BLUE, traffic.TURN: ORANGE}
_MAX_DRAWN_QUEUE_LENGTH = 5  # a longer queue is truncated and labelled with its length


def _is_green(task: traffic.Traffic, world: Record) -> bool:
    return task.config.light and world.steps % 2 == traffic.GREEN


def _format_caption(task: traffic.Traffic, world: Record) -> str:
    light = ("green" if _is_green(task, world) else "red") if task.config.light else "none"
    counts = f"moving {world.moving}    collisions {world.collisions}"
    return f"step {world.steps}    light {light}    {counts}"


def _find_collision_blocks(task: traffic.Traffic, cars: Array) -> Array:
    """Return the blocks with collisions. Cars move on after one, so it is the block behind."""
    collided_cars = cars[cars["collided"]]
    return np.unique(
        task.config.next_cells[collided_cars["block"], (collided_cars["heading"] + 2) % 4]
    )


def _group_queues(cars: Array) -> list[Array]:
    """Return the indices of the cars that share each block and heading, in order of arrival."""
    queue_keys = cars["block"].astype(np.int64) * 4 + cars["heading"]
    order = np.lexsort((cars["arrived"], queue_keys))
    return np.split(order, np.flatnonzero(np.diff(queue_keys[order])) + 1)


def _compute_car_position(task: traffic.Traffic, car: Record, rank: int) -> tuple[float, float]:
    """Return the (x, y) of the car at index `rank` in its queue. Cars drive on the left."""
    (x, y), (down, right) = get_cell_centre(car.block, task.free.shape[1]), OFFSETS[car.heading]
    rear_offset = 0.3 if task.config.is_intersection[car.block] else -0.12
    rear_offset += 0.1 * (rank > 0) + 0.13 * min(rank, _MAX_DRAWN_QUEUE_LENGTH + 0.5)
    side_offset = 0.33 if task.config.is_intersection[car.block] else 0.1
    return (
        x - rear_offset * right + side_offset * down,
        y - rear_offset * down - side_offset * right,
    )


def draw(task: traffic.Traffic, world: Record, cars: Array, seat: int | None = None) -> Array:
    rows, cols = task.free.shape
    canvas = Canvas(cols, rows)
    is_intersection = task.config.is_intersection.reshape(rows, cols, 1)
    roads = np.where(is_intersection, tint_colour(LIGHT_GREY, 0.6), BACKGROUND)
    canvas.cells(np.where(task.free[..., None], roads, GREY))
    for block in np.flatnonzero(task.config.is_intersection & task.config.light):
        if _is_green(task, world):  # the shapes differ as well as the colours
            canvas.disc(*get_cell_centre(block, cols), 0.11, tint_colour(GREEN, 0.5))
        else:
            canvas.box(*get_cell_centre(block, cols), 0.24, 0.09, tint_colour(VERMILION, 0.5))
    for queue in _group_queues(cars):
        head = cars[queue[0]]
        direction = OFFSETS[head.heading][::-1]
        canvas.arrow(
            *_compute_car_position(task, head, 0), 0.17, direction, _INTENT_COLOURS[head.intent]
        )
        for rank, car in enumerate(cars[queue[1:_MAX_DRAWN_QUEUE_LENGTH]], start=1):
            canvas.disc(*_compute_car_position(task, car, rank), 0.055, _INTENT_COLOURS[car.intent])
        if len(queue) > _MAX_DRAWN_QUEUE_LENGTH:
            canvas.label(*_compute_car_position(task, head, len(queue)), 0.22, str(len(queue)))
        if seat is not None and seat in queue:
            canvas.ring(
                *_compute_car_position(task, head, queue.tolist().index(seat)), 0.24, DARK_GREY
            )
    for block in _find_collision_blocks(task, cars):
        canvas.cross(*get_cell_centre(block, cols), 0.25, DARK_GREY)
    return canvas.frame(_format_caption(task, world))


def text(task: traffic.Traffic, world: Record, cars: Array) -> str:
    """Return the number of cars in each block, with ! marking collisions."""
    counts = np.bincount(cars["block"], minlength=task.free.size).astype(str)
    characters = np.where(task.free.ravel(), np.where(counts == "0", ".", counts), "#")
    collision_blocks = _find_collision_blocks(task, cars)
    characters[collision_blocks] = np.strings.add("!", characters[collision_blocks])
    padded = np.strings.rjust(characters, len(str(len(cars))) + 1)
    return format_grid(padded.reshape(task.free.shape), _format_caption(task, world))
