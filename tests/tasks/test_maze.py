from collections import deque

import gymnasium
import numpy as np
import pytest

from coopenvs import exact
from coopenvs.tasks.grid import EAST, NORTH, SOUTH, WEST
from coopenvs.tasks.maze import Maze

ENV_ID = "coopenvs/Maze-v0"


def compute_reference_distances(maze):
    """Return each cell's distance to a goal, by a backward breadth-first search of the layout."""
    cols = maze.free.shape[1]
    free = set(map(tuple, np.argwhere(maze.free).tolist()))
    pairs = [[divmod(cell, cols) for cell in pair] for pair in maze.teleports.tolist()]
    teleport_exits = dict(pairs) | {second: first for first, second in pairs}
    distances = {divmod(int(cell), cols): 0 for cell in np.flatnonzero(maze.config.is_goal)}
    queue = deque(distances)
    while queue:
        cell = queue.popleft()
        row, col = teleport_exits.get(cell, cell)  # the cell to enter in order to reach `cell`
        for predecessor in [(row - 1, col), (row + 1, col), (row, col - 1), (row, col + 1)]:
            if predecessor in free and predecessor not in distances:
                distances[predecessor] = distances[cell] + 1
                queue.append(predecessor)
    return {row * cols + col: distance for (row, col), distance in distances.items() if distance}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"size": (8, 30), "openness": 0.5, "layout_seed": 1},
        {"size": (25, 12), "goals": 3, "teleports": 5, "openness": 0.1},
        {"size": 301, "openness": 0},  # values down to about 1e-30
    ],
)
def test_values_match_reference_shortest_paths(options):
    env = gymnasium.make(ENV_ID, **options)
    maze, solution = env.unwrapped.task, exact.solve(env)
    distances = compute_reference_distances(maze)
    expected = 0.95 ** (np.array(list(distances.values())) - 1)
    np.testing.assert_allclose(solution.v[list(distances)], expected, rtol=1e-9)
    assert set(maze.config.starts.tolist()) == set(distances) - set(maze.teleports.ravel().tolist())
    assert solution.value == pytest.approx(solution.v[maze.config.starts].mean())
    assert maze.wrong_cells(np.eye(4)[solution.policy]) == 0


@pytest.mark.parametrize("gamma", [1, 1e-30])
def test_policy_reaches_goal_when_values_tie_or_underflow(gamma):
    env = gymnasium.make(ENV_ID, size=(11, 31))
    policy = exact.solve(env, gamma=gamma).policy
    assert exact.value(env, policy) == pytest.approx(exact.solve(env).value)


def test_trajectory_with_blocked_action_and_teleport():
    env = gymnasium.make(ENV_ID, layout=["S.1#G", ".###1"])
    cell, info = env.reset(seed=0)
    assert (cell, info["action_mask"].tolist()) == (0, [0, 1, 1, 0])
    steps = [env.step(action)[:3] for action in (NORTH, EAST, SOUTH, EAST, WEST, NORTH)]
    assert steps == [(cell, 0, False) for cell in (0, 1, 1, 9, 9)] + [(4, 1, True)]


def test_random_policy_is_uniform_over_valid_actions():
    env = gymnasium.make(ENV_ID, layout=["S.G"])
    # start = g * middle, and middle = (1 + g * start) / 2
    assert exact.value(env, "random", gamma=0.5) == pytest.approx(2 / 7)


def test_transposed_layout_has_transposed_transitions():
    rows = ["S..#1", ".#...", "1#.#G"]
    table = gymnasium.make(ENV_ID, layout=rows).unwrapped.P
    transposed_table = gymnasium.make(
        ENV_ID, layout=["".join(col) for col in zip(*rows)]
    ).unwrapped.P
    cells = np.arange(15).reshape(5, 3).T.ravel()
    for cell in range(15):
        for action, transposed_action in enumerate([WEST, SOUTH, EAST, NORTH]):
            [(probability, next_cell, *rest)] = table[cell][action]
            assert transposed_table[cells[cell]][transposed_action] == [
                (probability, cells[next_cell], *rest)
            ]


@pytest.mark.parametrize("size", [(3, 5), (5, 3), (4, 5), 5, 6, (7, 10)])
def test_starts_exclude_goals_and_reach_goal(size):
    for seed in range(25):
        maze = Maze(size=size, layout_seed=seed, openness=seed / 24)
        assert set(maze.config.starts.tolist()) == set(compute_reference_distances(maze))


@pytest.mark.parametrize("openness", [0, 0.25, 1])
def test_openness_is_fraction_of_interior_walls_removed(openness):
    free = Maze(size=(11, 15), openness=openness).free
    tree_cell_count = 2 * 5 * 7 - 1
    assert (
        free.sum()
        == free[1:-1, 1:-1].sum()
        == tree_cell_count + round(openness * (9 * 13 - tree_cell_count))
    )


def test_only_layout_seed_changes_the_maze():
    env = gymnasium.make(ENV_ID, layout_seed=1)
    assert len({env.reset(seed=seed)[0] for seed in range(20)}) > 10
    assert np.array_equal(env.unwrapped.task.free, Maze(layout_seed=1).free)
    assert not np.array_equal(env.unwrapped.task.free, Maze(layout_seed=2).free)


def test_wrong_cells_counts_ties_with_suboptimal_action():
    maze = Maze(layout=["...G"])
    assert maze.wrong_cells(np.full((4, 4), 0.25)) == 2  # the first cell has only one valid action


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"size": 2}, "size=2"),
        ({"size": 10**6}, "size=1000000.*2,001"),
        ({"size": (5, 5, 5)}, "size="),
        ({"size": 3}, "connected cells"),
        ({"openness": float("nan")}, "openness=nan"),
        ({"goals": 0}, "goals=0"),
        ({"teleports": 500}, "teleports=500"),
        ({"layout_seed": -1}, "layout_seed=-1"),
        ({"layout": ["S.."]}, "no goal"),
        ({"layout": [".S#G"]}, r"start \(row 0, column 1\)"),
        ({"layout": ["..#G"]}, r"goal at \(row 0, column 3\)"),
        ({"layout": ["1.G"]}, "teleport 1"),
    ],
)
def test_invalid_option_error_names_option(options, message):
    with pytest.raises(ValueError, match=message):
        gymnasium.make(ENV_ID, **options)
