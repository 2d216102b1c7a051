"""`coopbench play`, with scripted key presses, and `coopbench record`."""

import sys

import gymnasium
import numpy as np
import pytest
from bench_support import unload_user_modules
from PIL import Image, ImageSequence
from typer.testing import CliRunner

import coopagents
from coopbench.cli import app
from coopenvs.render import canvas
from coopenvs.render.window import pygame

CORRIDOR = ["S..#", "##.G"]
MAZE_ARGUMENTS = ["coopenvs/Maze-v0", "--env-option", f"layout={CORRIDOR}"]


def invoke_cli(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)))


@pytest.fixture
def play(monkeypatch):
    """Return a function that runs `play`, and presses and holds `keys[i]` (or None) at frame i."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def play(keys, *arguments):
        pending_keys = [*keys, "escape"]

        def get_events():
            key = pending_keys.pop(0)
            return [pygame.Event(pygame.KEYDOWN, key=pygame.key.key_code(key))] if key else []

        monkeypatch.setattr(pygame.event, "get", get_events)
        result = invoke_cli("play", *arguments, "--fps", 1000, "--seed", 0)
        assert result.exit_code == 0, result.output
        assert not pending_keys
        return [float(line.split()[-1]) for line in result.output.splitlines()[1:]]

    return play


def test_play_waits_for_bound_keys_and_starts_next_episode(play):
    path_keys = ["right", None, "x", "right", "down", "right"]
    assert play([*path_keys, "space", *path_keys], *MAZE_ARGUMENTS) == [1, 1]
    assert play(path_keys[:-1], *MAZE_ARGUMENTS) == []


def test_play_blackjack(play):
    arguments = ["coopenvs/Blackjack-v0", "--env-option", "deck=[9]"]
    assert play(["s", "space", "h"], *arguments) == [0, -1]


def test_play_in_the_second_seat_against_a_script(play):
    arguments = ["coopenvs/PrisonersDilemma-v0", "--env-option", "max_episode_steps=3"]
    assert play("cdc", *arguments, "--seat", "player_1", "--others", "grudger") == [-1 + 0 - 3]


def test_script_takes_precedence_over_file_of_same_name(play, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "grudger").touch()
    arguments = ["coopenvs/PrisonersDilemma-v0", "--env-option", "max_episode_steps=2"]
    assert play("dd", *arguments, "--others", "grudger") == [0 - 2]
    assert invoke_cli("tournament", "--repetitions", 1).exit_code == 0


def test_traffic_advances_without_input_until_a_decision(play):
    arguments = ["coopenvs/Traffic-v0", "--env-option", "layout=['....']", "--seat", 7]
    assert play([None] * 5, *arguments, "--env-option", "max_episode_steps=5") == [0]


def test_held_keys_set_continuous_action(play):
    env = gymnasium.make("coopenvs/Cellular-v0", food=80)
    expected_return = 0
    env.reset(seed=0)
    for action in [(-1, 0), (1, 0), *[(1, -0.6)] * 18]:
        expected_return += env.step(np.float32(action))[1]
    options = ["--env-option", "food=80", "--env-option", "max_episode_steps=20"]
    assert play([None, "up", "left", *[None] * 17], "coopenvs/Cellular-v0", *options) == [
        expected_return
    ]
    assert expected_return != 0


def test_play_reports_missing_display(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "none-such")
    pygame.display.quit()
    result = invoke_cli("play", *MAZE_ARGUMENTS)
    assert result.exit_code == 1
    assert "no display" in result.output


def read_agent_columns(path):
    """Return the agent's column in each frame of a GIF of CORRIDOR."""
    with Image.open(path) as gif:
        boards = [
            np.array(frame.convert("RGB"))[: canvas.BOARD_SIZE]
            for frame in ImageSequence.Iterator(gif)
        ]
    blue_columns = [np.nonzero((board == canvas.BLUE).all(axis=-1))[1] for board in boards]
    return [int(x_coordinates.mean() * 4 / canvas.BOARD_SIZE) for x_coordinates in blue_columns]


def test_record_trains_or_loads_an_agent(tmp_path):
    agent_path = tmp_path / "agent.npz"
    env = gymnasium.make("coopenvs/Maze-v0", layout=CORRIDOR)
    coopagents.make("q-learning", env, seed=0).learn(5000).save(agent_path)
    for index, agent in enumerate(["q-learning", agent_path]):
        gif_path = tmp_path / "new directory" / f"{index}.gif"
        result = invoke_cli(
            "record",
            *MAZE_ARGUMENTS,
            "--agent",
            agent,
            "--frames",
            7,
            "--steps",
            5000,
            "--out",
            gif_path,
        )
        assert result.exit_code == 0, result.output
        assert read_agent_columns(gif_path) == [0, 1, 2, 2, 3, 0, 1]


def test_record_output_is_determined_by_seed(tmp_path):
    gif_contents = []
    for seed in (0, 0, 1):
        gif_path = tmp_path / "a.gif"
        invoke_cli(
            "record", "coopenvs/Cellular-v0", "--frames", 3, "--seed", seed, "--out", gif_path
        )
        gif_contents.append(gif_path.read_bytes())
    assert gif_contents[0] == gif_contents[1] != gif_contents[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["coopenvs/Maez-v0"], "Did you mean 'coopenvs/Maze-v0'"),
        (["coopenvs/Satyr-v0", "--agent", "theif"], "Did you mean 'thief'"),
        ([*MAZE_ARGUMENTS, "--env-option", "sise=5"], "Did you mean 'size'"),
        ([*MAZE_ARGUMENTS, "--agent", "q-learning", "--agent-setting", "alfa=1"], "alfa"),
        ([*MAZE_ARGUMENTS, "--frames", 10**6], "from 1 to 2,000"),
        ([*MAZE_ARGUMENTS, "--out", "a.mp4"], "ends in .gif"),
    ],
)
def test_record_rejects_invalid_input_and_writes_nothing(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = invoke_cli("record", "--out", "a.gif", *arguments)
    assert result.exit_code == 2
    assert message in result.output
    assert not list(tmp_path.iterdir())


@pytest.fixture
def module_task_id(tmp_path, monkeypatch, registries):
    """Yield the id of a two-round dilemma that a module in the working directory registers."""
    (tmp_path / "my_tasks.py").write_text(
        "import coopenvs\n"
        "coopenvs.register('Brief-v0', 'coopenvs.tasks.matrix:PrisonersDilemma', time_limit=2)"
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield "my_tasks:Brief-v0"
    unload_user_modules()


def test_play_accepts_a_module_prefix(play, module_task_id):
    assert play("dd", module_task_id, "--others", "grudger") == [0 - 2]


@pytest.mark.parametrize("agent", ["alternator", "q-learning"])
def test_record_accepts_a_module_prefix(module_task_id, agent):
    arguments = ("--agent", agent, "--steps", 10, "--frames", 2, "--out", "a.gif")
    result = invoke_cli("record", module_task_id, *arguments)
    assert result.exit_code == 0, result.output
    with Image.open("a.gif") as gif:
        assert gif.n_frames == 2


@pytest.mark.parametrize(
    ("env_id", "message"),
    [("my_taks:Brief-v0", "Did you mean 'my_tasks'"), ("my_tasks:CartPole-v1", "CartPole-v1")],
)
def test_play_rejects_a_prefixed_id_that_is_not_a_task(module_task_id, env_id, message):
    result = invoke_cli("play", env_id)
    assert result.exit_code == 2
    assert message in result.output
