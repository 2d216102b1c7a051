"""Grid transitions, shortest paths and random labyrinths. A cell index is `row * cols + col`."""

import numpy as np
from scipy.sparse import csgraph, csr_array

from coopenvs.core.randomness import shuffle_values

Array = np.ndarray
NORTH, EAST, SOUTH, WEST = range(4)
OFFSETS = ((-1, 0), (0, 1), (1, 0), (0, -1))
_LABYRINTH_SALT = "labyrinth"


def compute_next_cells(free: Array) -> Array:
    """Return the next cell as `int32[cell, direction]`: the same cell if blocked."""
    rows, cols = free.shape
    cells = np.arange(free.size, dtype=np.int32).reshape(rows, cols)
    padded = np.pad(free, 1)
    next_cells = np.empty((rows, cols, 4), np.int32)
    for direction, (row_offset, col_offset) in enumerate(OFFSETS):
        is_open = (
            free
            & padded[1 + row_offset : 1 + row_offset + rows, 1 + col_offset : 1 + col_offset + cols]
        )
        next_cells[..., direction] = np.where(
            is_open, cells + row_offset * cols + col_offset, cells
        )
    return next_cells.reshape(-1, 4)


def is_unblocked(next_cells: Array) -> Array:
    """Return `bool[cell, direction]`: whether the next cell differs from the current cell."""
    return next_cells != np.arange(len(next_cells))[:, None]


def create_graph(next_cells: Array) -> csr_array:
    row_pointers = np.arange(0, next_cells.size + 1, next_cells.shape[1], dtype=np.int32)
    return csr_array(
        (np.ones(next_cells.size), next_cells.ravel(), row_pointers),
        (len(next_cells), len(next_cells)),
        copy=True,
    )


def compute_distances(next_cells: Array, targets: Array) -> Array:
    """Return the shortest path length from each cell to any of `targets`, or inf if unreachable."""
    return csgraph.dijkstra(
        create_graph(next_cells).T, indices=targets, unweighted=True, min_only=True
    )


def generate_labyrinth(shape: tuple[int, int], seed: int) -> Array:
    """Return the free-cell mask of a borderless labyrinth (Sterne, 4.1).

    Exactly one path connects any two free cells.
    """
    free = np.zeros(shape, dtype=bool)
    free[::2, ::2] = True
    cells = np.arange(free.size).reshape(shape)[::2, ::2]
    first_cells = np.concatenate([cells[:, :-1].ravel(), cells[:-1].ravel()])
    second_cells = np.concatenate([cells[:, 1:].ravel(), cells[1:].ravel()])
    # Kruskal's algorithm: remove walls in random order if they separate unconnected cells.
    edge_weights = shuffle_values(np.arange(1.0, len(first_cells) + 1), seed, _LABYRINTH_SALT)
    edges = (first_cells.astype(np.int32), second_cells.astype(np.int32))
    tree = csgraph.minimum_spanning_tree(
        csr_array((edge_weights, edges), (free.size, free.size))
    ).tocoo()
    free.flat[(tree.row + tree.col) // 2] = True
    return free


def format_cell(cell: int | np.integer, cols: int) -> str:
    row, col = divmod(int(cell), cols)
    return f"(row {row}, column {col})"
