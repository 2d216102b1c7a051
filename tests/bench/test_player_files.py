"""Every command that takes a player's file opens a pickle only with `--allow-pickle`."""

import json
import pickle
from pathlib import Path

import pytest
from bench_support import DILEMMA, invoke_cli

from coopenvs.render.window import pygame

RESULTS_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "results-v2" / "results"
COMMANDS = [
    ("analyse", DILEMMA, "--no-scripts", "--player", "defector", "--player"),
    ("analyse", DILEMMA, "--no-scripts", "--defector", "defector", "--cooperator"),
    ("play", DILEMMA, "--others"),
    ("record", DILEMMA, "--frames", 2, "--out", "a.gif", "--agent"),
    ("tournament", "--no-scripts", "--repetitions", 1, "--player"),
]

pytestmark = pytest.mark.parametrize("command", COMMANDS, ids=lambda c: c[0] + c[-1])


@pytest.fixture(autouse=True)
def close_window_immediately(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(pygame.event, "get", lambda: [pygame.Event(pygame.QUIT)])


def write_pickled_player(directory, suffix):
    """Write a pickled action table, with a run record that names the pickle loader."""
    path = directory / f"run-0{suffix}"
    path.write_bytes(pickle.dumps([0] * 5))
    record = json.loads(min(RESULTS_DIRECTORY.rglob("run-0.json")).read_text())
    record |= {"loader": "pickle", "agent_file": path.name}
    path.with_suffix(".json").write_text(json.dumps(record))
    return path


@pytest.mark.parametrize("suffix", [".pkl", ".zip"])
def test_pickle_is_rejected_with_the_name_of_the_flag(tmp_path, command, suffix):
    path = write_pickled_player(tmp_path, suffix)
    assert "--allow-pickle" in invoke_cli(tmp_path, *command, path, status=2)


def test_pickle_is_opened_with_the_flag(tmp_path, command):
    path = write_pickled_player(tmp_path, ".pkl")
    assert "Error" not in invoke_cli(tmp_path, *command, path, "--allow-pickle")


def test_npz_is_not_unpickled_even_with_the_flag(tmp_path, command):
    path = write_pickled_player(tmp_path, ".npz")
    assert "not a saved agent" in invoke_cli(tmp_path, *command, path, "--allow-pickle", status=2)
