"""Renders Cellular as in the thesis: green food, blue water, purple obstacles, and sight rays."""

import math
from collections.abc import Iterator
from itertools import product

import numpy as np

from coopenvs.core.task import Array, Record
from coopenvs.render.canvas import (
    BACKGROUND,
    DARK_GREY,
    GREEN,
    GREY,
    LIGHT_GREY,
    PURPLE,
    SEAT_COLOURS,
    SKY,
    VERMILION,
    YELLOW,
    Canvas,
    Colour,
    Point,
    tint_colour,
)
from coopenvs.render.controls import Controls
from coopenvs.tasks.cellular import task as cellular
from coopenvs.tasks.cellular.task import (
    CHANNELS,
    FOOD,
    OBSTACLE,
    PREDATOR,
    RADIUS,
    RAY_RANGE,
    WATER,
    Cellular,
)

CONTROLS = Controls(
    {"up": (2, 0), "left": (0, -0.6), "right": (0, 0.6)},
    "up: run    left, right: turn",
    rest=(-1, 0),
)
_SPECIES_COLOURS = (*SEAT_COLOURS, VERMILION, YELLOW, GREY)
_CHANNEL_COLOURS = (GREEN, SKY, PURPLE, GREY, GREY, DARK_GREY)


def _iterate_wrapped_positions(
    piece: Record, size: float, margin: float
) -> Iterator[tuple[float, float]]:
    """Yield each position at which `piece` appears, wrapping within `margin` of an edge."""
    wrap_count = math.ceil(margin / size)
    for x_wraps, y_wraps in product(range(-wrap_count, wrap_count + 1), repeat=2):
        x, y = piece.x + x_wraps * size, piece.y + y_wraps * size
        if -margin < x < size + margin and -margin < y < size + margin:
            yield x, y


def _iterate_rays(
    task: Cellular, animal: Record, observation: Array
) -> Iterator[tuple[Point, Point, Colour]]:
    angles = task.angles + math.atan2(animal.facing_y, animal.facing_x)
    for angle, channels in zip(angles, observation[:-2].reshape(-1, CHANNELS)):
        length = RAY_RANGE * (1 - float(channels.max()))
        colour = (
            tint_colour(_CHANNEL_COLOURS[channels.argmax()], 0.6) if channels.any() else LIGHT_GREY
        )
        for x, y in _iterate_wrapped_positions(animal, task.config.torus.size, length):
            yield (x, y), (x + length * math.cos(angle), y + length * math.sin(angle)), colour


def _draw_piece(
    canvas: Canvas, task: Cellular, pieces: Array, index: int, is_user_piece: bool
) -> None:
    config, piece = task.config, pieces[index]
    piece_type, radius = config.piece_types[index], config.torus.radii[index]
    for x, y in _iterate_wrapped_positions(piece, config.torus.size, 2 * radius):
        if piece_type == FOOD:  # square, so that shape also distinguishes it from water
            canvas.box(x, y, 1.7 * radius, 1.7 * radius, GREEN)
        elif piece_type in (WATER, OBSTACLE):
            canvas.disc(x, y, radius, _CHANNEL_COLOURS[piece_type])
        else:
            species_colour = _SPECIES_COLOURS[config.species[index] % len(_SPECIES_COLOURS)]
            canvas.disc(x, y, radius, DARK_GREY if piece_type == PREDATOR else species_colour)
            canvas.arrow(x, y, 0.65 * radius, (piece.facing_x, piece.facing_y), BACKGROUND)
        if is_user_piece:
            canvas.ring(x, y, 1.6 * RADIUS, DARK_GREY)


def draw(task: Cellular, world: Record, pieces: Array, seat: int | None = None) -> Array:
    """Return the frame. If `seat` is given, draw only that seat's rays."""
    size, seat_count = task.config.torus.size, len(task.seats)
    canvas = Canvas(size, size)
    observations = np.zeros((seat_count, task.config.rays * CHANNELS + 2), np.float32)
    with np.errstate(over="ignore"):  # the search relies on integer wraparound
        cellular.observe(task.workspace(), world, pieces, observations)
    canvas.hairlines(
        ray
        for ray_seat in (range(seat_count) if seat is None else [seat])
        for ray in _iterate_rays(task, pieces[ray_seat], observations[ray_seat])
    )
    for index in reversed(range(len(pieces))):
        _draw_piece(canvas, task, pieces, index, index == seat)
    counted_pieces = pieces[:seat_count] if seat is None else pieces[seat : seat + 1]
    counts = [f"{name} {counted_pieces[name].sum()}" for name in ("food", "water", "collisions")]
    return canvas.frame("    ".join([f"step {world.steps}", *counts]))
