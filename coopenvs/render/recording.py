"""Records one world with a player in every seat, and writes the frames as a GIF."""

import os
from collections.abc import Iterable, Iterator, Mapping
from importlib import import_module
from itertools import product
from types import ModuleType
from typing import BinaryIO

import numpy as np
from PIL import Image

from coopenvs.core.batch import Batch
from coopenvs.core.policies.players import Player, assign_players
from coopenvs.core.seat_assignment import SeatAssignment
from coopenvs.core.task import Array, Task
from coopenvs.render import canvas

_TINT_STRENGTHS = (1.0, 0.6, 0.5, 0.4, 0.3)  # the tint strengths that the renderers use


def import_renderer(task: Task) -> ModuleType:
    if task.renderer is None:
        raise ValueError(f"{type(task).__name__} has no renderer: its renderer attribute is None")
    return import_module(task.renderer)


def generate_frames(
    task: Task,
    players: Player | Mapping[int, Player] | Mapping[str, Player] | None,
    seed: int,
    time_limit: int | None,
) -> Iterator[Array]:
    """Yield a frame per round, over consecutive episodes. `players` is as in `rollout.play`."""
    draw = import_renderer(task).draw
    partners = assign_players(task, players, list(range(len(task.seats))))
    batch = Batch(task, 1, SeatAssignment.from_partners(task, partners))
    batch.seed(seed)
    batch.reset()
    while True:
        yield draw(task, batch.arrays.worlds[0], batch.arrays.pieces[0])
        batch.step(time_limit)


def write_gif(images: Iterable[Array], file: str | os.PathLike[str] | BinaryIO, fps: float) -> None:
    # With one palette and no dithering, the file stores only the pixels that change.
    tints = [
        canvas.tint_colour(hue, strength) for hue in canvas.PALETTE for strength in _TINT_STRENGTHS
    ]
    colours = [canvas.BACKGROUND, *tints, *product((0, 64, 128, 192, 255), repeat=3)]
    palette = Image.new("P", (1, 1))
    palette.putpalette(np.array(colours, np.uint8).tobytes())
    first_image, *other_images = (
        Image.fromarray(image).quantize(palette=palette, dither=Image.Dither.NONE)
        for image in images
    )
    first_image.save(
        file, "GIF", save_all=True, append_images=other_images, duration=1000 / fps, loop=0
    )
