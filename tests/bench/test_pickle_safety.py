"""Only `.pkl` and `.zip` files are unpickled, and `load_file` opens those only on request."""

import json
import pickle
import shutil
import sys
from pathlib import Path

import pytest

import coopagents
import coopbench
from coopbench.execution.store import load_file

RESULTS_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "results-v2" / "results"
PICKLE_LOADERS = ["pickle", "coopbench.agents:unpickle", "pandas:read_pickle", "joblib.load"]


@pytest.fixture
def npz_path(tmp_path):
    return min(shutil.copytree(RESULTS_DIRECTORY, tmp_path / "results").rglob("run-0.npz"))


def write_agent_file(path, loader, data):
    path.write_bytes(data)
    record_path = path.with_suffix(".json")
    changes = {"loader": loader, "agent_file": path.name, "agent_size": len(data)}
    record_path.write_text(json.dumps(json.loads(record_path.read_text()) | changes))


@pytest.mark.parametrize("loader", PICKLE_LOADERS)
def test_load_file_never_unpickles_an_npz(npz_path, loader):
    write_agent_file(npz_path, loader, pickle.dumps("unpickled"))
    with pytest.raises(ValueError, match="is not a saved agent"):
        load_file(npz_path, allow_pickle=True)


@pytest.mark.parametrize("loader", PICKLE_LOADERS)
def test_load_agent_never_unpickles_an_npz(npz_path, loader):
    write_agent_file(npz_path, loader, pickle.dumps("unpickled"))
    with pytest.raises(ValueError, match=r"not allowed for a \.npz file"):
        coopbench.load_agent(npz_path.parents[2], "dilemma", "q-learning")


def test_load_file_imports_no_module_for_an_npz(npz_path, tmp_path, monkeypatch):
    (tmp_path / "my_loader.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    write_agent_file(npz_path, "my_loader:Agent.load", npz_path.read_bytes())
    assert isinstance(load_file(npz_path), coopagents.QLearning)
    assert "my_loader" not in sys.modules


@pytest.mark.parametrize("suffix", [".pkl", ".zip"])
def test_load_file_rejects_a_pickle_by_default(npz_path, suffix):
    path = npz_path.with_suffix(suffix)
    write_agent_file(path, "pickle", pickle.dumps("unpickled"))
    with pytest.raises(ValueError, match="--allow-pickle"):
        load_file(path)


def test_load_file_opens_a_pickle_with_allow_pickle(npz_path):
    path = npz_path.with_suffix(".pkl")
    write_agent_file(path, "pickle", pickle.dumps("unpickled"))
    assert load_file(path, allow_pickle=True) == "unpickled"
