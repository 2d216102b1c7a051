"""Traffic's road network and routing tables."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage
from scipy.sparse import csgraph

from coopenvs.core import checks
from coopenvs.core.randomness import shuffle_values
from coopenvs.core.task import Array
from coopenvs.tasks import grid
from coopenvs.tasks.layouts import WALL, Layout, read_layout

MAX_SIDE = 101  # the routing table needs one byte per pair of blocks
ROAD_RATIO = 54 / 49  # free blocks in the thesis's city / free blocks in its labyrinth
_OPENINGS_SALT = "openings"


def generate_roads(shape: tuple[int, int], free_blocks: int | None, seed: int) -> Array:
    free = grid.generate_labyrinth(shape, seed)
    min_free_blocks = int(free.sum())
    if free_blocks is None:
        free_blocks = min(max(round(min_free_blocks * ROAD_RATIO), 2), free.size)
    if not max(min_free_blocks, 2) <= checks.check_integer("free_blocks", free_blocks) <= free.size:
        raise ValueError(
            f"A city of size={shape} cannot be built with free_blocks={free_blocks}: it needs at "
            f"least {max(min_free_blocks, 2)} and at most {free.size}"
        )
    walls = shuffle_values(np.flatnonzero(~free), seed, _OPENINGS_SALT)
    for _ in range(free_blocks - min_free_blocks):
        is_next_to_road = (ndimage.binary_dilation(free) & ~free).ravel()
        free.flat[walls[np.argmax(is_next_to_road[walls])]] = True
    return free


def read_roads(layout: Layout) -> Array:
    free = read_layout(layout, "", MAX_SIDE) != WALL
    if free.sum() < 2:
        raise ValueError(f"layout has {free.sum()} free blocks: a city needs at least 2")
    regions, region_count = ndimage.label(free)
    if region_count > 1:
        first, second = (
            grid.format_cell(np.argmax(regions == label), free.shape[1]) for label in (1, 2)
        )
        raise ValueError(f"layout is not connected: no road joins {first} and {second}")
    return free


def compute_shortest_routes(free: Array) -> Array:
    """Return `uint8[goal, block]`: the lowest direction on a shortest path."""
    next_cells = grid.compute_next_cells(free)
    graph = grid.create_graph(next_cells)
    routes = np.zeros((free.size, free.size), np.uint8)
    blocks = np.flatnonzero(free)
    for goals in np.array_split(blocks, len(blocks) // 128 + 1):
        distances = csgraph.dijkstra(graph, indices=goals, unweighted=True).astype(np.float32)
        routes[goals] = distances[:, next_cells].argmin(axis=2)
    return routes


def check_routes(routes: ArrayLike, free: Array) -> Array:
    """Return `routes` as uint8, after checking that it connects every pair of free blocks."""
    table = np.asarray(routes)
    if table.shape != (free.size, free.size) or table.dtype.kind not in "iu":
        raise ValueError(
            f"routes has shape {table.shape} and dtype {table.dtype}: it must be integers "
            f"of shape {(free.size, free.size)}, indexed [goal, block]"
        )
    next_cells, cells = grid.compute_next_cells(free), np.arange(free.size)
    for goal in np.flatnonzero(free):
        is_valid = (table[goal] >= 0) & (table[goal] < 4)
        reached = np.where(is_valid & (cells != goal), next_cells[cells, table[goal] % 4], cells)
        for _ in range(free.size.bit_length()):  # each pass doubles the path length
            reached = reached[reached]
        failed_blocks = np.flatnonzero(free.ravel() & (reached != goal))
        if len(failed_blocks):
            start, end = (
                grid.format_cell(cell, free.shape[1]) for cell in (failed_blocks[0], goal)
            )
            raise ValueError(
                f"routes never arrive from {start} at the goal {end}: "
                "each entry must be a direction, 0 to 3, on a path to the goal"
            )
    return (table % 4).astype(np.uint8)
