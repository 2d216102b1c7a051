import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from coopenvs.tasks.layouts import read_layout
from coopenvs.tasks.maze import Maze
from coopenvs.tasks.traffic.task import Traffic

ROWS = ["#####", "#S.G#", "#.###"]
CLEAN = "\n".join(ROWS)
VARIANTS = {
    "clean": CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n") + "\r\n",
    "cr": CLEAN.replace("\n", "\r"),
    "bom": "\ufeff" + CLEAN,
    "lower case": CLEAN.lower(),
    "trailing spaces": CLEAN.replace("\n", " \t \n"),
    "blank lines": f"\n  \n{CLEAN}\n\n \n",
    "indented": "".join(f"    {row}\n" for row in ROWS),
    "spaces as free cells": CLEAN.replace(".", " "),
    **{
        f"cells separated by {separator!r}": "\n".join(map(separator.join, ROWS))
        for separator in (" ", "  ", ",", ", ", ";", "\t")
    },
    "spaced and indented": "".join(f"\n  {' '.join(row)} " for row in ROWS),
    "empty cells of a spreadsheet": "\r\n".join(map(",".join, ROWS)).replace(".", "") + "\r\n",
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_format_variants_parse_to_same_layout(text, tmp_path):
    path = tmp_path / "maze.txt"
    path.write_bytes(text.encode())
    for layout in (text, text.splitlines(keepends=True), path, str(path)):
        assert read_layout(layout, "GS", 10).tolist() == [list(row) for row in ROWS]


def test_rows_may_be_lists_of_cells():
    cells = [list(row) for row in ROWS]
    for layout in (cells, np.array(cells), np.array(ROWS)):
        assert read_layout(layout, "GS", 10).tolist() == cells


@pytest.mark.parametrize("row", ["S G", "S   G", "#S . G#", "S1 1G"])
def test_non_separator_spaces_are_free_cells(row):
    assert read_layout([row], "GS1", 10).tolist() == [list(row.replace(" ", "."))]


@pytest.mark.parametrize(
    ("layout", "message"),
    [
        (f"\nMy maze\n{CLEAN}", "line 2 .*'My maze'"),
        (CLEAN.replace("G", "x"), "line 2 .*'x'"),
        (f"\n{CLEAN}#", "line 4 has 6 cells but line 2 has 5"),
        ("S.\n\n.G", "line 2 has 0 cells"),
        ("\n \n", "empty"),
        (["." * 11], "limit is 10"),
        ("no-such-maze.txt", "no-such-maze.txt.*cannot be read"),
        (7, "layout=7"),
        ("# # #\nS   G", "write each free cell as ."),
        ("# . #\nS   G", "write each free cell as ."),
        ("#,#\nS,wall", "line 2 has 'wall' as a cell"),
        ([["S", "wall"]], "'wall' as a cell"),
        *(
            (grid, "a grid of 0 and 1.*write # for a wall")
            for grid in (
                "1111\n1001",
                "S 0 1\n0 1 G",
                "1,0\n0,0",
                [[0, 1]],
                np.eye(3),
                np.eye(3) > 0,
            )
        ),
    ],
)
def test_invalid_layout_error_names_cause(layout, message):
    with pytest.raises(ValueError, match=message):
        read_layout(layout, "GS", 10)


def test_binary_file_is_rejected(tmp_path):
    (tmp_path / "maze.png").write_bytes(b"\x89PNG\r\n")
    with pytest.raises(ValueError, match="UTF-8"):
        Maze(layout=tmp_path / "maze.png")


def create_grid_strategy(characters):
    rows = st.integers(1, 6).map(lambda width: st.text(characters, min_size=width, max_size=width))
    return rows.flatmap(lambda row: st.lists(row, min_size=1, max_size=5))


RANDOM_TEXT = st.text(st.sampled_from("#.GSgs12 \t\r\n\ufeff\0ß") | st.characters()).map(
    "{}\n".format
)


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(RANDOM_TEXT | create_grid_strategy("#.GS1 ") | create_grid_strategy("#.G"))
def test_arbitrary_text_gives_solvable_maze_or_layout_error(layout):
    try:
        maze = Maze(layout=layout)
    except ValueError as error:
        message = str(error)
    else:
        assert maze.config.next_cells.max() < maze.free.size
        assert np.isin(maze.distances[maze.config.starts], np.arange(1, maze.free.size)).all()
        return
    assert message.startswith("layout ")


@settings(max_examples=100, deadline=None, derandomize=True, database=None)
@given(RANDOM_TEXT | create_grid_strategy("#. "))
def test_arbitrary_text_gives_connected_city_or_layout_error(layout):
    try:
        city = Traffic(layout=layout, cars=1)
    except ValueError as error:
        message = str(error)
    else:
        rebuilt = Traffic(layout=layout, cars=1, routes=city.config.routes)
        assert np.array_equal(rebuilt.config.routes, city.config.routes)
        return
    assert message.startswith("layout ")
